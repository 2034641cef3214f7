/* Lowering a program: each node in turn, through its row of the operator table. */
#include "ir/home.h"
#include "program/lowering.h"
#include "program/unroll.h"

enum { USUAL_PRIMITIVES = 16 }; /* For an operator. */

/* One that is given up may lie in memory with another axis first. */
static fus_ref lower_input(fus_graph *graph, uint32_t index, const fus_tensor *input)
{
    const uint32_t output = fus_output_over(graph, index);
    const int outermost = output == FUS_ABSENT ? 0 : graph->homes[output].outermost;
    if (outermost == 0)
        return fus_held_input(graph, index, input);
    fus_tensor turned = *input;
    for (int a = 0; a <= outermost; a++)
        turned.shape[a] = input->shape[a == 0 ? outermost : a - 1];
    return fus_move_axis(graph, fus_held_input(graph, index, &turned), 0, outermost);
}

static fus_status lower_inputs(fus_lowering *state, const fus_tensor *inputs)
{
    const fus_program *program = state->program;
    const void **data = FUS_NEW(state->graph->arena, const void *, program->inputs.count);
    state->data = data;
    for (uint32_t i = 0; i < program->inputs.count; i++) {
        uint32_t index = program->input_values.items[i].index;
        data[i] = inputs[i].data;
        if (inputs[i].dtype != FUS_NO_DTYPE)
            state->refs[index] = lower_input(state->graph, i, &inputs[i]);
        else if (!program->values.items[index].literal)
            fus_reject(state->graph, FUS_INVALID, "it is missing");
        if (fus_failed(state->graph)) {
            fus_locate(state->graph->error, "input \"%s\"", program->inputs.items[i].name);
            break;
        }
    }
    return state->graph->error->status;
}

/* A guard is a constant, or changes with the trips of a loop, or was in a branch not taken. */
static bool is_reached(const fus_lowering *state)
{
    uint32_t guard = state->call->guard.index;
    if (!guard)
        return true;
    const fus_node *truth = fus_at(state->graph, state->refs[guard]);
    return truth->loop || (truth->data && *(const bool *)truth->data);
}

/* Whether the trip at hand takes the node's branch, if that changes; else FUS_NO_REF. */
static fus_ref find_predicate(const fus_lowering *state)
{
    fus_ref predicate = FUS_NO_REF;
    for (fus_value_id guard = state->call->guard; guard.index;
         guard = state->producers[guard.index]->guard) {
        const fus_ref truth = state->refs[guard.index];
        if (fus_at(state->graph, truth)->loop)
            predicate = predicate.index ? fus_and(state->graph, predicate, truth) : truth;
    }
    return predicate;
}

static void check_operands(fus_lowering *state)
{
    fus_graph *graph = state->graph;
    const fus_call *call = state->call;
    const bool fixes_sizes = fus_is_tracing() && !fus_takes_open_sizes(call->row);
    for (uint32_t slot = 0; slot < call->inputs.count; slot++) {
        const fus_slot_rule *rule = fus_slot_at(call->row->inputs, slot);
        const fus_ref x = state->refs[call->inputs.items[slot].index];
        if (rule->form & FUS_SEQUENCE && fus_at(graph, x)->op != FUS_OP_LIST)
            fus_reject(graph, FUS_INVALID, "input %s: expected a sequence", rule->name);
        if (!(rule->form & (FUS_SEQUENCE | FUS_ANY_VALUE)) && !fus_is_tensor(graph, x))
            fus_expect_tensor(graph, x, fus_format(graph->arena, "input %s", rule->name));
        if (fixes_sizes)
            fus_fix_shape(graph, x);
    }
}

