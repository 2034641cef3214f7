#include "command.h"

#include "terminal.h"
#include "tools/export.h"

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

static void report_files(invocation *call, const fus_folder *export, const char *folder)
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

    show_progress("Exporting...");
    fus_plan *plan;
    FUS_TRY(fus_context_plan(call->context, call->inputs, &plan, error));
    FUS_TRY(require_deciding_inputs(call, plan, error));
    fus_folder export = {.arena = &call->arena, .read = call->read};
    FUS_TRY(fus_export_model(call->context, call->inputs, prefix, folder, &export, error));
    report_files(call, &export, folder);
    return FUS_OK;
}

const command export_command = {
    .name = "export",
    .summary = "Write a model as source code that builds without Fusile.",
    .takes_model = true,
    .flags = WITH(OUTPUT) | WITH(PREFIX),
    .takes_any_target = true,
    .perform = export_model,
};
