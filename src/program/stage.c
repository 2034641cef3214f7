#include "ir/loop.h"
#include "program/lowering.h"
#include "program/sizes.h"
#include "reference/reference.h"

static bool is_size_arithmetic(const fus_node *node)
{
    if (fus_shape_varies(&node->shape) || fus_elements(&node->shape) > FUS_LONGEST_SIZE_LIST)
        return false;
    if (!fus_is_scalar_op(node->op))
        return node->op != FUS_OP_REDUCE && node->op != FUS_OP_CONTRACT &&
               !fus_is_loop_result(node);
    return fus_is(node->dtype, node->op == FUS_OP_CAST ? FUS_NUMBER : FUS_INTEGER);
}

/* A few sizes that the caller gives are quicker to work out here than in kernels, and the plan can
 * as well be tied to them as to the result. Gives something else that x depends on, if there is
 * any. */
static fus_ref data_behind(const fus_graph *graph, fus_ref x)
{
    FUS_LIST(fus_ref) pending = {0};
    fus_table seen = {0};
    FUS_PUSH(graph->arena, pending, x);
    while (pending.count > 0) {
        const fus_ref next = pending.items[--pending.count];
        const fus_node *node = fus_at(graph, next);
        if (!node->reads_input || node->evaluated || fus_table_get(&seen, node->hash) != FUS_ABSENT)
            continue;
        if (!is_size_arithmetic(node))
            return next;
        fus_table_set(graph->arena, &seen, node->hash, 0);
        for (uint32_t a = 0; a < node->arg_count; a++)
            FUS_PUSH(graph->arena, pending, node->args[a]);
    }
    return FUS_NO_REF;
}

void fus_demand_unrolling(fus_lowering *node, fus_ref x)
{
    node->staging.loop_to_unroll = fus_at(node->graph, x)->loop;
    fus_reject(node->graph, FUS_INTERNAL, "the loop has to be unrolled");
}

/* Each trip of an unrolled loop may ask for another element of one list. If that is asked for
 * whole, one stage serves them all. */
static void ask_for_lists_behind(fus_lowering *node, fus_ref x)
{
    enum { LONGEST = 4096 };
    const fus_graph *graph = node->graph;
    for (fus_ref list; !fus_failed(graph) && (list = data_behind(graph, x)).index;) {
        if (list.index == x.index || list.index >= node->staging.first_unrolled ||
            fus_estimate_elements(fus_at(graph, list)) > LONGEST)
            return;
        fus_ask(node, list);
    }
}

bool fus_takes_a_stage(fus_lowering *node, fus_ref x)
{
    fus_graph *graph = node->graph;
    if (fus_at(graph, x)->loop && !fus_failed(graph))
        fus_demand_unrolling(node, x);
    if (fus_failed(graph) || !node->staging.history || !x.index)
        return false;
    if (node->staging.first_unrolled)
        ask_for_lists_behind(node, x);
    return !fus_failed(graph) && data_behind(graph, x).index;
}

static const void *work_out(fus_lowering *node, fus_ref x)
{
    if (fus_at(node->graph, x)->varies && !fus_failed(node->graph))
        fus_fix_all_behind(node->graph, x);
    return fus_evaluate(node->graph, x, node->data);
}

/* The stage that has asked for x. If that is this one, it ends. */
static const fus_past_stage *find_answer(fus_lowering *node, fus_ref x, bool is_size)
{
    fus_graph *graph = node->graph;
    fus_staging *staging = &node->staging;
    const fus_past_stage *past = staging->history->stages;
    fus_table *stages = &staging->stages_by_question;
    for (int s = stages->count ? 0 : staging->history->count; s-- > 0;)
        fus_table_set(graph->arena, stages, past[s].stage->results.items[0], (uint32_t)s);
    /* Every layer of a decoder asks for the same size, and one stage answers them all. */
    uint32_t stage = is_size ? fus_table_get(stages, fus_at(graph, x)->hash) : FUS_ABSENT;
    if (stage != FUS_ABSENT)
        return &past[stage];

    const uint32_t requirements =
        staging->open_loops ? staging->requirements_outside : graph->requirements.count;
    const fus_hash name = fus_name_question(node, x, is_size);
    stage = fus_table_get(stages, name);
    if (stage != FUS_ABSENT) {
        if (is_size)
            fus_table_set(graph->arena, stages, fus_at(graph, x)->hash, stage);
        staging->requirements_passed = requirements;
        return &past[stage];
    }
    graph->requirements.count = requirements;
    staging->resumption = node->call;
    staging->question = x;
    staging->question_name = name;
    staging->asks_size = is_size;
    fus_reject(graph, FUS_INTERNAL, "the stage has ended");
    return NULL;
}

