#include "ir/batch.h"

#include "ir/formula.h"
#include "ir/intern.h"

static bool is_in_body(const fus_batch *batch, fus_ref x)
{
    return x.index >= batch->first && x.index < batch->end &&
           fus_at(batch->graph, x)->loop == batch->number;
}

fus_ref fus_batched(const fus_batch *batch, fus_ref x)
{
    return is_in_body(batch, x) ? batch->twins[x.index - batch->first]
                                : fus_join_axes(batch->graph, x, 0, 0);
}

static fus_shape with_trips(const fus_batch *batch, const fus_shape *shape)
{
    fus_shape whole = {1, {batch->trips}};
    fus_append_dims(batch->graph, &whole, shape, 0, shape->rank);
    return whole;
}

static fus_ref in_full(const fus_batch *batch, fus_ref x)
{
    const fus_shape whole = with_trips(batch, &fus_at(batch->graph, x)->shape);
    return fus_broadcast(batch->graph, fus_batched(batch, x), &whole);
}

static fus_ref batch_view(const fus_batch *batch, const fus_node *node)
{
    fus_graph *graph = batch->graph;
    const fus_shape shape = with_trips(batch, &node->shape);
    fus_view view = {with_trips(batch, &node->view->source), .moves = {{0, 1}}};
    for (int dim = 1; dim < view.source.rank; dim++)
        view.origin[dim] = node->view->origin[dim - 1];
    for (int axis = 1; axis < shape.rank; axis++)
        view.moves[axis] =
            (fus_move){node->view->moves[axis - 1].dim + 1, node->view->moves[axis - 1].step};
    const fus_ref x = in_full(batch, node->args[0]);
    const fus_ref fill = node->arg_count > 1 ? node->args[1] : FUS_NO_REF;
    if (!is_in_body(batch, fill))
        return fus_view_of(graph, x, &shape, &view, fill);
    const fus_ref is_inside = fus_view_of(graph, fus_filled(graph, FUS_BOOL, &view.source, true),
                                          &shape, &view, fus_int(graph, FUS_BOOL, false));
    return fus_select(graph, is_inside, fus_view_of(graph, x, &shape, &view, fus_like(graph, x, 0)),
                      fus_align(graph, fus_batched(batch, fill), 0, shape.rank));
}

static fus_ref batch_node(const fus_batch *batch, const fus_node *node)
{
    fus_graph *graph = batch->graph;
    if (node->op == FUS_OP_SLICE)
        return node->args[0];
    if (node->op == FUS_OP_VIEW)
        return batch_view(batch, node);
    fus_ref *args = FUS_NEW(graph->arena, fus_ref, node->arg_count);
    for (uint32_t a = 0; a < node->arg_count; a++)
        args[a] = in_full(batch, node->args[a]);
    if (fus_failed(graph))
        return FUS_NO_REF;
    if (fus_is_scalar_op(node->op))
        return fus_add_scalar_op(graph, node->op, node->dtype, args);
    const fus_shape shape = with_trips(batch, &node->shape);
    switch (node->op) {
    case FUS_OP_CONCAT:
        return fus_concat(graph, args, node->arg_count, node->axis + 1);
    case FUS_OP_GATHER:
        return fus_gather(graph, args[0], args[1], node->axis + 1);
    case FUS_OP_SCATTER:
        return fus_scatter(graph, args[0], args[1], args[2], node->axis + 1, node->combiner);
    case FUS_OP_REDUCE:
        return fus_reduce(graph, node->combiner, args[0], node->axes << 1);
    case FUS_OP_SCAN:
        return fus_scan(graph, node->combiner, args[0], node->axis + 1);
    case FUS_OP_ARGSORT:
        return fus_argsort(graph, args[0]);
    case FUS_OP_CONTRACT:
        args[0] = fus_join_axes(graph, args[0], 0, 2);
        args[1] = fus_join_axes(graph, args[1], 0, 2);
        return fus_reshape(graph, fus_contract_by(graph, node->combiner, args[0], args[1]), &shape);
    default:
        return fus_reject(graph, FUS_INTERNAL, "%s cannot be batched", fus_op_info(node->op)->name);
    }
}

fus_batch fus_batch_loop(const fus_loop_builder *loop, uint32_t first)
{
    fus_graph *graph = loop->graph;
    const fus_batch batch = {
        graph,       loop->number,
        first,       graph->nodes.count,
        loop->trips, FUS_NEW(graph->arena, fus_ref, graph->nodes.count - first)};
    for (fus_ref x = {first}; x.index < batch.end && !fus_failed(graph); x.index++) {
        const fus_node node = *fus_at(graph, x);
        if (is_in_body(&batch, x))
            batch.twins[x.index - first] = batch_node(&batch, &node);
    }
    return batch;
}
