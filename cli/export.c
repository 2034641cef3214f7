#include "command.h"

#include "terminal.h"
#include "tools/export.h"

#include <inttypes.h>

static const bool *find_made_up_inputs(invocation *call)
{
    const fus_program *program = call->model->program;
    bool *is_made_up = FUS_NEW(&call->arena, bool, program->inputs.count);
    for (uint32_t i = 0; i < fus_model_input_count(call->model); i++) {
        const bool is_sized = program->values.items[program->input_values.items[i].index].is_size &&
                              flag_value(&call->arguments, FLAG_DEFAULT_DIM);
        is_made_up[i] = !call->is_given[i] && !is_sized && call->inputs[i].dtype != FUS_NO_DTYPE;
    }
    return is_made_up;
}

static void report_dimension(invocation *call, const fus_named_size *size)
{
    const fus_dimension *range = &size->range;
    if (call->json) {
        fus_json_open_object(call->json, NULL);
        fus_json_string(call->json, "name", range->name);
        fus_json_int(call->json, "min", range->lowest);
        fus_json_int(call->json, "max", range->highest);
        if (size->why_fixed)
            fus_json_string(call->json, "why_fixed", size->why_fixed);
        fus_json_close_object(call->json);
    } else if (range->lowest < range->highest) {
        fus_line(&call->report, "'%s' is open from %" PRId64 " to %" PRId64 "%s%s", range->name,
                 range->lowest, range->highest,
                 size->why_fixed ? ", with plans for each size: " : "",
                 size->why_fixed ? size->why_fixed : "");
    } else if (size->why_fixed) {
        fus_line(&call->report, "'%s' had to be fixed, at %" PRId64 " unless --dim says: %s",
                 range->name, range->lowest, size->why_fixed);
    }
}

static void report_dimensions(invocation *call)
{
    for (uint32_t i = 0; i < call->sizes.named.count; i++)
        report_dimension(call, &call->sizes.named.items[i]);
}

static void report_files(invocation *call, const fus_folder *export, const char *folder)
{
    if (!call->json) {
        report_dimensions(call);
        fus_line(&call->report, "Wrote %u files to %s", export->files.count, folder);
        return;
    }
    fus_json_open_object(call->json, NULL);
    fus_json_string(call->json, "directory", folder);
    fus_json_open_array(call->json, "dimensions");
    report_dimensions(call);
    fus_json_close_array(call->json);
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
    const fus_export_request request = {call->inputs, find_made_up_inputs(call), &call->sizes,
                                        flag_value(&call->arguments, FLAG_PREFIX), folder};
    show_progress("Exporting...");
    fus_folder export = {.arena = &call->arena, .read = call->read};
    FUS_TRY(fus_export_model(call->context, &request, &export, error));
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