const void *fus_ask(fus_lowering *node, fus_ref x)
{
    fus_graph *graph = node->graph;
    if (!fus_takes_a_stage(node, x))
        return work_out(node, x);
    fus_fix_shape(graph, x);
    const fus_past_stage *past = fus_failed(graph) ? NULL : find_answer(node, x, false);
    fus_node *asked = &graph->nodes.items[x.index];
    if (past)
        asked->evaluated = fus_copy(graph->arena, past->answer, (size_t)fus_node_bytes(asked), 1);
    return asked->evaluated;
}

int64_t fus_ask_size(fus_lowering *node, fus_ref x)
{
    const int64_t *size = fus_sizes_in(node->graph, x);
    if (size)
        return *size;
    /* Working out a size that the caller gives would tie the plan to it. */
    const bool is_given = node->staging.history && fus_at(node->graph, x)->reads_input;
    if ((!fus_takes_a_stage(node, x) && !is_given) || fus_failed(node->graph)) {
        size = work_out(node, x);
        return size ? *size : 0;
    }
    const fus_past_stage *past = find_answer(node, x, true);
    return past ? past->size : 0;
}

/* What has no name here, because this stage builds it in another form, is computed again. */
static void inherit(fus_graph *graph, const fus_staging *staging, uint32_t input)
{
    for (int s = 0; s < staging->history->count; s++) {
        const fus_stage *earlier = staging->history->stages[s].stage;
        for (uint32_t i = 0; i < earlier->results.count; i++, input++) {
            const fus_ref x = fus_node_named(&staging->names, earlier->results.items[i]);
            fus_node *node = &graph->nodes.items[x.index];
            if (x.index)
                *node = (fus_node){.op = FUS_OP_INPUT,
                                   .dtype = node->dtype,
                                   .shape = node->shape,
                                   .input = input,
                                   .reads_input = true,
                                   .varies = node->varies,
                                   .hash = node->hash};
        }
    }
    graph->requirements.count -= staging->requirements_passed;
    for (uint32_t i = 0; i < graph->requirements.count; i++)
        graph->requirements.items[i] = graph->requirements.items[staging->requirements_passed + i];
}

/* For each node, whether it has a name and is yet to be read. */
static bool *find_wanted(const fus_lowering *state)
{
    const fus_program *program = state->program;
    bool *is_wanted = FUS_NEW(state->graph->arena, bool, state->graph->nodes.count);
    const fus_call *end = FUS_END(program->nodes);
    for (const fus_call *call = state->staging.resumption; call < end; call++)
        for (uint32_t slot = 0; slot < call->inputs.count; slot++)
            is_wanted[state->refs[call->inputs.items[slot].index].index] = true;
    for (uint32_t i = 0; i < program->outputs.count; i++)
        is_wanted[state->refs[program->output_values.items[i].index].index] = true;
    const fus_refs *intermediates = &state->staging.names.intermediates;
    for (uint32_t i = 0; i < intermediates->count; i++)
        is_wanted[intermediates->items[i].index] = true;
    return is_wanted;
}

/* What this stage need not compute is left to a later one, where it may fuse. */
static void carry_over(const fus_lowering *state, fus_stage *stage)
{
    fus_graph *graph = state->graph;
    const bool *is_computed = fus_live_nodes(graph, graph->arena);
    bool *is_wanted = find_wanted(state);
    for (uint32_t i = graph->nodes.count; --i > 0;) {
        const fus_node *node = &graph->nodes.items[i];
        if (!is_wanted[i] || node->is_constant || i == state->staging.question.index)
            continue;
        const uint32_t work = fus_is_loop_result(node) ? node->args[0].index : i;
        const fus_hash *name = fus_name_of(&state->staging.names, (fus_ref){i});
        if (name && is_computed[work] && node->op != FUS_OP_INPUT) {
            FUS_PUSH(graph->arena, stage->results, *name);
            fus_output(graph, (fus_ref){i});
            continue;
        }
        for (uint32_t a = 0; a < node->arg_count; a++)
            is_wanted[node->args[a].index] = true;
    }
}

void fus_end_stage(const fus_lowering *state, fus_stage *stage)
{
    fus_graph *graph = state->graph;
    *stage = (fus_stage){.asker = graph->origin, .asks_size = state->staging.asks_size};
    if (state->staging.history)
        inherit(graph, &state->staging, state->program->inputs.count);
    if (!state->staging.question.index)
        return;
    FUS_PUSH(graph->arena, stage->results, state->staging.question_name);
    fus_output(graph, state->staging.question);
    carry_over(state, stage);
}
