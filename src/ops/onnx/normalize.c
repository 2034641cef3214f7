/* Softmax and the normalisations: reduce, broadcast, and scale. */
#include "ops/shared/composite.h"
#include "program/lowering.h"

#include <inttypes.h>

/* Until opset 13, the softmax family took all the axes from `axis` on as one row. */
static fus_axes softmax_axes(fus_lowering *node, fus_ref x)
{
    if (node->call->opset >= 13)
        return fus_bit(fus_axis_attribute(node, x, -1));
    return fus_axis_range(fus_axis_attribute(node, x, 1), fus_rank_of(node->graph, x));
}

static fus_ref lower_softmax(fus_graph *graph, fus_lowering *node)
{
    fus_ref x = fus_wide_operand(node, 0);
    return fus_softmax(graph, x, softmax_axes(node, x));
}

static fus_ref lower_log_softmax(fus_graph *graph, fus_lowering *node)
{
    fus_ref x = fus_wide_operand(node, 0);
    return fus_log_softmax(graph, x, softmax_axes(node, x));
}

static fus_ref lower_hardmax(fus_graph *graph, fus_lowering *node)
{
    fus_ref x = fus_wide_operand(node, 0);
    fus_axes axes = softmax_axes(node, x);
    fus_shape shape = fus_shape_of(graph, x);
    if (fus_failed(graph) || fus_elements(&shape) == 0)
        return x;
    int axis = fus_next_bit(axes, 0);
    fus_ref rows = fus_join_axes(graph, x, axis, axis + __builtin_popcount(axes));
    fus_ref winner = fus_arg_extreme(graph, FUS_OP_MAX, rows, axis, false);
    fus_ref positions =
        fus_positions(graph, fus_extent_of(graph, rows, axis), axis, fus_rank_of(graph, rows));
    return fus_reshape(graph, fus_equal(graph, positions, winner), &shape);
}

/* The first operand, at least as wide as the attribute stash_type asks. */
static fus_ref stashed_operand(fus_graph *graph, fus_lowering *node)
{
    fus_ref x = fus_wide_operand(node, 0);
    int64_t stash = fus_int_attribute(node, "stash_type", FUS_F32);
    if (stash < 0 || stash > FUS_BF16 || !(FUS_FLOATS >> stash & 1))
        return fus_reject(graph, FUS_INVALID,
                          "attribute \"stash_type\": found %" PRId64 ", expected a float dtype",
                          stash);
    return stash == FUS_F64 ? fus_cast(graph, x, FUS_F64) : x;
}

/* 1 / sqrt(mean(x * x) + epsilon). */
static fus_ref inverse_rms(fus_lowering *node, fus_ref x, fus_axes axes)
{
    fus_graph *graph = node->graph;
    fus_ref power = fus_mean(graph, fus_mul(graph, x, x), axes);
    power = fus_with(graph, power, FUS_OP_ADD, fus_float_attribute(node, "epsilon", 1e-5F));
    return fus_reciprocal(graph, fus_unary(graph, FUS_OP_SQRT, power));
}

/* To mean 0 and variance 1. The variance is that of the centred values, so nothing cancels. The
 * mean and the inverse deviation go to outputs 1 and 2, if the node has them. */
static fus_ref standardize(fus_lowering *node, fus_ref x, fus_axes axes)
{
    fus_graph *graph = node->graph;
    fus_ref mean = fus_mean(graph, x, axes);
    fus_ref centered = fus_sub(graph, x, mean);
    fus_ref inverse_deviation = inverse_rms(node, centered, axes);
    fus_set_result(node, 1, mean);
    fus_set_result(node, 2, inverse_deviation);
    return fus_mul(graph, centered, inverse_deviation);
}

enum { TRAILING = -1 };

