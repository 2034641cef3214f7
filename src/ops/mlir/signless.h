/* What the families of the domain "hfusion" share. Its integers have no sign: each function chooses
 * one. A bool is an integer of one bit. */
#pragma once

#include "ops/shared/convert.h"
#include "program/lowering.h"

#define FUS_HFUSION_DOMAIN "hfusion"

#define FUS_HFUSION_FLOATS (FUS_FLOATS | FUS_ONLY(F8E4M3FN) | FUS_ONLY(F8E5M2))
#define FUS_HFUSION_INTS (FUS_INTS | FUS_ONLY(BOOL))
#define FUS_HFUSION_NUMBERS (FUS_HFUSION_FLOATS | FUS_HFUSION_INTS)

/* A row. T is FLOATS, INTS or NUMBERS, and the rest starts with the input slots. */
#define FUS_HFUSION_ROW(name, T, ...)                                       \
    {                                                                       \
        name, 1, FUS_HFUSION_##T, __VA_ARGS__, .domain = FUS_HFUSION_DOMAIN \
    }

/* An operand in its carrier, extended with that sign. */

static inline fus_ref fus_signed_operand(fus_lowering *node, uint32_t slot)
{
    return fus_widen(node->graph, fus_as_signed(node->graph, fus_operand(node, slot)));
}

static inline fus_ref fus_unsigned_operand(fus_lowering *node, uint32_t slot)
{
    return fus_widen(node->graph, fus_as_unsigned(node->graph, fus_operand(node, slot)));
}

static inline fus_dtype fus_operand_type(fus_lowering *node)
{
    return fus_type_of(node->graph, fus_operand(node, 0));
}

/* A result, wrapped or rounded to the dtype of the first operand. */
static inline fus_ref fus_wrapped(fus_lowering *node, fus_ref wide)
{
    return fus_convert(node->graph, wide, fus_operand_type(node), FUS_TYPE_FN_CAST_SIGNED);
}
