/* A load or a store of a block of memory, by all instances at once.
 *
 * Each instance has an offset, and a size and a stride on each axis. Sizes may differ, which is how
 * Triton masks an access, so the values lie in the corner of a block that is large enough for any.
 *
 * Where the strides are known ahead and the offsets are affine in the grid, a load is a view, in
 * which the grid is just more axes. If no two elements meet, a store is the inverse of that view.
 * Either then fuses with the work around it. Any other access gathers or scatters. */
#pragma once

#include "ops/mlir/instances.h"

typedef struct {
    fus_graph *graph;
    fus_shape grid;  /* Of rank 0 if one access stands for all. */
    fus_shape block; /* The instances, and then the axes of the view. */
    int64_t length;  /* Of the buffer. */
    int64_t copies;  /* Of it, end to end: one, or one for each instance. */
    fus_per_instance is_active, offset, sizes[FUS_MAX_RANK], strides[FUS_MAX_RANK];
} fus_access;

/* Makes a run fail on an element outside the buffer, or a size beyond the block. */
void fus_require_in_bounds(const fus_access *access, const char *buffer);

/* Which elements of the block are accessed. */
fus_ref fus_access_mask(const fus_access *access);
/* `memory` is flat. What the mask leaves out is arbitrary. */
fus_ref fus_read_block(const fus_access *access, fus_ref memory);
/* The position of each element, or -1 where it is masked; flat. */
fus_ref fus_access_positions(const fus_access *access);
/* The memory afterwards. Where elements meet, the last one stays; *may_meet says if they can. */
fus_ref fus_write_block(const fus_access *access, fus_ref memory, fus_ref block, bool *may_meet);