/* Multiplies by operand 1 and adds operand 2. They line up with x at `axis`, or as in NumPy. */
static fus_ref scale_and_shift(fus_lowering *node, fus_ref x, int axis)
{
    fus_graph *graph = node->graph;
    fus_shape shape = fus_shape_of(graph, x);
    for (uint32_t slot = 1; slot <= 2 && fus_has_operand(node, slot); slot++) {
        fus_ref term = fus_cast(graph, fus_operand(node, slot), fus_type_of(graph, x));
        if (axis != TRAILING && fus_expect_rank(node, slot, 1, 1))
            term = fus_align(graph, term, axis, shape.rank);
        term = fus_broadcast(graph, term, &shape);
        x = fus_binary(graph, slot == 1 ? FUS_OP_MUL : FUS_OP_ADD, x, term);
    }
    return x;
}

static fus_axes trailing_axes(fus_lowering *node, fus_ref x)
{
    return fus_axis_range(fus_axis_attribute(node, x, -1), fus_rank_of(node->graph, x));
}

static int64_t dtype_of_statistics(const fus_call *node, uint32_t slot, int64_t declared)
{
    return slot == 0 ? declared : fus_peek_int(node, "stash_type", declared);
}

static fus_ref lower_layer_norm(fus_graph *graph, fus_lowering *node)
{
    fus_ref x = stashed_operand(graph, node);
    return scale_and_shift(node, standardize(node, x, trailing_axes(node, x)), TRAILING);
}

static fus_ref lower_rms_norm(fus_graph *graph, fus_lowering *node)
{
    fus_ref x = stashed_operand(graph, node);
    if (fus_type_of(graph, fus_operand(node, 1)) == FUS_F64)
        x = fus_cast(graph, x, FUS_F64);
    const fus_ref inverse = inverse_rms(node, x, trailing_axes(node, x));
    fus_set_result(node, 1, inverse);
    return scale_and_shift(node, fus_mul(graph, x, inverse), TRAILING);
}

static fus_ref lower_instance_norm(fus_graph *graph, fus_lowering *node)
{
    fus_expect_rank(node, 0, 2, FUS_MAX_RANK);
    fus_ref x = fus_wide_operand(node, 0);
    return scale_and_shift(node, standardize(node, x, fus_axis_range(2, fus_rank_of(graph, x))), 1);
}

/* The axes of x along which a batch norm's statistics vary: the channels, and if it is not spatial,
 * all after them. A vector is a batch of one channel. */
static fus_axes feature_axes(fus_lowering *node, fus_ref x)
{
    const int rank = fus_rank_of(node->graph, x);
    return fus_axis_range(1, fus_flag(node, "spatial", true) && rank > 1 ? 2 : rank);
}

/* An operand with one entry for each such feature, lined up with x and in its dtype. */
static fus_ref feature_operand(fus_lowering *node, uint32_t slot, fus_ref x)
{
    fus_graph *graph = node->graph;
    const fus_shape shape = fus_shape_of(graph, x);
    fus_shape features = {0};
    fus_append_dims(graph, &features, &shape, 1, 1 + __builtin_popcount(feature_axes(node, x)));
    fus_expect_shape(node, slot, shape.rank > 1 ? &features : &(fus_shape){1, {1}});
    fus_ref values = fus_cast(graph, fus_operand(node, slot), fus_type_of(graph, x));
    return shape.rank > 1 ? fus_align(graph, values, 1, shape.rank) : values;
}

/* Gives an output the shape that the statistics came in. */
static void set_statistic(fus_lowering *node, uint32_t slot, fus_ref value)
{
    const fus_shape given = fus_shape_of(node->graph, fus_operand(node, 3));
    fus_set_result(node, slot, fus_reshape(node->graph, value, &given));
}

/* Blends a statistic of this batch into the running one, which is operand `slot` + 2. */
static void update_running(fus_lowering *node, uint32_t slot, fus_ref running, fus_ref current)
{
    fus_graph *graph = node->graph;
    double momentum = fus_float_attribute(node, "momentum", 0.9F);
    running = fus_with(graph, running, FUS_OP_MUL, momentum);
    running = fus_add(graph, running, fus_with(graph, current, FUS_OP_MUL, 1 - momentum));
    set_statistic(node, slot, running);
}

