#include "target/cuda/target.h"

#include <inttypes.h>

typedef struct {
    const char *schedule;
    int64_t blocks;
    double time, bytes;
    fus_cuda_schedules candidates; /* The first is the one that runs. A call has none. */
} account;

static const fus_cuda_program *program_of(const fus_report *report)
{
    return fus_cuda_program_of(report->executable);
}

static account account_for(const fus_cuda_program *program, uint32_t k, fus_arena *arena)
{
    const fus_cuda_launch *launch = &program->launches.items[k];
    if (!launch->call)
        return (account){fus_describe_cuda_schedule(launch->kernel, &launch->schedule, arena),
                         launch->blocks, launch->schedule.time,
                         fus_cuda_kernel_bytes(launch->kernel),
                         fus_rank_cuda_schedules(launch->kernel, arena)};
    const fus_fusion *fusion = &program->fusion;
    account call = {fus_describe_cuda_call(launch->call, arena), .blocks = 0};
    for (uint32_t b = 0; b < launch->buffers.count; b++)
        call.bytes += (double)fus_node_bytes(
            fus_at(fusion->graph, fusion->buffers.items[launch->buffers.items[b]].node));
    call.time = fus_price_cuda_call(launch->call->multiply_adds, call.bytes,
                                    launch->call->allows_tf32 ||
                                        launch->call->operand_dtype != launch->call->dtype);
    return call;
}

static const char *kernel_kind(const fus_report *report, uint32_t k)
{
    return program_of(report)->launches.items[k].call
               ? "SINGLE_CUBE"
               : fus_kernel_kind(&report->fusion->kernels.items[k]);
}

static void schedule_as_text(const fus_report *report, uint32_t k, fus_writer *w)
{
    const fus_kernel *kernel = &program_of(report)->fusion.kernels.items[k];
    const account a = account_for(program_of(report), k, w->arena);
    fus_write(w, "schedule   %s", a.schedule);
    if (a.blocks)
        fus_write(w, ", %" PRId64 " block%s", a.blocks, a.blocks == 1 ? "" : "s");
    fus_end_line(w);
    fus_line(w, "predicted  %.2f us for %.0f bytes", a.time / 1e3, a.bytes);
    for (uint32_t c = 1; c < a.candidates.count && c <= FUS_REJECTED_SHOWN; c++)
        fus_line(w, "rejected   %s: %.2f us",
                 fus_describe_cuda_schedule(kernel, &a.candidates.items[c], w->arena),
                 a.candidates.items[c].time / 1e3);
}

static const char *kernel_source(const fus_report *report, uint32_t k, fus_arena *arena)
{
    (void)arena;
    const fus_cuda_launch *launch = &program_of(report)->launches.items[k];
    return launch->call ? "" : program_of(report)->sources.items[launch->source];
}

static int64_t workspace_bytes(const fus_cuda_program *program)
{
    return program->placement.bytes + program->scratch_bytes;
}

static void summary_as_text(const fus_report *report, fus_writer *w)
{
    const fus_cuda_program *program = program_of(report);
    const uint32_t count = program->fusion.kernels.count;
    double time = 0;
    for (uint32_t k = 0; k < count; k++)
        time += account_for(program, k, w->arena).time;
    fus_line(w,
             "%" PRIu32 " kernel%s for cuda; %" PRIu32 " generated function%s; %" PRId64
             " bytes of workspace; predicted %.2f us",
             count, count == 1 ? "" : "s", program->sources.count,
             program->sources.count == 1 ? "" : "s", workspace_bytes(program), time / 1e3);
}

static void schedule_as_json(const fus_report *report, uint32_t k, fus_json *json)
{
    fus_arena *arena = json->writer->arena;
    const fus_kernel *kernel = &program_of(report)->fusion.kernels.items[k];
    const account a = account_for(program_of(report), k, arena);
    fus_json_string(json, "schedule", a.schedule);
    fus_json_int(json, "blocks", a.blocks);
    fus_json_number(json, "predicted_us", a.time / 1e3);
    fus_json_number(json, "bytes", a.bytes);
    fus_json_open_array(json, "rejected");
    for (uint32_t c = 1; c < a.candidates.count; c++) {
        fus_json_open_object(json, NULL);
        fus_json_string(json, "schedule",
                        fus_describe_cuda_schedule(kernel, &a.candidates.items[c], arena));
        fus_json_number(json, "predicted_us", a.candidates.items[c].time / 1e3);
        fus_json_close_object(json);
    }
    fus_json_close_array(json);
}

static void summary_as_json(const fus_report *report, fus_json *json)
{
    fus_json_string(json, "target", "cuda");
    fus_json_int(json, "generated_functions", program_of(report)->sources.count);
    fus_json_int(json, "workspace_bytes", workspace_bytes(program_of(report)));
}

fus_report fus_cuda_report(const fus_plan *plan)
{
    const fus_cuda_program *program = fus_cuda_program_of(plan->executable);
    static const fus_report_target target = {kernel_kind,     kernel_source,    schedule_as_text,
                                             summary_as_text, schedule_as_json, summary_as_json};
    return (fus_report){&target, &program->fusion, &program->placement,
                        .executable = plan->executable};
}
