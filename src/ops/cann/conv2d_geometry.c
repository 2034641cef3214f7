#include "ops/cann/conv2d_geometry.h"

#include <inttypes.h>
#include <string.h>

enum {
    RANK = 4,
    MOST_STRIDE = 63,
    MOST_DILATION = 255,
    MOST_PADDING = 255,
    MOST_GROUPS = 65535,
    LARGEST_KERNEL = 511,
    LARGEST_DIMENSION = 1000000,
};

/* The H and W entries of a list that is ordered like the axes of x. */
static const int64_t *spatial_entries(fus_lowering *node, const char *name, int channel_axis,
                                      int64_t highest)
{
    const int64_t *entries = fus_bounded_ints(node, name, RANK, 1, highest);
    if (entries[0] != 1 || entries[channel_axis] != 1)
        fus_reject(node->graph, FUS_INVALID,
                   "attribute \"%s\": found %" PRId64 " for N and %" PRId64
                   " for C, expected 1 for both",
                   name, entries[0], entries[channel_axis]);
    return entries + (channel_axis == 1 ? 2 : 1);
}

fus_conv2d_geometry fus_conv2d_attributes(fus_lowering *node)
{
    static const fus_padding rules[] = {FUS_PAD_AS_GIVEN, FUS_PAD_NONE, FUS_PAD_SAME_UPPER,
                                        FUS_PAD_SAME_UPPER, FUS_PAD_SAME_LOWER};
    static const int64_t no_pads[RANK];
    fus_conv2d_geometry geometry = {.window.rank = 2};
    geometry.has_channels_last = fus_choice(node, "data_format", "NCHW NHWC");
    geometry.channel_axis = geometry.has_channels_last ? 3 : 1;
    geometry.groups = fus_bounded_int(node, "groups", 1, 1, MOST_GROUPS);
    geometry.padding =
        rules[fus_choice(node, "pad_mode", "SPECIFIC VALID SAME SAME_UPPER SAME_LOWER")];

    const int64_t *strides = spatial_entries(node, "strides", geometry.channel_axis, MOST_STRIDE);
    const int64_t *dilations =
        spatial_entries(node, "dilations", geometry.channel_axis, MOST_DILATION);
    const int64_t *pads = geometry.padding == FUS_PAD_AS_GIVEN
                              ? fus_bounded_ints(node, "pads", RANK, 0, MOST_PADDING)
                              : no_pads;
    geometry.window.axes[0] = (fus_slide){1, strides[0], dilations[0], pads[0], pads[1]};
    geometry.window.axes[1] = (fus_slide){1, strides[1], dilations[1], pads[2], pads[3]};
    return geometry;
}

static bool has_dim(const fus_shape *shape, int64_t dim)
{
    for (int axis = 0; axis < shape->rank; axis++)
        if (shape->dims[axis] == dim)
            return true;
    return false;
}

static void check_size(fus_graph *graph, const char *what, const fus_shape *shape)
{
    int64_t count = !has_dim(shape, 0) && !has_dim(shape, FUS_UNKNOWN);
    for (int axis = 0; axis < shape->rank; axis++) {
        if (fus_below(LARGEST_DIMENSION, shape->dims[axis]))
            fus_reject(graph, FUS_INVALID, "%s: found shape %s, expected no dimension above %d",
                       what, fus_shape_text(graph->arena, shape), LARGEST_DIMENSION);
        else if (!fus_below(INT32_MAX, count))
            count = fus_times(count, shape->dims[axis]);
    }
    if (fus_below(INT32_MAX, count))
        fus_reject(graph, FUS_INVALID, "%s: found shape %s, expected at most %d elements", what,
                   fus_shape_text(graph->arena, shape), INT32_MAX);
}

/* Conv2DV2 and its nodes take a single group to mean as many as the channels call for. */
static void settle_groups(fus_lowering *node, fus_conv2d_geometry *geometry, int64_t channels,
                          int64_t group_size, int64_t outputs)
{
    bool are_known = channels != FUS_UNKNOWN && group_size != FUS_UNKNOWN;
    if (!fus_is_extended(node) && geometry->groups == 1 && channels > 0 && group_size > 0 &&
        channels % group_size == 0)
        geometry->groups = channels / group_size;
    if (are_known && channels != geometry->groups * group_size)
        fus_reject(node->graph, FUS_INVALID,
                   "input x: found %" PRId64 " channels, expected %" PRId64
                   ": groups times the filter's %" PRId64,
                   channels, geometry->groups * group_size, group_size);
    if (outputs != FUS_UNKNOWN && outputs % geometry->groups != 0)
        fus_reject(node->graph, FUS_INVALID,
                   "input filter: found %" PRId64
                   " output channels, expected a multiple of the %" PRId64 " groups",
                   outputs, geometry->groups);
}

