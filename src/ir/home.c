#include "ir/home.h"

#include "base/integer.h"

uint32_t fus_output_over(const fus_graph *graph, uint32_t input)
{
    for (uint32_t o = 0; o < graph->home_count; o++)
        if (graph->homes[o].input == input)
            return o;
    return FUS_ABSENT;
}

bool fus_is_given_up(const fus_graph *graph, fus_ref x)
{
    const fus_node *node = fus_at(graph, x);
    while (graph->home_count > 0 &&
           (node->op == FUS_OP_VIEW || node->op == FUS_OP_CONCAT || node->op == FUS_OP_SCATTER))
        node = fus_at(graph, node->args[0]);
    return node->op == FUS_OP_INPUT && fus_output_over(graph, node->input) != FUS_ABSENT;
}

bool fus_find_memory_order(const fus_graph *graph, fus_ref x, int places[FUS_MAX_RANK])
{
    const fus_node *node = fus_at(graph, x);
    if (node->op != FUS_OP_VIEW || fus_is_reshape(node) || !fus_is_given_up(graph, x) ||
        node->view->source.rank != node->shape.rank)
        return false;
    const fus_view *view = node->view;
    const fus_axes moving = fus_moving_axes(view), all = fus_bit(node->shape.rank) - 1;
    fus_axes untaken = all;
    FUS_EACH_BIT (a, moving) {
        places[a] = view->moves[a].dim;
        if (view->moves[a].step != 1 || !fus_has_bit(untaken, places[a]))
            return false;
        untaken &= ~fus_bit(places[a]);
    }
    FUS_EACH_BIT (a, all & ~moving) {
        places[a] = __builtin_ctz(untaken);
        untaken &= untaken - 1;
    }
    FUS_EACH_BIT (a, all)
        if (view->origin[places[a]] != 0 || view->source.dims[places[a]] != node->shape.dims[a])
            return false;
    return true;
}