static fus_ref lower_batch_norm(fus_graph *graph, fus_lowering *node)
{
    enum { RUNNING_MEAN = 1, RUNNING_VARIANCE, SAVED_MEAN, SAVED_INVERSE_DEVIATION };
    const fus_call *call = node->call;
    if (call->opset < 7 && !fus_flag(node, "is_test", false))
        return fus_reject(graph, FUS_UNSUPPORTED, "before opset 7, only inference is supported");
    if (!fus_expect_rank(node, 0, 1, FUS_MAX_RANK))
        return FUS_NO_REF;
    fus_ref x = fus_wide_operand(node, 0);
    fus_ref mean = feature_operand(node, 3, x), variance = feature_operand(node, 4, x);
    /* From opset 7 to 13, asking for the statistics is what asks for training. */
    const bool is_training = call->opset >= 7 && call->opset < 14
                                 ? call->outputs.count > 1
                                 : fus_flag(node, "training_mode", false);
    if (is_training) {
        fus_axes axes = fus_axis_range(0, fus_rank_of(graph, x)) & ~feature_axes(node, x);
        fus_ref batch_mean = fus_mean(graph, x, axes), centered = fus_sub(graph, x, batch_mean);
        fus_ref batch_variance = fus_mean(graph, fus_mul(graph, centered, centered), axes);
        update_running(node, RUNNING_MEAN, mean, batch_mean);
        update_running(node, RUNNING_VARIANCE, variance, batch_variance);
        mean = batch_mean;
        variance = batch_variance;
    } else if (call->outputs.count > 1) {
        return fus_reject(graph, FUS_INVALID, "found %" PRIu32 " outputs, expected 1 in inference",
                          call->outputs.count);
    }
    variance = fus_with(graph, variance, FUS_OP_ADD, fus_float_attribute(node, "epsilon", 1e-5F));
    fus_ref deviation = fus_unary(graph, FUS_OP_SQRT, variance);
    if (is_training) {
        set_statistic(node, SAVED_MEAN, mean);
        set_statistic(node, SAVED_INVERSE_DEVIATION, fus_reciprocal(graph, deviation));
    }
    fus_ref gain = fus_div(graph, feature_operand(node, 1, x), deviation);
    fus_ref shift = feature_operand(node, 2, x);
    return fus_add(graph, fus_mul(graph, fus_sub(graph, x, mean), gain), shift);
}

static fus_ref lower_group_norm(fus_graph *graph, fus_lowering *node)
{
    fus_expect_rank(node, 0, 2, FUS_MAX_RANK);
    fus_ref x = stashed_operand(graph, node);
    fus_shape shape = fus_shape_of(graph, x);
    int64_t groups = fus_int_attribute(node, "num_groups", 1);
    if (groups < 1 || fus_fixed(graph, shape.dims[1]) % groups != 0)
        return fus_reject(graph, FUS_INVALID,
                          "attribute \"num_groups\": found %" PRId64
                          ", expected a divisor of the %" PRId64 " channels",
                          groups, shape.dims[1]);
    int64_t pixels = fus_volume(&shape, fus_axis_range(2, shape.rank));
    fus_shape grouped = {4, {shape.dims[0], groups, shape.dims[1] / groups, pixels}};
    fus_ref normal = standardize(node, fus_reshape(graph, x, &grouped), fus_axis_range(2, 4));

    /* Until opset 21, there was one scale for each group, not each channel. */
    if (node->call->opset < 21)
        return fus_reshape(graph, scale_and_shift(node, normal, 1), &shape);
    return scale_and_shift(node, fus_reshape(graph, normal, &shape), 1);
}

