/* A graph compiled for CUDA, and its runs. It follows its tensors to whichever device they are on.
 */
#pragma once

#include "target/cuda/program.h"
#include "target/cuda/runtime/launcher.h"
#include "target/cuda/runtime/libraries.h"
#include "target/options.h"

typedef struct fus_cuda_executable fus_cuda_executable;

/* Where the runs of one context go, and what they leave behind. Starts as {0}. */
typedef struct {
    void *stream;
    bool leaves_work; /* A run returns without waiting, unless an output is in host memory. */

    fus_call_cache calls;
    fus_replays replays;
    const fus_device *last_device;
} fus_cuda_queue;

/* Takes a graph whose constants are folded, and lives in its arena. It needs no driver, and runs
 * under a guard. Even on a failure it may leave an executable to free. The rest need no guard. */
fus_status fus_cuda_executable_new(const fus_graph *graph, const fus_options *options,
                                   fus_cuda_executable **executable, fus_error *error);
/* Runs that are under way go on. `executable` may be NULL. */
void fus_cuda_executable_free(fus_cuda_executable *executable);
const fus_cuda_program *fus_cuda_program_of(const fus_cuda_executable *executable);

/* Makes sure of a driver and a device, and compiles the kernels for the default one. */
fus_status fus_cuda_build_kernels(const fus_cuda_executable *executable, bool *is_unsaved,
                                  fus_error *error);

/* `sizes` are a plan's. inputs[i] and outputs[i] are the caller's pointers, to device or host
 * memory. Any number of threads may run one executable, each with its own queue. */
fus_status fus_cuda_run(fus_cuda_executable *executable, const int64_t *sizes,
                        const void *const *inputs, void *const *outputs, fus_cuda_queue *queue,
                        fus_error *error);
fus_status fus_cuda_wait(fus_cuda_queue *queue, fus_error *error);
void fus_cuda_queue_release(fus_cuda_queue *queue);

/* Whether the host cannot read this memory. */
bool fus_is_on_device(const void *pointer);
