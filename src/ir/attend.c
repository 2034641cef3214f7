#include "ir/attend.h"

#include "ir/home.h"
#include "ir/intern.h"

/* Its rows must be contiguous wherever they are read from. */
static fus_ref with_dense_rows(fus_graph *graph, fus_ref x)
{
    const fus_node *node = fus_at(graph, x);
    if (node->op != FUS_OP_VIEW || node->arg_count > 1 ||
        node->shape.dims[node->shape.rank - 1] == 1)
        return x;
    const bool is_dense = fus_view_position(node->view).strides[node->shape.rank - 1] == 1;
    return is_dense ? x : fus_stored_copy(graph, x);
}

fus_ref fus_attend_ranges(fus_graph *graph, fus_ref queries, fus_ref keys, fus_ref values,
                          fus_ref ranges)
{
    if (fus_failed(graph))
        return FUS_NO_REF;
    const fus_ref args[] = {with_dense_rows(graph, queries), with_dense_rows(graph, keys),
                            with_dense_rows(graph, values), with_dense_rows(graph, ranges)};
    fus_node node = {FUS_OP_ATTEND, FUS_F32, fus_at(graph, queries)->shape, args, .arg_count = 4};
    const int last = node.shape.rank - 1;
    node.shape.dims[last] = fus_plus(fus_at(graph, values)->shape.dims[last], FUS_SOFTMAX_COLUMNS);
    return fus_add_node(graph, node);
}

static bool has_open_floats(const fus_node *node)
{
    return fus_is(node->dtype, FUS_FLOAT) && fus_shape_varies(&node->shape);
}

bool fus_only_its_cache_grows(const fus_graph *graph)
{
    if (graph->home_count == 0)
        return false;
    const bool *is_live = fus_live_nodes(graph, graph->arena);
    bool attends = false;
    for (uint32_t n = 1; n < graph->nodes.count; n++) {
        const fus_node *node = &graph->nodes.items[n];
        if (!is_live[n] || node->op == FUS_OP_VIEW || fus_is_given_up(graph, (fus_ref){n}))
            continue;
        attends |= node->op == FUS_OP_ATTEND;
        if (has_open_floats(node))
            return false;
        for (uint32_t a = 0; node->op != FUS_OP_ATTEND && a < node->arg_count; a++)
            if (has_open_floats(fus_at(graph, node->args[a])))
                return false;
    }
    return attends;
}