static fus_ref lower_mean_variance_norm(fus_graph *graph, fus_lowering *node)
{
    static const int64_t all_but_channels[] = {0, 2, 3};
    fus_ref x = fus_wide_operand(node, 0);
    fus_ints list = fus_known_ints(node, "axes");
    if (!list.is_given)
        list = (fus_ints){all_but_channels, FUS_COUNT(all_but_channels), true};
    int rank = fus_rank_of(graph, x);
    fus_axes axes = list.count ? fus_axis_set(graph, list, rank) : fus_axis_range(0, rank);

    fus_ref centered = fus_sub(graph, x, fus_mean(graph, x, axes));
    fus_ref variance = fus_mean(graph, fus_mul(graph, centered, centered), axes);
    fus_ref deviation = fus_unary(graph, FUS_OP_SQRT, variance);
    return fus_div(
        graph, centered,
        fus_with(graph, deviation, FUS_OP_ADD, fus_float_attribute(node, "epsilon", 1e-9F)));
}

static fus_ref lower_lp_norm(fus_graph *graph, fus_lowering *node)
{
    fus_ref x = fus_wide_operand(node, 0);
    fus_axes axes = fus_bit(fus_axis_attribute(node, x, -1));
    int64_t order = fus_int_attribute(node, "p", 2);
    if (order != 1 && order != 2)
        return fus_reject(graph, FUS_INVALID, "attribute \"p\": found %" PRId64 ", expected 1 or 2",
                          order);
    fus_ref norm = order == 1
                       ? fus_sum(graph, fus_magnitude(graph, x), axes)
                       : fus_unary(graph, FUS_OP_SQRT, fus_sum(graph, fus_mul(graph, x, x), axes));
    fus_ref is_zero = fus_with(graph, norm, FUS_OP_EQ, 0);
    return fus_select(graph, is_zero, norm, fus_div(graph, x, norm));
}

/* For each channel of [batch, channels, pixels], the sum over a window of channels around it. */
static fus_ref sum_nearby_channels(fus_graph *graph, fus_ref x, int64_t size)
{
    fus_view view = {.source = fus_shape_of(graph, x),
                     .origin = {0, -((size - 1) / 2), 0},
                     .moves = {{0, 1}, {1, 1}, {1, 1}, {2, 1}}};
    const int64_t *dims = view.source.dims;
    fus_shape space = {4, {dims[0], dims[1], size, dims[2]}};
    fus_ref windows = fus_view_of(graph, x, &space, &view, fus_like(graph, x, 0));
    return fus_sum(graph, windows, fus_bit(2));
}

static fus_ref lower_local_response_norm(fus_graph *graph, fus_lowering *node)
{
    int64_t size = fus_int_attribute(node, "size", 1);
    if (size < 1)
        return fus_reject(graph, FUS_INVALID,
                          "attribute \"size\": found %" PRId64 ", expected 1 or more", size);
    if (!fus_expect_rank(node, 0, 2, FUS_MAX_RANK))
        return FUS_NO_REF;
    fus_ref x = fus_wide_operand(node, 0);
    fus_shape shape = fus_shape_of(graph, x);
    fus_ref squares = fus_join_axes(graph, fus_mul(graph, x, x), 2, shape.rank);
    fus_ref energy = fus_reshape(graph, sum_nearby_channels(graph, squares, size), &shape);

    double weight = fus_float_attribute(node, "alpha", 1e-4F) / (double)size;
    fus_ref base = fus_with(graph, energy, FUS_OP_MUL, weight);
    base = fus_with(graph, base, FUS_OP_ADD, fus_float_attribute(node, "bias", 1));
    double exponent = fus_float_attribute(node, "beta", 0.75);
    return fus_div(graph, x, fus_with(graph, base, FUS_OP_POW, exponent));
}

static const fus_slot_rule scaled[] = {{"X", FUS_T}, {"scale", FUS_T}, {"bias", FUS_T}, {0}};