/* Under a predicate, the node is computed in every trip, so it must do no harm in any. */
static void lower_call(fus_lowering *state)
{
    fus_graph *graph = state->graph;
    const fus_call *call = state->call;
    const fus_ref predicate = find_predicate(state);
    const uint32_t first_requirement = graph->requirements.count;
    check_operands(state);
    if (predicate.index && call->body.number)
        fus_demand_unrolling(state, predicate);
    if (!fus_failed(graph))
        fus_set_result(state, 0, call->row->lower(graph, state));
    if (!predicate.index)
        return;
    for (uint32_t r = first_requirement; r < graph->requirements.count; r++) {
        fus_requirement *wanted = &graph->requirements.items[r];
        wanted->failed = fus_and(graph, wanted->failed, predicate);
    }
    if (fus_failed(graph) && !state->staging.question.index && !state->staging.loop_to_unroll)
        fus_demand_unrolling(state, predicate);
}

void fus_lower_calls(fus_lowering *state, uint32_t block, const fus_call *first,
                     const fus_call *end)
{
    fus_graph *graph = state->graph;
    for (const fus_call *call = first; call != end && !fus_failed(graph); call++) {
        if (!state->block_starts[call->block])
            state->block_starts[call->block] = call;
        if (call->block != block)
            continue;
        state->call = call;
        if (!is_reached(state)) {
            state->refs[call->outputs.items[0].index] = FUS_NO_REF; /* It may be an old guard. */
            continue;
        }
        graph->origin = &call->origin;
        lower_call(state);
        state->producers[call->outputs.items[0].index] = call;
        if (state->staging.history && !fus_failed(graph))
            fus_name_results(state);
        /* A whole chain of places could crowd the cause out of the message. */
        if (fus_failed(graph) && (!block || !call->body.number))
            fus_locate_call(graph->error, call);
    }
}

static void give_outputs(fus_lowering *state)
{
    const fus_program *program = state->program;
    fus_graph *graph = state->graph;
    graph->origin = NULL;
    for (uint32_t i = 0; i < program->outputs.count; i++) {
        const fus_value_id id = program->output_values.items[i];
        const fus_dtype dtype = program->values.items[id.index].dtype;
        fus_ref x = fus_value_ref(state, id);
        if (!fus_is_tensor(graph, x))
            fus_reject(graph, FUS_INVALID,
                       "output \"%s\": found a sequence or an empty optional, declared as a tensor",
                       program->outputs.items[i].name);
        const int outermost = graph->home_count > 0 ? graph->homes[i].outermost : 0;
        if (outermost > 0 && outermost >= fus_value_shape(dtype, &fus_at(graph, x)->shape).rank)
            fus_reject(graph, FUS_INVALID,
                       "output \"%s\" has a lower rank than the input that it is carried to",
                       program->outputs.items[i].name);
        else if (outermost > 0)
            x = fus_move_axis(graph, x, outermost, 0);
        fus_output(graph, fus_encoded(graph, x, dtype));
    }
}

fus_status fus_lower_stage(const fus_program *program, const fus_tensor *inputs,
                           const fus_history *history, fus_graph *graph, fus_stage *stage)
{
    fus_ref *refs = FUS_NEW(graph->arena, fus_ref, program->values.count);
    fus_lowering state = {
        .graph = graph, .program = program, .refs = refs, .staging.history = history};
    state.producers = FUS_NEW(graph->arena, const fus_call *, program->values.count);
    state.block_starts = FUS_NEW(graph->arena, const fus_call *, program->values.count + 1);
    fus_expect_nodes(graph, (size_t)program->nodes.count * USUAL_PRIMITIVES);
    FUS_TRY(lower_inputs(&state, inputs));
    fus_lower_calls(&state, 0, program->nodes.items, FUS_END(program->nodes));
    if (state.staging.question.index) {
        graph->error->status = FUS_OK;
        graph->home_count = 0; /* Its outputs are not the program's. */
    } else {
        give_outputs(&state);
    }
    FUS_TRY(graph->error->status);
    fus_end_stage(&state, stage);
    if (!graph->runs_loops)
        fus_unroll_loops(graph, state.data);
    return graph->error->status;
}

fus_status fus_lower(const fus_program *program, const fus_tensor *inputs, fus_graph *graph)
{
    return fus_lower_stage(program, inputs, NULL, graph, &(fus_stage){0});
}
