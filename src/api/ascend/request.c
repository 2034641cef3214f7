#include "api/ascend/request.h"

#include "api/ascend/convolutions.h"
#include "api/validate.h"
#include "base/integer.h"
#include "reference/reference.h"
#include "target/ascend/report.h"

#include <stdlib.h>
#include <string.h>

/* Settings */

static bool is_called(const fus_hint *hint, const char *name)
{
    const char *dot = strrchr(hint->name, '.');
    return strcmp(dot ? dot + 1 : hint->name, name) == 0;
}

/* The largest of the numbers in a text such as "[32, 64]" or "array<i32: 32>". */
static int64_t largest_number(const char *text)
{
    const char *colon = strchr(text, ':');
    int64_t largest = 0;
    char *end = NULL;
    text = colon && strncmp(text, "array", strlen("array")) == 0 ? colon : text;
    for (; *(text += strcspn(text, "-0123456789")); text = end > text ? end : text + 1)
        largest = fus_max(largest, strtoll(text, &end, 10));
    return largest;
}

/* A hint is given for one value, but a kernel's tiles travel together. So the one that asks most
 * holds for the whole model. */
static fus_status read_hints(const fus_program *program, ascend_settings *settings,
                             fus_error *error)
{
    enum { WIDEST_ALIGNMENT = 4096 };
    int slots = 0;
    for (uint32_t h = 0; h < program->hints.count; h++) {
        const fus_hint *hint = &program->hints.items[h];
        const int64_t number = largest_number(hint->value);
        settings->binds_sub_blocks |= is_called(hint, "bind_sub_block");
        if (is_called(hint, "multi_buffer")) {
            if (number < 1 || number > ASCEND_EVENTS)
                return fus_fail(error, FUS_UNSUPPORTED,
                                "%s: %s = %s is not supported: expected 1 to %d", hint->place,
                                hint->name, hint->value, ASCEND_EVENTS);
            slots = (int)fus_max(slots, number);
        } else if (is_called(hint, "stride_align_value_in_byte")) {
            if (number < 1 || number > WIDEST_ALIGNMENT || (number & (number - 1)))
                return fus_fail(error, FUS_UNSUPPORTED,
                                "%s: %s = %s is not supported: expected a power of two up to %d",
                                hint->place, hint->name, hint->value, WIDEST_ALIGNMENT);
            settings->alignment = (int)fus_max(settings->alignment, number);
        }
    }
    settings->slots = slots ? slots : settings->slots;
    return FUS_OK;
}

static bool has_open_sizes(const fus_program *program)
{
    for (uint32_t i = 0; i < program->inputs.count; i++)
        for (int a = 0; a < program->inputs.items[i].rank; a++)
            if (program->inputs.items[i].shape[a] == FUS_UNKNOWN)
                return true;
    return false;
}

fus_status ascend_complete_request(ascend_request *request, fus_error *error)
{
    const fus_model *model = request->model;
    FUS_TRY(fus_validate_inputs(model->program, request->inputs, error));
    request->settings.modes = model->options.modes;
    request->settings.fast = model->options.fast;
    request->settings.strict = model->options.strict;
    request->settings.has_open_sizes = has_open_sizes(model->program);
    ascend_find_convolutions(model->program, request->inputs, request->arena, &request->settings);
    return read_hints(model->program, &request->settings, error);
}

/* Graphs */

typedef struct {
    const fus_program *program;
    const fus_tensor *inputs;
    ascend_graph_user *use;
    void *job;
    fus_arena arena;
    fus_leases leases;
} lowering;

static fus_status lower_and_use(void *job, fus_error *error)
{
    lowering *work = job;
    fus_error refusal = {0};
    fus_graph graph;
    fus_graph_init(&graph, &work->arena, &work->leases, &refusal);
    graph.is_strict = true; /* The rewrites are tuned to CPUs, and their bounds tested there. */
    graph.multiplier.bytes = FUS_OP_CONTRACT;
    if (fus_lower(work->program, work->inputs, &graph) != FUS_OK)
        return fus_fail(error, refusal.status, "%s", refusal.message);
    FUS_TRY(fus_fold_constants(&graph, error));
    return work->use(work->job, &graph, error);
}

fus_status ascend_with_graph(const ascend_request *request, const fus_tensor *inputs,
                             ascend_graph_user *use, void *job, fus_error *error)
{
    lowering work = {request->model->program, inputs, use, .job = job};
    work.leases = (fus_leases){.store = request->model->store, .arena = &work.arena};
    fus_status status = fus_guarded(lower_and_use, &work, error);
    fus_return_leases(&work.leases);
    fus_arena_release(&work.arena);
    return status;
}

const void *const *ascend_input_pointers(const ascend_request *request)
{
    const uint32_t count = request->model->program->inputs.count;
    const void **pointers = FUS_NEW(request->arena, const void *, count);
    for (uint32_t i = 0; i < count; i++)
        pointers[i] = request->inputs[i].data;
    return pointers;
}

void **ascend_new_outputs(const fus_graph *graph, fus_arena *arena)
{
    enum { RUBBISH = 0xA5 };
    void **outputs = FUS_NEW(arena, void *, graph->outputs.count);
    for (uint32_t i = 0; i < graph->outputs.count; i++) {
        size_t bytes = (size_t)fus_node_bytes(fus_at(graph, graph->outputs.items[i]));
        outputs[i] = memset(fus_alloc(arena, bytes, 1), RUBBISH, bytes);
    }
    return outputs;
}

/* Explaining */

typedef struct {
    const ascend_settings *settings;
    bool with_source;
    fus_writer *text;
    fus_json *json;
} explaining;

static fus_status explain_graph(void *job, const fus_graph *graph, fus_error *error)
{
    const explaining *wanted = job;
    ascend_module module;
    FUS_TRY(ascend_compile(graph, wanted->settings, NULL, graph->arena, &module, error));
    if (wanted->json)
        ascend_report_json(&module, wanted->with_source, wanted->json);
    else
        ascend_report_text(&module, wanted->with_source, wanted->text);
    return FUS_OK;
}

fus_status ascend_explain(const ascend_request *request, bool with_source, fus_writer *text,
                          fus_json *json, fus_error *error)
{
    explaining wanted = {&request->settings, with_source, text, json};
    return ascend_with_graph(request, request->inputs, explain_graph, &wanted, error);
}
