/* Puts generated kernels on a stream.
 *
 * The host takes longer to launch a small kernel than the device takes to run it. So a stretch of
 * kernels that comes a second time becomes a CUDA graph, which is one launch. Before each replay,
 * the nodes whose addresses or sizes have changed are patched. The graph is built node by node: to
 * capture a stream would forbid the process's other threads to wait for the device meanwhile.
 *
 * From Hopper on, a kernel also starts before the one ahead of it has ended, and waits for that
 * itself (kernels/types.cuh). */
#pragma once

#include "target/cuda/runtime/device.h"

typedef struct {
    fus_cu_function function;
    unsigned blocks, threads;
    uint64_t *arguments;
    size_t argument_count;
} fus_kernel_launch;

/* The stretches that one context has seen. Starts as {0}. */
typedef struct {
    fus_arena arena;
    fus_table by_hash;
    FUS_LIST(struct fus_replay) entries;
} fus_replays;

/* These two need the device to be entered. */
fus_status fus_launch_kernel(const fus_device *device, fus_cu_stream stream,
                             const fus_kernel_launch *launch, fus_error *error);
/* `place` tells apart stretches that have the same functions. Without `replays`, each
 * kernel is launched by itself. It runs under a guard. */
fus_status fus_replay_kernels(fus_replays *replays, const void *place, const fus_device *device,
                              fus_cu_stream stream, const fus_kernel_launch *launches,
                              uint32_t count, fus_error *error);
/* Replays that are under way go on. */
void fus_clear_replays(fus_replays *replays);
