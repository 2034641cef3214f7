/* Lowering a program: each node in turn, through its row of the operator table. */
#include "program/lowering.h"
#include "program/unroll.h"

static fus_status lower_inputs(fus_lowering *state, const fus_tensor *inputs)
{
    const fus_program *program = state->program;
    const void **data = FUS_NEW(state->graph->arena, const void *, program->inputs.count);
    state->data = data;
    for (uint32_t i = 0; i < program->inputs.count; i++) {
        uint32_t index = program->input_values.items[i].index;
        data[i] = inputs[i].data;
        if (inputs[i].dtype != FUS_NO_DTYPE)
            state->refs[index] = fus_held_input(state->graph, i, &inputs[i]);
        else if (!program->values.items[index].literal)
            fus_reject(state->graph, FUS_INVALID, "it is missing");
        if (fus_failed(state->graph)) {
            fus_locate(state->graph->error, "input \"%s\"", program->inputs.items[i].name);
            break;
        }
    }
    return state->graph->error->status;
}

/* A guard is a constant, unless it was itself in a branch that was not taken. */
static bool is_reached(const fus_lowering *state)
{
    uint32_t guard = state->call->guard.index;
    if (!guard)
        return true;
    fus_ref truth = state->refs[guard];
    return truth.index && *(const bool *)fus_at(state->graph, truth)->data;
}

static void lower_call(fus_lowering *state)
{
    fus_graph *graph = state->graph;
    const fus_call *call = state->call;
    if (fus_is_tracing() && !fus_takes_open_sizes(call->row))
        for (uint32_t slot = 0; slot < call->inputs.count; slot++)
            fus_fix_shape(graph, state->refs[call->inputs.items[slot].index]);
    if (!fus_failed(graph))
        fus_set_result(state, 0, call->row->lower(graph, state));
}

/* Stops at a question. */
static fus_status lower_calls(fus_lowering *state)
{
    fus_graph *graph = state->graph;
    for (uint32_t n = 0; n < state->program->nodes.count; n++) {
        state->call = &state->program->nodes.items[n];
        if (!is_reached(state))
            continue;
        graph->origin = &state->call->origin;
        lower_call(state);
        state->producers[state->call->outputs.items[0].index] = state->call;
        if (state->staging.question.index)
            return graph->error->status = FUS_OK;
        if (fus_failed(graph)) {
            fus_locate_call(graph->error, state->call);
            return graph->error->status;
        }
    }
    graph->origin = NULL;
    return FUS_OK;
}

fus_status fus_lower_stage(const fus_program *program, const fus_tensor *inputs,
                           const fus_history *history, fus_graph *graph, fus_stage *stage)
{
    fus_ref *refs = FUS_NEW(graph->arena, fus_ref, program->values.count);
    fus_lowering state = {
        .graph = graph, .program = program, .refs = refs, .staging.history = history};
    state.producers = FUS_NEW(graph->arena, const fus_call *, program->values.count);
    FUS_TRY(lower_inputs(&state, inputs));
    FUS_TRY(lower_calls(&state));
    for (uint32_t i = 0; !state.staging.question.index && i < program->outputs.count; i++) {
        uint32_t index = program->output_values.items[i].index;
        const fus_value *value = &program->values.items[index];
        fus_ref held = refs[index].index ? refs[index] : fus_literal_ref(graph, value->literal);
        fus_output(graph, fus_encoded(graph, held, value->dtype));
    }
    fus_end_stage(&state, stage);
    if (!graph->runs_loops)
        fus_unroll_loops(graph, state.data);
    return graph->error->status;
}

fus_status fus_lower(const fus_program *program, const fus_tensor *inputs, fus_graph *graph)
{
    return fus_lower_stage(program, inputs, NULL, graph, &(fus_stage){0});
}
