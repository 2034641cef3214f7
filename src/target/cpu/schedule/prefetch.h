/* Overlapping memory with arithmetic. A step that only loads leaves the arithmetic units idle, and
 * one that only computes leaves memory idle, so each map step fetches a share of the next tile. */
#pragma once

#include "target/cpu/schedule/tiling.h"

/* Adds a prefetching slot to map steps for each large operand that they can follow. */
void fus_add_prefetches(fus_tiling *tiling, fus_arena *arena);

/* Has a product's routine fetch the lines that the kernel will store to, if they lie like its tile.
 * Those that another core has read take far longer to write than an epilogue takes to compute. */
void fus_prefetch_result(const fus_tiling *tiling, fus_step *product, fus_arena *arena);
