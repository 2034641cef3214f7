/* Batching: the trips of a loop that carries nothing, all at once, as a new first axis. A slice
 * becomes its whole sequence, and each primitive of the body the same one with one more axis:
 *
 *     %2: f32[8] = slice %1                      %1: f32[n, 8]
 *     %3: f32[1] = reduce %2 by add over 0       %4: f32[n, 1] = reduce %1 by add over 1
 */
#pragma once

#include "ir/loop.h"

typedef struct {
    fus_graph *graph;
    uint32_t number, first, end; /* The loop, and the range of nodes that its body is in. */
    int64_t trips;
    fus_ref *twins; /* For each node of that range. */
} fus_batch;

/* Requires: the loop has been given up, and has no loop in it. No node of its body is before
 * `first`. Sizes are not open. */
fus_batch fus_batch_loop(const fus_loop_builder *loop, uint32_t first);
/* x in every trip. If it is not in the body, the new axis has size 1. */
fus_ref fus_batched(const fus_batch *batch, fus_ref x);