/* clang-format off */
const fus_operator fus_normalize_operators[] = {
    {"Softmax",    1, FUS_FLOATS, fus_slots_x, .attributes = "axis", .lower = lower_softmax},
    {"LogSoftmax", 1, FUS_FLOATS, fus_slots_x, .attributes = "axis", .lower = lower_log_softmax},
    {"Hardmax",    1, FUS_FLOATS, fus_slots_x, .attributes = "axis", .lower = lower_hardmax},

    /* ONNX has it from opset 17, but ONNX Runtime's optimiser writes it into older models. */
    {"LayerNormalization", 1, FUS_FLOATS,
     FUS_SLOTS({"X", FUS_T}, {"Scale", FUS_T}, {"B", FUS_T | FUS_OPTIONAL}),
     FUS_SLOTS({"Y", FUS_T}, {"Mean", FUS_ONLY(F32) | FUS_OPTIONAL},
               {"InvStdDev", FUS_ONLY(F32) | FUS_OPTIONAL}),
     .attributes = "axis epsilon stash_type", .infer_dtype = dtype_of_statistics,
     .lower = lower_layer_norm},
    {"RMSNormalization", 23, FUS_FLOATS, FUS_SLOTS({"X", FUS_FLOATS}, {"scale", FUS_T}),
     .attributes = "axis epsilon stash_type", .lower = lower_rms_norm},
    /* ONNX Runtime's name for it, which it keeps in ONNX's domain. */
    {"SimplifiedLayerNormalization", 1, FUS_FLOATS, FUS_SLOTS({"X", FUS_FLOATS}, {"scale", FUS_T}),
     FUS_SLOTS({"Y", FUS_T}, {"inv_std_var", FUS_ONLY(F32) | FUS_OPTIONAL}),
     .attributes = "axis epsilon stash_type", .infer_dtype = dtype_of_statistics,
     .lower = lower_rms_norm},
    {"BatchNormalization", 6, FUS_FLOATS,
     FUS_SLOTS({"X", FUS_T}, {"scale", FUS_T}, {"B", FUS_T}, {"mean", FUS_T}, {"var", FUS_T}),
     FUS_SLOTS({"Y", FUS_T}, {"mean", FUS_T | FUS_OPTIONAL}, {"var", FUS_T | FUS_OPTIONAL},
               {"saved_mean", FUS_T | FUS_OPTIONAL}, {"saved_var", FUS_T | FUS_OPTIONAL}),
     .attributes = "epsilon momentum spatial is_test", .lower = lower_batch_norm},
    {"BatchNormalization", 14, FUS_FLOATS,
     FUS_SLOTS({"X", FUS_T}, {"scale", FUS_FLOATS}, {"B", FUS_FLOATS}, {"input_mean", FUS_U},
               {"input_var", FUS_FLOATS}),
     FUS_SLOTS({"Y", FUS_T}, {"running_mean", FUS_U | FUS_OPTIONAL},
               {"running_var", FUS_U | FUS_OPTIONAL}),
     .attributes = "epsilon momentum training_mode", .lower = lower_batch_norm},
    {"InstanceNormalization", 6, FUS_FLOATS, scaled, .attributes = "epsilon",
     .lower = lower_instance_norm},
    {"GroupNormalization", 18, FUS_FLOATS, scaled, .required = "num_groups",
     .attributes = "epsilon stash_type", .lower = lower_group_norm},
    {"MeanVarianceNormalization", 9, FUS_FLOATS, fus_slots_x, .attributes = "axes",
     .may_be_empty = "axes", .lower = lower_mean_variance_norm},
    {"MeanVarianceNormalization", 29, FUS_FLOATS, fus_slots_x, .attributes = "axes epsilon",
     .may_be_empty = "axes", .lower = lower_mean_variance_norm},
    {"LpNormalization", 1, FUS_FLOATS, fus_slots_x, .attributes = "axis p", .lower = lower_lp_norm},
    {"LRN", 1, FUS_FLOATS, fus_slots_x, .required = "size", .attributes = "alpha beta bias",
     .lower = lower_local_response_norm},
    {0},
};
/* clang-format on */
