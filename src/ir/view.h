/* A view says, for each point of some index space, which element of a tensor stands there.
 *
 * The tensor is read as if reshaped to `source`. The point (i0, i1, ...) starts at `origin`, and
 * each axis a moves it by ia * step along one dimension. That one form is a reshape, a transpose,
 * a slice, a flip, a broadcast (step 0), a diagonal, a pad (coordinates that leave the source) or a
 * convolution's window (two axes on one dimension). It is also how a kernel's loops index each
 * value that the kernel computes, so fusing through a view is composition.
 */
#pragma once

#include "base/hash.h"
#include "ir/shape.h"

typedef struct {
    int dim; /* Of the source. Meaningless if step is 0. */
    int64_t step;
} fus_move;

typedef struct {
    fus_shape source;
    int64_t origin[FUS_MAX_RANK]; /* For each dimension of the source. */
    fus_move moves[FUS_MAX_RANK]; /* For each axis of the index space. */
} fus_view;

/* origin + the sum of index * stride over the axes of an index space. */
typedef struct {
    int64_t origin;
    int64_t strides[FUS_MAX_RANK];
} fus_affine;

/* The view that visits a tensor in order. Like every view made here, it is normal: an axis of
 * extent 1 has step 0, and whatever has no meaning is zero. */
fus_view fus_identity_view(const fus_shape *shape);
void fus_normalize_view(fus_view *view, const fus_shape *space);
/* The view must be normal. */
fus_hash fus_view_hash(const fus_view *view);
bool fus_view_varies(const fus_view *view);

/* The coordinate along one dimension of the source. */
fus_affine fus_view_coordinate(const fus_view *view, int dim);
/* The row-major position in the source. */
fus_affine fus_view_position(const fus_view *view);
/* The axes that move. */
fus_axes fus_moving_axes(const fus_view *view);
/* The dimensions whose coordinate may leave the source somewhere in `space`, which is not empty. */
fus_axes fus_padded_dims(const fus_view *view, const fus_shape *space);
/* Whether the view visits every element in row-major order, and so is only a reshape. */
bool fus_view_is_reshape(const fus_view *view, const fus_shape *space);

/* Where `outer` indexes the space of `inner`, the view that indexes the source of `inner`. */
fus_view fus_compose_views(const fus_view *outer, const fus_view *inner);

/* A request to cut one axis in two, the inner of which has `inner_extent`. */
typedef struct {
    int axis;
    int64_t inner_extent; /* 0 if no cut would help. */
} fus_cut;

/* Restates the view over another shape of its source. If its axes do not line up with the new
 * dimensions, returns false, leaves it alone, and says which cut of `space` would bring it nearer.
 */
bool fus_reshape_view(fus_view *view, const fus_shape *space, const fus_shape *source,
                      fus_cut *cut);
