/* Winograd's transforms mix all the pixels under a square of outputs, and count on those outside an
 * output's own window to cancel. Their rounding errors do not cancel, and nor does a NaN. So an
 * output is trusted only if no pixel of its square is large beside its window. The others are rare,
 * and a back end convolves only the tiles that have one.
 *
 * A pixel's size is the sum over its channels of |x| times the channel's largest weight. So the
 * test means the same however a model scales its channels.
 */
#include "ops/conv/winograd_repair.h"

#include "ops/shared/composite.h"

#include <math.h>

/* A pixel may be this many times as large as a whole window. In ResNets they reach 1.8. */
#define MOST_CONTRAST 2.0

/* Within these limits no transform overflows, or loses to underflow what the direct way keeps. The
 * channel with the largest weight has the greatest gain, and none has less than 1. */
#define GREATEST_GAIN 0x1p32
#define LEAST_WEIGHT 0x1p-48
#define GREATEST_WEIGHT 0x1p48
#define LEAST_SIZE 0x1p-40
#define GREATEST_SIZE 0x1p80

static fus_ref is_between(fus_graph *graph, fus_ref x, double least, double greatest)
{
    return fus_and(graph, fus_less(graph, fus_like(graph, x, least), x),
                   fus_with(graph, x, FUS_OP_LT, greatest));
}

/* What each channel counts for in a pixel's size. NaN if the weights are beyond the limits. */
static fus_ref channel_gains(fus_graph *graph, fus_ref filter)
{
    fus_ref weights = fus_reduce(graph, FUS_OP_MAX, fus_magnitude(graph, filter), fus_bit(0));
    weights = fus_reduce(graph, FUS_OP_MAX, weights, fus_axis_range(2, 4));
    weights = fus_join_axes(graph, weights, 0, 4);
    fus_ref largest = fus_reduce(graph, FUS_OP_MAX, weights, fus_bit(0));
    largest = fus_select(graph, is_between(graph, largest, LEAST_WEIGHT, GREATEST_WEIGHT), largest,
                         fus_like(graph, largest, NAN));
    fus_ref gains = fus_with(graph, fus_div(graph, weights, largest), FUS_OP_MUL, GREATEST_GAIN);
    return fus_with(graph, gains, FUS_OP_MAX, 1);
}

/* Gives [N, 1, H, W]. */
static fus_ref pixel_sizes(fus_graph *graph, const fus_convolution *convolution)
{
    fus_ref x = fus_magnitude(graph, fus_move_axis(graph, convolution->image, 1, 3));
    x = fus_mul(graph, x, channel_gains(graph, convolution->filter));
    return fus_stored_copy(graph, fus_move_axis(graph, fus_sum(graph, x, fus_bit(3)), 3, 1));
}

/* One axis at a time, so that most of the work is on whole rows. */
static fus_ref pool(fus_graph *graph, fus_op combiner, fus_ref x, const fus_window *window)
{
    for (int axis = 0; axis < window->rank; axis++) {
        fus_window along = {2, {{1, 1, 1, 0, 0}, {1, 1, 1, 0, 0}}};
        along.axes[axis] = window->axes[axis];
        x = fus_windows(graph, x, &along, fus_like(graph, x, 0));
        x = fus_squeeze(graph, fus_reduce(graph, combiner, x, fus_axis_range(2, 4)),
                        fus_axis_range(2, 4));
    }
    return fus_squeeze(graph, x, fus_bit(1));
}

/* For each square, how large a window must be to be trusted. NaN if none is. */
static fus_ref thresholds(fus_graph *graph, fus_ref sizes, fus_window window, int side)
{
    for (fus_slide *slide = window.axes; slide < window.axes + window.rank; slide++) {
        slide->size += side - 1;
        slide->after += side - 1;
        slide->stride = side;
    }
    fus_ref largest = pool(graph, FUS_OP_MAX, sizes, &window);
    fus_ref is_safe = fus_or(graph, is_between(graph, largest, LEAST_SIZE, GREATEST_SIZE),
                             fus_with(graph, largest, FUS_OP_EQ, 0));
    return fus_select(graph, is_safe, fus_with(graph, largest, FUS_OP_MUL, 1 / MOST_CONTRAST),
                      fus_like(graph, largest, NAN));
}

/* Gives a bool for each output pixel. */
static fus_ref find_suspects(fus_graph *graph, const fus_convolution *convolution, int side)
{
    const fus_ref sizes = pixel_sizes(graph, convolution);
    const fus_ref windows = pool(graph, FUS_OP_ADD, sizes, &convolution->window);
    fus_ref least = thresholds(graph, sizes, convolution->window, side);

    const fus_shape squares = fus_shape_of(graph, least);
    const fus_shape pixels = {5, {squares.dims[0], squares.dims[1], side, squares.dims[2], side}};
    const fus_view spread = {squares, .moves = {{0, 1}, {1, 1}, {0, 0}, {2, 1}, {0, 0}}};
    least = fus_stored_copy(graph, fus_view_of(graph, least, &pixels, &spread, FUS_NO_REF));
    least = fus_join_axes(graph, fus_join_axes(graph, least, 3, 5), 1, 3);
    for (int axis = 1; axis <= 2; axis++)
        least = fus_slice(graph, least, axis, 0, 1, fus_extent_of(graph, windows, axis));
    return fus_not(graph, fus_binary(graph, FUS_OP_LE, least, windows));
}

/* The filter is read where it lies, since a copy in a better order would hardly ever be used. */
static fus_ref convolve_plainly(fus_graph *graph, const fus_convolution *convolution)
{
    fus_ref x = fus_windows(graph, convolution->image, &convolution->window,
                            fus_fill_of(graph, convolution));
    x = fus_transpose(graph, x, (const int[]){0, 4, 5, 2, 3, 1});
    x = fus_join_axes(graph, fus_join_axes(graph, x, 3, 6), 0, 3);
    fus_ref filter = fus_transpose(graph, convolution->filter, (const int[]){2, 3, 1, 0});
    filter = fus_join_axes(graph, filter, 0, 3);
    return fus_contract(graph, fus_align(graph, x, 1, 3), fus_align(graph, filter, 1, 3));
}

fus_ref fus_repair_squares(fus_graph *graph, const fus_convolution *convolution, int side,
                           fus_ref sums)
{
    const fus_ref plain = convolve_plainly(graph, convolution);
    const fus_ref suspects = fus_join_axes(graph, find_suspects(graph, convolution, side), 0, 3);
    sums = fus_move_axis(graph, sums, 1, 3);
    const fus_shape pixels = fus_shape_of(graph, sums), matrix = fus_shape_of(graph, plain);
    sums = fus_select_seldom(graph, fus_align(graph, fus_stored_copy(graph, suspects), 1, 3), plain,
                             fus_reshape(graph, sums, &matrix));
    return fus_move_axis(graph, fus_reshape(graph, sums, &pixels), 3, 1);
}
