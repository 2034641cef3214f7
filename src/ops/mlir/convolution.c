/* The convolutions of HFusion and of linalg, as the one convolution. */
#include "ir/rewrite.h"
#include "ops/conv/convolve.h"
#include "ops/mlir/combiner.h"
#include "ops/shared/composite.h"

#include <inttypes.h>
#include <string.h>

/* An attribute with one number, or one for each spatial axis. */
static int64_t per_axis(fus_lowering *node, const char *name, int axis, int64_t lowest)
{
    fus_ints list = fus_known_ints(node, name);
    int64_t value = list.is_given ? list.items[list.count == 1 ? 0 : axis] : lowest;
    if (value >= lowest && value <= INT32_MAX)
        return value;
    fus_reject(node->graph, FUS_INVALID, "%s: found %" PRId64 ", expected %" PRId64 " to 2^31 - 1",
               name, value, lowest);
    return lowest;
}

static bool is_modest(int64_t padding)
{
    return !fus_varies(padding) && padding >= 0 && padding <= INT32_MAX;
}

/* linalg pads an image beforehand. This moves such zeros into the window, so that they are not
 * stored. */
static void absorb_padding(fus_graph *graph, fus_convolution *convolution)
{
    const fus_node image = *fus_at(graph, convolution->image);
    if (image.op != FUS_OP_VIEW || image.arg_count == 1 ||
        !fus_is_all_zero_bits(graph, image.args[1]))
        return;
    for (int axis = 2; axis < image.shape.rank; axis++) {
        const fus_move move = image.view->moves[axis];
        int movers = 0;
        for (int a = 0; a < image.shape.rank; a++)
            movers += image.view->moves[a].step && image.view->moves[a].dim == move.dim;
        const int64_t extent = image.view->source.dims[move.dim];
        const int64_t before = -image.view->origin[move.dim];
        const int64_t after = fus_minus(image.shape.dims[axis], fus_plus(before, extent));
        fus_slide *slide = &convolution->window.axes[axis - 2];
        if (move.step != 1 || movers != 1 || !is_modest(before) || !is_modest(after) ||
            slide->before || slide->after)
            continue;
        slide->before = before;
        slide->after = after;
        convolution->image = fus_slice(graph, convolution->image, axis, before, 1, extent);
    }
}

/* The image and the filter have their channels first. */
static fus_ref convolve(fus_lowering *node, fus_convolution convolution)
{
    fus_graph *graph = node->graph;
    const fus_shape filter = fus_shape_of(graph, convolution.filter);
    convolution.window.rank = filter.rank - 2;
    fus_fixed(graph, fus_extent_of(graph, convolution.image, 1));
    fus_fix_filter(graph, convolution.filter);
    for (int axis = 0; axis < convolution.window.rank; axis++) {
        int64_t size = filter.dims[2 + axis];
        if (size < 1 || size > INT32_MAX)
            return fus_reject(graph, FUS_INVALID,
                              "found a kernel of size %" PRId64 ", expected 1 to 2^31 - 1", size);
        int64_t padding = per_axis(node, "padding", axis, 0);
        convolution.window.axes[axis] =
            (fus_slide){size, per_axis(node, "stride", axis, 1),
                        per_axis(node, "dilation", axis, 1), padding, padding};
    }
    absorb_padding(graph, &convolution);
    if (convolution.groups == 1 || filter.dims[1] > 1)
        fus_apply_precision(graph, FUS_IN_CONVOLUTIONS, &convolution.image, &convolution.filter);
    return fus_failed(graph) ? FUS_NO_REF : fus_convolve(graph, &convolution);
}

static fus_ref lower_convolution(fus_graph *graph, fus_lowering *node)
{
    const int rank = fus_rank_of(graph, fus_operand(node, 1));
    const bool lacks_batch = fus_rank_of(graph, fus_operand(node, 0)) < rank;
    const fus_convolution convolution = {
        .image = fus_align(graph, fus_operand(node, 0), lacks_batch, rank),
        .filter = fus_operand(node, 1),
        .groups = per_axis(node, "groups", 0, 1),
        .bias = fus_operand(node, 2),
    };
    return fus_squeeze(graph, convolve(node, convolution), lacks_batch ? fus_bit(0) : 0);
}

