#include "ir/view.h"

#include "base/integer.h"

#include <stdlib.h>

fus_view fus_identity_view(const fus_shape *shape)
{
    fus_view view = {.source = *shape};
    for (int a = 0; a < shape->rank; a++)
        view.moves[a] = (fus_move){a, 1};
    fus_normalize_view(&view, shape);
    return view;
}

void fus_normalize_view(fus_view *view, const fus_shape *space)
{
    for (int a = 0; a < FUS_MAX_RANK; a++)
        if (a >= space->rank || space->dims[a] == 1 || view->moves[a].step == 0)
            view->moves[a] = (fus_move){0};
    for (int d = view->source.rank; d < FUS_MAX_RANK; d++)
        view->origin[d] = view->source.dims[d] = 0;
}

fus_hash fus_view_hash(const fus_view *view)
{
    /* Field by field, because padding bytes are unspecified. */
    int64_t words[1 + 4 * FUS_MAX_RANK];
    int count = 0;
    words[count++] = view->source.rank;
    for (int i = 0; i < FUS_MAX_RANK; i++) {
        words[count++] = view->source.dims[i];
        words[count++] = view->origin[i];
        words[count++] = view->moves[i].dim;
        words[count++] = view->moves[i].step;
    }
    return fus_hash_bytes(words, sizeof words);
}

fus_affine fus_view_coordinate(const fus_view *view, int dim)
{
    fus_affine coordinate = {.origin = view->origin[dim]};
    for (int a = 0; a < FUS_MAX_RANK; a++)
        if (view->moves[a].dim == dim)
            coordinate.strides[a] = view->moves[a].step;
    return coordinate;
}

fus_affine fus_view_position(const fus_view *view)
{
    int64_t dense[FUS_MAX_RANK] = {0};
    fus_dense_strides(&view->source, dense);
    fus_affine position = {0};
    for (int d = 0; d < view->source.rank; d++)
        position.origin += view->origin[d] * dense[d];
    for (int a = 0; a < FUS_MAX_RANK; a++)
        position.strides[a] = view->moves[a].step * dense[view->moves[a].dim];
    return position;
}

fus_axes fus_moving_axes(const fus_view *view)
{
    fus_axes moving = 0;
    for (int a = 0; a < FUS_MAX_RANK; a++)
        if (view->moves[a].step != 0)
            moving |= fus_bit(a);
    return moving;
}

fus_axes fus_padded_dims(const fus_view *view, const fus_shape *space)
{
    fus_axes padded = 0;
    for (int d = 0; d < view->source.rank; d++) {
        int64_t low = view->origin[d], high = low;
        for (int a = 0; a < space->rank; a++) {
            int64_t reach =
                view->moves[a].dim == d ? view->moves[a].step * (space->dims[a] - 1) : 0;
            *(reach < 0 ? &low : &high) += reach;
        }
        if (low < 0 || high >= view->source.dims[d])
            padded |= fus_bit(d);
    }
    return padded;
}

bool fus_view_is_reshape(const fus_view *view, const fus_shape *space)
{
    if (fus_elements(space) != fus_elements(&view->source) || fus_padded_dims(view, space))
        return false;
    fus_affine position = fus_view_position(view);
    int64_t dense[FUS_MAX_RANK];
    fus_dense_strides(space, dense);
    for (int a = 0; a < space->rank; a++)
        if (space->dims[a] != 1 && position.strides[a] != dense[a])
            return false;
    return position.origin == 0;
}

fus_view fus_compose_views(const fus_view *outer, const fus_view *inner)
{
    fus_view both = *inner;
    for (int d = 0; d < outer->source.rank; d++)
        both.origin[inner->moves[d].dim] += outer->origin[d] * inner->moves[d].step;
    for (int a = 0; a < FUS_MAX_RANK; a++) {
        fus_move through = inner->moves[outer->moves[a].dim];
        int64_t step = outer->moves[a].step * through.step;
        both.moves[a] = (fus_move){step ? through.dim : 0, step};
    }
    return both;
}

/* Consecutive dimensions of a shape. */
typedef struct {
    int first, end;
} dim_run;

/* Takes from `offset` the coordinate along `dim`, its innermost dimension, and leaves the offset
 * among the others. Fails if some axis would carry from that dimension into the next. */
static bool peel_dim(fus_affine *offset, const fus_shape *space, int dim, fus_view *view,
                     fus_cut *cut)
{
    int64_t size = view->source.dims[dim];
    int64_t outer = fus_floor_div(offset->origin, size);
    int64_t low = offset->origin - outer * size, high = low;
    view->origin[dim] = low;
    offset->origin = outer;
    for (int a = 0; a < space->rank; a++) {
        int64_t step = offset->strides[a];
        if (step % size == 0) {
            offset->strides[a] = step / size;
            continue;
        }
        int64_t lap = size % step == 0 ? size / llabs(step) : 0;
        if (lap > 1 && space->dims[a] > lap && space->dims[a] % lap == 0)
            *cut = (fus_cut){a, lap};
        *(step < 0 ? &low : &high) += step * (space->dims[a] - 1);
        view->moves[a] = (fus_move){dim, step};
        offset->strides[a] = 0;
    }
    return low >= 0 && high < size;
}

/* Restates the part of `old` that lies on some of its dimensions over those of `view` that hold the
 * same elements. The outermost is not bounded, so padding along it survives. */
static bool reshape_run(const fus_view *old, dim_run from, const fus_shape *space, fus_view *view,
                        dim_run to, fus_cut *cut)
{
    fus_affine offset = {0};
    int64_t stride = 1;
    for (int d = from.end; d-- > from.first; stride *= old->source.dims[d]) {
        offset.origin += old->origin[d] * stride;
        for (int a = 0; a < space->rank; a++)
            if (old->moves[a].dim == d)
                offset.strides[a] += old->moves[a].step * stride;
    }
    for (int d = to.end; --d > to.first;)
        if (!peel_dim(&offset, space, d, view, cut))
            return false;
    view->origin[to.first] = offset.origin;
    for (int a = 0; a < space->rank; a++)
        if (offset.strides[a] != 0)
            view->moves[a] = (fus_move){to.first, offset.strides[a]};
    return true;
}

static int skip_unit_dims(const fus_shape *shape, int dim)
{
    while (dim < shape->rank && shape->dims[dim] == 1)
        dim++;
    return dim;
}

bool fus_reshape_view(fus_view *view, const fus_shape *space, const fus_shape *source, fus_cut *cut)
{
    *cut = (fus_cut){0};
    if (fus_shape_equal(&view->source, source))
        return true;

    /* Pair off the shortest runs of equal size. A dimension of size 1 between runs is dropped:
     * wherever the view is valid, its coordinate is 0. */
    fus_view reshaped = {.source = *source};
    dim_run from = {0}, to = {0};
    while ((from.first = skip_unit_dims(&view->source, from.end)) < view->source.rank) {
        to.first = skip_unit_dims(source, to.end);
        from.end = from.first;
        to.end = to.first;
        int64_t from_size = view->source.dims[from.end++], to_size = source->dims[to.end++];
        while (from_size != to_size) {
            if (from_size < to_size)
                from_size *= view->source.dims[from.end++];
            else
                to_size *= source->dims[to.end++];
        }
        if (!reshape_run(view, from, space, &reshaped, to, cut))
            return false;
    }
    fus_normalize_view(&reshaped, space);
    *view = reshaped;
    return true;
}
