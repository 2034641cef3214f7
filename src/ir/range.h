/* What is evident of a tensor's values, from its dtype, its constants and its making. */
#pragma once

#include "ir/graph.h"

typedef struct {
    int64_t lowest, highest;
} fus_range;

typedef struct {
    double least, greatest;
} fus_magnitudes;

/* Large constants are read once for each model. */

/* No element of the integer tensor is outside this. */
fus_range fus_range_of(const fus_graph *graph, fus_ref x);
/* No element of the float tensor but zero has a magnitude outside this. A NaN counts as infinite.
 */
fus_magnitudes fus_magnitudes_of(const fus_graph *graph, fus_ref x);
/* Whether the float tensor evidently has no NaN or infinity, as if it is made by a little
 * arithmetic from integers and constants. */
bool fus_is_finite(const fus_graph *graph, fus_ref x);
/* Whether every product of an element of each is evidently normal in f32, or has a factor zero. */
bool fus_has_normal_products(const fus_graph *graph, fus_ref a, fus_ref b);

static inline bool fus_is_inside(fus_range range, int64_t lowest, int64_t highest)
{
    return range.lowest >= lowest && range.highest <= highest;
}
