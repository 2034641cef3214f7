/* A convolution reaches a target as a contraction with a view of windows. This reads it back. */
#include "base/integer.h"
#include "target/cuda/schedule.h"
#include "target/cuda/trace.h"

#include <string.h>

enum { SPATIAL = 2 };

/* The axes of the windows' trace. Those of batch and channel are absent if their extent is 1. */
typedef struct {
    int batch, channel;
    int stops[SPATIAL], taps[SPATIAL];
} window_axes;

/* Lists the axes that are parts of a dimension, if there are two or three. */
static int list_axes(const fus_trace *trace, int dim, int axes[FUS_MAX_RANK])
{
    int count = 0;
    for (int a = 0; a < trace->space.rank; a++)
        if (trace->dims[a] == dim && trace->space.dims[a] > 1)
            axes[count++] = a;
    return count == SPATIAL || count == SPATIAL + 1 ? count : 0;
}

/* Pixels are [N, P, Q] and terms [C, R, S] or [R, S, C], where P and R move along one dimension of
 * the image, and Q and S along another. */
static bool name_axes(const fus_trace *trace, int pixel_dim, window_axes *axes)
{
    int pixels[FUS_MAX_RANK], terms[FUS_MAX_RANK];
    const int pixel_count = list_axes(trace, pixel_dim, pixels);
    const int term_count = list_axes(trace, 3 - pixel_dim, terms);
    if (!pixel_count || !term_count)
        return false;
    const fus_move *moves = trace->view.moves;
    const int *stops = &pixels[pixel_count - SPATIAL];
    const int first_tap = term_count > SPATIAL && moves[terms[0]].dim != moves[stops[0]].dim;
    *axes = (window_axes){pixel_count > SPATIAL ? pixels[0] : FUS_NO_AXIS,
                          term_count > SPATIAL ? terms[first_tap ? 0 : SPATIAL] : FUS_NO_AXIS,
                          {stops[0], stops[1]},
                          {terms[first_tap], terms[first_tap + 1]}};
    fus_axes used = 0;
    const int movers[] = {axes->batch, axes->channel, stops[0], stops[1]};
    for (int i = 0; i < FUS_COUNT(movers); i++) {
        if (movers[i] == FUS_NO_AXIS)
            continue;
        if (moves[movers[i]].step <= 0 || fus_has_bit(used, moves[movers[i]].dim))
            return false;
        used |= fus_bit(moves[movers[i]].dim);
    }
    const fus_axes spatial = fus_bit(moves[stops[0]].dim) | fus_bit(moves[stops[1]].dim);
    return moves[axes->taps[0]].step > 0 && moves[axes->taps[0]].dim == moves[stops[0]].dim &&
           moves[axes->taps[1]].step > 0 && moves[axes->taps[1]].dim == moves[stops[1]].dim &&
           !(fus_padded_dims(&trace->view, &trace->space) & ~spatial);
}

/* cuDNN pads both ends alike, and takes every stop that then fits. */
static bool describe_slide(const fus_trace *trace, const window_axes *axes, int s,
                           fus_cuda_convolution *c)
{
    const fus_move stop = trace->view.moves[axes->stops[s]], tap = trace->view.moves[axes->taps[s]];
    const int64_t extent = trace->view.source.dims[stop.dim],
                  padding = -trace->view.origin[stop.dim];
    const int64_t stops = trace->space.dims[axes->stops[s]],
                  taps = trace->space.dims[axes->taps[s]];
    const int64_t slack = extent + 2 * padding - (taps - 1) * tap.step - 1;
    c->image[2 + s] = (int)extent;
    c->filter[2 + s] = (int)taps;
    c->result[2 + s] = (int)stops;
    c->padding[s] = (int)padding;
    c->steps[s] = (int)stop.step;
    c->dilations[s] = (int)tap.step;
    return padding >= 0 && slack >= 0 && extent + 2 * padding <= INT32_MAX &&
           slack / stop.step + 1 == stops;
}

void fus_set_dense_strides(const int extents[4], bool has_channels_last, int strides[4])
{
    const int plane = extents[2] * extents[3], pixel = has_channels_last ? extents[1] : 1;
    memcpy(strides,
           (int[]){extents[1] * plane, has_channels_last ? 1 : plane, extents[3] * pixel, pixel},
           4 * sizeof *strides);
}

/* Whether the trace, which starts at the source of the windows, has come to an image that is dense
 * and has the layout. */
