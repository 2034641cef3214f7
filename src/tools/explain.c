#include "tools/explain.h"
#include "base/embedded.h"

#include "base/stack.h"
#include "runtime/context.h"
#include "target/report.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    fus_context *context;
    const fus_tensor *inputs;
    unsigned flags;
    fus_arena arena;
    fus_tensor *outputs; /* Of a measured run. */
    const fus_report *report;
    char *text;
} explainer;

/* Gives the addresses of the outputs. */
static fus_status run_once(explainer *e, void ***addresses, fus_error *error)
{
    const size_t count = fus_model_output_count(e->context->model);
    e->outputs = FUS_NEW(&e->arena, fus_tensor, count);
    FUS_TRY(fus_prepare(e->context, e->inputs, e->outputs, error));
    FUS_TRY(fus_run(e->context, e->inputs, e->outputs, error));
    *addresses = FUS_NEW(&e->arena, void *, count);
    for (size_t i = 0; i < count; i++)
        (*addresses)[i] = e->outputs[i].data;
    return FUS_OK;
}

/* The model's inputs, and then what each stage passes on. */
static const fus_port *name_inputs(fus_arena *arena, const fus_program *program,
                                   const fus_stages *stages)
{
    FUS_LIST(fus_port) ports = {0};
    for (uint32_t i = 0; i < program->inputs.count; i++)
        FUS_PUSH(arena, ports, program->inputs.items[i]);
    for (int s = 0; s < stages->count; s++)
        for (uint32_t i = 0; i < stages->plans[s]->stage.results.count; i++)
            FUS_PUSH(arena, ports, (fus_port){.name = fus_format(arena, "stage%d.%" PRIu32, s, i)});
    return ports.items;
}

/* Leaves the report of the last stage, which leads to the others. */
static fus_status report_stages(void *job, fus_error *error)
{
    explainer *e = job;
    const fus_stages *stages;
    void **outputs = NULL;
    const fus_target *target = e->context->model->options.target;
    const bool measures = e->flags & FUS_REPORT_MEASURED;
    if (!target->measure && (measures || e->flags & FUS_REPORT_AS_HTML))
        return fus_fail(error, FUS_UNSUPPORTED, "%s is not supported for the target '%s'",
                        measures ? "measuring each kernel" : "a page", target->name);
    FUS_TRY(fus_context_stages(e->context, e->inputs, true, &stages, error));
    if (measures)
        FUS_TRY(run_once(e, &outputs, error));

    const fus_program *program = e->context->model->program;
    const fus_port *inputs = name_inputs(&e->arena, program, stages);
    size_t known = program->inputs.count;
    for (int s = 0; s < stages->count; known += stages->plans[s++]->plan->graph.outputs.count) {
        const fus_plan *plan = stages->plans[s]->plan;
        const bool is_last = s + 1 == stages->count;
        fus_report *report = FUS_NEW(&e->arena, fus_report, 1);
        *report = target->report(plan);
        report->inputs = inputs;
        report->outputs = is_last ? program->outputs.items : inputs + known;
        report->with_source = e->flags & (FUS_REPORT_SOURCE | FUS_REPORT_AS_HTML);
        report->program = is_last ? program : NULL;
        report->earlier = e->report;
        report->asker = stages->plans[s]->stage.asker;
        if (measures)
            FUS_TRY(target->measure(plan, fus_stage_inputs(stages),
                                    is_last ? outputs : stages->addresses + known,
                                    &e->context->workspace, &e->arena, &report->measured, error));
        e->report = report;
    }
    return FUS_OK;
}

/* The page draws itself from the JSON report, so nothing from the model is ever markup. */
static void write_page(const fus_report *report, fus_writer *writer)
{
#include "page.inc"
    fus_write(writer, "%s", fus_embedded_text(embedded));
    fus_line(writer, "<script id=\"report\" type=\"application/json\">");
    fus_report_as_json(report, writer);
    fus_line(writer, "</script>");
}

/* It tiles each kernel again, for the candidates that were rejected. */
static fus_status print(void *job, fus_error *error)
{
    explainer *e = job;
    fus_writer writer = {.arena = &e->arena};
    (e->flags & FUS_REPORT_AS_HTML   ? write_page
     : e->flags & FUS_REPORT_AS_JSON ? fus_report_as_json
                                     : fus_report_as_text)(e->report, &writer);
    e->text = strdup(fus_text(&writer));
    return e->text ? FUS_OK : fus_fail(error, FUS_NO_MEMORY, "out of memory");
}

fus_status fus_explain_model(fus_context *context, const fus_tensor *inputs, unsigned flags,
                             char **text, fus_error *error)
{
    explainer e = {context, inputs, flags, .arena = {0}};
    fus_status status = fus_guarded(report_stages, &e, error);
    if (status == FUS_OK)
        status = fus_guarded_deep(print, &e, error);
    for (size_t i = 0; e.outputs && i < fus_model_output_count(context->model); i++)
        fus_tensor_free(&e.outputs[i]);
    fus_arena_release(&e.arena);
    if (status == FUS_OK)
        *text = e.text;
    return status;
}
