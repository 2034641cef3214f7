#include "command.h"

#include "base/files.h"
#include "base/replace.h"
#include "base/stats.h"
#include "base/text.h"
#include "files.h"
#include "ir/descriptor.h"
#include "reference/arithmetic.h"
#include "reference/array.h"
#include "terminal.h"
#include "tools/npy.h"

#include <inttypes.h>
#include <sys/stat.h>

enum { SHOWN_ELEMENTS = 6 };

static fus_status write_outputs(invocation *call, const char *directory, fus_output_file *files,
                                fus_error *error)
{
    size_t count = fus_model_output_count(call->model);
    for (size_t i = 0; i < count; i++) {
        const fus_tensor *tensor = &call->outputs[i];
        const char *stem = safe_file_name(&call->arena, fus_model_output(call->model, i)->name, i);
        files[i].path = fus_format(&call->arena, "%s/%s.npy", directory, stem);
        files[i].parts[0].bytes = fus_npy_header(&call->arena, tensor, &files[i].parts[0].size);
        files[i].parts[1].bytes = tensor->data;
        files[i].parts[1].size = (size_t)fus_descriptor_of(tensor).high;
    }
    FUS_TRY(fus_make_directories(&call->arena, directory, ACCESSPERMS, error));
    return fus_replace_files(&call->arena, files, count, &call->read, error);
}

static void write_element(fus_writer *report, const fus_tensor *tensor, int64_t index)
{
    const bool is_complex = fus_is(tensor->dtype, FUS_COMPLEX);
    fus_dtype dtype = is_complex ? fus_carrier(tensor->dtype) : tensor->dtype;
    const fus_array array = {.node = &(fus_node){.op = FUS_OP_CONST, .dtype = dtype},
                             .data = tensor->data};
    uint64_t bits = fus_get_element(&array, is_complex ? 2 * index : index);
    if (is_complex)
        fus_write(report, "%g%+gj", fus_decode_float(dtype, bits),
                  fus_decode_float(dtype, fus_get_element(&array, 2 * index + 1)));
    else if (fus_is(dtype, FUS_FLOAT))
        fus_write(report, "%g", fus_decode_float(dtype, bits));
    else if (fus_is(dtype, FUS_CODED))
        fus_write(report, "%g", fus_decode_coded(dtype, bits));
    else if (fus_is(dtype, FUS_SIGNED))
        fus_write(report, "%" PRId64, (int64_t)fus_extend_integer(dtype, bits));
    else
        fus_write(report, "%" PRIu64, bits);
}

static void describe_as_text(invocation *call, const char *name, const fus_tensor *tensor,
                             const char *path)
{
    fus_writer *report = &call->report;
    fus_shape shape = fus_tensor_shape(tensor);
    fus_write(report, "%s: %s %s", fus_printable(&call->arena, name, ""),
              fus_dtype_name(tensor->dtype), fus_shape_text(&call->arena, &shape));
    if (path) {
        fus_line(report, " -> %s", path);
        return;
    }
    int64_t count = fus_elements(&shape);
    for (int64_t i = 0; i < count && i < SHOWN_ELEMENTS; i++) {
        fus_write(report, i ? ", " : " = ");
        write_element(report, tensor, i);
    }
    fus_line(report, "%s", count > SHOWN_ELEMENTS ? ", ..." : "");
}

static void describe_as_json(fus_json *json, const char *name, const fus_tensor *tensor,
                             const char *path)
{
    fus_json_open_object(json, NULL);
    fus_json_string(json, "name", name);
    fus_json_string(json, "dtype", fus_dtype_name(tensor->dtype));
    fus_json_ints(json, "shape", tensor->shape, tensor->rank);
    fus_json_string(json, "file", path);
    fus_json_close_object(json);
}

static void report_json(invocation *call, const fus_output_file *files)
{
    fus_json *json = call->json;
    fus_json_open_object(json, NULL);
    fus_json_open_array(json, "outputs");
    for (size_t i = 0; i < fus_model_output_count(call->model); i++)
        describe_as_json(json, fus_model_output(call->model, i)->name, &call->outputs[i],
                         files[i].path);
    fus_json_close_array(json);
    fus_json_open_object(json, "stats");
#define AS_MEMBER(id, name) fus_json_int(json, name, (int64_t)fus_stat_total(FUS_STAT_##id));
    FUS_STATS(AS_MEMBER)
#undef AS_MEMBER
    fus_json_close_object(json);
    fus_json_close_object(json);
}

static fus_status run(invocation *call, fus_error *error)
{
    show_progress("Running...");
    FUS_TRY(fus_run(call->context, call->inputs, call->outputs, error));

    size_t count = fus_model_output_count(call->model);
    fus_output_file *files = FUS_NEW(&call->arena, fus_output_file, count);
    const char *directory = flag_value(&call->arguments, FLAG_OUTPUT);
    if (directory)
        FUS_TRY(write_outputs(call, directory, files, error));
    if (call->json)
        report_json(call, files);
    else
        for (size_t i = 0; i < count; i++)
            describe_as_text(call, fus_model_output(call->model, i)->name, &call->outputs[i],
                             files[i].path);
    return FUS_OK;
}

const command run_command = {
    .name = "run",
    .summary = "Run a model, and show or save its outputs.",
    .takes_model = true,
    .runs_model = true,
    .flags = WITH(OUTPUT),
    .perform = run,
};
