/* The parts of torch-mlir's tm_tensor operators. The reader has checked all that ranks decide. */
#include "ops/mlir/combiner.h"
#include "ops/mlir/elements.h"
#include "ops/shared/composite.h"
#include "ops/shared/delegate.h"

/* The last of a scan, or else the start. */
static fus_ref lower_scan_total(fus_graph *graph, fus_lowering *node)
{
    const fus_ref x = fus_operand(node, 0);
    const int axis = fus_axis_attribute(node, x, 0);
    const int64_t length = fus_extent_of(graph, x, axis);
    return length == 0 ? fus_operand(node, 1) : fus_entry(graph, x, axis, fus_minus(length, 1));
}

/* Each update is a slice, on the last axes of the base. A row of the indices moves it along "axes".
 */
static fus_ref lower_scatter_slices(fus_graph *graph, fus_lowering *node)
{
    const fus_ref base = fus_operand(node, 0), updates = fus_operand(node, 2);
    const fus_shape whole = fus_shape_of(graph, base), slices = fus_shape_of(graph, updates);
    const fus_ints axes = fus_known_ints(node, "axes");
    if (!fus_expect_shape(node, 1, &(fus_shape){2, {slices.dims[0], axes.count}}) ||
        !fus_has_elements(node, 2))
        return base;
    const fus_ref indices = fus_cast(graph, fus_operand(node, 1), FUS_I64);
    fus_ref places[FUS_MAX_RANK];
    for (int axis = 0; axis < whole.rank; axis++) {
        const int own = axis - whole.rank + slices.rank;
        places[axis] = own > 0 ? fus_positions(graph, slices.dims[own], own, slices.rank)
                               : fus_int(graph, FUS_I64, 0);
    }
    for (int column = 0; column < axes.count; column++) {
        const fus_ref moves =
            fus_align(graph, fus_entry(graph, indices, 1, column), 0, slices.rank);
        places[axes.items[column]] = fus_add(graph, places[axes.items[column]], moves);
    }
    fus_ref position = fus_checked_position(graph, places, &whole);
    position = fus_join_axes(graph, fus_broadcast(graph, position, &slices), 0, slices.rank);
    const fus_ref flat = fus_scatter_by(node, fus_join_axes(graph, base, 0, whole.rank), position,
                                        fus_join_axes(graph, updates, 0, slices.rank));
    return fus_reshape(graph, flat, &whole);
}

/* The positions that sort the keys along "axis", in the order that "combiner" compares by. */
static fus_ref lower_order(fus_graph *graph, fus_lowering *node)
{
    fus_ref keys = fus_as_combined(graph, fus_combiner_attribute(node), fus_operand(node, 0));
    const int axis = fus_axis_attribute(node, keys, 0), last = fus_rank_of(graph, keys) - 1;
    keys = fus_swap_axes(graph, keys, axis, last);
    const fus_ref order = fus_flag(node, "descending", false) ? fus_argsort_downward(graph, keys)
                                                              : fus_argsort(graph, keys);
    return fus_swap_axes(graph, order, axis, last);
}

static fus_ref lower_first_in_order(fus_graph *graph, fus_lowering *node)
{
    const fus_ref x = fus_operand(node, 0);
    const int axis = fus_axis_attribute(node, x, 0);
    const fus_shape shape = fus_shape_of(graph, x);
    if (!fus_expect_shape(node, 1, &shape))
        return FUS_NO_REF;
    const int64_t count = fus_extent_of(graph, fus_operand(node, 2), axis);
    return fus_take_along(graph, x, fus_slice(graph, fus_operand(node, 1), axis, 0, 1, count),
                          axis);
}

/* ONNX's, with all leading axes as its heads. */
static fus_ref lower_attention(fus_graph *graph, fus_lowering *node)
{
    fus_ref operands[4] = {0};
    fus_shape shape = fus_shape_of(graph, fus_operand(node, 0));
    for (uint32_t slot = 0; slot < node->call->inputs.count; slot++)
        operands[slot] = fus_align(
            graph, fus_join_axes(graph, fus_operand(node, slot), 0, shape.rank - 2), 1, 4);
    shape.dims[shape.rank - 1] = fus_extent_of(graph, operands[2], 3);
    return fus_reshape(graph, fus_lower_as(node, "Attention", operands, node->call->inputs.count),
                       &shape);
}

/* clang-format off */
#define ROW(name, ...) {#name, 1, __VA_ARGS__, .domain = FUS_MLIR_DOMAIN, .lower = lower_##name}

const fus_operator fus_tm_tensor_operators[] = {
    ROW(scan_total, FUS_ALL_DTYPES, FUS_SLOTS({"scan", FUS_T}, {"start", FUS_T}), .required = "axis"),
    ROW(scatter_slices, FUS_ALL_DTYPES,
        FUS_SLOTS({"original", FUS_T}, {"indices", FUS_INTS}, {"updates", FUS_T}),
        .required = "axes", .attributes = "combiner"),
    ROW(order, FUS_ALL_DTYPES, fus_slots_x, FUS_SLOTS({"order", FUS_ONLY(I64)}),
        .required = "axis combiner descending"),
    ROW(first_in_order, FUS_ALL_DTYPES,
        FUS_SLOTS({"X", FUS_T}, {"order", FUS_ONLY(I64)}, {"outs", FUS_T}), .required = "axis"),
    ROW(attention, FUS_FLOATS,
        FUS_SLOTS({"query", FUS_T}, {"key", FUS_T}, {"value", FUS_T},
                  {"mask", FUS_FLOATS | FUS_ONLY(BOOL) | FUS_OPTIONAL}), .attributes = "is_causal"),
    {0},
};
/* clang-format on */
