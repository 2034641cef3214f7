#include "command.h"

#include "api/context.h"
#include "ascend.h"
#include "export/cpu/export.h"
#include "export/cuda.h"
#include "terminal.h"

/* An export is good only for the values that decided its shapes, so those must not be made up. */
static fus_status require_deciding_inputs(const invocation *call, const fus_plan *plan,
                                          fus_error *error)
{
    const fus_program *program = call->model->program;
    for (uint32_t i = 0; i < plan->graph.pinned_inputs.count; i++) {
        const uint32_t input = plan->graph.pinned_inputs.items[i];
        const bool is_sized =
            program->values.items[program->input_values.items[input].index].is_size &&
            flag_value(&call->arguments, FLAG_DEFAULT_DIM);
        if (!call->is_given[input] && !is_sized && call->inputs[input].dtype != FUS_NO_DTYPE)
            return fus_fail(error, FUS_UNSUPPORTED,
                            "the values of input '%s' decide a shape or a branch, and an export "
                            "has only one; fix them with --input",
                            program->inputs.items[input].name);
    }
    return FUS_OK;
}

/* Adds the files for call->context, with the shapes of call->inputs, whose data it may not need. */
static fus_status add_files(invocation *call, const char *prefix, fus_export *export,
                            fus_error *error)
{
    const fus_plan *plan;
    FUS_TRY(fus_context_plan(call->context, call->inputs, &plan, error));
    FUS_TRY(require_deciding_inputs(call, plan, error));
    if (call->is_for_ascend)
        return export_for_ascend(call, export, error);
    if (call->options->target == FUS_TARGET_CUDA)
        return fus_export_cuda(plan, call->model->program, export, error);
    return fus_export_cpu(call->context, call->inputs, prefix ? prefix : "model", export, error);
}

static void report_files(invocation *call, const fus_export *export, const char *folder)
{
    if (!call->json) {
        fus_line(&call->report, "Wrote %u files to %s", export->files.count, folder);
        return;
    }
    fus_json_open_object(call->json, NULL);
    fus_json_string(call->json, "directory", folder);
    fus_json_open_array(call->json, "files");
    for (uint32_t i = 0; i < export->files.count; i++)
        fus_json_string(call->json, NULL, export->files.items[i].name);
    fus_json_close_array(call->json);
    fus_json_close_object(call->json);
}

static fus_status export_model(invocation *call, fus_error *error)
{
    const char *folder = flag_value(&call->arguments, FLAG_OUTPUT);
    if (!folder)
        return fus_fail(error, FUS_INVALID, "no folder is given; add -o DIR");
    const char *prefix = flag_value(&call->arguments, FLAG_PREFIX);
    if (prefix && (call->is_for_ascend || call->options->target != FUS_TARGET_CPU))
        return fus_fail(error, FUS_INVALID, "--prefix is for the target 'cpu' only");

    show_progress("Exporting...");
    fus_export export = {.arena = &call->arena, .read = call->read};
    FUS_TRY(add_files(call, prefix, &export, error));
    FUS_TRY(fus_write_export(&export, folder, error));
    report_files(call, &export, folder);
    return FUS_OK;
}

const command export_command = {
    .name = "export",
    .summary = "Write a model as source code that builds without Fusile.",
    .takes_model = true,
    .flags = WITH(OUTPUT) | WITH(PREFIX) | ASCEND_FLAGS,
    .perform = export_model,
};
