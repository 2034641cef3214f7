/* What is evident of a tensor's values, from its dtype, its constants and its making. */
#pragma once

#include "ir/graph.h"

typedef struct {
    int64_t lowest, highest;
} fus_range;

/* Large constants are read once for each model. */

/* No element of the integer tensor is outside this. */
fus_range fus_range_of(const fus_graph *graph, fus_ref x);
bool fus_is_known_finite(const fus_graph *graph, fus_ref x);

static inline bool fus_is_inside(fus_range range, int64_t lowest, int64_t highest)
{
    return range.lowest >= lowest && range.highest <= highest;
}
