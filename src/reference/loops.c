#include "reference/loops.h"

#include "base/watch.h"

typedef struct {
    fus_refs outside, slices;
} frontier;

static frontier find_frontier(const fus_graph *graph, const fus_node *result, fus_arena *arena)
{
    const fus_node *loop = fus_at(graph, result->args[0]);
    frontier found = {0};
    fus_refs pending = {0};
    fus_table seen = {0};
    FUS_PUSH(arena, pending, result->args[1]);
    for (uint32_t a = 0; a < loop->arg_count; a++)
        FUS_PUSH(arena, pending, loop->args[a]);
    while (pending.count > 0) {
        const fus_ref x = pending.items[--pending.count];
        const fus_node *node = fus_at(graph, x);
        if (fus_table_get(&seen, node->hash) != FUS_ABSENT)
            continue;
        fus_table_set(arena, &seen, node->hash, 0);
        if (node->loop < loop->input)
            FUS_PUSH(arena, found.outside, x);
        else if (node->loop == loop->input && node->op == FUS_OP_SLICE)
            FUS_PUSH(arena, found.slices, x);
        for (uint32_t a = 0; node->loop >= loop->input && a < node->arg_count; a++)
            FUS_PUSH(arena, pending, node->args[a]);
    }
    return found;
}

fus_refs fus_loop_operands(const fus_graph *graph, const fus_node *result, fus_arena *arena)
{
    return find_frontier(graph, result, arena).outside;
}

typedef struct {
    const fus_cell *cell;
    const fus_array *const *operands;
    const fus_node *node, *loop;
    fus_refs slices;
    char **sequences; /* For each slice. */
    char **values; /* For each of the loop's operands: a carried value, then room for its next. */
    char *result;
    int64_t trip;
    fus_evaluation body;
} looping;

/* Of a leaf: its initial value, or its sequence. */
static char *copy_source(const looping *run, const fus_node *leaf, fus_arena *arena)
{
    uint32_t a = 0;
    while (run->cell->operands.items[a].index != leaf->args[0].index)
        a++;
    char *copy = fus_alloc(arena, (size_t)fus_node_bytes(run->operands[a]->node), 1);
    fus_write_dense(run->operands[a], copy);
    return copy;
}

static void give_leaf(looping *run, fus_ref leaf, const char *elements, int64_t position)
{
    const fus_node *node = fus_at(run->body.graph, leaf);
    fus_give(&run->body, leaf,
             &(fus_array){.node = node, .data = elements + position * fus_node_bytes(node)});
}

static fus_status take_trip(void *job, fus_error *error)
{
    looping *run = job;
    const fus_node *loop = run->loop;
    for (uint32_t a = 0; a < run->cell->operands.count; a++)
        fus_give(&run->body, run->cell->operands.items[a], run->operands[a]);
    for (uint32_t s = 0; s < run->slices.count; s++)
        give_leaf(run, run->slices.items[s], run->sequences[s], run->trip);
    for (uint32_t a = 0; a < loop->arg_count; a += 2)
        give_leaf(run, loop->args[a], run->values[a], 0);
    const fus_ref value = run->node->args[1];
    fus_want(&run->body, value);
    for (uint32_t a = 1; a < loop->arg_count; a += 2)
        fus_want(&run->body, loop->args[a]);

    const int64_t bytes = fus_node_bytes(fus_at(run->body.graph, value));
    if (run->node->op == FUS_OP_STACK)
        FUS_TRY(fus_write_value(&run->body, value, run->result + run->trip * bytes, error));
    for (uint32_t a = 0; a < loop->arg_count; a += 2) {
        char *next = run->values[a + 1];
        FUS_TRY(fus_write_value(&run->body, loop->args[a + 1], next, error));
        run->values[a + 1] = run->values[a];
        run->values[a] = next;
    }
    return FUS_OK;
}

fus_status fus_compute_loop(fus_evaluation *outer, const fus_cell *cell,
                            const fus_array *const *operands, void *result, fus_error *error)
{
    const fus_graph *graph = outer->graph;
    fus_arena *arena = &outer->scratch;
    const fus_node *node = fus_at(graph, cell->ref), *loop = fus_at(graph, node->args[0]);
    looping run = {
        cell, operands, node, loop, find_frontier(graph, node, arena).slices, .result = result};
    run.sequences = FUS_NEW(arena, char *, run.slices.count);
    for (uint32_t s = 0; s < run.slices.count; s++)
        run.sequences[s] = copy_source(&run, fus_at(graph, run.slices.items[s]), arena);
    run.values = FUS_NEW(arena, char *, loop->arg_count);
    for (uint32_t a = 0; a < loop->arg_count; a++)
        run.values[a] = copy_source(&run, fus_at(graph, loop->args[a - a % 2]), arena);

    const int64_t trips = fus_trips_of(loop);
    for (; trips == FUS_WHILE ? *run.values[0] : run.trip < trips; run.trip++) {
        FUS_TRY(fus_consult_watch(error));
        run.body = (fus_evaluation){.graph = graph};
        const fus_status status = fus_guarded(take_trip, &run, error);
        fus_release_evaluation(&run.body);
        FUS_TRY(status);
    }
    for (uint32_t a = 0; node->op == FUS_OP_LAST && a < loop->arg_count; a += 2)
        if (loop->args[a].index == node->args[1].index)
            fus_write_dense(&(fus_array){.node = node, .data = run.values[a]}, result);
    return FUS_OK;
}
