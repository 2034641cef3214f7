#include "target/report.h"

#include "base/integer.h"

static void write_buffers(const fus_report *report, const fus_kernel *kernel, bool written,
                          fus_json *json)
{
    const fus_fusion *fusion = report->fusion;
    fus_arena *arena = json->writer->arena;
    fus_numbers used = fus_buffers_used(fusion, kernel, written, arena);
    fus_json_open_array(json, written ? "writes" : "reads");
    for (uint32_t i = 0; i < used.count; i++) {
        static const char *const storages[] = {[FUS_IN_WORKSPACE] = "workspace",
                                               [FUS_IN_INPUT] = "input",
                                               [FUS_IN_CONSTANT] = "constant",
                                               [FUS_IN_OUTPUT] = "output"};
        const fus_buffer *buffer = &fusion->buffers.items[used.items[i]];
        const fus_node *node = fus_at(fusion->graph, buffer->node);
        fus_json_open_object(json, NULL);
        fus_json_int(json, "buffer", used.items[i]);
        fus_json_string(json, "name", fus_buffer_name(report, used.items[i], arena));
        fus_json_string(json, "storage",
                        report->placement->is_banded[used.items[i]] ? "band"
                                                                    : storages[buffer->storage]);
        fus_json_string(json, "dtype", fus_dtype_name(node->dtype));
        fus_json_ints(json, "shape", node->shape.dims, node->shape.rank);
        if (written)
            fus_json_string(json, "reason", fus_reason_text(buffer->reason));
        fus_json_close_object(json);
    }
    fus_json_close_array(json);
}

static void write_chain(const fus_fusion *fusion, uint32_t k, fus_json *json)
{
    const fus_kernel *kernel = &fusion->kernels.items[k];
    const fus_shape band = fus_band_space(kernel);
    fus_json_open_object(json, "chain");
    fus_json_int(json, "first", fus_chain_start(fusion, k));
    fus_json_int(json, "last", k + kernel->followers);
    fus_json_ints(json, "band", band.dims, band.rank);
    fus_json_close_object(json);
}

/* From the outermost in. */
static void write_loops(const fus_loops *loops, uint32_t k, fus_json *json)
{
    fus_json_open_array(json, "loops");
    for (const fus_loop *loop = loops->items; loop != FUS_END(*loops); loop++) {
        if (!fus_loop_holds(loop, k))
            continue;
        fus_json_open_object(json, NULL);
        fus_json_int(json, "first", loop->first);
        fus_json_int(json, "last", loop->end - 1);
        if (!loop->is_conditional)
            fus_json_int(json, "trips", loop->trips);
        fus_json_close_object(json);
    }
    fus_json_close_array(json);
}

static void write_kernel(const fus_report *report, uint32_t k, fus_json *json)
{
    const fus_kernel *kernel = &report->fusion->kernels.items[k];
    fus_json_string(json, "kernel_kind", report->target->kernel_kind(report, k));
    fus_json_ints(json, "axes", kernel->space.dims, kernel->space.rank);
    fus_json_open_array(json, "operators");
    for (uint32_t i = 0; i < kernel->origins.count; i++) {
        fus_json_open_object(json, NULL);
        fus_json_string(json, "op", kernel->origins.items[i]->op);
        fus_json_string(json, "name", kernel->origins.items[i]->name);
        fus_json_close_object(json);
    }
    fus_json_close_array(json);
    fus_json_open_array(json, "rewrites");
    FUS_EACH_BIT (rewrite, fus_kernel_rewrites(report->fusion, kernel))
        fus_json_string(json, NULL, fus_rewrite_name(rewrite));
    fus_json_close_array(json);
    write_buffers(report, kernel, false, json);
    write_buffers(report, kernel, true, json);
    if (kernel->loop)
        write_loops(&report->fusion->loops, k, json);
    if (kernel->shared.rank > 0)
        write_chain(report->fusion, k, json);
}

static void write_function(const fus_program *program, fus_json *json)
{
    fus_json_string(json, "entry", program->entry);
    fus_json_string(json, "function_kind", program->function_kind);
    fus_json_string(json, "declared_kind", program->declared_kind);
    fus_json_open_array(json, "hints");
    for (uint32_t i = 0; i < program->hints.count; i++) {
        const fus_hint *hint = &program->hints.items[i];
        fus_json_open_object(json, NULL);
        fus_json_string(json, "name", hint->name);
        fus_json_string(json, "value", hint->value);
        fus_json_string(json, "target", hint->target);
        fus_json_string(json, "place", hint->place);
        fus_json_close_object(json);
    }
    fus_json_close_array(json);
}

static void write_kernels(const fus_report *report, fus_json *json)
{
    fus_json_open_array(json, "kernels");
    for (uint32_t k = 0; k < report->fusion->kernels.count; k++) {
        fus_json_open_object(json, NULL);
        write_kernel(report, k, json);
        report->target->schedule_as_json(report, k, json);
        if (report->with_source)
            fus_json_string(json, "source",
                            report->target->kernel_source(report, k, json->writer->arena));
        fus_json_close_object(json);
    }
    fus_json_close_array(json);
}

static void write_stage(const fus_report *report, const char *key, fus_json *json)
{
    fus_json_open_object(json, key);
    if (report->earlier)
        write_stage(report->earlier, "earlier_stage", json);
    if (report->asker)
        fus_json_string(json, "runs_for", fus_origin_text(json->writer->arena, report->asker));
    if (report->program && report->program->entry)
        write_function(report->program, json);
    report->target->summary_as_json(report, json);
    if (report->fusion)
        write_kernels(report, json);
    fus_json_close_object(json);
}

void fus_report_as_json(const fus_report *report, fus_writer *writer)
{
    write_stage(report, NULL, &(fus_json){.writer = writer});
    fus_end_line(writer);
}
