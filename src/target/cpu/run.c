/* A run. Its workspace holds the buffers' addresses, each thread's own memory, then the buffers. */
#include "base/integer.h"
#include "base/watch.h"
#include "target/cpu/compile.h"

#include <string.h>

size_t fus_cpu_private_start(const fus_executable *executable)
{
    return (size_t)fus_round_up((int64_t)(executable->fusion.buffers.count * sizeof(void *)),
                                FUS_WORKSPACE_ALIGNMENT);
}

size_t fus_cpu_buffers_start(const fus_executable *executable)
{
    return fus_cpu_private_start(executable) +
           (size_t)executable->threads * executable->private_bytes;
}

size_t fus_cpu_workspace_bytes(const fus_executable *executable)
{
    return fus_cpu_buffers_start(executable) + (size_t)executable->placement.bytes;
}

fus_memory fus_cpu_memory(const fus_executable *executable, const void *const *inputs,
                          void *const *outputs, void *workspace)
{
    const fus_fusion *fusion = &executable->fusion;
    void **addresses = workspace;
    char *between = (char *)workspace + fus_cpu_buffers_start(executable);
    for (uint32_t b = 0; b < fusion->buffers.count; b++) {
        const fus_buffer *buffer = &fusion->buffers.items[b];
        const fus_node *node = fus_at(fusion->graph, buffer->node);
        switch (buffer->storage) {
        case FUS_IN_WORKSPACE:
            addresses[b] = executable->placement.is_banded[b]
                               ? NULL
                               : between + executable->placement.offsets[b];
            break;
        case FUS_IN_INPUT:
            addresses[b] =
                (char *)inputs[node->input] + node->offset * (int64_t)fus_dtype_size(node->dtype);
            break;
        case FUS_IN_CONSTANT:
            addresses[b] = (void *)node->data;
            break;
        case FUS_IN_OUTPUT:
            addresses[b] = outputs[buffer->output];
            break;
        }
    }
    return (fus_memory){addresses, (char *)workspace + fus_cpu_private_start(executable),
                        executable->private_bytes};
}

static fus_status check_requirements(const fus_fusion *fusion, const fus_memory *memory,
                                     fus_error *error)
{
    for (uint32_t r = 0; r < fusion->graph->requirements.count; r++) {
        const fus_requirement *requirement = &fusion->graph->requirements.items[r];
        if (!*(const uint8_t *)memory->buffers[fusion->buffer_of[requirement->failed.index]])
            continue;
        int64_t culprit = 0;
        if (requirement->culprit.index)
            memcpy(&culprit, memory->buffers[fusion->buffer_of[requirement->culprit.index]],
                   sizeof culprit);
        return fus_fail_requirement(requirement, culprit, error);
    }
    return FUS_OK;
}

fus_status fus_cpu_run(const fus_executable *executable, const void *const *inputs,
                       void *const *outputs, void *workspace, fus_error *error)
{
    fus_memory memory = fus_cpu_memory(executable, inputs, outputs, workspace);
    const uint32_t count = executable->fusion.kernels.count;
    for (uint32_t k = 0; k < count; k += 1 + executable->fusion.kernels.items[k].followers) {
        if (count > 1) /* The smallest runs would notice even a look at the clock. */
            FUS_TRY(fus_consult_watch(error));
        fus_run_launch(&executable->launches[k], &memory);
    }
    return check_requirements(&executable->fusion, &memory, error);
}
