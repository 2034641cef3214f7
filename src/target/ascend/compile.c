#include "target/ascend/module.h"

#include "base/integer.h"
#include "target/ascend/synchronise.h"
#include "target/ascend/verify.h"

uint32_t ascend_add_buffer(ascend_module *module, fus_dtype dtype, int64_t elements,
                           const void *data)
{
    FUS_PUSH(module->arena, module->buffers,
             (ascend_buffer){data ? FUS_IN_CONSTANT : FUS_IN_WORKSPACE, .dtype = dtype,
                             .elements = elements, .data = data,
                             .range = ascend_range_of_data(dtype, data, data ? elements : 0)});
    return module->buffers.count - 1;
}

void ascend_note_write(ascend_module *module, uint32_t buffer, ascend_range range)
{
    ascend_buffer *written = &module->buffers.items[buffer];
    written->range = written->is_written ? ascend_join_ranges(written->range, range) : range;
    written->is_written = true;
}

const ascend_tiling *ascend_given_tiling(const ascend_module *module)
{
    const ascend_module *pattern = module->pattern;
    if (!pattern || module->launches.count >= pattern->launches.count)
        return NULL;
    return &pattern->launches.items[module->launches.count].tiling;
}

fus_status ascend_refuse(const ascend_module *module, const fus_kernel *kernel, fus_op op,
                         const char *text, fus_error *error)
{
    const fus_origin *culprit = kernel->origins.count ? kernel->origins.items[0] : NULL;
    for (uint32_t n = module->graph->nodes.count; n-- > 1;) {
        const fus_node *node = &module->graph->nodes.items[n];
        for (uint32_t i = 0; node->op == op && i < kernel->origins.count; i++)
            culprit = node->origin == kernel->origins.items[i] ? node->origin : culprit;
    }
    fus_describe(error, FUS_UNSUPPORTED, "%s on the Ascend %s", text, module->settings->chip->name);
    if (culprit)
        fus_locate(error, "%s", fus_origin_text(module->arena, culprit));
    return FUS_UNSUPPORTED;
}

fus_status ascend_add_launch(ascend_module *module, ascend_launch launch, fus_error *error)
{
    const ascend_settings *settings = module->settings;
    ascend_insert_barriers(&launch.program, settings->chip);
    launch.blocks = settings->blocks;
    launch.sub_blocks = ascend_sub_blocks(settings, &launch.program);
    launch.cycles = ascend_price(settings, &launch.program, &launch.blocks, module->arena);
    fus_status status = ascend_verify(&launch.program, settings->chip,
                                      launch.blocks * launch.sub_blocks, module->arena, error);
    if (status != FUS_OK)
        fus_locate(error, "Ascend kernel %u fails the checker", module->launches.count);
    FUS_PUSH(module->arena, module->launches, launch);
    return status;
}

static void adopt_buffers(ascend_module *module, const fus_fusion *fusion)
{
    for (uint32_t b = 0; b < fusion->buffers.count; b++) {
        const fus_buffer *source = &fusion->buffers.items[b];
        const fus_node *node = fus_at(module->graph, source->node);
        ascend_add_buffer(module, node->dtype, fus_elements(&node->shape),
                          source->storage == FUS_IN_CONSTANT ? node->data : NULL);
        ascend_buffer *buffer = &module->buffers.items[b];
        buffer->storage = source->storage;
        buffer->index = source->storage == FUS_IN_INPUT ? node->input : source->output;
        if (source->storage == FUS_IN_INPUT)
            buffer->offset = fus_times(node->offset, (int64_t)fus_dtype_size(node->dtype));
    }
}

/* A kernel has no way to fail a run, so only what is known beforehand can be required. */
static fus_status check_requirements(const ascend_module *module, fus_error *error)
{
    const fus_graph *graph = module->graph;
    for (uint32_t r = 0; r < graph->requirements.count; r++) {
        const fus_requirement *requirement = &graph->requirements.items[r];
        const fus_node *failed = fus_at(graph, requirement->failed);
        const fus_node *culprit = fus_at(graph, requirement->culprit);
        if (failed->op != FUS_OP_CONST)
            return fus_fail(error, FUS_UNSUPPORTED,
                            "%s: it checks its data as it runs, which is not supported on the "
                            "Ascend %s",
                            fus_origin_text(module->arena, failed->origin),
                            module->settings->chip->name);
        if (ascend_element(failed->data, FUS_BOOL, 0))
            return fus_fail_requirement(
                requirement, culprit->data ? (int64_t)ascend_element(culprit->data, FUS_I64, 0) : 0,
                error);
    }
    return FUS_OK;
}

