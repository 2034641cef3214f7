/* A state: a context whose runs hand some outputs on to the next run's inputs.
 *
 * Each such output has its input for a home, so a run writes only what changes. Which axis of it
 * grows is learnt from the shapes, and bears on speed alone. */
#include "runtime/carried.h"
#include "runtime/context.h"
#include "runtime/validate.h"

#include <stdlib.h>

typedef struct {
    fus_carried_pair ports;
    fus_carried held;
    fus_carried given; /* By the caller. It replaces the other once the run has succeeded. */
    int growing_axis;
    bool is_spoiled;
} slot;

struct fus_state {
    fus_context *context;
    fus_tensor *inputs;
    fus_error failure; /* The last that spoiled anything. */
    bool was_empty;    /* When the last run began, as a cache is before a prompt. */
    size_t count;
    slot slots[];
};

static const char *input_name(const fus_state *state, const slot *s)
{
    return fus_model_input(state->context->model, s->ports.input)->name;
}

static fus_status check_carry(const fus_model *model, const fus_carried_pair *carries, size_t index,
                              fus_error *error)
{
    const fus_carried_pair *carry = &carries[index];
    const fus_port *input = fus_model_input(model, carry->input);
    const fus_port *output = fus_model_output(model, carry->output);
    if (!input || !output)
        return fus_fail(error, FUS_INVALID, "there is no %s %zu", input ? "output" : "input",
                        input ? carry->output : carry->input);
    for (const fus_carried_pair *other = carries; other < carry; other++) {
        if (other->input == carry->input)
            return fus_fail(error, FUS_INVALID, "input '%s' is carried twice", input->name);
        if (other->output == carry->output)
            return fus_fail(error, FUS_INVALID, "output '%s' is carried twice", output->name);
    }
    const fus_program *program = model->program;
    const fus_dtype dtype =
        program->values.items[program->output_values.items[carry->output].index].dtype;
    if (dtype != input->dtype)
        return fus_fail(error, FUS_INVALID, "output '%s' is %s, but input '%s' is %s", output->name,
                        fus_dtype_name(dtype), input->name, fus_dtype_name(input->dtype));
    return FUS_OK;
}

fus_status fus_state_new(fus_model *model, const fus_carried_pair *carries, size_t count,
                         fus_state **state, fus_error *error)
{
    if (!model || (!carries && count > 0))
        return fus_fail(error, FUS_INVALID, "expected a model, and an array of carries");
    for (size_t i = 0; i < count; i++)
        FUS_TRY(check_carry(model, carries, i, error));
    fus_state *made = calloc(1, sizeof *made + count * sizeof *made->slots);
    if (made)
        made->inputs = calloc(fus_model_input_count(model) + 1, sizeof *made->inputs);
    const fus_status status = made && made->inputs
                                  ? fus_context_new(model, &made->context, error)
                                  : fus_fail(error, FUS_NO_MEMORY, "out of memory");
    if (status != FUS_OK) {
        fus_state_free(made);
        return status;
    }
    for (; made->count < count; made->count++)
        made->slots[made->count].ports = carries[made->count];
    *state = made;
    return FUS_OK;
}

void fus_state_free(fus_state *state)
{
    if (!state)
        return;
    for (size_t i = 0; i < state->count; i++)
        fus_release_carried(&state->slots[i].held);
    fus_context_free(state->context);
    free(state->inputs);
    free(state);
}

static fus_status check_unspoiled(const fus_state *state, const slot *s, fus_error *error)
{
    return s->is_spoiled ? fus_fail(error, FUS_INVALID,
                                    "input '%s' must be given again, since a run failed while it "
                                    "was being updated: %s",
                                    input_name(state, s), state->failure.message)
                         : FUS_OK;
}

fus_status fus_state_read(const fus_state *state, size_t carry, fus_tensor *value, fus_error *error)
{
    if (!state || carry >= state->count)
        return fus_fail(error, FUS_INVALID, "expected a state, and one of its carries");
    const slot *s = &state->slots[carry];
    FUS_TRY(check_unspoiled(state, s, error));
    if (s->held.tensor.dtype == FUS_NO_DTYPE)
        return fus_fail(error, FUS_INVALID, "input '%s' has no value before the first run",
                        input_name(state, s));
    return fus_read_carried(&s->held, value, error);
}

/* Runs */

static fus_carried *in_use(slot *s)
{
    return s->given.capacity > 0 ? &s->given : &s->held;
}

static fus_status take_given(slot *s, const fus_tensor *tensor, const fus_target *target,
                             fus_error *error)
{
    if (target->is_on_device && target->is_on_device(tensor->data))
        return fus_fail(error, FUS_UNSUPPORTED, "a carried input must be in host memory");
    int axis = s->growing_axis < tensor->rank ? s->growing_axis : 0;
    for (int a = tensor->rank; a-- > 0;)
        axis = tensor->shape[a] == 0 ? a : axis;
    return fus_carry_copy(tensor, axis, &s->given, error);
}