/* linalg's. Axes have the letters of frontend/mlir/contraction.c. */

/* x, whose axes are `from`, with the axes `to`. One that only either has is of size 1. */
static fus_ref rearranged(fus_graph *graph, fus_ref x, const char *from, const char *to)
{
    fus_view view = {.source = fus_shape_of(graph, x)};
    fus_shape shape = {.rank = (int)strlen(to)};
    for (int axis = 0; axis < shape.rank; axis++) {
        const char *source = strchr(from, to[axis]);
        shape.dims[axis] = source ? view.source.dims[source - from] : 1;
        if (source)
            view.moves[axis] = (fus_move){(int)(source - from), 1};
    }
    return fus_view_of(graph, x, &shape, &view, FUS_NO_REF);
}

/* In a depthwise convolution, each channel is a group, and its multiplier counts the outputs. */
static void name_groups(char *equation)
{
    const bool is_depthwise = strchr(strchr(equation, '>'), 'c');
    for (char *letter = equation; is_depthwise && *letter; letter++)
        if (*letter == 'c' || *letter == 'm')
            *letter = *letter == 'c' ? 'g' : 'f';
}

static fus_ref lower_named_convolution(fus_graph *graph, fus_lowering *node)
{
    const fus_ref start = fus_operand(node, 2);
    if (!fus_has_elements(node, 2))
        return start;
    char *output =
        fus_format(graph->arena, "%s", fus_attribute_of(node, "equation", FUS_HOLDS_TEXT)->text);
    name_groups(output);
    const char *image = strsep(&output, ","), *filter = strsep(&output, ">");
    const int unused = !strchr(image, 'D') + !strchr(image, 'H');
    const char *result_axes = fus_format(graph->arena, "ngf%s", &"dhw"[unused]);

    const fus_ref x = rearranged(graph, fus_operand(node, 0), image,
                                 fus_format(graph->arena, "ngc%s", &"DHW"[unused]));
    const fus_ref w = rearranged(graph, fus_operand(node, 1), filter,
                                 fus_format(graph->arena, "gfc%s", &"zyx"[unused]));
    const int64_t groups = fus_fixed(graph, fus_extent_of(graph, w, 0));
    fus_ref sums = convolve(node, (fus_convolution){.image = fus_join_axes(graph, x, 1, 3),
                                                    .filter = fus_join_axes(graph, w, 0, 2),
                                                    .groups = groups});
    if (fus_failed(graph))
        return FUS_NO_REF;
    sums = rearranged(graph, fus_split_axis(graph, sums, 1, groups), result_axes, output);
    const fus_shape wanted = fus_shape_of(graph, start); /* The image may be larger than needed. */
    for (int axis = 0; axis < wanted.rank; axis++)
        sums = fus_slice(graph, sums, axis, 0, 1, wanted.dims[axis]);
    return fus_accumulate_into(graph, start, sums);
}

/* clang-format off */
const fus_operator fus_mlir_convolution_operators[] = {
    {"convolution", 1, FUS_INTS | FUS_ALL_FLOATS,
     FUS_SLOTS({"input", FUS_T}, {"weight", FUS_T}, {"bias", FUS_T | FUS_OPTIONAL}),
     .attributes = "stride padding dilation groups", .domain = FUS_MLIR_DOMAIN,
     .lower = lower_convolution},
    {"named_convolution", 1, FUS_ALL_FLOATS,
     FUS_SLOTS({"input", FUS_T}, {"weight", FUS_T}, {"start", FUS_T}),
     .required = "equation", .attributes = "stride dilation", .domain = FUS_MLIR_DOMAIN,
     .lower = lower_named_convolution},
    {0},
};
/* clang-format on */
