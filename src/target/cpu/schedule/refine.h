/* A kernel's statements, restated as a CPU does them best. */
#pragma once

#include "fuse/fuse.h"

/* - Sums that take their terms one by one are carried in f64. Unlike summing in blocks, that keeps
 *   them accurate and yet independent of where tiles end.
 * - A max or min with a plain constant is marked as having a bound. */
fus_body fus_refine_body(const fus_fusion *fusion, const fus_kernel *kernel, fus_arena *arena);
