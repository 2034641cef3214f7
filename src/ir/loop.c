#include "ir/loop.h"

#include "ir/formula.h"
#include "ir/intern.h"

static bool is_rolled(const fus_loop_builder *loop)
{
    return loop->trips != 0 && loop->trips != 1;
}

fus_loop_builder fus_begin_loop(fus_graph *graph, int64_t trips)
{
    fus_loop_builder loop = {graph, trips, .outer = graph->open_loop,
                             .first_requirement = graph->requirements.count};
    if (is_rolled(&loop))
        loop.number = graph->open_loop = ++graph->loop_count;
    return loop;
}

static fus_ref add_leaf(const fus_loop_builder *loop, fus_op op, fus_ref source,
                        const fus_shape *shape, uint32_t position)
{
    return fus_add_node(loop->graph, (fus_node){op, fus_type_of(loop->graph, source), *shape,
                                                &source, 1, position, .loop = loop->number});
}

fus_ref fus_carry(fus_loop_builder *loop, fus_ref initial)
{
    const fus_shape shape = fus_shape_of(loop->graph, initial);
    const fus_ref carried =
        is_rolled(loop) ? add_leaf(loop, FUS_OP_CARRIED, initial, &shape, loop->carried.count)
                        : initial;
    FUS_PUSH(loop->graph->arena, loop->carried, carried);
    return carried;
}

fus_ref fus_trip_slice(fus_loop_builder *loop, fus_ref sequence)
{
    fus_graph *graph = loop->graph;
    const fus_shape whole = fus_shape_of(graph, sequence);
    fus_shape shape = {0};
    fus_append_dims(graph, &shape, &whole, 1, whole.rank);
    if (is_rolled(loop))
        return add_leaf(loop, FUS_OP_SLICE, sequence, &shape, 0);
    return loop->trips ? fus_reshape(graph, sequence, &shape)
                       : fus_filled(graph, fus_type_of(graph, sequence), &shape, 0);
}

/* Each requirement of the body gets carried values, which keep its first failure. */
static void carry_requirements(fus_loop_builder *loop, fus_refs *nexts)
{
    fus_graph *graph = loop->graph;
    for (uint32_t r = loop->first_requirement; r < graph->requirements.count; r++) {
        const fus_requirement wanted = graph->requirements.items[r];
        const fus_ref has_failed = fus_carry(loop, fus_int(graph, FUS_BOOL, false));
        FUS_PUSH(graph->arena, *nexts, fus_or(graph, has_failed, wanted.failed));
        if (wanted.culprit.index) {
            const fus_ref culprit = fus_carry(loop, fus_int(graph, FUS_I64, 0));
            FUS_PUSH(graph->arena, *nexts, fus_select(graph, has_failed, culprit, wanted.culprit));
        }
        if (loop->trips == FUS_WHILE) /* After a failure, the condition may never turn false. */
            nexts->items[0] = fus_and(graph, nexts->items[0], fus_not(graph, wanted.failed));
    }
}

static fus_ref add_result(const fus_loop_builder *loop, fus_op op, fus_ref value,
                          const fus_shape *shape)
{
    const fus_ref args[] = {loop->node, value};
    return fus_add_node(loop->graph, (fus_node){op, fus_type_of(loop->graph, value), *shape, args,
                                                2, .loop = loop->outer});
}

static fus_ref last_of(const fus_loop_builder *loop, uint32_t position)
{
    const fus_shape shape = fus_shape_of(loop->graph, loop->carried.items[position]);
    return add_result(loop, FUS_OP_LAST, loop->carried.items[position], &shape);
}

static fus_ref add_loop(const fus_loop_builder *loop, const fus_ref *nexts)
{
    fus_graph *graph = loop->graph;
    fus_refs pairs = {0};
    for (uint32_t c = 0; c < loop->carried.count; c++) {
        const fus_node *carried = fus_at(graph, loop->carried.items[c]);
        const fus_node *next = fus_at(graph, nexts[c]);
        if (carried->dtype != next->dtype || !fus_shape_equal(&carried->shape, &next->shape))
            return fus_reject(graph, FUS_INTERNAL, "a carried value changes its type");
        if (carried->op == FUS_OP_CARRIED) { /* Else it is empty. */
            FUS_PUSH(graph->arena, pairs, loop->carried.items[c]);
            FUS_PUSH(graph->arena, pairs, nexts[c]);
        }
    }
    const fus_shape shape =
        loop->trips == FUS_WHILE ? (fus_shape){0} : (fus_shape){1, {loop->trips}};
    return fus_add_node(graph, (fus_node){FUS_OP_LOOP, FUS_BOOL, shape, pairs.items, pairs.count,
                                          loop->number, .loop = loop->outer});
}

void fus_end_loop(fus_loop_builder *loop, fus_ref *values)
{
    fus_graph *graph = loop->graph;
    graph->open_loop = loop->outer;
    uint32_t position = loop->carried.count;
    if (loop->trips == 0) {
        graph->requirements.count = loop->first_requirement;
        for (uint32_t c = 0; c < position; c++)
            values[c] = loop->carried.items[c];
    }
    if (!is_rolled(loop))
        return;

    fus_refs nexts = {0};
    for (uint32_t c = 0; c < position; c++)
        FUS_PUSH(graph->arena, nexts, values[c]);
    carry_requirements(loop, &nexts);
    loop->node = add_loop(loop, nexts.items);
    for (uint32_t c = 0; c < position; c++)
        values[c] = last_of(loop, c);
    for (uint32_t r = loop->first_requirement; r < graph->requirements.count; r++) {
        fus_requirement *wanted = &graph->requirements.items[r];
        wanted->failed = last_of(loop, position++);
        if (wanted->culprit.index)
            wanted->culprit = last_of(loop, position++);
    }
}

fus_ref fus_stack_trips(const fus_loop_builder *loop, fus_ref value)
{
    fus_graph *graph = loop->graph;
    const fus_shape part = fus_shape_of(graph, value);
    fus_shape shape = {1, {loop->trips}};
    fus_append_dims(graph, &shape, &part, 0, part.rank);
    return is_rolled(loop) && fus_at(graph, value)->loop == loop->number
               ? add_result(loop, FUS_OP_STACK, value, &shape)
               : fus_broadcast(graph, value, &shape);
}

fus_refs fus_nodes_in_loop(const fus_graph *graph, uint32_t number, fus_arena *arena)
{
    fus_refs nodes = {0};
    for (uint32_t n = 1; n < graph->nodes.count; n++)
        if (graph->nodes.items[n].loop == number)
            FUS_PUSH(arena, nodes, (fus_ref){n});
    return nodes;
}
