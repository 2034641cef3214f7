#include "target/ascend/module.h"

#include "base/integer.h"
#include "target/ascend/synchronise.h"
#include "target/ascend/verify.h"

#include <string.h>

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

fus_status ascend_refuse(ascend_module *module, const fus_kernel *kernel, fus_op op,
                         const char *text)
{
    for (uint32_t r = 0; r < module->refusals.count; r++)
        if (strcmp(module->refusals.items[r].text, text) == 0)
            return FUS_UNSUPPORTED;
    const fus_origin *culprit = kernel->origins.count ? kernel->origins.items[0] : NULL;
    for (uint32_t n = module->graph->nodes.count; n-- > 1;) {
        const fus_node *node = &module->graph->nodes.items[n];
        for (uint32_t i = 0; node->op == op && i < kernel->origins.count; i++)
            culprit = node->origin == kernel->origins.items[i] ? node->origin : culprit;
    }
    FUS_PUSH(module->arena, module->refusals, (ascend_refusal){text, culprit});
    return FUS_UNSUPPORTED;
}

static fus_status report_refusals(const ascend_module *module, fus_error *error)
{
    fus_writer list = {.arena = module->arena};
    for (uint32_t r = 0; r < module->refusals.count; r++) {
        const ascend_refusal *refusal = &module->refusals.items[r];
        fus_write(&list, "%s%s: %s", r ? "; " : "", fus_origin_text(module->arena, refusal->origin),
                  refusal->text);
        if (r == 0)
            fus_write(&list, " on the Ascend %s", module->settings->chip->name);
    }
    return fus_fail(error, FUS_UNSUPPORTED, "%s", fus_text(&list));
}

fus_status ascend_add_launch(ascend_module *module, ascend_launch launch, fus_error *error)
{
    const ascend_settings *settings = module->settings;
    ascend_insert_barriers(&launch.program, settings->chip);
    launch.blocks = settings->blocks;
    launch.sub_blocks = ascend_sub_blocks(settings, &launch.program);
    launch.cycles = ascend_price(settings, &launch.program, &launch.blocks, module->arena);
    fus_status status = ascend_verify(&launch.program, settings->chip, ascend_cores_of(&launch),
                                      module->arena, error);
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

static void find_biased_operators(ascend_module *module)
{
    const fus_origin *product = NULL;
    for (uint32_t n = 1; n < module->graph->nodes.count; n++) {
        const fus_node *node = &module->graph->nodes.items[n];
        product = node->op == FUS_OP_CONTRACT ? node->origin : product;
        if (node->op == FUS_OP_ADD && product && node->origin == product)
            FUS_PUSH(module->arena, module->biased, product);
    }
}

/* Verdicts */

static fus_status bring_to_workspace(ascend_module *module, const fus_fusion *fusion, fus_ref node,
                                     uint32_t *buffer, fus_error *error)
{
    const uint32_t found = *buffer = node.index ? fusion->buffer_of[node.index] : FUS_ABSENT;
    if (found == FUS_ABSENT || module->buffers.items[found].storage == FUS_IN_WORKSPACE)
        return FUS_OK;
    *buffer = ascend_add_buffer(module, module->buffers.items[found].dtype, 1, NULL);
    return ascend_add_copy(module, found, *buffer, 0, FUS_NEW(module->arena, fus_kernel, 1),
                           "vector", error);
}

/* What is known beforehand is settled here. */
static fus_status add_verdicts(ascend_module *module, const fus_fusion *fusion, fus_error *error)
{
    const fus_graph *graph = module->graph;
    for (uint32_t r = 0; r < graph->requirements.count; r++) {
        ascend_verdict verdict = {.requirement = &graph->requirements.items[r]};
        const fus_node *failed = fus_at(graph, verdict.requirement->failed);
        const fus_node *culprit = fus_at(graph, verdict.requirement->culprit);
        if (failed->op == FUS_OP_CONST && ascend_element(failed->data, FUS_BOOL, 0))
            return fus_fail_requirement(
                verdict.requirement,
                culprit->data ? (int64_t)ascend_element(culprit->data, FUS_I64, 0) : 0, error);
        if (failed->op == FUS_OP_CONST)
            continue;
        FUS_TRY(bring_to_workspace(module, fusion, verdict.requirement->failed, &verdict.failed,
                                   error));
        FUS_TRY(bring_to_workspace(module, fusion, verdict.requirement->culprit, &verdict.culprit,
                                   error));
        FUS_PUSH(module->arena, module->verdicts, verdict);
    }
    return FUS_OK;
}

/* The workspace */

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
    for (uint32_t v = 0; v < 2 * module->verdicts.count; v++) {
        const ascend_verdict *verdict = &module->verdicts.items[v / 2];
        const uint32_t b = v % 2 ? verdict->culprit : verdict->failed;
        if (b == FUS_ABSENT || is_placed[b])
            continue;
        is_placed[b] = true;
        busy_until[module->region_count] = UINT32_MAX;
        module->buffers.items[b].index = module->region_count++;
        module->verdict_bytes += ASCEND_BUFFER_ALIGNMENT;
    }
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

static fus_status add_kernel(ascend_module *module, const fus_kernel *kernel, fus_error *error)
{
    switch (kernel->form) {
    case FUS_CONTRACTS:
        return ascend_add_contraction(module, kernel, error);
    case FUS_SCANS:
    case FUS_SCATTERS:
    case FUS_SORTS:
        return ascend_add_ordered(module, kernel, error);
    default:
        return ascend_add_vector_kernel(module, kernel, kernel, "vector", error);
    }
}

fus_status ascend_compile(const fus_graph *graph, const ascend_settings *settings,
                          const ascend_module *pattern, fus_arena *arena, ascend_module *module,
                          fus_error *error)
{
    *module = (ascend_module){arena, settings, graph, .pattern = pattern, .counting = FUS_ABSENT};
    fus_fusion fusion;
    FUS_TRY(fus_fuse(graph, settings->modes, arena, &fusion, error));
    adopt_buffers(module, &fusion);
    find_biased_operators(module);
    for (uint32_t k = 0; k < fusion.kernels.count; k++) {
        const fus_status status = add_kernel(module, &fusion.kernels.items[k], error);
        if (status != FUS_OK && status != FUS_UNSUPPORTED)
            return status;
    }
    if (module->refusals.count)
        return report_refusals(module, error);
    FUS_TRY(add_verdicts(module, &fusion, error));
    return lay_out(module, error);
}
