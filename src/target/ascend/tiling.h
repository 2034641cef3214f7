/* The choices that turn a kernel into a tile program. */
#pragma once

#include "base/integer.h"
#include "ir/shape.h"

typedef struct {
    int64_t rows, columns; /* Of a tile; for the cube, of the result's. */

    /* For the vector cores. All other axes are loops. */
    int row_axis, column_axis; /* Either may be FUS_NO_AXIS. */
    bool is_resident; /* A tile holds all the terms of its reductions, which so read them once. */
    bool is_dense;    /* Short whole rows lie end to end, and most instructions take them as one. */
    int outer_axis;   /* If there are `repeats`, a tile is repeated so many times along it, */
    int64_t repeats;  /* and what does not vary along it is worked out once for them all. */

    /* For the cube: */
    int64_t depth;
    int64_t kept_tiles[2]; /* Of x and the filter, if that operand stays whole in L1; else 0. */
    int64_t l1_slots, l0_slots;
    bool goes_down_first;
    int64_t pieces; /* That the vector cores cut their work on a tile into, at least. */
} ascend_tiling;

typedef enum {
    ASCEND_FITS,
    ASCEND_TOO_LARGE,
    ASCEND_IMPOSSIBLE, /* With these axes, at any size. For the cube, in any number of pieces. */
} ascend_fit;

/* The size of equal tiles that cover the extent in as many as `size` takes, rounded up. */
static inline int64_t ascend_evened(int64_t extent, int64_t size, int64_t multiple)
{
    return fus_round_up(fus_ceil_div(extent, fus_ceil_div(extent, size)), multiple);
}
