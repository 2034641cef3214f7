/* Movement along one axis that no view can express. */
#include "ir/formula.h"
#include "ir/home.h"
#include "ir/intern.h"

static bool check_shapes_match_off_axis(fus_graph *graph, const char *op, fus_ref a, fus_ref b,
                                        int axis)
{
    const fus_shape *first = &fus_at(graph, a)->shape, *second = &fus_at(graph, b)->shape;
    bool match = first->rank == second->rank;
    for (int d = 0; match && !fus_failed(graph) && d < first->rank; d++)
        match = d == axis || !fus_clash(first->dims[d], second->dims[d]);
    if (!match)
        fus_reject(graph, FUS_INVALID, "%s: shapes %s and %s may differ only along axis %d", op,
                   fus_shape_text(graph->arena, first), fus_shape_text(graph->arena, second), axis);
    return !fus_failed(graph);
}

fus_ref fus_stored_copy(fus_graph *graph, fus_ref x)
{
    if (!fus_check_axis(graph, "copy", x, 0))
        return FUS_NO_REF;
    const fus_node *source = fus_at(graph, x);
    return fus_add_node(
        graph, (fus_node){FUS_OP_CONCAT, source->dtype, source->shape, &x, .arg_count = 1});
}

/* Adds a concat or a scatter. One of an input that is given up follows the order of its memory. */
static fus_ref add_update(fus_graph *graph, fus_node node)
{
    int places[FUS_MAX_RANK], order[FUS_MAX_RANK];
    if (node.arg_count == 0 || !fus_find_memory_order(graph, node.args[0], places))
        return fus_add_node(graph, node);
    const fus_shape shape = node.shape;
    for (int a = 0; a < shape.rank; a++) {
        order[places[a]] = a;
        node.shape.dims[places[a]] = shape.dims[a];
    }
    fus_ref *args = FUS_NEW(graph->arena, fus_ref, node.arg_count);
    for (uint32_t a = 0; a < node.arg_count; a++)
        args[a] = fus_transpose(graph, node.args[a], order);
    node.args = args;
    node.axis = places[node.axis];
    return fus_transpose(graph, fus_add_node(graph, node), places);
}

fus_ref fus_concat(fus_graph *graph, const fus_ref *parts, uint32_t count, int axis)
{
    if (count == 0)
        return fus_reject(graph, FUS_INVALID, "concat: expected at least one tensor");
    if (!fus_check_axis(graph, "concat", parts[0], axis))
        return FUS_NO_REF;

    fus_ref *kept = FUS_NEW(graph->arena, fus_ref, count);
    const fus_node *first = fus_at(graph, parts[0]);
    fus_node node = {.op = FUS_OP_CONCAT,
                     .dtype = first->dtype,
                     .shape = first->shape,
                     .args = kept,
                     .axis = axis};
    node.shape.dims[axis] = 0;
    for (uint32_t i = 0; i < count; i++) {
        if (!fus_check_dtype(graph, "concat", parts[i], node.dtype) ||
            !check_shapes_match_off_axis(graph, "concat", parts[0], parts[i], axis))
            return FUS_NO_REF;
        int64_t extent = fus_at(graph, parts[i])->shape.dims[axis];
        node.shape.dims[axis] = fus_plus(node.shape.dims[axis], extent);
        if (!fus_check_shape(graph, &node.shape))
            return FUS_NO_REF;
        if (extent > 0)
            kept[node.arg_count++] = parts[i];
    }
    return node.arg_count == 1 ? kept[0] : add_update(graph, node);
}

static bool check_index(fus_graph *graph, const char *op, fus_ref x, fus_ref index, int axis)
{
    return fus_check_axis(graph, op, x, axis) && fus_check_dtype(graph, op, index, FUS_I64) &&
           check_shapes_match_off_axis(graph, op, x, index, axis);
}

/* Positions need not be stored to be looked up. x is an iota, or a view of one that has no padding.
 */
static fus_ref gather_positions(fus_graph *graph, fus_ref x, fus_ref index, int axis)
{
    const fus_node source = *fus_at(graph, x);
    const fus_shape shape = fus_at(graph, index)->shape;
    const fus_view view = source.view ? *source.view : fus_identity_view(&source.shape);
    const fus_ref firsts = fus_broadcast(graph, fus_slice(graph, x, axis, 0, 1, 1), &shape);
    index = fus_with_int(graph, index, FUS_OP_MAX, 0);
    index = fus_with_int(graph, index, FUS_OP_MIN, fus_minus(source.shape.dims[axis], 1));
    index = fus_with_int(graph, index, FUS_OP_MUL, fus_view_position(&view).strides[axis]);
    return fus_add(graph, firsts, index);
}

fus_ref fus_gather(fus_graph *graph, fus_ref x, fus_ref index, int axis)
{
    if (!check_index(graph, "gather", x, index, axis))
        return FUS_NO_REF;
    const fus_node *source = fus_at(graph, x);
    const fus_shape *shape = &fus_at(graph, index)->shape;
    if (source->shape.dims[axis] == 0 && fus_elements(shape) > 0)
        return fus_reject(graph, FUS_INVALID, "gather: axis %d of %s has no element to take", axis,
                          fus_shape_text(graph->arena, &source->shape));
    const bool is_view = source->op == FUS_OP_VIEW && source->arg_count == 1;
    if ((is_view ? fus_at(graph, source->args[0]) : source)->op == FUS_OP_IOTA)
        return gather_positions(graph, x, index, axis);
    const fus_ref args[] = {x, index};
    return fus_add_node(graph, (fus_node){.op = FUS_OP_GATHER,
                                          .dtype = source->dtype,
                                          .shape = *shape,
                                          .args = args,
                                          .arg_count = 2,
                                          .axis = axis});
}

fus_ref fus_scatter(fus_graph *graph, fus_ref base, fus_ref index, fus_ref updates, int axis,
                    fus_op combiner)
{
    fus_dtype dtype = fus_at(graph, base)->dtype;
    if (combiner != FUS_OP_NONE)
        combiner = fus_combiner_for(graph, combiner, dtype);
    if (!check_index(graph, "scatter", base, index, axis) ||
        !fus_check_dtype(graph, "scatter", updates, dtype))
        return FUS_NO_REF;
    const fus_shape *shape = &fus_at(graph, updates)->shape;
    if (!fus_shape_equal(shape, &fus_at(graph, index)->shape))
        return fus_reject(graph, FUS_INVALID, "scatter: the updates are %s and the indices %s",
                          fus_shape_text(graph->arena, shape),
                          fus_shape_text(graph->arena, &fus_at(graph, index)->shape));
    if (fus_elements(shape) == 0)
        return base;

    if (combiner != FUS_OP_NONE) {
        base = fus_widen(graph, base);
        updates = fus_widen(graph, updates);
    }
    const fus_ref args[] = {base, index, updates};
    const fus_node *start = fus_at(graph, base);
    fus_node node = {.op = FUS_OP_SCATTER,
                     .dtype = start->dtype,
                     .shape = start->shape,
                     .args = args,
                     .arg_count = 3,
                     .combiner = combiner,
                     .axis = axis};
    return fus_cast(graph, add_update(graph, node), dtype);
}
