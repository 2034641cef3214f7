/* A convolution is a view of the image's windows, contracted with the filter. The view is never
 * stored: the contraction reads through it as it packs each tile. */
#include "ops/conv/convolve.h"

#include "ir/rewrite.h"
#include "ir/words.h"
#include "ops/conv/depthwise.h"
#include "ops/conv/few_outputs.h"
#include "ops/conv/narrow_groups.h"
#include "ops/conv/winograd.h"
#include "ops/shared/composite.h"

#include <inttypes.h>

const fus_slot_rule fus_convolution_slots[] = {
    {"X", FUS_T}, {"W", FUS_T}, {"B", FUS_T | FUS_OPTIONAL}, {0}};

/* The gradient of a filter sums over pixels, and so needs lanes of channels whatever its groups. */
void fus_read_training(fus_lowering *node, fus_convolution *convolution)
{
    convolution->is_trained = fus_flag(node, "training", false);
    if (convolution->is_trained && fus_may_copy_image(node->graph, convolution))
        convolution->image = fus_with_channels_last(node->graph, convolution->image);
}

fus_ref fus_fill_of(fus_graph *graph, const fus_convolution *convolution)
{
    return convolution->fill.index ? convolution->fill : fus_like(graph, convolution->image, 0);
}

bool fus_may_copy_image(const fus_graph *graph, const fus_convolution *convolution)
{
    return !convolution->is_one_kernel && fus_is_for_cpu(graph);
}

/* Where lanes run along a row, padding cuts each row of each window in three. It is cheaper to pad
 * the image once, if it has so few channels that this takes little beside the contraction. */
static fus_ref pixel_windows(fus_graph *graph, const fus_convolution *convolution, fus_ref image,
                             fus_ref fill)
{
    enum { FEW_CHANNELS = 8 };
    fus_window window = convolution->window;
    if (!convolution->has_channels_last && fus_extent_of(graph, image, 1) < FEW_CHANNELS &&
        fus_may_copy_image(graph, convolution))
        fus_pad_ahead(graph, &image, &window, window.rank - 1, fill);
    return fus_windows(graph, image, &window, fill);
}

/* `windows` is [N, C, sizes..., stops...] and `filter` [O, C / groups, sizes...], wherever they
 * are parameters. The result is [N, O, stops...]. */

/* Pixels are the columns of the product, as they are the last axes in memory. */
static fus_ref convolve_planes(fus_graph *graph, fus_ref windows, fus_ref filter, int64_t groups,
                               fus_op term)
{
    fus_shape all = fus_shape_of(graph, windows);
    int first_stop = fus_rank_of(graph, filter);
    int64_t outputs = fus_extent_of(graph, filter, 0);
    fus_shape result = {2, {outputs, all.dims[0]}};
    fus_append_dims(graph, &result, &all, first_stop, all.rank);

    int64_t depth = fus_volume(&all, fus_axis_range(1, first_stop)) / groups;
    int64_t pixels = fus_volume(&result, fus_axis_range(1, result.rank));
    windows = fus_move_axis(graph, windows, 0, first_stop - 1);
    windows = fus_reshape(graph, windows, &(fus_shape){3, {groups, depth, pixels}});
    filter = fus_reshape(graph, filter, &(fus_shape){3, {groups, outputs / groups, depth}});
    fus_ref product = fus_contract_by(graph, term, filter, windows);
    return fus_swap_axes(graph, fus_reshape(graph, product, &result), 0, 1);
}

/* Channels are the columns of the product, and the innermost of its terms. */
static fus_ref convolve_pixels(fus_graph *graph, fus_ref windows, fus_ref filter, int64_t groups,
                               fus_op term)
{
    fus_shape all = fus_shape_of(graph, windows);
    int first_stop = fus_rank_of(graph, filter);
    int64_t members = fus_extent_of(graph, filter, 0) / groups;
    fus_shape result = {2, {groups, all.dims[0]}};
    fus_append_dims(graph, &result, &all, first_stop, all.rank);
    int64_t depth = fus_volume(&all, fus_axis_range(1, first_stop)) / groups;
    int64_t pixels = fus_volume(&result, fus_axis_range(1, result.rank));
    result.dims[result.rank++] = members;

    /* To [groups, N, stops..., sizes..., channels]. */
    windows = fus_swap_axes(graph, fus_split_axis(graph, windows, 1, groups), 0, 1);
    for (int axis = 2; axis < first_stop; axis++)
        windows = fus_move_axis(graph, windows, 3, all.rank);
    windows = fus_move_axis(graph, windows, 2, all.rank);
    windows = fus_reshape(graph, windows, &(fus_shape){3, {groups, pixels, depth}});
    filter = fus_move_axis(graph, filter, 1, first_stop - 1);
    if (depth > fus_extent_of(graph, filter, first_stop - 1))
        filter =
            fus_settle(graph, filter); /* So that its terms have one stride, and can be packed. */
    filter = fus_reshape(graph, filter, &(fus_shape){3, {groups, members, depth}});
    fus_ref product = fus_contract_by(graph, term, windows, fus_swap_axes(graph, filter, 1, 2));

    product = fus_move_axis(graph, fus_reshape(graph, product, &result), result.rank - 1, 1);
    return fus_swap_axes(graph, fus_join_axes(graph, product, 0, 2), 0, 1);
}

