/* Convolution and pooling: the operators that slide a window over [N, C, extents...]. */
#include "ops/composite.h"
#include "ops/convolve.h"
#include "ops/producer.h"
#include "ops/quantized.h"

#include <math.h>

/* Requires: the first operand is an image that has the window's axes. */
static void pad_window(fus_lowering *node, fus_window *window)
{
    fus_shape image = fus_shape_of(node->graph, fus_operand(node, 0));
    fus_padding rule = fus_read_padding(node);
    for (int a = 0; a < window->rank; a++)
        fus_choose_padding(&window->axes[a], rule, image.dims[2 + a]);
}

/* Convolution */

enum { NO_BIAS = INT32_MAX };

/* Reads all but the image and the filter, whose shapes it checks. */
static bool read_convolution(fus_lowering *node, uint32_t filter_slot, uint32_t bias_slot,
                             fus_convolution *convolution)
{
    if (!fus_read_filter_window(node, filter_slot, &convolution->window))
        return false;
    pad_window(node, &convolution->window);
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
    const fus_shape filter = fus_shape_of(graph, convolution.filter);
    const int64_t terms = fus_volume(&filter, fus_axis_range(1, filter.rank));
    const bool is_depthwise = convolution.groups > 1 && filter.dims[1] == 1;
    fus_integer_factors factors;
    if (is_depthwise || !fus_find_integer_factors(node, terms, 0, &factors))
        return fus_convolve(graph, &convolution);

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
    state.dims[TIME] = convolution.window.axes[0].size - 1;
    fus_ref past = fus_filled(graph, fus_type_of(graph, x), &state, 0);
    if (fus_has_operand(node, PAST) && fus_expect_shape(node, PAST, &state))
        past = fus_operand(node, PAST);
    convolution.image = fus_concat(graph, (const fus_ref[]){past, x}, 2, TIME);
    convolution.groups = fus_max(state.dims[1], 1);
    fus_set_result(node, 1, fus_slice(graph, convolution.image, TIME, length, 1, state.dims[TIME]));
    fus_ref y = fus_failed(graph) ? FUS_NO_REF : fus_convolve(graph, &convolution);
    bool is_gated = fus_choice(node, "activation", "none silu swish") > 0;
    return is_gated ? fus_mul(graph, y, fus_unary(graph, FUS_OP_SIGMOID, y)) : y;
}

/* Pooling */

typedef struct {
    fus_window declared, window; /* The second has more padding, if ceil_mode asks for it. */
    fus_axes sizes;              /* The axes of fus_windows that run through one window. */
} pooling;

static bool read_pool(fus_lowering *node, pooling *result)
{
    if (!fus_expect_image(node))
        return false;
    fus_shape image = fus_shape_of(node->graph, fus_operand(node, 0));
    result->window = fus_read_window(node, image.rank - 2, image.dims + 2);
    pad_window(node, &result->window);
    result->declared = result->window;
    result->sizes = fus_axis_range(2, image.rank);
    bool rounds_up = fus_flag(node, "ceil_mode", false);
    for (int a = 0; rounds_up && a < result->window.rank; a++) {
        fus_slide *slide = &result->window.axes[a];
        int64_t extent = image.dims[2 + a], slack = fus_slack(slide, extent);
        int64_t last_start = fus_round_up(slack, slide->stride);
        if (last_start >= slide->before + extent) /* No window starts in the padding after. */
            last_start -= slide->stride;
        slide->after += last_start - slack;
    }
    return !fus_failed(node->graph);
}

static fus_ref reduce_windows(fus_graph *graph, fus_op combiner, fus_ref windows,
                              const pooling *pool)
{
    return fus_squeeze(graph, fus_reduce(graph, combiner, windows, pool->sizes), pool->sizes);
}

static fus_ref sum_windows(fus_graph *graph, fus_ref x, const pooling *pool)
{
    fus_ref windows = fus_windows(graph, x, &pool->window, fus_like(graph, x, 0));
    return reduce_windows(graph, FUS_OP_ADD, windows, pool);
}

/* A row-major position in an image, as the position when its spatial axes are stored in reverse. */
static fus_ref as_column_major(fus_graph *graph, fus_ref position, const fus_shape *image)
{
    fus_ref reversed = fus_int(graph, FUS_I64, 0);
    for (int axis = image->rank; axis-- > 2;) {
        reversed = fus_with_int(graph, reversed, FUS_OP_MUL, image->dims[axis]);
        fus_ref coordinate = fus_with_int(graph, position, FUS_OP_REM, image->dims[axis]);
        reversed = fus_add(graph, reversed, coordinate);
        position = fus_with_int(graph, position, FUS_OP_DIV, image->dims[axis]);
    }
    int64_t plane = fus_volume(image, fus_axis_range(2, image->rank));
    return fus_add(graph, fus_with_int(graph, position, FUS_OP_MUL, plane), reversed);
}

/* Where in the whole image each window's first maximum stands. */
static fus_ref locate_maxima(fus_lowering *node, fus_ref windows, const pooling *pool)
{
    fus_graph *graph = node->graph;
    fus_shape image = fus_shape_of(graph, fus_operand(node, 0));
    fus_ref wins = fus_equal(graph, windows, fus_reduce(graph, FUS_OP_MAX, windows, pool->sizes));
    wins = fus_or(graph, wins, fus_is_nan(graph, windows));
    fus_ref nowhere = fus_int(graph, FUS_I64, INT64_MAX);
    fus_ref positions = fus_reshape(graph, fus_iota(graph, fus_elements(&image)), &image);
    positions = fus_windows(graph, positions, &pool->window, nowhere);
    positions = fus_select(graph, wins, positions, nowhere);
    fus_ref first = reduce_windows(graph, FUS_OP_MIN, positions, pool);
    return fus_flag(node, "storage_order", false) ? as_column_major(graph, first, &image) : first;
}