/* The output's extent along a spatial axis of x. */
static int64_t slide_along(fus_graph *graph, fus_conv2d_geometry *geometry, int spatial_axis,
                           const fus_shape *x, int64_t size)
{
    fus_slide *slide = &geometry->window.axes[spatial_axis];
    const char name = "HW"[spatial_axis];
    const int64_t extent = x->dims[spatial_axis + (geometry->has_channels_last ? 1 : 2)];
    if (size == 0 || size > LARGEST_KERNEL)
        fus_reject(graph, FUS_INVALID,
                   "input filter: found size %" PRId64 " along %c, expected 1 to %d", size, name,
                   LARGEST_KERNEL);
    if (size == FUS_UNKNOWN || extent == FUS_UNKNOWN)
        return FUS_UNKNOWN;
    slide->size = size;
    fus_choose_padding(slide, geometry->padding, extent);
    bool has_data = !has_dim(x, 0) && !has_dim(x, FUS_UNKNOWN);
    if (has_data ? fus_slack(slide, extent) < 0 : fus_stops(slide, extent) < 0)
        fus_reject(graph, FUS_INVALID,
                   "input x: found size %" PRId64 " along %c with padding, expected at least the "
                   "filter's span of %" PRId64,
                   fus_estimate(extent) + slide->before + slide->after, name, fus_span(slide));
    return fus_stops(slide, extent);
}

static bool may_equal(int64_t a, int64_t b)
{
    return a == b || a == FUS_UNKNOWN || b == FUS_UNKNOWN;
}

/* [Co], or four axes of which the others have size 1. */
static bool is_bias_shape(const fus_shape *shape, int64_t outputs)
{
    for (int axis = 0; axis < shape->rank && (shape->rank == 1 || shape->rank == RANK); axis++) {
        bool fits = true;
        for (int other = 0; other < shape->rank; other++)
            fits &= may_equal(shape->dims[other], other == axis ? outputs : 1);
        if (fits)
            return true;
    }
    return false;
}

static void check_channel_operands(fus_lowering *node, const fus_shape *shapes, int64_t outputs)
{
    for (uint32_t slot = 2; slot < node->call->inputs.count; slot++) {
        const char *name = node->call->row->inputs[slot].name;
        const fus_shape *shape = &shapes[slot];
        if (!fus_has_operand(node, slot) || shape->rank == FUS_UNKNOWN ||
            strcmp(name, "offset_w") == 0)
            continue;
        bool is_bias = strcmp(name, "bias") == 0;
        if (is_bias
                ? !is_bias_shape(shape, outputs)
                : shape->rank != 1 || !(may_equal(shape->dims[0], outputs) || shape->dims[0] == 1))
            fus_reject(
                node->graph, FUS_INVALID, "input %s: found shape %s, expected [%" PRId64 "]%s",
                name, fus_shape_text(node->graph->arena, shape), outputs, is_bias ? "" : " or [1]");
    }
}

fus_conv2d_geometry fus_conv2d_geometry_of(fus_lowering *node, const fus_shape *shapes)
{
    fus_graph *graph = node->graph;
    const fus_shape *x = &shapes[0], *filter = &shapes[1];
    fus_conv2d_geometry geometry = fus_conv2d_attributes(node);
    fus_shape *result = &geometry.result;
    *result = (fus_shape){RANK, {FUS_UNKNOWN, FUS_UNKNOWN, FUS_UNKNOWN, FUS_UNKNOWN}};
    fus_check_rank(node, 0, x, RANK, RANK);
    fus_check_rank(node, 1, filter, RANK, RANK);
    check_size(graph, "input x", x);
    check_size(graph, "input filter", filter);
    if (fus_failed(graph) || x->rank == FUS_UNKNOWN || filter->rank == FUS_UNKNOWN)
        return geometry;

    const bool is_hwcn = geometry.has_channels_last;
    const int64_t outputs = filter->dims[is_hwcn ? 3 : 0];
    settle_groups(node, &geometry, x->dims[geometry.channel_axis], filter->dims[is_hwcn ? 2 : 1],
                  outputs);
    result->dims[0] = x->dims[0];
    result->dims[geometry.channel_axis] = outputs;
    for (int a = 0; a < 2; a++)
        result->dims[a + (is_hwcn ? 1 : 2)] =
            slide_along(graph, &geometry, a, x, filter->dims[a + (is_hwcn ? 0 : 2)]);
    if (has_dim(x, 0) && !has_dim(result, 0) && !has_dim(result, FUS_UNKNOWN))
        fus_reject(graph, FUS_INVALID,
                   "input x: shape %s is empty, so the output must be too, but it has shape %s",
                   fus_shape_text(graph->arena, x), fus_shape_text(graph->arena, result));
    check_size(graph, "the output", result);
    check_channel_operands(node, shapes, outputs);
    return geometry;
}
