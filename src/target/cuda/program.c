#include "target/cuda/program.h"

#include "base/embedded.h"
#include "base/text.h"
#include "ir/build.h"
#include "program/sizes.h"
#include "reference/bounds.h"
#include "target/cuda/emit.h"

#include <inttypes.h>
#include <string.h>

enum { MOST_RECORDED = 250 }; /* Requirements, by one launch. */

typedef struct {
    const fus_graph *graph;
    const fus_cuda_options *options;
    fus_arena *arena;
    fus_cuda_program *program;
    const fus_cuda_call *const *calls; /* By node. */
    fus_table by_source;
    fus_arena scratch;
} compiler;

const char *fus_cuda_prelude(void)
{
#include "cuda_prelude.inc"
    return fus_embedded_text(embedded);
}

void fus_write_cuda_kernel(fus_writer *writer, const char *name, const char *source)
{
    fus_line(writer, "\n#define FUS_KERNEL %s\n%s#undef FUS_KERNEL", name, source);
}

static uint32_t add_source(compiler *c, const char *source)
{
    fus_hash key = fus_hash_text(source);
    if (fus_table_get(&c->by_source, key) == FUS_ABSENT) {
        fus_table_set(c->arena, &c->by_source, key, c->program->sources.count);
        FUS_PUSH(c->arena, c->program->sources, fus_copy(c->arena, source, strlen(source) + 1, 1));
    }
    return fus_table_get(&c->by_source, key);
}

/* NVIDIA does not promise 4 ULP for these, and there is no wider type to compute them in. */
static fus_status check_accuracy(compiler *c, fus_error *error)
{
    const bool *is_live = fus_live_nodes(c->graph, &c->scratch);
    for (uint32_t n = 1; n < c->graph->nodes.count && !c->options->fast; n++) {
        const fus_node *node = &c->graph->nodes.items[n];
        bool is_loose = node->op == FUS_OP_ERFC || node->op == FUS_OP_ERFINV ||
                        node->op == FUS_OP_LGAMMA || node->op == FUS_OP_I0;
        if (is_live[n] && is_loose && node->dtype == FUS_F64)
            return fus_fail(error, FUS_UNSUPPORTED,
                            "%s: CUDA's %s on float64 may be more than 4 ULP off; the option "
                            "'fast' allows it",
                            fus_origin_text(&c->scratch, node->origin),
                            fus_op_info(node->op)->name);
    }
    return FUS_OK;
}

static fus_status check_limits(compiler *c, const fus_cuda_launch *launch, fus_error *error)
{
    const fus_kernel *kernel = launch->kernel;
    const uint32_t arguments = launch->buffers.count + launch->numbers.count;
    /* No kernel has more blocks than results, so only a huge one need stay at the example. */
    const fus_axes shared_out =
        kernel->form == FUS_MAPS ? fus_all_axes(&kernel->space) : fus_parallel_axes(kernel);
    if (!fus_surely_below(fus_points(&kernel->space, shared_out), INT32_MAX))
        FUS_EACH_BIT (a, shared_out)
            fus_pin(kernel->space.dims[a]);
    if (launch->blocks <= INT32_MAX && arguments <= FUS_CUDA_MOST_ARGUMENTS)
        return FUS_OK;
    return fus_fail(
        error, FUS_UNSUPPORTED,
        "%s: its kernel needs %" PRId64 " blocks and %" PRIu32
        " arguments; CUDA's limits are %d and %d",
        fus_origin_text(&c->scratch, kernel->origins.count ? *kernel->origins.items : 0),
        launch->blocks, arguments, INT32_MAX, FUS_CUDA_MOST_ARGUMENTS);
}

/* A call's kernel ends with the store of its result. */
static bool describe_call(compiler *c, fus_cuda_launch *launch)
{
    const fus_body *body = &launch->kernel->body;
    const fus_statement *store = &body->items[body->count - 1];
    const fus_statement *call = &body->items[store->args[0]];
    if (call->op != FUS_OP_CALL)
        return false;
    for (int a = 0; a < FUS_GUARD_ARG && call->args[a]; a++)
        FUS_PUSH(c->arena, launch->buffers, body->items[call->args[a]].access.buffer);
    FUS_PUSH(c->arena, launch->buffers, store->access.buffer);
    launch->call = c->calls[c->program->fusion.buffers.items[store->access.buffer].node.index];
    return true;
}

static fus_status add_kernel(compiler *c, const fus_kernel *kernel, fus_error *error)
{
    fus_cuda_program *program = c->program;
    fus_cuda_launch launch = {.kernel = kernel};
    if (!describe_call(c, &launch)) {
        const fus_cuda_schedules schedules = fus_rank_cuda_schedules(kernel, &c->scratch);
        launch.schedule = schedules.items[c->options->candidate % schedules.count];
        const fus_kernel example = fus_estimate_kernel(kernel, &c->scratch);
        launch.blocks = fus_cuda_blocks(&example, &launch.schedule);
        launch.threads = fus_cuda_geometry_of(kernel, &launch.schedule).threads;
        launch.source =
            add_source(c, fus_emit_cuda(&program->fusion, &launch, c->arena, &c->scratch));
        FUS_TRY(check_limits(c, &launch, error));
    }
    if (kernel->form == FUS_SORTS)
        program->scratch_bytes = fus_room_for_either(
            program->scratch_bytes, fus_times(fus_elements(&kernel->space), sizeof(uint64_t)));
    FUS_PUSH(c->arena, program->launches, launch);
    fus_arena_release(&c->scratch);
    return FUS_OK;
}

