#include "runtime/context.h"

#include "base/rounding.h"

fus_status fus_check_context(const fus_context *context, const fus_tensor *inputs, fus_error *error)
{
    if (!context)
        return fus_fail(error, FUS_INVALID, "the context is NULL");
    if (!inputs && fus_model_input_count(context->model) > 0)
        return fus_fail(error, FUS_INVALID, "the array of inputs is NULL");
    return FUS_OK;
}

const fus_tensor *fus_with_seed(fus_context *context, const fus_tensor *inputs)
{
    if (!context->seeded || inputs == context->seeded)
        return inputs;
    const size_t count = fus_model_input_count(context->model);
    for (size_t i = 0; i < count; i++)
        context->seeded[i] = inputs[i];
    context->seeded[count] = (fus_tensor){.data = &context->seed, .dtype = FUS_U64};
    return context->seeded;
}

fus_status fus_context_plan(fus_context *context, const fus_tensor *inputs, fus_plan **plan,
                            fus_error *error)
{
    FUS_TRY(fus_check_context(context, inputs, error));
    inputs = fus_with_seed(context, inputs);
    femode_t callers_mode = fus_enter_default_rounding();
    fus_status status = fus_find_whole_plan(&context->stages, context->model, inputs, plan, error);
    fesetmode(&callers_mode);
    return status;
}

fus_status fus_context_stages(fus_context *context, const fus_tensor *inputs, bool is_exact,
                              const fus_stages **stages, fus_error *error)
{
    FUS_TRY(fus_check_context(context, inputs, error));
    inputs = fus_with_seed(context, inputs);
    *stages = &context->stages;
    femode_t callers_mode = fus_enter_default_rounding();
    fus_status status = fus_reach_last_stage(&context->stages, context->model, inputs, is_exact,
                                             &context->workspace, error);
    fesetmode(&callers_mode);
    return status;
}

fus_status fus_require_runnable(const fus_options *options, fus_error *error)
{
    return options->target->only_simulates
               ? fus_fail(error, FUS_UNSUPPORTED,
                          "the target '%s' runs no model; it is for check, explain and export",
                          options->target->name)
               : FUS_OK;
}