static bool check_channels(fus_graph *graph, fus_ref image, fus_ref filter, int64_t groups)
{
    int64_t channels = fus_extent_of(graph, image, 1), outputs = fus_extent_of(graph, filter, 0);
    int64_t group_size = fus_extent_of(graph, filter, 1);
    if (channels % groups != 0 || channels / groups != group_size)
        fus_reject(graph, FUS_INVALID,
                   "found %" PRId64 " input channels, expected %" PRId64
                   " groups of the filter's %" PRId64,
                   channels, groups, group_size);
    if (outputs % groups != 0)
        fus_reject(graph, FUS_INVALID,
                   "found %" PRId64 " output channels, expected a multiple of the %" PRId64
                   " groups",
                   outputs, groups);
    return !fus_failed(graph);
}

/* With the channels of each group packed into words, before any window repeats them. Returns
 * FUS_NO_REF if the target has no use for that. */
static fus_ref convolve_words(fus_graph *graph, const fus_convolution *convolution)
{
    const fus_ref filter = convolution->filter;
    const int rank = fus_rank_of(graph, filter);
    const fus_factor image = {fus_split_axis(graph, convolution->image, 1, convolution->groups), 2};
    const fus_words words = fus_pack_factors(graph, image, (fus_factor){filter, 1});
    if (words.term == FUS_OP_NONE)
        return FUS_NO_REF;
    fus_ref windows =
        pixel_windows(graph, convolution, fus_join_axes(graph, words.data, 1, 3), words.fill);
    if (fus_failed(graph))
        return FUS_NO_REF;
    fus_ref sums = convolve_pixels(graph, windows, words.weights, convolution->groups, words.term);
    if (!words.excess.index)
        return sums;
    fus_ref excess = fus_excess_in_sums(graph, &words, filter, fus_axis_range(1, rank));
    return fus_sub(graph, sums, fus_swap_axes(graph, excess, 0, 1));
}

/* Whether the filter is worth storing with its channels last: a constant once, and an input on
 * each run, which pays if each weight meets many pixels. The order of the sums follows from this,
 * so an axis that may hold samples does not count: the images, or one along which a window is 1. */
static bool may_turn_filter(const fus_graph *graph, const fus_convolution *convolution)
{
    enum { MANY_PIXELS = 400 };
    const fus_window *window = &convolution->window;
    if (fus_at(graph, convolution->filter)->is_constant)
        return true;
    fus_shape stops = {1, {fus_presumed_images(convolution)}};
    for (int a = 0; a < window->rank; a++)
        if (window->axes[a].size > 1)
            stops.dims[stops.rank++] =
                fus_stops(&window->axes[a], fus_extent_of(graph, convolution->image, 2 + a));
    return fus_may_copy_image(graph, convolution) &&
           !fus_below(fus_volume(&stops, fus_axis_range(0, stops.rank)), MANY_PIXELS);
}

/* Whether the result has channels last in memory, which is what the next layer reads best. */
static bool makes_pixels(const fus_graph *graph, const fus_convolution *convolution)
{
    if (convolution->has_channels_last || graph->keeps_convolutions)
        return convolution->has_channels_last; /* Such a target reads back the plainest form. */
    const fus_node *filter = fus_at(graph, convolution->filter);
    return fus_has_matrix_unit(graph) ||
           fus_at(graph, convolution->image)->innermost == fus_bit(1) ||
           (may_turn_filter(graph, convolution) &&
            filter->shape.dims[0] >= FUS_ENOUGH_COLUMNS * convolution->groups);
}

