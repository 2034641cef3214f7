/* ONNX's convolutions, of floats and of bytes. */
#include "ir/rewrite.h"
#include "ops/conv/convolve.h"
#include "ops/shared/composite.h"
#include "ops/shared/integer_factors.h"
#include "ops/shared/quantized.h"

enum { NO_BIAS = INT32_MAX };

/* Reads all but the image and the filter, whose shapes it checks. */
static bool read_convolution(fus_lowering *node, uint32_t filter_slot, uint32_t bias_slot,
                             fus_convolution *convolution)
{
    if (!fus_read_filter_window(node, filter_slot, &convolution->window))
        return false;
    fus_pad_window(node, &convolution->window);
    int64_t outputs = fus_extent_of(node->graph, fus_operand(node, filter_slot), 0);
    convolution->groups = fus_bounded_int(node, "group", 1, 1, INT32_MAX);
    convolution->bias = fus_operand(node, bias_slot);
    if (convolution->bias.index)
        fus_expect_shape(node, bias_slot, &(fus_shape){1, {outputs}});
    return !fus_failed(node->graph);
}

static fus_ref lower_conv(fus_graph *graph, fus_lowering *node)
{
    fus_convolution convolution = {.image = fus_operand(node, 0)};
    convolution.filter = fus_operand(node, 1);
    if (!read_convolution(node, 1, 2, &convolution))
        return FUS_NO_REF;
    fus_read_training(node, &convolution);
    const fus_shape filter = fus_shape_of(graph, convolution.filter);
    const int64_t terms = fus_volume(&filter, fus_axis_range(1, filter.rank));
    const bool is_depthwise = convolution.groups > 1 && filter.dims[1] == 1;
    fus_integer_factors factors;
    if (is_depthwise)
        return fus_convolve(graph, &convolution);
    if (!fus_find_integer_factors(node, terms, 0, &factors)) {
        fus_apply_precision(graph, FUS_IN_CONVOLUTIONS, &convolution.image, &convolution.filter);
        return fus_convolve(graph, &convolution);
    }

    const fus_ref bias = convolution.bias;
    convolution.image = factors.data;
    convolution.filter = factors.weights;
    convolution.bias = FUS_NO_REF;
    fus_ref sums = fus_convolve(graph, &convolution);
    sums = fus_scale_sums(graph, sums, fus_align(graph, factors.unit, 1, filter.rank));
    return bias.index ? fus_add(graph, sums, fus_align(graph, bias, 1, filter.rank)) : sums;
}

typedef struct {
    uint32_t image_zero, filter, filter_zero, bias;
} integer_slots;

/* Padding stands for the real number 0, and so comes after the zero point is taken off. */
static fus_ref convolve_integers(fus_graph *graph, fus_lowering *node, integer_slots slots)
{
    fus_convolution convolution = {0};
    fus_expect_zero_point(node, slots.image_zero, 0);
    fus_expect_zero_point(node, slots.filter_zero, slots.filter);
    if (!read_convolution(node, slots.filter, slots.bias, &convolution))
        return FUS_NO_REF;
    fus_ref zero = fus_has_operand(node, slots.image_zero)
                       ? fus_scalar_operand(node, slots.image_zero)
                       : FUS_NO_REF;
    convolution.image = fus_centered(graph, fus_operand(node, 0), zero);
    fus_ref filter = fus_operand(node, slots.filter);
    convolution.filter =
        fus_centered(graph, filter, fus_parameter_along(node, slots.filter_zero, filter, 0));
    return fus_convolve(graph, &convolution);
}

static fus_ref lower_conv_integer(fus_graph *graph, fus_lowering *node)
{
    return convolve_integers(graph, node, (integer_slots){2, 1, 3, NO_BIAS});
}

static fus_ref lower_qlinear_conv(fus_graph *graph, fus_lowering *node)
{
    fus_ref sums = convolve_integers(graph, node, (integer_slots){2, 3, 5, 8});
    fus_ref image_scale = fus_scalar_operand(node, 1);
    return fus_requantize(node, sums, image_scale, fus_parameter_along(node, 4, sums, 1));
}

