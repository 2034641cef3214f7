/* Operators whose data decides the plan: the size of a result, or the branch that is taken. That
 * data is computed while planning, which ties the plan to the inputs that it comes from. */
#include "ops/composite.h"
#include "ops/lowering.h"
#include "reference/reference.h"

/* The positions, in order, at which a vector of bools is true. */
static fus_ref positions_where(fus_lowering *node, fus_ref mask)
{
    fus_graph *graph = node->graph;
    fus_ref ones = fus_cast(graph, mask, FUS_I64);
    const int64_t *count = fus_evaluate(graph, fus_sum(graph, ones, fus_bit(0)), node->data);
    if (!count)
        return FUS_NO_REF;
    fus_ref rank = fus_mul(graph, fus_scan(graph, FUS_OP_ADD, ones, 0), ones);
    fus_ref slots = fus_with_int(graph, rank, FUS_OP_SUB, 1); /* -1 is skipped. */
    return fus_scatter(graph, fus_filled(graph, FUS_I64, &(fus_shape){1, {*count}}, 0), slots,
                       fus_iota(graph, fus_extent_of(graph, mask, 0)), 0, FUS_OP_NONE);
}

static fus_ref lower_non_zero(fus_graph *graph, fus_lowering *node)
{
    fus_ref mask = fus_cast(graph, fus_operand(node, 0), FUS_BOOL);
    fus_shape shape = fus_shape_of(graph, mask);
    fus_ref positions = positions_where(node, fus_join_axes(graph, mask, 0, shape.rank));
    int64_t strides[FUS_MAX_RANK];
    for (int axis = 0; axis < shape.rank; axis++)
        strides[axis] = fus_volume(&shape, fus_axis_range(axis + 1, shape.rank));
    const fus_shape column = {2, {shape.rank, 1}};
    fus_ref steps = fus_div(graph, positions, fus_const(graph, FUS_I64, &column, strides));
    return fus_binary(graph, FUS_OP_REM, steps, fus_const(graph, FUS_I64, &column, shape.dims));
}

static fus_ref lower_compress(fus_graph *graph, fus_lowering *node)
{
    fus_ref x = fus_operand(node, 0);
    if (!fus_find_attribute(node->call, "axis"))
        x = fus_join_axes(graph, x, 0, fus_rank_of(graph, x));
    int axis = fus_axis_attribute(node, x, 0);
    if (!fus_expect_rank(node, 1, 1, 1))
        return FUS_NO_REF;
    fus_ref positions = positions_where(node, fus_operand(node, 1));
    int64_t extent = fus_extent_of(graph, x, axis);
    if (fus_extent_of(graph, fus_operand(node, 1), 0) > extent)
        fus_require_within(graph, "position", positions, 0, extent - 1);
    return fus_take(graph, x, positions, axis);
}

/* The ONNX reader makes one such node for each result of the branches. */
static fus_ref lower_if(fus_graph *graph, fus_lowering *node)
{
    (void)graph;
    return fus_operand(node, fus_known_float(node, 0) != 0 ? 1 : 2);
}

/* clang-format off */
const fus_operator fus_dynamic_operators[] = {
    {"NonZero", 9, FUS_ALL_DTYPES, fus_slots_x, FUS_SLOTS({"Y", FUS_ONLY(I64)}),
     .lower = lower_non_zero},
    {"Compress", 9, FUS_ALL_DTYPES, FUS_SLOTS({"input", FUS_T}, {"condition", FUS_ONLY(BOOL)}),
     .attributes = "axis", .lower = lower_compress},
    {"If", 1, FUS_ALL_DTYPES,
     FUS_SLOTS({"cond", FUS_ONLY(BOOL)}, {"then_branch", FUS_T}, {"else_branch", FUS_T}),
     .lower = lower_if},
    {0},
};
/* clang-format on */
