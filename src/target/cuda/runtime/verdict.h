/* How a run hears of a broken requirement, such as a bad index. Kernels record it in memory that
 * the host can read, and the run waits for them alone: the rest of its work keeps the device busy
 * while the caller prepares the next. All of this needs the device to be entered. */
#pragma once

#include "target/cuda/program.h"
#include "target/cuda/runtime/device.h"

/* To free page-locked memory waits for the whole device, so these are only ever handed on. */
typedef struct fus_verdict {
    fus_cuda_fault fault; /* With unified addressing, a device sees it at the same place. */
    fus_cu_event reached;
    struct fus_verdict *next_spare;
} fus_verdict;

fus_status fus_take_verdict(fus_device *device, fus_verdict **verdict, fus_error *error);
/* Waits until `reached` has been, and fails as the first broken requirement says. */
fus_status fus_await_verdict(const fus_verdict *verdict, const fus_graph *graph, fus_error *error);
/* No kernel that is still to run may write to it. */
void fus_return_verdict(fus_device *device, fus_verdict *verdict);
