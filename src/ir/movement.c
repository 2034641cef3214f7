/* Views, and the movements that are views. */
#include "base/integer.h"
#include "ir/intern.h"

#include <inttypes.h>
#include <math.h>

/* x is not a view that another could absorb. */
static fus_ref add_reshape(fus_graph *graph, fus_ref x, const fus_shape *shape)
{
    const fus_node *source = fus_at(graph, x);
    if (fus_shape_equal(&source->shape, shape))
        return x;
    if (source->op == FUS_OP_CONST) {
        if (!source->is_weight && fus_elements(shape) == 1)
            return fus_const(graph, source->dtype, shape, source->data);
        fus_node same_data = *source;
        same_data.shape = *shape;
        return fus_add_node(graph, same_data);
    }
    fus_view view = fus_identity_view(shape);
    return fus_add_node(graph, (fus_node){.op = FUS_OP_VIEW,
                                          .dtype = source->dtype,
                                          .shape = *shape,
                                          .args = &x,
                                          .arg_count = 1,
                                          .view = &view});
}

/* The view is normal and checked, and neither it nor x is empty. */
static fus_ref add_view(fus_graph *graph, fus_ref x, const fus_shape *shape, fus_view view,
                        fus_ref fill)
{
    const fus_node *inner;
    bool is_padded;
    for (fus_cut cut;;) {
        /* A view reads its source in any shape, so it has no use for a reshape. */
        if (fus_is_reshape(fus_at(graph, x)))
            x = fus_at(graph, x)->args[0];

        /* Padding does not compose: what lies outside an inner view may lie inside its source. */
        is_padded = fus_padded_dims(&view, shape);
        inner = fus_at(graph, x);
        if (inner->op != FUS_OP_VIEW || is_padded ||
            !fus_reshape_view(&view, shape, &inner->shape, &cut))
            break;
        view = fus_compose_views(&view, inner->view);
        x = inner->args[0];
        fill = inner->arg_count > 1 ? inner->args[1] : FUS_NO_REF;
    }

    if (fus_view_is_reshape(&view, shape))
        return add_reshape(graph, x, shape);
    const fus_ref args[] = {x, fill};
    return fus_add_node(graph, (fus_node){.op = FUS_OP_VIEW,
                                          .dtype = inner->dtype,
                                          .shape = *shape,
                                          .args = args,
                                          .arg_count = is_padded ? 2 : 1,
                                          .view = &view});
}

/* Whether every position that the view computes, padding included, is far from overflowing. */
static bool has_modest_reach(const fus_view *view, const fus_shape *shape)
{
    const fus_shape source = fus_estimate_shape(&view->source);
    int64_t dense[FUS_MAX_RANK] = {0};
    fus_dense_strides(&source, dense);
    double reach = 0;
    for (int d = 0; d < source.rank; d++)
        reach += fabs((double)fus_estimate(view->origin[d]) * (double)dense[d]);
    for (int a = 0; a < shape->rank; a++)
        reach +=
            fabs((double)fus_estimate(view->moves[a].step) *
                 (double)(fus_estimate(shape->dims[a]) - 1) * (double)dense[view->moves[a].dim]);
    return reach <= 4.0 * (double)FUS_MAX_ELEMENTS;
}

static fus_ref scalar_fill(fus_graph *graph, fus_ref fill, fus_dtype dtype)
{
    if (!fill.index)
        return fus_reject(graph, FUS_INTERNAL, "a view leaves its source and has no fill");
    fus_check_dtype(graph, "padding", fill, dtype);
    return fus_reshape(graph, fill, &(fus_shape){0});
}

fus_ref fus_view_of(fus_graph *graph, fus_ref x, const fus_shape *shape, const fus_view *view,
                    fus_ref fill)
{
    if (!fus_check_shape(graph, shape) || !fus_check_shape(graph, &view->source))
        return FUS_NO_REF;
    const fus_node source = *fus_at(graph, x);
    if (fus_elements(&view->source) != fus_elements(&source.shape))
        return fus_reject(graph, FUS_INVALID, "cannot reshape %s to %s: the sizes differ",
                          fus_shape_text(graph->arena, &source.shape),
                          fus_shape_text(graph->arena, &view->source));
    if (fus_elements(shape) == 0)
        return fus_const(graph, source.dtype, shape, NULL);
    if (fus_elements(&source.shape) == 0)
        return fus_broadcast(graph, scalar_fill(graph, fill, source.dtype), shape);

    fus_view normal = *view;
    fus_normalize_view(&normal, shape);
    if (!has_modest_reach(&normal, shape))
        return fus_reject(graph, FUS_UNSUPPORTED,
                          "padding or strides reach more than %" PRId64 " elements beyond %s",
                          FUS_MAX_ELEMENTS, fus_shape_text(graph->arena, &source.shape));
    if (fus_padded_dims(&normal, shape))
        fill = scalar_fill(graph, fill, source.dtype);
    return fus_failed(graph) ? FUS_NO_REF : add_view(graph, x, shape, normal, fill);
}

fus_ref fus_reshape(fus_graph *graph, fus_ref x, const fus_shape *shape)
{
    if (!fus_check_shape(graph, shape))
        return FUS_NO_REF;
    if (fus_shape_equal(&fus_at(graph, x)->shape, shape))
        return x;
    fus_view view = fus_identity_view(shape);
    return fus_view_of(graph, x, shape, &view, FUS_NO_REF);
}