static fus_status gather_inputs(fus_state *state, const fus_tensor *inputs, fus_error *error)
{
    fus_context *context = state->context;
    const fus_model *model = context->model;
    for (size_t i = 0; i < fus_model_input_count(model); i++)
        state->inputs[i] = inputs[i];
    for (size_t o = 0; o < fus_model_output_count(model); o++)
        context->homes[o] = (fus_home){.input = FUS_ABSENT};
    for (slot *s = state->slots; s < state->slots + state->count; s++) {
        fus_tensor *input = &state->inputs[s->ports.input];
        if (input->dtype != FUS_NO_DTYPE) {
            FUS_TRY(fus_validate_input(model, s->ports.input, input, error));
            FUS_TRY(take_given(s, input, model->options.target, error));
        } else {
            FUS_TRY(check_unspoiled(state, s, error));
            FUS_TRY(fus_turn_carried(&s->held, s->growing_axis, error));
        }
        *input = in_use(s)->tensor;
        context->homes[s->ports.output] =
            (fus_home){(uint32_t)s->ports.input, in_use(s)->outermost};
    }
    return FUS_OK;
}

/* A prompt takes far more than the tokens after it, whose planning should not come on top. */
static void shed_first_workspace(fus_state *state)
{
    bool is_empty = false;
    for (slot *s = state->slots; s < state->slots + state->count; s++)
        is_empty |=
            in_use(s)->tensor.rank > 0 && in_use(s)->tensor.shape[in_use(s)->outermost] == 0;
    if (state->was_empty && !is_empty)
        fus_workspace_release(&state->context->workspace);
    state->was_empty = is_empty;
}

static fus_status get_ready(fus_state *state, const fus_tensor *inputs, const fus_tensor *outputs,
                            fus_error *error)
{
    fus_context *context = state->context;
    FUS_TRY(fus_check_context(context, inputs, error));
    FUS_TRY(gather_inputs(state, inputs, error));
    shed_first_workspace(state);
    FUS_TRY(fus_ready_run(context, state->inputs, true, outputs, error));
    const fus_plan *plan = fus_last_stage(&context->stages)->plan;
    for (slot *s = state->slots; s < state->slots + state->count; s++) {
        if (outputs[s->ports.output].data)
            return fus_fail(error, FUS_INVALID, "output '%s' is carried, so its data must be NULL",
                            fus_model_output(context->model, s->ports.output)->name);
        FUS_TRY(fus_reserve_carried(in_use(s), (size_t)plan->outputs[s->ports.output].high, error));
        context->results[s->ports.output] = context->stages.addresses[s->ports.input] =
            in_use(s)->tensor.data;
    }
    return FUS_OK;
}

/* The only axis along which the two differ, or else `otherwise`. */
static int changed_axis(const fus_tensor *before, const fus_tensor *after, int otherwise)
{
    fus_axes changed = 0;
    for (int a = 0; before->rank == after->rank && a < after->rank; a++)
        changed |= before->shape[a] != after->shape[a] ? fus_bit(a) : 0;
    return __builtin_popcount(changed) == 1 ? __builtin_ctz(changed) : otherwise;
}

static void accept_result(slot *s, const fus_descriptor *output)
{
    if (in_use(s) == &s->given) {
        fus_release_carried(&s->held);
        s->held = s->given;
        s->given = (fus_carried){0};
    }
    const fus_tensor before = s->held.tensor;
    fus_describe_carried(&s->held, output);
    s->growing_axis = changed_axis(&before, &s->held.tensor, s->held.outermost);
    s->is_spoiled = false;
}

fus_status fus_state_run(fus_state *state, const fus_tensor *inputs, fus_tensor *outputs,
                         fus_error *error)
{
    if (!state)
        return fus_fail(error, FUS_INVALID, "the state is NULL");
    fus_context *context = state->context;
    fus_error cause;
    fus_status status = get_ready(state, inputs, outputs, &cause);
    const bool has_started = status == FUS_OK;
    if (has_started)
        status = fus_finish_run(context, outputs, &cause);
    const bool has_spoiled = has_started && context->has_spoiled_homes;
    for (slot *s = state->slots; s < state->slots + state->count; s++) {
        if (status == FUS_OK)
            accept_result(s, &fus_last_stage(&context->stages)->plan->outputs[s->ports.output]);
        s->is_spoiled |= has_spoiled && in_use(s) == &s->held;
        fus_release_carried(&s->given);
    }
    if (has_spoiled)
        state->failure = cause;
    return status == FUS_OK ? FUS_OK : fus_fail(error, status, "%s", cause.message);
}
