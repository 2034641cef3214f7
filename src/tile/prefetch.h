/* Overlapping memory with arithmetic. A step that only loads leaves the arithmetic units idle, and
 * one that only computes leaves memory idle, so each map step fetches a share of the next tile. */
#pragma once

#include "tile/tiling.h"

/* Adds a prefetching slot to map steps for each large operand that they can follow. */
void fus_add_prefetches(fus_tiling *tiling, fus_arena *arena);
