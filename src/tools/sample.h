/* Made-up inputs, for trying a model when there is no data at hand. */
#pragma once

#include "base/arena.h"

#include <stdbool.h>

typedef struct {
    fus_dimension range; /* Only an export takes more than one size. */
    bool is_default;     /* The user has not asked for this range. */
    int64_t example;     /* If not 0, the range lies around this size: see fus_cover_around. */
    bool is_tied;        /* Such ranges are one dimension if they have one example. */
    const char *why_fixed;
} fus_named_size;

/* Extents for the dimensions that a model leaves open, beyond those that given inputs settle. */
typedef struct {
    FUS_LIST(fus_named_size) named;
    int64_t otherwise;      /* Or FUS_UNKNOWN. */
    bool needs_only_shapes; /* So integers need not suit the model. */
} fus_sizes;

/* Fills in each input that has FUS_NO_DTYPE and is not optional, with dense data in the arena that
 * is the same on every run. Runs under a guard.
 *
 * Floats lie in [-1, 1]. Integers suit what the model does with them: an index is in range, a
 * divisor is positive, a mask is mostly ones, and one that decides a shape is 1. A scalar of MLIR's
 * type index is `otherwise`, halved if it must index an axis. */
fus_status fus_sample_inputs(fus_arena *arena, fus_context *context, const fus_sizes *sizes,
                             fus_tensor *inputs, fus_error *error);