static bool is_dense_image(const fus_trace *windows, const window_axes *axes,
                           const fus_trace *image, const int strides[4])
{
    const int movers[] = {axes->batch, axes->channel, axes->stops[0], axes->stops[1]};
    fus_view outside = windows->view;
    for (int i = 0; i < FUS_COUNT(movers); i++) {
        if (movers[i] == FUS_NO_AXIS)
            continue;
        const fus_move move = windows->view.moves[movers[i]];
        int64_t stride;
        if (!fus_trace_stride(image, move.dim, &stride) ||
            stride * (i < 2 ? move.step : 1) != strides[i])
            return false;
        if (i >= 2)
            outside.origin[move.dim] = 0;
    }
    for (int d = 0; d < outside.source.rank; d++)
        if (outside.origin[d] != 0)
            return false;
    return !image->is_padded && fus_view_position(&image->view).origin == 0;
}

/* A filter with channels last needs an image with channels last. The other kind takes either. */
static fus_ref find_image(const fus_graph *graph, const fus_trace *windows, const window_axes *axes,
                          fus_cuda_convolution *c)
{
    fus_ref found = FUS_NO_REF;
    fus_trace image = fus_start_trace(windows->source, &windows->view.source);
    do {
        for (int is_last = c->has_channels_last; is_last < 2; is_last++) {
            int strides[4];
            fus_set_dense_strides(c->image, is_last, strides);
            if (fus_at(graph, image.source)->dtype == FUS_F32 &&
                is_dense_image(windows, axes, &image, strides)) {
                memcpy(c->image_strides, strides, sizeof strides);
                found = image.source;
            }
        }
    } while (fus_follow_trace(graph, &image));
    return found;
}

static int extent_on(const fus_trace *trace, int axis)
{
    return axis == FUS_NO_AXIS ? 1 : (int)trace->space.dims[axis];
}

/* `side` is the operand that may hold the windows. The left one has a row for each pixel. */
static bool find_windows(const fus_graph *graph, const fus_node *contract, int side,
                         fus_trace *windows, window_axes *axes)
{
    *windows = fus_start_trace(contract->args[side], &fus_at(graph, contract->args[side])->shape);
    while (!name_axes(windows, side + 1, axes))
        if (!fus_follow_trace(graph, windows))
            return false;
    return contract->dtype == FUS_F32 && contract->shape.dims[0] == 1;
}

bool fus_has_windows(const fus_graph *graph, const fus_node *contract)
{
    fus_trace windows;
    window_axes axes;
    return find_windows(graph, contract, 0, &windows, &axes) ||
           find_windows(graph, contract, 1, &windows, &axes);
}

static bool trace_from(const fus_graph *graph, const fus_node *contract, int side,
                       fus_cuda_call *call, fus_ref operands[2])
{
    fus_trace windows;
    window_axes axes;
    fus_traced_matrix filter;
    if (!find_windows(graph, contract, side, &windows, &axes) ||
        fus_elements(&windows.view.source) > INT32_MAX ||
        !fus_trace_matrix(graph, contract->args[!side], FUS_F32, &filter))
        return false;
    const int outputs = (int)contract->shape.dims[2 - side];
    const int64_t depth = fus_at(graph, contract->args[0])->shape.dims[2];
    if (filter.matrix.is_transposed == (side == 1) || filter.matrix.column_stride != depth ||
        filter.offset % FUS_CUDA_ALIGNMENT != 0 || outputs * depth > INT32_MAX)
        return false;

    const int batches = extent_on(&windows, axes.batch),
              channels = extent_on(&windows, axes.channel);
    fus_cuda_convolution c = {{batches, channels},
                              {outputs, channels},
                              {batches, outputs},
                              .has_channels_last = axes.channel > axes.taps[1]};
    if (!describe_slide(&windows, &axes, 0, &c) || !describe_slide(&windows, &axes, 1, &c))
        return false;
    fus_set_dense_strides(c.result, side == 0, c.result_strides);
    if (side == 1 && batches > 1) { /* Each channel has the planes of all the images in a row. */
        c.result_strides[0] = c.result_strides[1];
        c.result_strides[1] *= batches;
    }
    operands[0] = find_image(graph, &windows, &axes, &c);
    operands[1] = filter.source;
    call->offsets[1] = filter.offset;
    call->convolution = c;
    return operands[0].index;
}

bool fus_trace_convolution(const fus_graph *graph, const fus_node *contract, fus_cuda_call *call,
                           fus_ref operands[2])
{
    return fus_elements(&contract->shape) <= INT32_MAX &&
           (trace_from(graph, contract, 0, call, operands) ||
            trace_from(graph, contract, 1, call, operands));
}
