#include "ops/shared/integer_factors.h"

#include "ir/range.h"
#include "ir/rewrite.h"
#include "ops/shared/quantized.h"

#include <string.h>

enum { DATA, WEIGHTS };

static bool is_named(const fus_call *call, const char *op)
{
    return call && !call->row->domain && strcmp(call->row->name, op) == 0;
}

/* The operand, traced back through a few changes of name. */
static uint32_t source_of(const fus_lowering *node, uint32_t slot)
{
    enum { MOST_RENAMINGS = 4 };
    uint32_t value = node->call->inputs.items[slot].index;
    for (int n = 0; n < MOST_RENAMINGS && is_named(node->producers[value], "Identity"); n++)
        value = node->producers[value]->inputs.items[0].index;
    return value;
}

bool fus_find_producer(const fus_lowering *node, uint32_t slot, const char *op,
                       fus_lowering *producer)
{
    if (node->substitutes || !fus_has_operand(node, slot) || fus_failed(node->graph))
        return false;
    *producer = *node;
    producer->call = node->producers[source_of(node, slot)];
    return is_named(producer->call, op);
}

/* Gives the scale, or no node if the operand is not made of bytes and scales of that form. */
static fus_ref split_dequantized(const fus_lowering *node, uint32_t slot, int kept_axis,
                                 fus_ref *integers)
{
    fus_graph *graph = node->graph;
    fus_lowering dequantizer;
    if (!fus_find_producer(node, slot, "DequantizeLinear", &dequantizer) ||
        !(FUS_BYTE_INTS >> fus_operand_dtype(&dequantizer, 0) & 1) ||
        fus_operand_dtype(node, slot) != FUS_F32)
        return FUS_NO_REF;
    fus_ref scale = fus_widen(graph, fus_grid_parameter(&dequantizer, 1));
    const fus_shape shape = fus_shape_of(graph, scale);
    *integers =
        fus_centered(graph, fus_operand(&dequantizer, 0), fus_grid_parameter(&dequantizer, 2));
    if (shape.rank == 0)
        return scale;
    bool is_kept =
        kept_axis != FUS_NO_AXIS && fus_matches(fus_elements(&shape), shape.dims[kept_axis]);
    return is_kept ? fus_join_axes(graph, scale, 0, shape.rank) : FUS_NO_REF;
}

bool fus_find_integer_factors(fus_lowering *node, int64_t terms, int kept_axis,
                              fus_integer_factors *factors)
{
    enum { MOST_TERMS = INT32_MAX / (UINT8_MAX * UINT8_MAX) };
    fus_ref data_scale = split_dequantized(node, DATA, FUS_NO_AXIS, &factors->data);
    fus_ref weight_scale = split_dequantized(node, WEIGHTS, kept_axis, &factors->weights);
    if (!data_scale.index || !weight_scale.index || fus_below(MOST_TERMS, terms) ||
        !fus_may_rewrite(node->graph, FUS_REWRITE_INTEGER_CONTRACTION))
        return false;
    fus_graph *graph = node->graph;
    const fus_dtype dtype =
        fus_has_normal_products(graph, data_scale, weight_scale) ? FUS_F32 : FUS_F64;
    factors->unit =
        fus_mul(graph, fus_cast(graph, data_scale, dtype), fus_cast(graph, weight_scale, dtype));
    return true;
}

fus_ref fus_scale_sums(fus_graph *graph, fus_ref sums, fus_ref unit)
{
    return fus_cast(graph, fus_mul(graph, fus_cast(graph, sums, fus_type_of(graph, unit)), unit),
                    FUS_F32);
}
