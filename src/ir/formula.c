#include "ir/formula.h"

int64_t fus_volume(const fus_shape *shape, fus_axes axes)
{
    int64_t volume = 1, product;
    FUS_EACH_BIT (axis, axes) {
        const int64_t dim = shape->dims[axis];
        const bool is_huge =
            __builtin_mul_overflow(fus_estimate(volume), fus_estimate(dim), &product) ||
            product > FUS_MAX_ELEMENTS;
        volume = is_huge ? FUS_MAX_ELEMENTS + 1 : fus_times(volume, dim);
    }
    return volume;
}

void fus_append_dims(fus_graph *graph, fus_shape *to, const fus_shape *shape, int first, int end)
{
    if (to->rank + end - first > FUS_MAX_RANK) {
        fus_reject(graph, FUS_UNSUPPORTED, "the result has more than %d axes, which is the limit",
                   FUS_MAX_RANK);
        return;
    }
    for (int axis = first; axis < end; axis++)
        to->dims[to->rank++] = shape->dims[axis];
}

fus_ref fus_filled(fus_graph *graph, fus_dtype dtype, const fus_shape *shape, double value)
{
    return fus_broadcast(graph, fus_float(graph, dtype, value), shape);
}

fus_ref fus_align(fus_graph *graph, fus_ref x, int axis, int rank)
{
    fus_shape shape = fus_shape_of(graph, x);
    if (axis + shape.rank > rank)
        return fus_reject(graph, FUS_INVALID, "shape %s does not fit from axis %d of rank %d",
                          fus_shape_text(graph->arena, &shape), axis, rank);
    fus_shape aligned = {.rank = rank};
    for (int a = 0; a < rank; a++)
        aligned.dims[a] = a >= axis && a < axis + shape.rank ? shape.dims[a - axis] : 1;
    return fus_reshape(graph, x, &aligned);
}

fus_ref fus_positions(fus_graph *graph, int64_t count, int axis, int rank)
{
    return fus_align(graph, fus_iota(graph, count), axis, rank);
}

fus_ref fus_squeeze(fus_graph *graph, fus_ref x, fus_axes axes)
{
    fus_shape shape = fus_shape_of(graph, x);
    fus_shape squeezed = {0};
    for (int axis = 0; axis < shape.rank; axis++)
        if (!fus_has_bit(axes, axis))
            squeezed.dims[squeezed.rank++] = shape.dims[axis];
    return fus_reshape(graph, x, &squeezed);
}

fus_ref fus_swap_axes(fus_graph *graph, fus_ref x, int first, int second)
{
    int permutation[FUS_MAX_RANK];
    for (int axis = 0; axis < FUS_MAX_RANK; axis++)
        permutation[axis] = axis;
    permutation[first] = second;
    permutation[second] = first;
    return fus_transpose(graph, x, permutation);
}

fus_ref fus_flip(fus_graph *graph, fus_ref x, int axis)
{
    int64_t extent = fus_extent_of(graph, x, axis);
    return extent > 1 ? fus_slice(graph, x, axis, fus_minus(extent, 1), -1, extent) : x;
}

fus_ref fus_join_axes(fus_graph *graph, fus_ref x, int first, int end)
{
    fus_shape shape = fus_shape_of(graph, x);
    fus_shape joint = {1, {fus_volume(&shape, fus_axis_range(first, end))}};
    fus_shape merged = {0};
    fus_append_dims(graph, &merged, &shape, 0, first);
    fus_append_dims(graph, &merged, &joint, 0, 1);
    fus_append_dims(graph, &merged, &shape, end, shape.rank);
    return fus_reshape(graph, x, &merged);
}

fus_ref fus_move_axis(fus_graph *graph, fus_ref x, int from, int to)
{
    int permutation[FUS_MAX_RANK];
    for (int axis = 0; axis < FUS_MAX_RANK; axis++) {
        int rest = axis - (axis > to);
        permutation[axis] = axis == to ? from : rest + (rest >= from);
    }
    return fus_transpose(graph, x, permutation);
}

fus_ref fus_split_axis(fus_graph *graph, fus_ref x, int axis, int64_t groups)
{
    fus_shape shape = fus_shape_of(graph, x);
    fus_shape split = {0};
    fus_append_dims(graph, &split, &shape, 0, axis + 1);
    fus_append_dims(graph, &split, &shape, axis, shape.rank);
    split.dims[axis] = groups;
    split.dims[axis + 1] = fus_over(split.dims[axis + 1], groups);
    return fus_reshape(graph, x, &split);
}

fus_ref fus_settle(fus_graph *graph, fus_ref x)
{
    return fus_at(graph, x)->is_constant ? fus_stored_copy(graph, x) : x;
}

fus_ref fus_stack(fus_graph *graph, const fus_ref *parts, uint32_t count, int axis)
{
    fus_ref *slabs = FUS_NEW(graph->arena, fus_ref, count);
    for (uint32_t i = 0; i < count && !fus_failed(graph); i++)
        slabs[i] = fus_join_axes(graph, parts[i], axis, axis);
    return fus_concat(graph, slabs, count, axis);
}

fus_ref fus_entry(fus_graph *graph, fus_ref x, int axis, int64_t position)
{
    return fus_squeeze(graph, fus_slice(graph, x, axis, position, 1, 1), fus_bit(axis));
}
