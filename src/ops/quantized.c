#include "ops/quantized.h"

#include <math.h>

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

void fus_expect_zero_point(fus_lowering *node, uint32_t zero_slot, uint32_t slot)
{
    fus_graph *graph = node->graph;
    fus_dtype expected = fus_operand_dtype(node, slot), found = fus_operand_dtype(node, zero_slot);
    const fus_slot *slots = node->call->row->inputs;
    if (fus_has_operand(node, zero_slot) && found != expected)
        fus_reject(graph, FUS_INVALID, "input %s: found %s, expected %s to match input %s",
                   slots[zero_slot].name, fus_dtype_name(found), fus_dtype_name(expected),
                   slots[slot].name);
}

fus_ref fus_centered(fus_graph *graph, fus_ref x, fus_ref zero)
{
    fus_dtype dtype = fus_is(fus_type_of(graph, x), FUS_FLOAT) ? FUS_F32 : FUS_I32;
    x = fus_cast(graph, x, dtype);
    return zero.index ? fus_sub(graph, x, fus_cast(graph, zero, dtype)) : x;
}

fus_ref fus_round_to_grid(fus_graph *graph, fus_ref steps, fus_ref zero)
{
    fus_dtype dtype = fus_type_of(graph, zero);
    double levels = ldexp(1, 8 * (int)fus_dtype_size(dtype));
    double lowest = fus_is(dtype, FUS_SIGNED) ? -levels / 2 : 0;
    steps = fus_unary(graph, FUS_OP_RINT, fus_widen(graph, steps));
    steps = fus_select(graph, fus_equal(graph, steps, steps), steps, fus_like(graph, steps, 0));
    steps = fus_add(graph, steps, fus_cast(graph, zero, fus_type_of(graph, steps)));
    steps = fus_with(graph, steps, FUS_OP_MAX, lowest);
    steps = fus_with(graph, steps, FUS_OP_MIN, lowest + levels - 1);
    return fus_cast(graph, fus_cast(graph, steps, FUS_I32), dtype);
}

fus_ref fus_requantize(fus_lowering *node, fus_ref sums, fus_ref left_scale, fus_ref right_scale)
{
    fus_graph *graph = node->graph;
    fus_ref unit = fus_mul(graph, fus_widen(graph, left_scale), fus_widen(graph, right_scale));
    fus_ref factor = fus_div(graph, unit, fus_widen(graph, fus_scalar_operand(node, 6)));
    fus_ref steps = fus_mul(graph, fus_cast(graph, sums, FUS_F32), factor);
    return fus_round_to_grid(graph, steps, fus_scalar_operand(node, 7));
}