/* A depthwise convolution over time, which carries on from the end of the last input. */
static fus_ref lower_causal_conv(fus_graph *graph, fus_lowering *node)
{
    enum { INPUT, FILTER, BIAS, PAST, TIME = 2 };
    fus_ref x = fus_operand(node, INPUT);
    fus_convolution convolution = {.filter = fus_operand(node, FILTER)};
    if (!fus_expect_rank(node, INPUT, 3, 3) || !read_convolution(node, FILTER, BIAS, &convolution))
        return FUS_NO_REF;
    fus_shape state = fus_shape_of(graph, x);
    int64_t length = state.dims[TIME];
    convolution.window.axes[0].dilation = fus_bounded_int(node, "dilation", 1, 1, INT32_MAX);
    state.dims[TIME] = fus_span(&convolution.window.axes[0]) - 1;
    fus_ref past = fus_filled(graph, fus_type_of(graph, x), &state, 0);
    if (fus_has_operand(node, PAST) && fus_expect_shape(node, PAST, &state))
        past = fus_operand(node, PAST);
    convolution.image = fus_concat(graph, (const fus_ref[]){past, x}, 2, TIME);
    convolution.groups = fus_max(state.dims[1], 1);
    fus_set_result(node, 1, fus_slice(graph, convolution.image, TIME, length, 1, state.dims[TIME]));
    fus_ref y = fus_failed(graph) || length == 0 ? x : fus_convolve(graph, &convolution);
    bool is_gated = fus_choice(node, "activation", "none silu swish") > 0;
    return is_gated ? fus_mul(graph, y, fus_unary(graph, FUS_OP_SIGMOID, y)) : y;
}

static int terms_axis(const fus_call *node, int rank)
{
    (void)rank;
    return fus_peek_int(node, "group", 1) == 1 ? 1 : FUS_NO_AXIS;
}

#define CONVOLVES "auto_pad dilations group kernel_shape pads strides"

/* clang-format off */
const fus_operator fus_convolution_operators[] = {
    {"Conv", 1, FUS_FLOATS, fus_convolution_slots, .attributes = CONVOLVES, .lower = lower_conv,
     .terms_axis = terms_axis},
    {"convolution", 1, FUS_NUMBERS, fus_convolution_slots, .attributes = CONVOLVES " training",
     .lower = lower_conv, .domain = "aten"},
    {"ConvInteger", 10, FUS_BYTE_INTS,
     FUS_SLOTS({"x", FUS_T}, {"w", FUS_BYTE_INTS}, {"x_zero_point", FUS_T | FUS_OPTIONAL},
               {"w_zero_point", FUS_BYTE_INTS | FUS_OPTIONAL}),
     FUS_SLOTS({"y", FUS_ONLY(I32)}), .attributes = CONVOLVES, .lower = lower_conv_integer},
    {"QLinearConv", 10, FUS_BYTE_INTS,
     FUS_SLOTS({"x", FUS_BYTE_INTS}, {"x_scale", FUS_ONLY(F32)}, {"x_zero_point", FUS_BYTE_INTS},
               {"w", FUS_BYTE_INTS}, {"w_scale", FUS_ONLY(F32)}, {"w_zero_point", FUS_BYTE_INTS},
               {"y_scale", FUS_ONLY(F32)}, {"y_zero_point", FUS_T},
               {"B", FUS_ONLY(I32) | FUS_OPTIONAL}),
     .attributes = CONVOLVES, .lower = lower_qlinear_conv},
    {"CausalConvWithState", 27, FUS_FLOATS,
     FUS_SLOTS({"input", FUS_T}, {"weight", FUS_T}, {"bias", FUS_T | FUS_OPTIONAL},
               {"past_state", FUS_T | FUS_OPTIONAL}),
     FUS_SLOTS({"output", FUS_T}, {"present_state", FUS_T}),
     .attributes = "activation dilation", .lower = lower_causal_conv},
    {0},
};
/* clang-format on */
