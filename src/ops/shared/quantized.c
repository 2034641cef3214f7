#include "ops/shared/quantized.h"

#include "ir/range.h"

fus_ref fus_parameter_along(fus_lowering *node, uint32_t slot, fus_ref x, int axis)
{
    fus_graph *graph = node->graph;
    fus_ref parameter = fus_operand(node, slot);
    if (!parameter.index)
        return FUS_NO_REF;
    if (fus_elements(&fus_at(graph, parameter)->shape) == 1)
        return fus_scalar_operand(node, slot);
    fus_expect_shape(node, slot, &(fus_shape){1, {fus_extent_of(graph, x, axis)}});
    return fus_align(graph, parameter, axis, fus_rank_of(graph, x));
}

fus_ref fus_spread_blocks(fus_graph *graph, fus_ref parameter, int axis, int64_t block,
                          int64_t extent)
{
    parameter = fus_join_axes(graph, parameter, axis + 1, axis + 1);
    fus_shape repeated = fus_shape_of(graph, parameter);
    if (fus_failed(graph))
        return FUS_NO_REF;
    repeated.dims[axis + 1] = fus_min(block, extent);
    parameter = fus_join_axes(graph, fus_broadcast(graph, parameter, &repeated), axis, axis + 2);
    return fus_slice(graph, parameter, axis, 0, 1, extent);
}

/* A parameter with one entry for each block along an axis of x, repeated to the shape of x. */
static fus_ref spread_blocks(fus_lowering *node, uint32_t slot, fus_ref x, int axis, int64_t block)
{
    fus_graph *graph = node->graph;
    fus_shape blocks = fus_shape_of(graph, x);
    int64_t extent = fus_fixed(graph, blocks.dims[axis]);
    blocks.dims[axis] = fus_ceil_div(extent, block);
    fus_expect_shape(node, slot, &blocks);
    return fus_spread_blocks(graph, fus_operand(node, slot), axis, block, extent);
}

fus_ref fus_grid_parameter(fus_lowering *node, uint32_t slot)
{
    if (!fus_has_operand(node, slot))
        return FUS_NO_REF;
    fus_ref x = fus_operand(node, 0);
    int64_t block = fus_bounded_int(node, "block_size", 0, 0, INT64_MAX);
    fus_shape shape = fus_shape_of(node->graph, fus_operand(node, slot));
    if (fus_elements(&shape) == 1)
        return fus_scalar_operand(node, slot);
    int axis = fus_axis_attribute(node, x, 1);
    return block ? spread_blocks(node, slot, x, axis, block)
                 : fus_parameter_along(node, slot, x, axis);
}

void fus_expect_zero_point(fus_lowering *node, uint32_t zero_slot, uint32_t slot)
{
    fus_graph *graph = node->graph;
    fus_dtype expected = fus_operand_dtype(node, slot), found = fus_operand_dtype(node, zero_slot);
    const fus_slot_rule *slots = node->call->row->inputs;
    if (fus_has_operand(node, zero_slot) && found != expected)
        fus_reject(graph, FUS_INVALID, "input %s: found %s, expected %s to match input %s",
                   slots[zero_slot].name, fus_dtype_name(found), fus_dtype_name(expected),
                   slots[slot].name);
}

/* After a ReLU, and for most weights, a zero point is 0. */
static bool shifts(const fus_graph *graph, fus_ref zero)
{
    return zero.index && !fus_is_inside(fus_range_of(graph, zero), 0, 0);
}

fus_ref fus_centered(fus_graph *graph, fus_ref x, fus_ref zero)
{
    fus_dtype dtype = fus_is(fus_type_of(graph, x), FUS_FLOAT) ? FUS_F32 : FUS_I32;
    x = fus_cast(graph, x, dtype);
    return shifts(graph, zero) ? fus_sub(graph, x, fus_cast(graph, zero, dtype)) : x;
}

/* Near `anchor`, floats are one apart. So adding it rounds, and leaves the integer in the low bits,
 * while the bits of any other sum still lie on the right side of the grid. */
