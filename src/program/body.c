#include "program/body.h"

#include "program/unroll.h"

const fus_ref *fus_lower_body(fus_lowering *node, fus_ref trip, const fus_ref *arguments)
{
    fus_graph *graph = node->graph;
    const fus_call *owner = node->call;
    const fus_block *body = &owner->body;
    fus_ref *results = FUS_NEW(graph->arena, fus_ref, body->results.count);
    if (!fus_may_unroll(graph, ++node->bodies_lowered))
        return results;
    for (uint32_t a = 0; a < body->arguments.count; a++) {
        node->refs[body->arguments.items[a].index] = arguments[a];
        node->producers[body->arguments.items[a].index] = NULL;
    }
    const fus_call *first = node->block_starts[body->number];
    const fus_trip inside = {trip, node->trip};
    node->trip = &inside;
    if (first)
        fus_lower_calls(node, body->number, first, owner);
    node->trip = inside.outer;
    node->call = owner;
    if (!node->staging.question.index)
        graph->origin = &owner->origin;
    else if (first && first < node->staging.resumption)
        node->staging.resumption = first;
    for (uint32_t r = 0; r < body->results.count && !fus_failed(graph); r++)
        results[r] = fus_value_ref(node, body->results.items[r]);
    return results;
}

fus_loop_builder fus_try_loop(fus_lowering *node, int64_t trips)
{
    if (node->staging.open_loops++ == 0)
        node->staging.requirements_outside = node->graph->requirements.count;
    return fus_begin_loop(node->graph, trips);
}

bool fus_keep_loop(fus_lowering *node, fus_loop_builder *loop, bool is_steady, fus_ref *values)
{
    fus_graph *graph = node->graph;
    fus_staging *staging = &node->staging;
    staging->open_loops--;
    if (is_steady && !fus_failed(graph)) {
        fus_end_loop(loop, values);
        return !fus_failed(graph);
    }
    graph->open_loop = loop->outer;
    fus_withdraw_requirements(node, loop->first_requirement);
    /* Without trips, the body was lowered only for the shapes of its results. */
    const bool is_given_up =
        staging->loop_to_unroll ? staging->loop_to_unroll == loop->number : loop->trips == 0;
    if (is_given_up && !staging->question.index &&
        node->bodies_lowered <= FUS_MOST_UNROLLED_TRIPS) {
        staging->loop_to_unroll = 0;
        graph->error->status = FUS_OK;
    }
    return false;
}

void fus_withdraw_requirements(fus_lowering *node, uint32_t count)
{
    if (count < node->graph->requirements.count)
        node->graph->requirements.count = count;
}

uint32_t fus_begin_unrolling(fus_lowering *node)
{
    const uint32_t outer = node->staging.first_unrolled;
    node->staging.first_unrolled = node->graph->nodes.count;
    return outer;
}

void fus_end_unrolling(fus_lowering *node, uint32_t outer)
{
    node->staging.first_unrolled = outer;
}
