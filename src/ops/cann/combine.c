/* Each token has a row of bytes for each slot, as wire.h lays them out. They are decoded, weighted
 * and summed in the order of the slots, with the roundings of moe/kernels/sum.c. All of it is
 * elementwise work around one reduction, and so one kernel. */
#include "ops/cann/combine.h"

#include "ops/cann/wire.h"
#include "ops/shared/composite.h"

#include <inttypes.h>

enum { ROWS, WEIGHTS, MASK, SHARED };
enum { TOKEN_AXIS, SLOT_AXIS, BYTE_AXIS };
enum { FLOAT16_CODE = 1, BFLOAT16_CODE = 27, MOST_SLOTS = 32 };

int64_t fus_infer_combined_dtype(const fus_call *node, uint32_t slot, int64_t declared)
{
    (void)slot, (void)declared;
    return fus_peek_int(node, "dtype", BFLOAT16_CODE) == FLOAT16_CODE ? FUS_F16 : FUS_BF16;
}

static fus_wire wire_of(fus_lowering *node)
{
    const int64_t code = fus_int_attribute(node, "dtype", BFLOAT16_CODE);
    const int64_t hidden = fus_bounded_int(node, "hidden", 1, 1, INT32_MAX);
    const int mode = (int)fus_bounded_int(node, "comm_quant_mode", 0, INT32_MIN, INT32_MAX);
    if (code != FLOAT16_CODE && code != BFLOAT16_CODE)
        fus_reject(node->graph, FUS_INVALID,
                   "attribute \"dtype\": found %" PRId64 ", expected 1 (float16) or 27 (bfloat16)",
                   code);
    fus_wire wire = {0};
    fus_error error;
    if (fus_combine_wire(code == FLOAT16_CODE ? FUS_F16 : FUS_BF16, hidden, mode, &wire, &error) !=
        FUS_OK)
        fus_reject(node->graph, FUS_INVALID, "%s", error.message);
    return wire;
}

void fus_check_combine(fus_lowering *node)
{
    const fus_dtype token = wire_of(node).token, shared = fus_operand_dtype(node, SHARED);
    if (!fus_failed(node->graph) && shared != FUS_NO_DTYPE && shared != token)
        fus_reject(node->graph, FUS_INVALID, "input shared_expert_x: found %s, expected %s",
                   fus_dtype_name(shared), fus_dtype_name(token));
}

/* `count` little-endian values of one or two bytes, from byte `first` of each row. */
static fus_ref values_at(fus_graph *graph, fus_ref rows, int64_t first, int64_t count,
                         fus_dtype dtype)
{
    const int64_t size = (int64_t)fus_dtype_size(dtype);
    const fus_ref low = fus_slice(graph, rows, BYTE_AXIS, first, size, count);
    if (size == 1)
        return fus_bitcast(graph, low, dtype);
    const fus_ref high =
        fus_widen(graph, fus_slice(graph, rows, BYTE_AXIS, first + 1, size, count));
    const fus_ref both =
        fus_or(graph, fus_widen(graph, low), fus_with_int(graph, high, FUS_OP_SHL, 8));
    return fus_bitcast(graph, fus_cast(graph, both, FUS_U16), dtype);
}

/* As float32 [tokens, slots, groups, elements of a group]. */
static fus_ref decode(fus_graph *graph, fus_ref rows, const fus_wire *wire)
{
    const int64_t group = wire->scale ? wire->group : wire->hidden,
                  groups = fus_ceil_div(wire->hidden, group);
    fus_ref codes = values_at(graph, rows, 0, groups * group, wire->element);
    codes = fus_split_axis(graph, fus_cast(graph, codes, FUS_F32), BYTE_AXIS, groups);
    if (!wire->scale)
        return codes;
    if (wire->scale == FUS_F8E8M0) { /* Unlike in OCP's format, 0 stands for zero. */
        const fus_ref field =
            fus_widen(graph, values_at(graph, rows, wire->scales_at, groups, FUS_U8));
        const fus_ref scales =
            fus_bitcast(graph, fus_with_int(graph, field, FUS_OP_SHL, 23), FUS_F32);
        return fus_mul(graph, codes, fus_align(graph, scales, 0, 4));
    }
    const fus_ref scales =
        fus_widen(graph, values_at(graph, rows, wire->scales_at, groups, wire->scale));
    const fus_ref product = fus_mul(graph, codes, fus_align(graph, scales, 0, 4));
    return fus_widen(graph, fus_saturating_cast(graph, product, wire->token));
}

static bool check_shapes(fus_lowering *node, const fus_wire *wire)
{
    if (!fus_expect_rank(node, ROWS, 3, 3))
        return false;
    const fus_shape rows = fus_shape_of(node->graph, fus_operand(node, ROWS));
    const int64_t tokens = rows.dims[TOKEN_AXIS],
                  slots = fus_fixed(node->graph, rows.dims[SLOT_AXIS]);
    if (slots > MOST_SLOTS)
        fus_reject(node->graph, FUS_INVALID,
                   "input rows: found %" PRId64 " slots, expected at most %d", slots, MOST_SLOTS);
    const fus_shape expected[] = {[ROWS] = {3, {tokens, slots, wire->bytes}},
                                  [WEIGHTS] = {2, {tokens, slots}},
                                  [MASK] = {2, {tokens, slots}},
                                  [SHARED] = {2, {tokens, wire->hidden}}};
    for (uint32_t slot = 0; slot < FUS_COUNT(expected) && !fus_failed(node->graph); slot++)
        if (fus_has_operand(node, slot))
            fus_expect_shape(node, slot, &expected[slot]);
    return !fus_failed(node->graph);
}

fus_ref fus_lower_combine(fus_graph *graph, fus_lowering *node)
{
    const fus_wire wire = wire_of(node);
    if (fus_failed(graph) || !check_shapes(node, &wire))
        return FUS_NO_REF;
    const fus_ref mask = fus_operand(node, MASK), zero = fus_float(graph, FUS_F32, 0);
    fus_ref terms = fus_mul(graph, decode(graph, fus_operand(node, ROWS), &wire),
                            fus_align(graph, fus_operand(node, WEIGHTS), 0, 4));
    if (mask.index) /* The row of a slot that was not sent may hold anything. */
        terms = fus_select(graph, fus_align(graph, mask, 0, 4), terms, zero);
    fus_ref sum = fus_join_axes(graph, fus_reduce(graph, FUS_OP_ADD, terms, fus_bit(SLOT_AXIS)),
                                SLOT_AXIS, 4);
    sum = fus_slice(graph, sum, 1, 0, 1, wire.hidden);
    if (fus_extent_of(graph, terms, SLOT_AXIS) == 1) /* Even that starts from +0. */
        sum = fus_add(graph, sum, zero);
    if (!fus_has_operand(node, SHARED))
        return sum;
    sum = fus_add(graph, sum, fus_wide_operand(node, SHARED));
    return mask.index ? fus_select(graph, fus_reduce(graph, FUS_OP_OR, mask, fus_bit(SLOT_AXIS)),
                                   sum, zero)
                      : sum;
}