/* Whether the filter is an input with several taps, which lie where channels would have to. */
static bool has_crosswise_filter(const fus_graph *graph, const fus_convolution *convolution)
{
    const fus_node *filter = fus_at(graph, convolution->filter);
    return !filter->is_constant && !filter->innermost && !convolution->has_channels_last &&
           fus_volume(&filter->shape, fus_axis_range(2, filter->shape.rank)) > 1 &&
           fus_may_copy_image(graph, convolution);
}

static fus_ref plane_windows(fus_graph *graph, const fus_convolution *convolution, fus_ref image,
                             fus_ref fill)
{
    const fus_shape shape = fus_shape_of(graph, image);
    bool is_flat = !graph->keeps_convolutions && fus_keeps_rows(&shape, &convolution->window) &&
                   fus_elements(&shape) > 0;
    return (is_flat ? fus_flat_windows : fus_windows)(graph, image, &convolution->window, fill);
}

/* Channels come first in `convolution`, and in the result. */
static fus_ref convolve_directly(fus_graph *graph, const fus_convolution *convolution)
{
    fus_ref image = convolution->image, filter = convolution->filter;
    const int64_t groups = convolution->groups;
    if (fus_has_narrow_groups(graph, convolution))
        return fus_convolve_across_groups(graph, convolution);
    if (groups > 1 && fus_extent_of(graph, filter, 0) == groups &&
        fus_extent_of(graph, filter, 1) == 1)
        return fus_convolve_depthwise(graph, convolution);
    /* Words are packed by a kernel of their own. */
    fus_ref sums = convolution->is_one_kernel ? FUS_NO_REF : convolve_words(graph, convolution);
    if (sums.index || fus_failed(graph))
        return sums;
    bool has_pixels = makes_pixels(graph, convolution);
    if (has_pixels && has_crosswise_filter(graph, convolution)) { /* One of the two is turned. */
        has_pixels = may_turn_filter(graph, convolution);
        if (has_pixels)
            filter = fus_store_channels_last(graph, filter);
        else
            image = fus_stored_copy(graph, image);
    }
    fus_ref fill = fus_fill_of(graph, convolution);
    fus_ref windows = (has_pixels ? pixel_windows : plane_windows)(graph, convolution, image, fill);
    if (fus_failed(graph))
        return FUS_NO_REF;

    fus_op term = FUS_OP_NONE;
    if (fus_fits_i16(graph, image) && (!convolution->fill.index || fus_fits_i16(graph, fill)) &&
        fus_fits_i16(graph, filter)) {
        /* Channels are paired here, where they are still an axis of their own. */
        windows = fus_join_axes(
            graph, fus_pair_up(graph, fus_split_axis(graph, windows, 1, groups), 2), 1, 3);
        filter = fus_pair_up(graph, filter, 1);
        term = FUS_OP_PAIR;
    }
    return (has_pixels ? convolve_pixels : convolve_planes)(graph, windows, filter, groups, term);
}

static fus_ref convolve_upright(fus_graph *graph, const fus_convolution *convolution)
{
    if (fus_has_few_outputs(graph, convolution))
        return fus_convolve_taps_apart(graph, convolution);
    int side = fus_may_copy_image(graph, convolution) ? fus_winograd_side(graph, convolution) : 0;
    const bool is_exact = fus_is(fus_type_of(graph, convolution->image), FUS_INTEGER);
    return side && (is_exact || fus_may_rewrite(graph, FUS_REWRITE_WINOGRAD))
               ? fus_convolve_by_winograd(graph, convolution, side)
               : convolve_directly(graph, convolution);
}

fus_ref fus_convolve(fus_graph *graph, const fus_convolution *convolution)
{
    const int last = convolution->window.rank + 1;
    fus_convolution upright = *convolution;
    if (convolution->has_channels_last) {
        upright.image = fus_move_axis(graph, upright.image, last, 1);
        upright.filter =
            fus_move_axis(graph, fus_move_axis(graph, upright.filter, last, 0), last, 1);
    }
    if (!check_channels(graph, upright.image, upright.filter, upright.groups))
        return FUS_NO_REF;
    fus_ref sums = convolve_upright(graph, &upright);
    if (convolution->has_channels_last)
        sums = fus_move_axis(graph, sums, 1, last);
    if (!convolution->bias.index)
        return sums;
    fus_ref bias = fus_cast(graph, convolution->bias, fus_type_of(graph, sums));
    return fus_add(graph, sums,
                   fus_align(graph, bias, convolution->has_channels_last ? last : 1, last + 1));
}
