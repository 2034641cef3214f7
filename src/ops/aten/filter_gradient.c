/* The gradient of a convolution's filter. Each weight gets the sum, over all images and stops, of
 * the pixel that it met there times the gradient of what came of it. So the windows are contracted
 * again, but along their stops, and lanes run along channels. */
#include "ops/conv/convolve.h"
#include "ops/shared/composite.h"

#include <inttypes.h>

enum { IMAGE, GRADIENT };

/* [N, C, ...] as [groups, N, ..., C / groups]. */
static fus_ref by_groups(fus_graph *graph, fus_ref x, int64_t groups)
{
    x = fus_swap_axes(graph, fus_split_axis(graph, x, 1, groups), 0, 1);
    return fus_move_axis(graph, x, 2, fus_rank_of(graph, x) - 1);
}

/* A small filter has too few sums for threads to share, so the stops are cut into equal parts, each
 * a contraction. The cuts follow the axes, or else the windows would have to be stored. */
static int64_t stops_in_a_part(const fus_shape *gradient)
{
    enum { FEWEST = 1024, MOST = 4096 };
    const int64_t all = fus_volume(gradient, fus_axis_range(0, gradient->rank) & ~fus_bit(1));
    int64_t stops = 1;
    for (int a = gradient->rank - 1; a >= 0; a -= a == 2 ? 2 : 1) {
        const int64_t extent = gradient->dims[a];
        int64_t taken = extent;
        if (fus_below(MOST, fus_times(stops, extent)))
            for (taken = 1;
                 !fus_below(MOST, fus_times(stops, 2 * taken)) && fus_divides(2 * taken, extent);)
                taken *= 2;
        stops = fus_times(stops, taken);
        if (taken != extent)
            break;
    }
    return fus_below(stops, FEWEST) ? all : stops;
}

/* Here `windows` is [groups, N, stops..., sizes..., C / groups], and the gradient is [N, O,
 * stops...]. The result has the elements of [O, sizes..., C / groups]. */

static fus_ref contract_stops(fus_graph *graph, fus_ref windows, fus_ref gradient)
{
    const fus_shape all = fus_shape_of(graph, windows), made = fus_shape_of(graph, gradient);
    const int64_t groups = all.dims[0], terms = stops_in_a_part(&made);
    const int64_t parts = fus_over(fus_volume(&all, fus_axis_range(1, made.rank)), terms);
    const int64_t rows = made.dims[1] / groups, batch = fus_times(groups, parts);
    const int64_t columns = fus_volume(&all, fus_axis_range(made.rank, all.rank));
    gradient = fus_reshape(graph, by_groups(graph, gradient, groups),
                           &(fus_shape){3, {batch, terms, rows}});
    windows = fus_reshape(graph, windows, &(fus_shape){3, {batch, terms, columns}});
    fus_ref sums = fus_contract(graph, fus_swap_axes(graph, gradient, 1, 2), windows);
    sums = fus_reshape(graph, sums, &(fus_shape){4, {groups, parts, rows, columns}});
    return fus_sum(graph, sums, fus_bit(1));
}

/* For one channel in a group, where a product would have no lanes to fill. Each image is summed by
 * itself first, so that threads have work to share. */
static fus_ref sum_across_groups(fus_graph *graph, fus_ref windows, fus_ref gradient)
{
    const int first_size = fus_rank_of(graph, gradient), last = fus_rank_of(graph, windows) - 1;
    gradient = by_groups(graph, gradient, fus_extent_of(graph, windows, 0));
    gradient = fus_move_axis(graph, fus_align(graph, gradient, 0, last + 1), first_size, last);
    fus_ref terms = fus_mul(graph, fus_move_axis(graph, windows, 0, last),
                            fus_move_axis(graph, gradient, 0, last));
    fus_ref sums = fus_sum(graph, terms, fus_axis_range(1, first_size - 1));
    sums = fus_sum(graph, sums, fus_bit(0));
    return fus_move_axis(graph, fus_move_axis(graph, sums, last - 1, 0), last, 0);
}

/* For a target with a library of convolutions: one whose filter is the gradient, and whose channels
 * are the images. It gives [O, C / groups, sizes...]. */
