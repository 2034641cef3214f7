/* New nodes are added for each trip, and for all that follows a loop. The old ones are left dead.
 */
#include "program/unroll.h"

#include "ir/formula.h"
#include "ir/loop.h"
#include "reference/reference.h"

typedef struct {
    fus_graph *graph;
    const void *const *inputs;

    /* By old node: */
    const bool *is_live;
    fus_ref *copies;  /* What stands for it in the trip at hand. */
    fus_refs *stacks; /* Its values in the trips so far. */
    fus_refs *bodies; /* By loop. */
} unroller;

bool fus_may_unroll(fus_graph *graph, int64_t trips)
{
    if (trips > FUS_MOST_UNROLLED_TRIPS)
        fus_reject(graph, FUS_UNSUPPORTED,
                   "the loop has to be unrolled here, and takes more than the limit of %d trips",
                   FUS_MOST_UNROLLED_TRIPS);
    return !fus_failed(graph);
}

static void copy_body(unroller *u, uint32_t number, int64_t trip);

static bool goes_on(unroller *u, const fus_node *loop, int64_t trip)
{
    const int64_t trips = fus_trips_of(loop);
    if (trips != FUS_WHILE)
        return trip < trips && fus_may_unroll(u->graph, trips);
    const bool *condition = fus_evaluate(u->graph, u->copies[loop->args[0].index], u->inputs);
    return condition && *condition && fus_may_unroll(u->graph, trip + 1);
}

static void unroll(unroller *u, const fus_node *loop)
{
    fus_graph *graph = u->graph;
    const fus_refs body = u->bodies[loop->input];
    fus_ref *nexts = FUS_NEW(graph->arena, fus_ref, loop->arg_count);
    for (uint32_t i = 0; i < body.count; i++)
        u->stacks[body.items[i].index].count = 0;
    for (uint32_t a = 0; a < loop->arg_count; a += 2)
        u->copies[loop->args[a].index] = u->copies[fus_at(graph, loop->args[a])->args[0].index];
    for (int64_t trip = 0; goes_on(u, loop, trip); trip++) {
        copy_body(u, loop->input, trip);
        for (const fus_ref *x = body.items; x < FUS_END(body); x++)
            FUS_PUSH(graph->arena, u->stacks[x->index], u->copies[x->index]);
        for (uint32_t a = 0; a < loop->arg_count; a += 2)
            nexts[a] = u->copies[loop->args[a + 1].index];
        for (uint32_t a = 0; a < loop->arg_count; a += 2)
            u->copies[loop->args[a].index] = nexts[a];
    }
}

static fus_ref copy_node(unroller *u, fus_ref x, int64_t trip)
{
    fus_graph *graph = u->graph;
    const fus_node node = *fus_at(graph, x);
    fus_ref *args = FUS_NEW(graph->arena, fus_ref, node.arg_count);
    bool is_same = true;
    for (uint32_t a = 0; a < node.arg_count; a++) {
        args[a] = u->copies[node.args[a].index];
        is_same &= args[a].index == node.args[a].index;
    }
    graph->origin = node.origin;
    switch (node.op) {
    case FUS_OP_LOOP:
        unroll(u, &node);
        return x;
    case FUS_OP_CARRIED:
        return u->copies[x.index];
    case FUS_OP_SLICE:
        return fus_entry(graph, args[0], 0, trip);
    case FUS_OP_LAST:
        return args[1];
    case FUS_OP_STACK:
        return fus_stack(graph, u->stacks[node.args[1].index].items,
                         u->stacks[node.args[1].index].count, 0);
    default:
        return is_same ? x : fus_rebuild(graph, x, args);
    }
}

static void copy_body(unroller *u, uint32_t number, int64_t trip)
{
    const fus_refs body = u->bodies[number];
    for (const fus_ref *x = body.items; x < FUS_END(body) && !fus_failed(u->graph); x++) {
        if (u->is_live[x->index])
            u->copies[x->index] = copy_node(u, *x, trip);
        if (number == 0 && fus_failed(u->graph))
            fus_locate(u->graph->error, "%s", fus_origin_text(u->graph->arena, u->graph->origin));
    }
}

void fus_unroll_loops(fus_graph *graph, const void *const *inputs)
{
    if (graph->loop_count == 0 || fus_failed(graph))
        return;
    fus_arena *arena = graph->arena;
    unroller u = {graph,
                  inputs,
                  fus_live_nodes(graph, arena),
                  FUS_NEW(arena, fus_ref, graph->nodes.count),
                  FUS_NEW(arena, fus_refs, graph->nodes.count),
                  FUS_NEW(arena, fus_refs, graph->loop_count + 1)};
    for (uint32_t number = 0; number <= graph->loop_count; number++)
        u.bodies[number] = fus_nodes_in_loop(graph, number, arena);
    copy_body(&u, 0, 0);
    for (uint32_t o = 0; o < graph->outputs.count; o++)
        graph->outputs.items[o] = u.copies[graph->outputs.items[o].index];
    for (uint32_t r = 0; r < graph->requirements.count; r++) {
        fus_requirement *wanted = &graph->requirements.items[r];
        wanted->failed = u.copies[wanted->failed.index];
        wanted->culprit = u.copies[wanted->culprit.index];
    }
}
