#include "target/cpu/run.h"

#include "base/watch.h"

#include <inttypes.h>
#include <string.h>

fus_memory fus_lay_out_run(const fus_launch_list *list, const int64_t *sizes,
                           const void *const *inputs, void *const *outputs, void *workspace)
{
    uintptr_t *addresses = workspace;
    for (uint32_t b = 0; b < list->buffers.count; b++) {
        const fus_location *at = &list->buffers.items[b];
        const uintptr_t start = at->storage == FUS_IN_WORKSPACE ? (uintptr_t)workspace
                                : at->storage == FUS_IN_INPUT   ? (uintptr_t)inputs[at->index]
                                : at->storage == FUS_IN_OUTPUT  ? (uintptr_t)outputs[at->index]
                                                                : list->weights;
        memcpy(&addresses[b], &(uintptr_t){start + (uintptr_t)fus_size_in(sizes, at->offset)},
               sizeof start);
    }
    return (fus_memory){workspace, (char *)workspace + list->private_at,
                        (size_t)fus_size_in(sizes, list->private_bytes), sizes};
}

static fus_status check(const fus_run_check *wanted, void *const *buffers, fus_error *error)
{
    if (!*(const uint8_t *)buffers[wanted->failed])
        return FUS_OK;
    if (!wanted->has_culprit)
        return fus_fail(error, FUS_INVALID, "%s%s", wanted->before, wanted->after);
    int64_t culprit;
    memcpy(&culprit, buffers[wanted->culprit], sizeof culprit);
    return fus_fail(error, FUS_INVALID, "%s%" PRId64 "%s", wanted->before, culprit, wanted->after);
}

fus_status fus_run_launches(const fus_launch_list *list, const int64_t *sizes,
                            const void *const *inputs, void *const *outputs, void *workspace,
                            fus_error *error)
{
    const fus_memory memory = fus_lay_out_run(list, sizes, inputs, outputs, workspace);
    const fus_launch *launches = list->launches.items;
    for (uint32_t k = 0; k < list->launches.count; k += 1 + launches[k].tiling.kernel->followers) {
        if (list->launches.count > 1) /* The smallest runs would notice even a look at the clock. */
            FUS_TRY(fus_consult_watch(error));
        fus_run_launch(&launches[k], &memory);
    }
    for (uint32_t c = 0; c < list->checks.count; c++)
        FUS_TRY(check(&list->checks.items[c], memory.buffers, error));
    return FUS_OK;
}
