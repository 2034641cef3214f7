/* Unrolling, for a target that cannot loop, and for a check that judges every trip. */
#pragma once

#include "ir/graph.h"

enum { FUS_MOST_UNROLLED_TRIPS = 1 << 14 };

/* Fails the graph if so many trips are too many to unroll. */
bool fus_may_unroll(fus_graph *graph, int64_t trips);

/* Ensures: no output or requirement depends on a loop, and each has the value that it had. The
 * reference works out a loop's condition, from `inputs`. A failure is kept in the graph. */
void fus_unroll_loops(fus_graph *graph, const void *const *inputs);