static fus_ref lower_max_pool(fus_graph *graph, fus_lowering *node)
{
    pooling pool;
    if (!read_pool(node, &pool))
        return FUS_NO_REF;
    fus_ref x = fus_operand(node, 0);
    fus_dtype dtype = fus_type_of(graph, x);
    double lowest = dtype == FUS_U8 ? 0 : dtype == FUS_I8 ? INT8_MIN : -INFINITY;
    fus_ref windows = fus_windows(graph, x, &pool.window, fus_like(graph, x, lowest));
    if (node->call->outputs.count > 1)
        fus_set_result(node, 1, locate_maxima(node, windows, &pool));
    return reduce_windows(graph, FUS_OP_MAX, windows, &pool);
}

/* Whether count_include_pad also counts what ceil_mode adds. ONNX's text does not say. PyTorch,
 * whose exports use both, does not count it; ONNX's test case, which has dilations, does. */
static bool counts_overhang(const fus_window *window)
{
    bool is_dilated = false;
    for (int a = 0; a < window->rank; a++)
        is_dilated |= window->axes[a].dilation > 1;
    return is_dilated;
}

static fus_ref lower_average_pool(fus_graph *graph, fus_lowering *node)
{
    pooling pool;
    if (!read_pool(node, &pool))
        return FUS_NO_REF;
    fus_ref x = fus_wide_operand(node, 0);
    fus_ref sums = sum_windows(graph, x, &pool);

    /* The divisor pools a plane of ones. */
    fus_shape plane = fus_shape_of(graph, x);
    plane.dims[0] = plane.dims[1] = 1;
    bool counts_padding = fus_flag(node, "count_include_pad", false);
    const fus_window counted = counts_overhang(&pool.window) ? pool.window : pool.declared;
    for (int a = 0; counts_padding && a < pool.window.rank; a++) {
        plane.dims[2 + a] += counted.axes[a].before + counted.axes[a].after;
        pool.window.axes[a].before = 0;
        pool.window.axes[a].after -= counted.axes[a].after;
    }
    fus_ref ones = fus_filled(graph, fus_type_of(graph, x), &plane, 1);
    return fus_div(graph, sums, sum_windows(graph, ones, &pool));
}

static fus_axes spatial_axes(fus_lowering *node)
{
    fus_expect_rank(node, 0, 2, FUS_MAX_RANK);
    return fus_axis_range(2, fus_rank_of(node->graph, fus_operand(node, 0)));
}

static fus_ref lower_global_max_pool(fus_graph *graph, fus_lowering *node)
{
    fus_axes axes = spatial_axes(node);
    return fus_reduce(graph, FUS_OP_MAX, fus_operand(node, 0), axes);
}

static fus_ref lower_global_average_pool(fus_graph *graph, fus_lowering *node)
{
    fus_axes axes = spatial_axes(node);
    return fus_mean(graph, fus_wide_operand(node, 0), axes);
}

/* LpPool, and without kernel_shape, GlobalLpPool. */
static fus_ref lower_lp_pool(fus_graph *graph, fus_lowering *node)
{
    double order = (double)fus_bounded_int(node, "p", 2, 1, INT32_MAX);
    fus_ref sums = fus_magnitude(graph, fus_wide_operand(node, 0));
    sums = fus_with(graph, sums, FUS_OP_POW, order);
    pooling pool;
    if (!fus_find_attribute(node->call, "kernel_shape"))
        sums = fus_sum(graph, sums, spatial_axes(node));
    else if (read_pool(node, &pool))
        sums = sum_windows(graph, sums, &pool);
    return fus_with(graph, sums, FUS_OP_POW, 1 / order);
}

#define CONVOLVES "auto_pad dilations group kernel_shape pads strides"
#define POOLS "auto_pad ceil_mode dilations pads strides"

/* clang-format off */
const fus_operator fus_sliding_operators[] = {
    {"Conv", 1, FUS_FLOATS, FUS_SLOTS({"X", FUS_T}, {"W", FUS_T}, {"B", FUS_T | FUS_OPTIONAL}),
     .attributes = CONVOLVES, .lower = lower_conv},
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
     FUS_SLOTS({"output", FUS_T}, {"present_state", FUS_T}), .attributes = "activation",
     .lower = lower_causal_conv},

    {"MaxPool", 1, FUS_FLOATS | FUS_BYTE_INTS, fus_slots_x,
     FUS_SLOTS({"Y", FUS_T}, {"Indices", FUS_ONLY(I64) | FUS_OPTIONAL}),
     .required = "kernel_shape", .attributes = POOLS " storage_order", .lower = lower_max_pool},
    {"AveragePool", 1, FUS_FLOATS, fus_slots_x, .required = "kernel_shape",
     .attributes = POOLS " count_include_pad", .lower = lower_average_pool},
    {"LpPool", 2, FUS_FLOATS, fus_slots_x, .required = "kernel_shape", .attributes = POOLS " p",
     .lower = lower_lp_pool},
    {"GlobalMaxPool",     1, FUS_FLOATS, fus_slots_x, .lower = lower_global_max_pool},
    {"GlobalAveragePool", 1, FUS_FLOATS, fus_slots_x, .lower = lower_global_average_pool},
    {"GlobalLpPool",      2, FUS_FLOATS, fus_slots_x, .attributes = "p", .lower = lower_lp_pool},
    {0},
};
/* clang-format on */
