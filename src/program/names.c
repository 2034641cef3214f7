#include "program/lowering.h"

#define EXTEND(name, ...) \
    fus_hash_extend(name, (const int64_t[]){__VA_ARGS__}, sizeof((const int64_t[]){__VA_ARGS__}))

const fus_hash *fus_name_of(const fus_names *names, fus_ref x)
{
    const fus_hash *name = x.index < names->first.count ? &names->first.items[x.index] : NULL;
    return name && !fus_hash_equal(*name, (fus_hash){0}) ? name : NULL;
}

fus_ref fus_node_named(const fus_names *names, fus_hash name)
{
    const uint32_t index = fus_table_get(&names->nodes, name);
    return index == FUS_ABSENT ? FUS_NO_REF : (fus_ref){index};
}

/* The call at hand, in the trips at hand. What does not change in a rolled loop has no trip. */
static fus_hash name_call(const fus_lowering *node)
{
    fus_hash name = EXTEND((fus_hash){0}, node->call - node->program->nodes.items);
    for (const fus_trip *trip = node->trip; trip; trip = trip->outer) {
        const fus_node *number = fus_at(node->graph, trip->number);
        name = fus_hash_extend(name, number->loop ? &(fus_hash){0} : &number->hash, sizeof name);
    }
    return name;
}

/* Whether the view only reorders its source, so that either tells what the other is. */
static bool is_permutation(const fus_node *view)
{
    fus_axes dims = 0;
    for (int a = 0; a < view->shape.rank; a++) {
        const fus_move move = view->view->moves[a];
        if (view->shape.dims[a] == 1)
            continue;
        if (move.step != 1 || fus_has_bit(dims, move.dim) || view->view->origin[move.dim] != 0 ||
            view->view->source.dims[move.dim] != view->shape.dims[a])
            return false;
        dims |= fus_bit(move.dim);
    }
    return fus_volume(&view->view->source, ~dims & fus_axis_range(0, view->view->source.rank)) == 1;
}

/* Readers compose their views with a view, and so read its source. The name goes to that. */
static void give_name(fus_lowering *state, fus_ref x, fus_hash name)
{
    fus_names *names = &state->staging.names;
    const fus_node *node = fus_at(state->graph, x);
    if (node->op == FUS_OP_VIEW && !fus_is_reshape(node) && is_permutation(node)) {
        for (int a = 0; a < node->shape.rank; a++)
            name = EXTEND(name, node->view->moves[a].dim);
        x = node->args[0];
    }
    while (fus_is_reshape(node = fus_at(state->graph, x)))
        x = node->args[0];
    if (node->op == FUS_OP_VIEW || !node->reads_input || node->loop)
        return;
    fus_table_set(state->graph->arena, &names->nodes, name, x.index);
    while (names->first.count <= x.index)
        FUS_PUSH(state->graph->arena, names->first, (fus_hash){0});
    if (!fus_name_of(names, x))
        names->first.items[x.index] = name;
}

void fus_name_results(fus_lowering *state)
{
    const fus_call *call = state->call;
    const fus_hash name = name_call(state);
    for (uint32_t slot = 0; slot < call->outputs.count; slot++)
        if (call->outputs.items[slot].index)
            give_name(state, state->refs[call->outputs.items[slot].index], EXTEND(name, slot));
    state->staging.names.intermediates.count = 0;
}

void fus_name_intermediate(fus_lowering *node, fus_ref x)
{
    fus_refs *named = &node->staging.names.intermediates;
    if (!node->staging.history || fus_failed(node->graph))
        return;
    FUS_PUSH(node->graph->arena, *named, x);
    give_name(node, x, EXTEND(name_call(node), -(int64_t)named->count));
}

fus_hash fus_name_question(fus_lowering *node, fus_ref x, bool is_size)
{
    const fus_graph *graph = node->graph;
    fus_names *names = &node->staging.names;
    fus_hash name = EXTEND(name_call(node), is_size, fus_at(graph, x)->dtype);
    fus_refs pending = {0};
    fus_table seen = {0};
    FUS_PUSH(graph->arena, pending, x);
    while (pending.count > 0) {
        const fus_ref next = pending.items[--pending.count];
        const fus_node *source = fus_at(graph, next);
        if (!source->reads_input || fus_table_get(&seen, source->hash) != FUS_ABSENT)
            continue;
        fus_table_set(graph->arena, &seen, source->hash, 0);
        const fus_hash *known = fus_name_of(names, next);
        if (known)
            name = fus_hash_extend(name, known, sizeof *known);
        else if (source->op == FUS_OP_INPUT)
            name = EXTEND(name, source->input);
        for (uint32_t a = 0; !known && a < source->arg_count; a++)
            FUS_PUSH(graph->arena, pending, source->args[a]);
    }
    /* A call may ask several things of the same values. */
    for (fus_ref other; (other = fus_node_named(names, name)).index && other.index != x.index;)
        name = EXTEND(name, 0);
    fus_table_set(graph->arena, &names->nodes, name, x.index);
    return name;
}