fus_ref fus_round_to_grid_of(fus_graph *graph, fus_ref steps, fus_ref zero, fus_dtype grid)
{
    const fus_dtype dtype = fus_type_of(graph, zero);
    const int64_t levels = INT64_C(1) << fus_dtype_bits(grid);
    const int64_t lowest = fus_is(dtype, FUS_SIGNED) ? -levels / 2 : 0;
    const bool is_double = fus_type_of(graph, steps) == FUS_F64;
    const fus_dtype word = is_double ? FUS_I64 : FUS_I32;
    steps = fus_widen(graph, steps);
    const fus_ref anchor = fus_like(graph, steps, is_double ? 0x1.8p52 : 0x1.8p23);
    const int64_t anchor_bits = is_double ? 0x4338000000000000 : 0x4b400000;

    fus_ref sum = fus_add(graph, steps, anchor);
    if (!fus_is_finite(graph, steps))
        sum = fus_select(graph, fus_equal(graph, sum, sum), sum, anchor);
    fus_ref bits = fus_bitcast(graph, sum, word);
    if (shifts(graph, zero))
        bits = fus_add(graph, bits, fus_cast(graph, zero, word));
    bits = fus_binary(graph, FUS_OP_MAX, bits, fus_int(graph, word, anchor_bits + lowest));
    bits = fus_binary(graph, FUS_OP_MIN, bits,
                      fus_int(graph, word, anchor_bits + lowest + levels - 1));
    return fus_cast(graph, bits, dtype);
}

fus_ref fus_round_to_grid(fus_graph *graph, fus_ref steps, fus_ref zero)
{
    return fus_round_to_grid_of(graph, steps, zero, fus_type_of(graph, zero));
}

/* Row by row first, which threads can share, and which fuses with what makes the rows. */
static fus_ref extreme_of(fus_graph *graph, fus_op extreme, fus_ref x)
{
    const int rank = fus_rank_of(graph, x);
    if (rank > 1)
        x = fus_reduce(graph, extreme, x, fus_bit(rank - 1));
    return fus_reduce(graph, extreme, fus_join_axes(graph, x, 0, rank), fus_bit(0));
}

/* Else its readers would join the last step of the reductions, on one thread. */
static fus_ref stored_scalar(fus_graph *graph, fus_ref x)
{
    return fus_squeeze(graph, fus_stored_copy(graph, x), fus_bit(0));
}

fus_ref fus_quantize_to_fit(fus_graph *graph, fus_ref x, fus_ref *scale, fus_ref *zero)
{
    fus_ref lowest = extreme_of(graph, FUS_OP_MIN, x), highest = extreme_of(graph, FUS_OP_MAX, x);
    lowest = fus_with(graph, lowest, FUS_OP_MIN, 0);
    fus_ref range = fus_sub(graph, fus_with(graph, highest, FUS_OP_MAX, 0), lowest);
    fus_ref is_point = fus_with(graph, range, FUS_OP_EQ, 0);
    range = fus_select(graph, is_point, fus_like(graph, x, UINT8_MAX), range);

    const fus_ref step = fus_with(graph, range, FUS_OP_DIV, UINT8_MAX);
    fus_ref below = fus_unary(graph, FUS_OP_NEG, fus_div(graph, lowest, step));
    *scale = stored_scalar(graph, step);
    *zero = stored_scalar(graph, fus_round_to_grid(graph, below, fus_int(graph, FUS_U8, 0)));
    return fus_round_to_grid(graph, fus_div(graph, x, *scale), *zero);
}

fus_ref fus_requantize(fus_lowering *node, fus_ref sums, fus_ref left_scale, fus_ref right_scale)
{
    fus_graph *graph = node->graph;
    fus_ref unit = fus_mul(graph, fus_widen(graph, left_scale), fus_widen(graph, right_scale));
    fus_ref factor = fus_div(graph, unit, fus_widen(graph, fus_scalar_operand(node, 6)));
    fus_ref steps = fus_mul(graph, fus_cast(graph, sums, FUS_F32), factor);
    return fus_round_to_grid(graph, steps, fus_scalar_operand(node, 7));
}
