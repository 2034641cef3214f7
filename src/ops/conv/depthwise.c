#include "ops/conv/depthwise.h"

#include "ops/shared/composite.h"

/* Taken tap by tap, the sum is elementwise work, and stays in a register. `windows` is
 * [N, C, sizes..., stops...]. Lanes of channels need each tap's weights side by side. */
static fus_ref add_taps(fus_graph *graph, fus_ref windows, fus_ref filter,
                        bool has_lanes_of_channels)
{
    const fus_shape sizes = fus_shape_of(graph, filter);
    const int64_t taps = fus_volume(&sizes, fus_axis_range(2, sizes.rank));
    filter = fus_swap_axes(graph, fus_join_axes(graph, filter, 1, sizes.rank), 0, 1);
    filter =
        (has_lanes_of_channels ? fus_stored_copy : fus_settle)(graph, fus_widen(graph, filter));
    fus_ref sum = FUS_NO_REF;
    for (int64_t tap = 0; tap < taps; tap++) {
        const fus_ref weight =
            fus_align(graph, fus_slice(graph, filter, 0, tap, 1, 1), 0, sizes.rank);
        const fus_ref x = fus_mul(graph, fus_widen(graph, fus_tap_of(graph, windows, tap)), weight);
        sum = tap ? fus_add(graph, sum, x) : x;
    }
    return sum;
}

/* Each tap tests for padding by itself, and on a CPU many tests cost more than a padded copy. */
fus_ref fus_convolve_depthwise(fus_graph *graph, const fus_convolution *convolution)
{
    enum { FEW_TAPS = 9, MOST_TAPS = 25, MOST_TAPS_OF_A_COPY = 49 };
    fus_ref image = convolution->image, filter = convolution->filter;
    const int64_t groups = convolution->groups;
    const int64_t taps = fus_elements(&fus_at(graph, filter)->shape) / groups;
    const bool copies = taps > FEW_TAPS && fus_may_copy_image(graph, convolution);
    fus_ref fill = fus_fill_of(graph, convolution);
    fus_window window = convolution->window;
    if (copies)
        fus_pad_ahead(graph, &image, &window, 0, fill);
    fus_ref windows = fus_windows(graph, image, &window, fill);
    if (fus_failed(graph))
        return FUS_NO_REF;
    if (taps <= (copies ? MOST_TAPS_OF_A_COPY : MOST_TAPS))
        return add_taps(graph, windows, filter,
                        fus_at(graph, image)->innermost == fus_bit(1) &&
                            fus_may_copy_image(graph, convolution));
    int end_of_sizes = fus_rank_of(graph, filter) + 1;
    windows = fus_split_axis(graph, fus_widen(graph, windows), 1, groups);
    filter = fus_split_axis(graph, fus_squeeze(graph, filter, fus_bit(1)), 0, groups);
    filter = fus_align(graph, fus_widen(graph, filter), 1, fus_rank_of(graph, windows));
    fus_axes sizes = fus_axis_range(3, end_of_sizes);
    fus_ref sums = fus_sum(graph, fus_mul(graph, windows, filter), sizes);
    return fus_join_axes(graph, fus_squeeze(graph, sums, sizes), 1, 3);
}
