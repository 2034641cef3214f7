/* Runs. One whose inputs are like the last one's allocates only its outputs, and takes no lock but
 * that of the spare buffers, if there are any. */
#include "runtime/context.h"

#include "base/buffer.h"
#include "base/rounding.h"
#include "runtime/validate.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

fus_status fus_context_new(fus_model *model, fus_context **context, fus_error *error)
{
    if (!model)
        return fus_fail(error, FUS_INVALID, "the model is NULL");
    fus_context *made =
        calloc(1, sizeof *made + fus_model_output_count(model) * sizeof *made->results);
    if (made && model->program->has_seed)
        made->seeded = calloc(model->program->inputs.count, sizeof *made->seeded);
    if (!made || (model->program->has_seed && !made->seeded)) {
        free(made);
        return fus_fail(error, FUS_NO_MEMORY, "out of memory");
    }
    made->model = model;
    *context = made;
    return FUS_OK;
}

void fus_context_free(fus_context *context)
{
    if (!context)
        return;
    fus_release_stages(&context->stages, context->model);
    fus_workspace_release(&context->workspace);
    free(context->seeded);
    free(context);
}

static fus_status get_ready(fus_context *context, const fus_tensor *inputs,
                            const fus_tensor *outputs, fus_error *error)
{
    if (!context)
        return fus_fail(error, FUS_INVALID, "the context is NULL");
    FUS_TRY(fus_require_runnable(&context->model->options, error));
    const fus_stages *stages;
    FUS_TRY(fus_context_stages(context, inputs, false, &stages, error));
    if (!outputs)
        return fus_fail(error, FUS_INVALID, "the array of outputs is NULL");
    return fus_build_stage(context->model, fus_last_stage(stages)->plan, error);
}

static void describe_output(fus_tensor *output, const fus_descriptor *descriptor, void *data)
{
    output->data = data;
    output->dtype = descriptor->dtype;
    output->rank = descriptor->shape.rank;
    memcpy(output->shape, descriptor->shape.dims, sizeof output->shape);
    output->strides = NULL;
}

fus_status fus_prepare(fus_context *context, const fus_tensor *inputs, fus_tensor *outputs,
                       fus_error *error)
{
    FUS_TRY(get_ready(context, inputs, outputs, error));
    const fus_plan *current = fus_last_stage(&context->stages)->plan;
    FUS_TRY(fus_finish_stages(&context->stages, context->model, error));
    for (size_t i = 0; i < current->graph.outputs.count; i++)
        describe_output(&outputs[i], &current->outputs[i], NULL);
    return FUS_OK;
}

static fus_status allocate_and_run(fus_context *context, void **outputs, fus_error *error)
{
    const fus_plan *current = fus_last_stage(&context->stages)->plan;
    for (size_t i = 0; i < current->graph.outputs.count; i++)
        if (!outputs[i])
            FUS_TRY(fus_buffer_new((size_t)current->outputs[i].high, &outputs[i], error));

    femode_t callers_mode = fus_enter_default_rounding();
    fus_status status = fus_plan_run(current, fus_stage_inputs(&context->stages), outputs,
                                     &context->workspace, error);
    fesetmode(&callers_mode);
    return status;
}

fus_status fus_run(fus_context *context, const fus_tensor *inputs, fus_tensor *outputs,
                   fus_error *error)
{
    /* From the system each time, so that neither threads nor forked processes can repeat one. */
    if (context && context->seeded && getentropy(&context->seed, sizeof context->seed) != 0)
        return fus_fail(error, FUS_SYSTEM, "cannot draw a random seed: %s", strerror(errno));
    FUS_TRY(get_ready(context, inputs, outputs, error));
    const fus_plan *current = fus_last_stage(&context->stages)->plan;
    FUS_TRY(fus_validate_outputs(current, fus_with_seed(context, inputs), outputs, error));

    void **results = context->results;
    for (size_t i = 0; i < current->graph.outputs.count; i++)
        results[i] = outputs[i].data;
    fus_status status = allocate_and_run(context, results, error);
    fus_age_spare_buffers();

    for (size_t i = 0; i < current->graph.outputs.count; i++) {
        if (outputs[i].data)
            continue;
        if (status == FUS_OK)
            describe_output(&outputs[i], &current->outputs[i], results[i]);
        else
            fus_buffer_free(results[i]);
    }
    return status;
}

static fus_status choose_stream(fus_context *context, void *stream, fus_error *error)
{
    if (!context)
        return fus_fail(error, FUS_INVALID, "the context is NULL");
    if (!context->model->options.target->synchronize)
        return fus_fail(error, FUS_INVALID, "the target '%s' has no streams",
                        context->model->options.target->name);
    context->workspace.stream = stream;
    return FUS_OK;
}

fus_status fus_enqueue(fus_context *context, const fus_tensor *inputs, fus_tensor *outputs,
                       void *stream, fus_error *error)
{
    FUS_TRY(choose_stream(context, stream, error));
    context->workspace.leaves_work = true;
    fus_status status = fus_run(context, inputs, outputs, error);
    context->workspace.leaves_work = false;
    context->workspace.stream = NULL;
    return status;
}

fus_status fus_synchronize(fus_context *context, void *stream, fus_error *error)
{
    FUS_TRY(choose_stream(context, stream, error));
    fus_status status = context->model->options.target->synchronize(&context->workspace, error);
    context->workspace.stream = NULL;
    return status;
}

void fus_tensor_free(fus_tensor *tensor)
{
    if (!tensor)
        return;
    fus_buffer_recycle(tensor->data);
    tensor->data = NULL;
}