/* By buffer, one more than the number of the last launch that takes it. */
static uint32_t *ends_of_lives(const ascend_module *module)
{
    uint32_t *ends = FUS_NEW(module->arena, uint32_t, module->buffers.count);
    for (uint32_t l = 0; l < module->launches.count; l++) {
        const ascend_program *program = &module->launches.items[l].program;
        for (uint32_t a = 0; a < program->arguments.count; a++)
            if (program->arguments.items[a].buffer != FUS_ABSENT)
                ends[program->arguments.items[a].buffer] = l + 1;
    }
    return ends;
}

/* Who shares a region does not depend on sizes, so a host can lay them out for other shapes. */
static void assign_regions(ascend_module *module, const uint32_t *ends)
{
    uint32_t *busy_until = FUS_NEW(module->arena, uint32_t, module->buffers.count);
    bool *is_placed = FUS_NEW(module->arena, bool, module->buffers.count);
    for (uint32_t l = 0; l < module->launches.count; l++) {
        const ascend_program *program = &module->launches.items[l].program;
        for (uint32_t a = 0; a < program->arguments.count; a++) {
            uint32_t b = program->arguments.items[a].buffer, region = 0;
            if (b == FUS_ABSENT || is_placed[b] ||
                module->buffers.items[b].storage != FUS_IN_WORKSPACE)
                continue;
            while (busy_until[region] > l)
                region++;
            busy_until[region] = ends[b];
            is_placed[b] = true;
            module->buffers.items[b].index = region;
            module->region_count = (uint32_t)fus_max(module->region_count, region + 1);
        }
    }
}

/* What no kernel takes is left with no elements. */
static fus_status lay_out(ascend_module *module, fus_error *error)
{
    const uint32_t *ends = ends_of_lives(module);
    assign_regions(module, ends);
    int64_t *starts = FUS_NEW(module->arena, int64_t, module->region_count + 1);
    for (uint32_t b = 0; b < module->buffers.count; b++) {
        ascend_buffer *buffer = &module->buffers.items[b];
        buffer->elements = ends[b] ? buffer->elements : 0;
        int64_t bytes = fus_up_to_multiple(ascend_buffer_bytes(buffer), ASCEND_BUFFER_ALIGNMENT);
        if (buffer->storage == FUS_IN_WORKSPACE && bytes)
            starts[buffer->index + 1] = fus_room_for_either(starts[buffer->index + 1], bytes);
    }
    for (uint32_t r = 0; r < module->region_count; r++) {
        if (fus_estimate(starts[r + 1]) >= (INT64_C(1) << 62) - fus_estimate(starts[r]))
            return fus_fail(error, FUS_UNSUPPORTED, "the workspace would exceed 2^62 bytes");
        starts[r + 1] = fus_plus(starts[r + 1], starts[r]);
    }
    module->region_starts = starts;
    for (uint32_t b = 0; b < module->buffers.count; b++)
        if (module->buffers.items[b].storage == FUS_IN_WORKSPACE && ends[b])
            module->buffers.items[b].offset = starts[module->buffers.items[b].index];
    module->workspace_bytes = starts[module->region_count];
    return FUS_OK;
}

fus_status ascend_compile(const fus_graph *graph, const ascend_settings *settings,
                          const ascend_module *pattern, fus_arena *arena, ascend_module *module,
                          fus_error *error)
{
    *module = (ascend_module){arena, settings, graph, .pattern = pattern, .counting = FUS_ABSENT};
    fus_fusion fusion;
    FUS_TRY(fus_fuse(graph, settings->modes, arena, &fusion, error));
    adopt_buffers(module, &fusion);
    FUS_TRY(check_requirements(module, error));
    for (uint32_t k = 0; k < fusion.kernels.count; k++) {
        const fus_kernel *kernel = &fusion.kernels.items[k];
        FUS_TRY(kernel->form == FUS_CONTRACTS
                    ? ascend_add_contraction(module, kernel, error)
                    : ascend_add_vector_kernel(module, kernel, kernel, "vector", error));
    }
    return lay_out(module, error);
}
