/* Copying a pixel into each of its windows would take far longer than multiplying it. So a 1 x 1
 * convolution takes each pixel once, with the taps as more outputs: 27 for three filters of 3 x 3.
 * Each output is then a sum of its taps' planes, each a little to one side. */
#include "ops/conv/few_outputs.h"

#include "ir/range.h"
#include "ops/shared/composite.h"

#include <math.h>

static int64_t count_taps(const fus_graph *graph, fus_ref filter)
{
    return fus_volume(&fus_at(graph, filter)->shape, fus_axis_range(2, fus_rank_of(graph, filter)));
}

bool fus_has_few_outputs(const fus_graph *graph, const fus_convolution *convolution)
{
    /* With more taps or fewer channels, the two sums together could break the bound on one. */
    enum { MOST_OUTPUTS = 8, MOST_TAPS = 9, FEWEST_CHANNELS = 16 };
    const fus_ref filter = convolution->filter;
    const int64_t taps = count_taps(graph, filter);
    bool applies = fus_may_copy_image(graph, convolution) && convolution->groups == 1 &&
                   !convolution->fill.index && fus_type_of(graph, filter) == FUS_F32 &&
                   fus_extent_of(graph, filter, 0) <= MOST_OUTPUTS &&
                   fus_extent_of(graph, filter, 1) >= FEWEST_CHANNELS && taps > 1 &&
                   taps <= MOST_TAPS;
    for (int a = 0; a < convolution->window.rank; a++)
        applies &= convolution->window.axes[a].stride == 1;
    /* No weight meets the padding, where an infinite one would make a NaN. */
    return applies && isfinite(fus_magnitudes_of(graph, filter).greatest);
}

fus_ref fus_convolve_taps_apart(fus_graph *graph, const fus_convolution *convolution)
{
    const int rank = fus_rank_of(graph, convolution->filter);
    const int64_t taps = count_taps(graph, convolution->filter);
    const int64_t outputs = fus_extent_of(graph, convolution->filter, 0);
    fus_ref filter = fus_move_axis(graph, fus_join_axes(graph, convolution->filter, 2, rank), 2, 0);
    filter = fus_settle(graph, fus_join_axes(graph, filter, 0, 2));

    fus_convolution pointwise = {convolution->image, fus_align(graph, filter, 0, rank), .groups = 1,
                                 .window.rank = rank - 2};
    for (int a = 0; a < rank - 2; a++)
        pointwise.window.axes[a] = (fus_slide){1, 1, 1, 0, 0};
    const fus_ref planes = fus_stored_copy(graph, fus_convolve(graph, &pointwise));
    const fus_ref windows =
        fus_windows(graph, planes, &convolution->window, fus_like(graph, planes, 0));

    fus_ref sum = FUS_NO_REF;
    for (int64_t tap = 0; tap < taps && !fus_failed(graph); tap++) {
        const fus_ref term =
            fus_slice(graph, fus_tap_of(graph, windows, tap), 1, tap * outputs, 1, outputs);
        sum = tap ? fus_add(graph, sum, term) : term;
    }
    return sum;
}