static fus_ref convolve_by_gradient(fus_graph *graph, const fus_convolution *forward,
                                    fus_ref gradient)
{
    fus_ref image = fus_split_axis(graph, forward->image, 1, forward->groups);
    fus_convolution exchanged = *forward;
    exchanged.image = fus_join_axes(graph, fus_swap_axes(graph, image, 0, 2), 1, 3);
    exchanged.filter = fus_swap_axes(graph, gradient, 0, 1);
    fus_fix_shape(graph, gradient);
    for (int a = 0; a < forward->window.rank; a++) {
        fus_slide *slide = &exchanged.window.axes[a];
        *slide = (fus_slide){fus_extent_of(graph, gradient, 2 + a), slide->dilation, slide->stride,
                             slide->before, slide->after};
    }
    if (fus_failed(graph))
        return FUS_NO_REF;
    fus_ref sums = fus_convolve(graph, &exchanged);
    for (int a = 0; a < forward->window.rank; a++)
        sums = fus_slice(graph, sums, 2 + a, 0, 1, forward->window.axes[a].size);
    return fus_swap_axes(graph, sums, 0, 1);
}

static bool read_forward(fus_lowering *node, fus_convolution *forward)
{
    fus_graph *graph = node->graph;
    const fus_shape image = fus_shape_of(graph, forward->image);
    if (!fus_expect_image(node) || !fus_expect_rank(node, GRADIENT, image.rank, image.rank))
        return false;
    const fus_shape gradient = fus_shape_of(graph, fus_operand(node, GRADIENT));
    const int64_t channels = fus_fixed(graph, image.dims[1]);
    const int64_t outputs = fus_fixed(graph, gradient.dims[1]);
    forward->window = fus_read_window(node, image.rank - 2, NULL);
    forward->groups = fus_bounded_int(node, "group", 1, 1, INT32_MAX);
    if (fus_clash(image.dims[0], gradient.dims[0]) || channels % forward->groups != 0 ||
        outputs % forward->groups != 0 || fus_elements(&image) == 0 || fus_elements(&gradient) == 0)
        fus_reject(graph, FUS_INVALID,
                   "found shapes %s and %s, expected as many images, whose channels form %" PRId64
                   " groups, and are not empty",
                   fus_shape_text(graph->arena, &image), fus_shape_text(graph->arena, &gradient),
                   forward->groups);
    return !fus_failed(graph);
}

static fus_ref lower_filter_gradient(fus_graph *graph, fus_lowering *node)
{
    fus_convolution forward = {.image = fus_wide_operand(node, IMAGE)};
    fus_ref gradient = fus_wide_operand(node, GRADIENT);
    if (!read_forward(node, &forward))
        return FUS_NO_REF;
    if (graph->keeps_convolutions)
        return convolve_by_gradient(graph, &forward, gradient);

    const int rank = forward.window.rank;
    fus_shape filter = {1, {fus_extent_of(graph, gradient, 1)}};
    fus_ref image = fus_with_channels_last(graph, forward.image);
    fus_ref windows = fus_windows(graph, image, &forward.window, fus_like(graph, image, 0));
    for (int a = 0; a < rank; a++) {
        filter.dims[filter.rank++] = forward.window.axes[a].size;
        windows = fus_move_axis(graph, windows, 2, 1 + 2 * rank);
    }
    for (int a = 0; a < rank; a++)
        windows = fus_slice(graph, windows, 2 + a, 0, 1, fus_extent_of(graph, gradient, 2 + a));
    const int64_t members = fus_extent_of(graph, image, 1) / forward.groups;
    filter.dims[filter.rank++] = members;
    windows = by_groups(graph, windows, forward.groups);
    if (fus_failed(graph))
        return FUS_NO_REF;
    fus_ref sums = (members == 1 && forward.groups > 1 ? sum_across_groups : contract_stops)(
        graph, windows, fus_with_channels_last(graph, gradient));
    sums = fus_reshape(graph, sums, &filter);
    /* In a kernel that also put the taps last, the lanes would run along those. */
    const bool has_taps = fus_elements(&filter) > filter.dims[0] * members;
    return fus_move_axis(graph, has_taps && members > 1 ? fus_stored_copy(graph, sums) : sums,
                         rank + 1, 1);
}

/* clang-format off */
const fus_operator fus_filter_gradient_operators[] = {
    {"filter_gradient", 1, FUS_FLOATS, FUS_SLOTS({"X", FUS_T}, {"dY", FUS_T}),
     .required = "kernel_shape", .attributes = "dilations group pads strides",
     .lower = lower_filter_gradient, .domain = "aten"},
    {0},
};
/* clang-format on */