fus_ref fus_transpose(fus_graph *graph, fus_ref x, const int *permutation)
{
    fus_view view = {.source = fus_at(graph, x)->shape};
    fus_shape shape = view.source;
    fus_axes seen = 0;
    for (int a = 0; a < shape.rank; a++) {
        int dim = permutation[a];
        if (!fus_check_axis(graph, "transpose", x, dim))
            return FUS_NO_REF;
        if (fus_has_bit(seen, dim))
            return fus_reject(graph, FUS_INVALID, "transpose: axis %d is named twice", dim);
        seen |= fus_bit(dim);
        shape.dims[a] = view.source.dims[dim];
        view.moves[a] = (fus_move){dim, 1};
    }
    return fus_view_of(graph, x, &shape, &view, FUS_NO_REF);
}

bool fus_broadcast_shape(fus_graph *graph, fus_shape *shape, const fus_shape *other)
{
    fus_shape both = shape->rank >= other->rank ? *shape : *other;
    const fus_shape *shorter = shape->rank >= other->rank ? other : shape;
    for (int a = 0; a < shorter->rank; a++) {
        int64_t *dim = &both.dims[a + both.rank - shorter->rank];
        if (*dim == 1)
            *dim = shorter->dims[a];
        else if (shorter->dims[a] != 1 && !fus_failed(graph) && fus_clash(shorter->dims[a], *dim))
            fus_reject(graph, FUS_INVALID, "shapes %s and %s do not broadcast",
                       fus_shape_text(graph->arena, shape), fus_shape_text(graph->arena, other));
    }
    if (!fus_check_shape(graph, &both))
        return false;
    *shape = both;
    return true;
}

fus_ref fus_stretch(fus_graph *graph, fus_ref x, const fus_shape *shape)
{
    const fus_shape *source = &fus_at(graph, x)->shape;
    if (fus_shape_equal(source, shape))
        return fus_failed(graph) ? FUS_NO_REF : x;
    fus_view view = {.source = *source};
    for (int d = 0; d < source->rank; d++)
        view.moves[d + shape->rank - source->rank] = (fus_move){d, source->dims[d] != 1};
    return fus_view_of(graph, x, shape, &view, FUS_NO_REF);
}

fus_ref fus_broadcast(fus_graph *graph, fus_ref x, const fus_shape *shape)
{
    const fus_shape *source = &fus_at(graph, x)->shape;
    if (!fus_check_shape(graph, shape))
        return FUS_NO_REF;
    bool fits = source->rank <= shape->rank;
    for (int d = 0; fits && d < source->rank; d++)
        fits = source->dims[d] == 1 ||
               !fus_clash(source->dims[d], shape->dims[d + shape->rank - source->rank]);
    if (!fits)
        return fus_reject(graph, FUS_INVALID, "cannot broadcast %s to %s",
                          fus_shape_text(graph->arena, source),
                          fus_shape_text(graph->arena, shape));
    return fus_stretch(graph, x, shape);
}

/* It is enough to test the example: the view then guards that it has no padding. */
static bool check_slice(fus_graph *graph, int64_t size, int64_t start, int64_t step, int64_t count)
{
    int64_t reach;
    if (count > 0 &&
        (start < 0 || start >= size || __builtin_mul_overflow(step, count - 1, &reach) ||
         reach < -start || reach >= size - start))
        fus_reject(graph, FUS_INVALID,
                   "slice: %" PRId64 " elements from %" PRId64 " in steps of %" PRId64
                   " do not fit an axis of size %" PRId64,
                   count, start, step, size);
    return !fus_failed(graph);
}

fus_ref fus_slice(fus_graph *graph, fus_ref x, int axis, int64_t start, int64_t step, int64_t count)
{
    fus_shape shape = fus_at(graph, x)->shape;
    if (!fus_check_axis(graph, "slice", x, axis) ||
        !check_slice(graph, fus_estimate(shape.dims[axis]), fus_estimate(start), fus_estimate(step),
                     fus_estimate(count)))
        return FUS_NO_REF;
    fus_view view = fus_identity_view(&shape);
    view.origin[axis] = start;
    view.moves[axis] = (fus_move){axis, step};
    shape.dims[axis] = count;
    return fus_view_of(graph, x, &shape, &view, FUS_NO_REF);
}

fus_ref fus_pad(fus_graph *graph, fus_ref x, const int64_t *before, const int64_t *after,
                fus_ref fill)
{
    fus_view view = {.source = fus_at(graph, x)->shape};
    fus_shape shape = view.source;
    for (int a = 0; a < shape.rank; a++) {
        const int64_t first = fus_estimate(before[a]), last = fus_estimate(after[a]);
        const int64_t size = fus_estimate(shape.dims[a]);
        if (fus_min(first, last) < -FUS_MAX_ELEMENTS || fus_max(first, last) > FUS_MAX_ELEMENTS ||
            size + first + last < 0)
            return fus_reject(graph, FUS_INVALID,
                              "cannot pad an axis of size %" PRId64 " by %" PRId64 " and %" PRId64,
                              size, first, last);
        shape.dims[a] = fus_plus(shape.dims[a], fus_plus(before[a], after[a]));
        view.origin[a] = -before[a];
        view.moves[a] = (fus_move){a, 1};
    }
    return fus_view_of(graph, x, &shape, &view, fill);
}
