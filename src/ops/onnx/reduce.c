/* Reductions over a set of axes. */
#include "ops/conv/global_pool.h"
#include "ops/shared/composite.h"
#include "program/lowering.h"

#include <math.h>

static fus_axes reduced_axes(fus_lowering *node)
{
    int rank = fus_rank_of(node->graph, fus_operand(node, 0));
    fus_ints list = fus_known_ints(node, "axes");
    if (fus_flag(node, "noop_with_empty_axes", false) || list.count > 0)
        return fus_axis_set(node->graph, list, rank);
    return fus_axis_range(0, rank);
}

static fus_ref apply_keepdims(fus_lowering *node, fus_ref reduced, fus_axes axes)
{
    return fus_flag(node, "keepdims", true) ? reduced : fus_squeeze(node->graph, reduced, axes);
}

/* For a formula that leaves the integers. */
static fus_ref real_operand(fus_graph *graph, fus_lowering *node)
{
    fus_ref x = fus_wide_operand(node, 0);
    return fus_is(fus_type_of(graph, x), FUS_FLOAT) ? x : fus_cast(graph, x, FUS_F64);
}

static fus_ref lower_reduce(fus_graph *graph, fus_lowering *node)
{
    fus_axes axes = reduced_axes(node);
    fus_ref x = fus_operand(node, 0);
    fus_op combiner = node->call->row->primitive;
    return apply_keepdims(node, fus_pool_globally(graph, combiner, x, axes), axes);
}

static fus_ref lower_mean(fus_graph *graph, fus_lowering *node)
{
    fus_axes axes = reduced_axes(node);
    fus_ref x = fus_wide_operand(node, 0);
    fus_dtype dtype = fus_type_of(graph, x);
    if (fus_is(dtype, FUS_INTEGER)) {
        if (fus_volume(&fus_at(graph, x)->shape, axes) == 0)
            return fus_reject(graph, FUS_INVALID, "integer division by zero: the mean of nothing");
        x = fus_cast(graph, x, fus_is(dtype, FUS_SIGNED) ? FUS_I64 : FUS_U64);
    }
    return apply_keepdims(node, fus_average_globally(graph, x, axes), axes);
}

static fus_ref lower_sum_square(fus_graph *graph, fus_lowering *node)
{
    fus_axes axes = reduced_axes(node);
    fus_ref x = fus_wide_operand(node, 0);
    return apply_keepdims(node, fus_sum(graph, fus_mul(graph, x, x), axes), axes);
}

static fus_ref lower_l1(fus_graph *graph, fus_lowering *node)
{
    fus_axes axes = reduced_axes(node);
    fus_ref sizes = fus_magnitude(graph, fus_wide_operand(node, 0));
    return apply_keepdims(node, fus_sum(graph, sizes, axes), axes);
}

static fus_ref lower_l2(fus_graph *graph, fus_lowering *node)
{
    fus_axes axes = reduced_axes(node);
    fus_ref x = real_operand(graph, node);
    fus_ref total = fus_sum(graph, fus_mul(graph, x, x), axes);
    return apply_keepdims(node, fus_unary(graph, FUS_OP_SQRT, total), axes);
}

static fus_ref lower_log_sum(fus_graph *graph, fus_lowering *node)
{
    fus_axes axes = reduced_axes(node);
    fus_ref total = fus_sum(graph, real_operand(graph, node), axes);
    return apply_keepdims(node, fus_unary(graph, FUS_OP_LOG, total), axes);
}

static fus_ref lower_log_sum_exp(fus_graph *graph, fus_lowering *node)
{
    fus_axes axes = reduced_axes(node);
    fus_ref x = real_operand(graph, node);
    /* Shifting by an infinite maximum would turn the right infinity into NaN. */
    fus_ref top = fus_reduce(graph, FUS_OP_MAX, x, axes);
    fus_ref is_finite = fus_with(graph, fus_magnitude(graph, top), FUS_OP_LT, INFINITY);
    fus_ref shift = fus_select(graph, is_finite, top, fus_like(graph, x, 0));
    fus_ref total = fus_sum(graph, fus_unary(graph, FUS_OP_EXP, fus_sub(graph, x, shift)), axes);
    return apply_keepdims(node, fus_add(graph, fus_unary(graph, FUS_OP_LOG, total), shift), axes);
}

static fus_ref lower_arg_extreme(fus_graph *graph, fus_lowering *node)
{
    fus_ref x = fus_wide_operand(node, 0);
    int axis = fus_axis_attribute(node, x, 0);
    bool takes_last = fus_flag(node, "select_last_index", false);
    fus_ref position = fus_arg_extreme(graph, node->call->row->primitive, x, axis, takes_last);
    return apply_keepdims(node, position, fus_bit(axis));
}

static const fus_slot_rule with_axes[] = {
    {"data", FUS_T}, {"axes", FUS_ONLY(I64) | FUS_OPTIONAL}, {0}};
static const fus_slot_rule position[] = {{"reduced", FUS_ONLY(I64)}, {0}};

/* clang-format off */
/* The axes are an attribute, and from opset `moved` an input. */
#define REDUCTION(name, moved, dtypes, ...)                                     \
    {name, 1, dtypes, fus_slots_x, .attributes = "axes keepdims", __VA_ARGS__}, \
    {name, moved, dtypes, with_axes, .attributes = "keepdims noop_with_empty_axes", __VA_ARGS__}

const fus_operator fus_reduce_operators[] = {
    REDUCTION("ReduceSum",       13, FUS_NUMBERS,    .lower = lower_reduce, .primitive = FUS_OP_ADD),
    REDUCTION("ReduceProd",      18, FUS_NUMBERS,    .lower = lower_reduce, .primitive = FUS_OP_MUL),
    REDUCTION("ReduceMax",       18, FUS_ALL_DTYPES, .lower = lower_reduce, .primitive = FUS_OP_MAX),
    REDUCTION("ReduceMin",       18, FUS_ALL_DTYPES, .lower = lower_reduce, .primitive = FUS_OP_MIN),
    REDUCTION("ReduceMean",      18, FUS_NUMBERS,    .lower = lower_mean),
    REDUCTION("ReduceSumSquare", 18, FUS_NUMBERS,    .lower = lower_sum_square),
    REDUCTION("ReduceL1",        18, FUS_NUMBERS,    .lower = lower_l1),
    REDUCTION("ReduceL2",        18, FUS_NUMBERS,    .lower = lower_l2),
    REDUCTION("ReduceLogSum",    18, FUS_NUMBERS,    .lower = lower_log_sum),
    REDUCTION("ReduceLogSumExp", 18, FUS_NUMBERS,    .lower = lower_log_sum_exp),

    {"ArgMax", 1, FUS_NUMBERS, fus_slots_x, position, .attributes = "axis keepdims select_last_index",
     .lower = lower_arg_extreme, .primitive = FUS_OP_MAX},
    {"ArgMin", 1, FUS_NUMBERS, fus_slots_x, position, .attributes = "axis keepdims select_last_index",
     .lower = lower_arg_extreme, .primitive = FUS_OP_MIN},
    {0},
};
/* clang-format on */