static void write_messages(fus_writer *w, const fus_requirement *first, const fus_requirement *end)
{
    fus_arena *arena = w->arena;
    fus_line(w, "static const fus_message messages[] = {");
    for (const fus_requirement *r = first; r < end; r++)
        fus_line(
            w, "    {%s, %s, %s},",
            fus_c_string(arena, fus_format(arena, "%.*s", FUS_CUDA_BEFORE_BYTES - 1, r->before)),
            fus_c_string(arena, fus_format(arena, "%.*s", FUS_CUDA_AFTER_BYTES - 1, r->after)),
            r->culprit.index ? "true" : "false");
    fus_line(w, "};");
}

static void add_fault_recorder(compiler *c, uint32_t earlier, uint32_t count)
{
    const uint32_t *buffer_of = c->program->fusion.buffer_of;
    const fus_requirement *first = &c->graph->requirements.items[earlier], *end = first + count;
    fus_cuda_launch launch = {.blocks = 1, .threads = FUS_CUDA_WARP};
    FUS_PUSH(c->arena, launch.buffers, FUS_CUDA_FAULT_BUFFER);
    for (const fus_requirement *r = first; r < end; r++) {
        FUS_PUSH(c->arena, launch.buffers, buffer_of[r->failed.index]);
        FUS_PUSH(c->arena, launch.buffers,
                 buffer_of[r->culprit.index ? r->culprit.index : r->failed.index]);
    }
    FUS_PUSH(c->arena, launch.numbers, earlier);

    fus_writer writer = {.arena = &c->scratch};
    fus_open_cuda_kernel(&writer, &launch);
    if (c->options->spells_faults)
        write_messages(&writer, first, end);
    fus_line(&writer, "fus_record_fault(a, %s);",
             c->options->spells_faults ? "messages" : "nullptr");
    fus_close(&writer);
    launch.source = add_source(c, fus_text(&writer));
    FUS_PUSH(c->arena, c->program->launches, launch);
}

static void count_checking_kernels(fus_cuda_program *program, fus_arena *arena)
{
    const fus_fusion *fusion = &program->fusion;
    bool *is_checked = FUS_NEW(arena, bool, fusion->buffers.count);
    for (uint32_t r = fusion->kernels.count; r < program->launches.count; r++)
        for (uint32_t b = 1; b < program->launches.items[r].buffers.count; b++)
            is_checked[program->launches.items[r].buffers.items[b]] = true;
    for (uint32_t k = 0; k < fusion->kernels.count; k++) {
        const fus_body *body = &fusion->kernels.items[k].body;
        for (const fus_statement *s = body->items; s < FUS_END(*body); s++)
            if (fus_writes_memory(s) && is_checked[s->access.buffer])
                program->checking_kernels = k + 1;
    }
}

const fus_cuda_launch *fus_cuda_launch_in_turn(const fus_cuda_program *program, uint32_t turn)
{
    const uint32_t kernels = program->fusion.kernels.count, first = program->checking_kernels;
    const uint32_t recorders = program->launches.count - kernels;
    return &program->launches.items[turn < first               ? turn
                                    : turn < first + recorders ? kernels + turn - first
                                                               : turn - recorders];
}

static void mark_used_buffers(fus_cuda_program *program, fus_arena *arena)
{
    program->is_used = FUS_NEW(arena, bool, program->fusion.buffers.count);
    for (uint32_t k = 0; k < program->launches.count; k++) {
        const fus_cuda_launch *launch = &program->launches.items[k];
        for (uint32_t b = 0; b < launch->buffers.count; b++)
            if (launch->buffers.items[b] < program->fusion.buffers.count)
                program->is_used[launch->buffers.items[b]] = true;
    }
}

static fus_status compile(void *job, fus_error *error)
{
    compiler *c = job;
    fus_cuda_program *program = c->program;
    FUS_TRY(check_accuracy(c, error));
    fus_graph *graph = FUS_NEW(c->arena, fus_graph, 1);
    fus_graph_init(graph, c->arena, c->graph->leases, FUS_NEW(c->arena, fus_error, 1));
    fus_copy_graph(c->graph, graph);
    /* The schedules of these count on a row-major result. */
    for (uint32_t n = 1; n < graph->nodes.count; n++)
        if (graph->nodes.items[n].op == FUS_OP_SCAN || graph->nodes.items[n].op == FUS_OP_ARGSORT)
            graph->nodes.items[n].innermost = 0;
    /* A plan for one shape has the host's results of these, and the device's would differ. */
    fus_fix_computed_sizes(graph, fus_is_inexact);
    c->calls = fus_place_cuda_calls(graph, c->options);
    if (fus_failed(graph))
        return fus_fail(error, graph->error->status, "%s", graph->error->message);

    FUS_TRY(fus_fuse(graph, c->options->modes, c->arena, &program->fusion, error));
    program->placement = fus_place_buffers(&program->fusion, c->arena);
    for (uint32_t k = 0; k < program->fusion.kernels.count; k++)
        FUS_TRY(add_kernel(c, &program->fusion.kernels.items[k], error));
    for (uint32_t r = 0; r < graph->requirements.count; r += MOST_RECORDED)
        add_fault_recorder(c, r, (uint32_t)fus_min(graph->requirements.count - r, MOST_RECORDED));
    count_checking_kernels(program, &c->scratch);
    mark_used_buffers(program, c->arena);
    return FUS_OK;
}

fus_status fus_cuda_compile(const fus_graph *graph, const fus_cuda_options *options,
                            fus_arena *arena, fus_cuda_program *program, fus_error *error)
{
    *program = (fus_cuda_program){0};
    compiler c = {graph, options, arena, .program = program};
    fus_status status = fus_guarded(compile, &c, error);
    fus_arena_release(&c.scratch);
    return status;
}
