#include "ir/loop.h"
#include "program/lowering.h"
#include "program/sizes.h"
#include "reference/reference.h"

static bool is_size_arithmetic(const fus_node *node)
{
    if (fus_elements(&node->shape) > FUS_LONGEST_SIZE_LIST)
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
        if (node->is_constant || node->evaluated || fus_table_get(&seen, node->hash) != FUS_ABSENT)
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

static bool takes_a_stage(fus_lowering *node, fus_ref x)
{
    fus_graph *graph = node->graph;
    if (fus_at(graph, x)->loop && !fus_failed(graph))
        fus_demand_unrolling(node, x);
    if (fus_failed(graph))
        return false;
    if (fus_at(graph, x)->varies)
        fus_fix_all_behind(graph, x);
    if (!node->staging.history || !x.index)
        return false;
    if (node->staging.first_unrolled)
        ask_for_lists_behind(node, x);
    return !fus_failed(graph) && data_behind(graph, x).index;
}

/* The stage that has asked for x. If that is this one, it ends. */
static const fus_past_stage *find_answer(fus_lowering *node, fus_ref x, bool is_size)
{
    fus_staging *staging = &node->staging;
    const uint32_t requirements =
        staging->open_loops ? staging->requirements_outside : node->graph->requirements.count;
    if (staging->answers_used < staging->history->count) {
        staging->requirements_passed = requirements;
        return &staging->history->stages[staging->answers_used++];
    }
    node->graph->requirements.count = requirements;
    staging->resumption = node->call;
    staging->question = x;
    staging->asks_size = is_size;
    fus_reject(node->graph, FUS_INTERNAL, "the stage has ended");
    return NULL;
}

const void *fus_ask(fus_lowering *node, fus_ref x)
{
    fus_graph *graph = node->graph;
    if (!takes_a_stage(node, x))
        return fus_evaluate(graph, x, node->data);
    const fus_past_stage *past = find_answer(node, x, false);
    fus_node *asked = &graph->nodes.items[x.index];
    if (past)
        asked->evaluated = fus_copy(graph->arena, past->answer, (size_t)fus_node_bytes(asked), 1);
    return asked->evaluated;
}

int64_t fus_ask_size(fus_lowering *node, fus_ref x)
{
    fus_staging *staging = &node->staging;
    const int64_t *size = fus_sizes_in(node->graph, x);
    if (size)
        return *size;
    if (x.index && x.index == staging->last_sized.index)
        return staging->last_size;
    /* Working out a size that the caller gives would tie the plan to it. */
    const bool is_given = staging->history && fus_at(node->graph, x)->reads_input;
    if ((!takes_a_stage(node, x) && !is_given) || fus_failed(node->graph)) {
        size = fus_evaluate(node->graph, x, node->data);
        return size ? *size : 0;
    }
    const fus_past_stage *past = find_answer(node, x, true);
    staging->last_sized = x;
    return staging->last_size = past ? past->size : 0;
}

/* Nodes keep their hashes, by which later stages know them too. One that an earlier stage built in
 * another form, because its sizes were open or were not, is computed again. */
static void inherit(fus_graph *graph, const fus_staging *staging, uint32_t input)
{
    for (int s = 0; s < staging->history->count; s++) {
        const fus_stage *earlier = staging->history->stages[s].stage;
        for (uint32_t i = 0; i < earlier->results.count; i++, input++) {
            uint32_t index = fus_table_get(&graph->by_hash, earlier->results.items[i]);
            if (index == FUS_ABSENT && i > 0 && fus_is_tracing())
                fus_reject(graph, FUS_UNSUPPORTED, "an earlier stage had other sizes open");
            if (index == FUS_ABSENT)
                continue;
            fus_node *node = &graph->nodes.items[index];
            *node = (fus_node){.op = FUS_OP_INPUT,
                               .dtype = node->dtype,
                               .shape = node->shape,
                               .input = input,
                               .reads_input = true,
                               .hash = node->hash};
        }
    }
    graph->requirements.count -= staging->requirements_passed;
    for (uint32_t i = 0; i < graph->requirements.count; i++)
        graph->requirements.items[i] = graph->requirements.items[staging->requirements_passed + i];
}

/* For each node, whether it is a value of the program that is yet to be read. */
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
    return is_wanted;
}

/* What this stage need not compute is left to a later one, where it may fuse. */
static void carry_over(const fus_lowering *state)
{
    fus_graph *graph = state->graph;
    const bool *is_computed = fus_live_nodes(graph, graph->arena);
    bool *is_wanted = find_wanted(state);
    for (uint32_t i = graph->nodes.count; --i > 0;) {
        const fus_node *node = &graph->nodes.items[i];
        if (!is_wanted[i] || node->is_constant || i == state->staging.question.index)
            continue;
        const uint32_t work = fus_is_loop_result(node) ? node->args[0].index : i;
        if (is_computed[work] && !node->loop && node->op != FUS_OP_INPUT && node->op != FUS_OP_VIEW)
            fus_output(graph, (fus_ref){i});
        else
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
    fus_output(graph, state->staging.question);
    carry_over(state);
    for (uint32_t i = 0; i < graph->outputs.count; i++) {
        if (fus_at(graph, graph->outputs.items[i])->varies)
            fus_fix_all_behind(graph, graph->outputs.items[i]);
        FUS_PUSH(graph->arena, stage->results, fus_at(graph, graph->outputs.items[i])->hash);
    }
}
