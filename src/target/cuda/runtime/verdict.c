#include "target/cuda/runtime/verdict.h"

#include <string.h>

fus_status fus_take_verdict(fus_device *device, fus_verdict **verdict, fus_error *error)
{
    fus_acquire(&device->lock);
    fus_verdict *taken = device->spare_verdicts;
    device->spare_verdicts = taken ? taken->next_spare : NULL;
    fus_release(&device->lock);
    if (!taken) {
        void *memory = NULL;
        FUS_TRY(FUS_DRIVER(error, cuMemHostAlloc, &memory, sizeof *taken,
                           FUS_CU_MEMHOSTALLOC_DEVICEMAP));
        taken = memset(memory, 0, sizeof *taken);
    }
    taken->fault.requirement = 0;
    *verdict = taken;
    return taken->reached
               ? FUS_OK
               : FUS_DRIVER(error, cuEventCreate, &taken->reached, FUS_CU_EVENT_DISABLE_TIMING);
}

fus_status fus_await_verdict(const fus_verdict *verdict, const fus_graph *graph, fus_error *error)
{
    FUS_TRY(FUS_DRIVER(error, cuEventSynchronize, verdict->reached));
    const fus_cuda_fault *fault = &verdict->fault;
    return fault->requirement
               ? fus_fail_requirement(&graph->requirements.items[fault->requirement - 1],
                                      fault->culprit, error)
               : FUS_OK;
}

void fus_return_verdict(fus_device *device, fus_verdict *verdict)
{
    fus_acquire(&device->lock);
    verdict->next_spare = device->spare_verdicts;
    device->spare_verdicts = verdict;
    fus_release(&device->lock);
}
