#include "api/explain.h"

#include "api/context.h"
#include "base/clock.h"
#include "base/stack.h"
#include "explain/report.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_ROUNDS = 50, FEWEST_ROUNDS = 3 };
#define ENOUGH_NANOSECONDS 500000000

typedef struct {
    fus_context *context;
    const fus_tensor *inputs;
    const fus_explain_options *options;
    fus_arena arena;
    fus_tensor *outputs; /* Of a measured run. */
    fus_workspace workspace;
    const fus_report *report;
    char *text;
} explainer;

/* A chain can only be timed whole, so its kernels share its time as they do its prediction. */
static void share_time(const fus_launch *first, double time, double *times, bool is_first_round)
{
    const uint32_t count = 1 + first->tiling.kernel->followers;
    double predicted = 0;
    for (uint32_t k = 0; k < count; k++)
        predicted += first[k].cost.time;
    for (uint32_t k = 0; k < count; k++)
        times[k] =
            fmin(time * first[k].cost.time / predicted, is_first_round ? INFINITY : times[k]);
}

/* Each kernel's least time within whole runs, so that it finds the caches as it really would. */
static void time_kernels(const fus_executable *executable, const fus_memory *memory, double *times)
{
    int64_t start = fus_nanoseconds();
    for (int round = 0; round < MOST_ROUNDS; round++) {
        for (uint32_t k = 0; k < executable->fusion.kernels.count;
             k += 1 + executable->fusion.kernels.items[k].followers) {
            int64_t before = fus_nanoseconds();
            fus_run_launch(&executable->launches[k], memory);
            share_time(&executable->launches[k], (double)(fus_nanoseconds() - before), &times[k],
                       round == 0);
        }
        if (round + 1 >= FEWEST_ROUNDS && fus_nanoseconds() - start > ENOUGH_NANOSECONDS)
            break;
    }
}

/* After a run, which leaves each stage's inputs in place. */
static fus_status measure(explainer *e, const fus_plan *plan, const fus_stages *stages,
                          void *const *outputs, fus_report *report, fus_error *error)
{
    if (plan->is_interpreted)
        return fus_fail(error, FUS_SYSTEM, "there are no kernels to measure: %s",
                        fus_model_warning(fus_context_model(e->context)));
    double *times = FUS_NEW(&e->arena, double, fus_cpu_kernel_count(plan->executable));
    FUS_TRY(fus_workspace_reserve(&e->workspace, fus_cpu_workspace_bytes(plan->executable), error));
    fus_memory memory =
        fus_cpu_memory(plan->executable, fus_stage_inputs(stages), outputs, e->workspace.bytes);
    time_kernels(plan->executable, &memory, times);
    report->measured = times;
    return FUS_OK;
}

/* Gives the addresses of the outputs. */
static fus_status run_once(explainer *e, void ***addresses, fus_error *error)
{
    const size_t count = fus_model_output_count(fus_context_model(e->context));
    e->outputs = FUS_NEW(&e->arena, fus_tensor, count);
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

/* Gives the report of the last stage, which leads to the others. */
static fus_status report_stages(explainer *e, const fus_report **last, fus_error *error)
{
    const fus_stages *stages;
    void **outputs = NULL;
    const bool is_cuda = fus_context_model(e->context)->options.target == FUS_TARGET_CUDA;
    if (is_cuda && (e->options->measure || e->options->format == FUS_AS_HTML))
        return fus_fail(error, FUS_UNSUPPORTED, "%s is not supported for the target 'cuda'",
                        e->options->measure ? "measuring each kernel" : "a page");
    FUS_TRY(fus_context_stages(e->context, e->inputs, &stages, error));
    if (e->options->measure)
        FUS_TRY(run_once(e, &outputs, error));

    const fus_program *program = fus_context_model(e->context)->program;
    const fus_port *inputs = name_inputs(&e->arena, program, stages);
    size_t known = program->inputs.count;
    for (int s = 0; s < stages->count; known += stages->plans[s++]->output_count) {
        const fus_plan *plan = stages->plans[s]->plan;
        const bool is_last = s + 1 == stages->count;
        fus_report *report = FUS_NEW(&e->arena, fus_report, 1);
        *report = is_cuda ? fus_cuda_report(fus_cuda_program_of(plan->cuda))
                          : fus_cpu_report(plan->executable);
        report->inputs = inputs;
        report->outputs = is_last ? program->outputs.items : inputs + known;
        report->with_source = e->options->with_source;
        report->program = is_last ? program : NULL;
        report->earlier = *last;
        report->asker = stages->plans[s]->stage.asker;
        if (e->options->measure)
            FUS_TRY(measure(e, plan, stages, is_last ? outputs : stages->addresses + known, report,
                            error));
        *last = report;
    }
    return FUS_OK;
}

static fus_status gather(void *job, fus_error *error)
{
    explainer *e = job;
    return report_stages(e, &e->report, error);
}

/* It tiles each kernel again, for the candidates that were rejected. */
static fus_status print(void *job, fus_error *error)
{
    explainer *e = job;
    fus_writer writer = {.arena = &e->arena};
    static void (*const formats[])(const fus_report *, fus_writer *) = {
        [FUS_AS_TEXT] = fus_report_as_text,
        [FUS_AS_JSON] = fus_report_as_json,
        [FUS_AS_HTML] = fus_report_as_html,
    };
    formats[e->options->format](e->report, &writer);
    e->text = strdup(fus_text(&writer));
    return e->text ? FUS_OK : fus_fail(error, FUS_NO_MEMORY, "out of memory");
}

fus_status fus_explain(fus_context *context, const fus_tensor *inputs,
                       const fus_explain_options *options, char **text, fus_error *error)
{
    explainer e = {context, inputs, options, .arena = {0}};
    fus_status status = fus_guarded(gather, &e, error);
    if (status == FUS_OK)
        status = fus_guarded_deep(print, &e, error);
    for (size_t i = 0; e.outputs && i < fus_model_output_count(fus_context_model(context)); i++)
        fus_tensor_free(&e.outputs[i]);
    fus_workspace_release(&e.workspace);
    fus_arena_release(&e.arena);
    if (status == FUS_OK)
        *text = e.text;
    return status;
}
