/* Where the buffers between kernels lie in a run's workspace. */
#pragma once

#include "fuse/fuse.h"

typedef struct {
    const int64_t *offsets; /* By buffer; multiples of 64. Meaningful for FUS_IN_WORKSPACE only. */
    int64_t bytes;          /* Saturates at INT64_MAX / 2. */
} fus_placement;

/* Buffers share memory only if no kernel lies within both their lives. One that the run checks
 * lives to the end. */
fus_placement fus_place_buffers(const fus_fusion *fusion, fus_arena *arena);
