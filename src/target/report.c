#include "target/report.h"

#include "base/integer.h"

#include <inttypes.h>

const char *fus_buffer_name(const fus_report *report, uint32_t buffer, fus_arena *arena)
{
    const fus_fusion *fusion = report->fusion;
    const fus_buffer *about = &fusion->buffers.items[buffer];
    switch (about->storage) {
    case FUS_IN_INPUT:
        return report->inputs[fus_at(fusion->graph, about->node)->input].name;
    case FUS_IN_OUTPUT:
        return report->outputs[about->output].name;
    case FUS_IN_CONSTANT:
        return fus_format(arena, "constant%" PRIu32, buffer);
    default:
        return fus_format(arena, "b%" PRIu32, buffer);
    }
}

fus_numbers fus_buffers_used(const fus_fusion *fusion, const fus_kernel *kernel, bool written,
                             fus_arena *arena)
{
    fus_numbers used = {0};
    for (uint32_t s = 1; s < kernel->body.count; s++) {
        const fus_statement *statement = &kernel->body.items[s];
        if (!(written ? fus_writes_memory : fus_reads_memory)(statement))
            continue;
        const fus_node *node =
            fus_at(fusion->graph, fusion->buffers.items[statement->access.buffer].node);
        bool is_new = written || node->op != FUS_OP_CONST || fus_elements(&node->shape) > 1;
        for (uint32_t i = 0; is_new && i < used.count; i++)
            is_new = used.items[i] != statement->access.buffer;
        if (is_new)
            FUS_PUSH(arena, used, statement->access.buffer);
    }
    return used;
}

fus_rewrites fus_kernel_rewrites(const fus_fusion *fusion, const fus_kernel *kernel)
{
    fus_rewrites rewrites = 0;
    for (uint32_t i = 0; i < kernel->origins.count; i++)
        rewrites |= fus_rewrites_of(fusion->graph, kernel->origins.items[i]);
    return rewrites;
}

uint32_t fus_chain_start(const fus_fusion *fusion, uint32_t kernel)
{
    while (kernel > 0 && fusion->kernels.items[kernel - 1].followers > 0)
        kernel--;
    return kernel;
}
