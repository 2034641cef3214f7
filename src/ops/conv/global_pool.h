/* Reductions that may be over all the pixels of [N, C, extents...]. For other axes, or another
 * layout than channels last, they are fus_reduce and fus_mean. */
#pragma once

#include "ir/build.h"

fus_ref fus_pool_globally(fus_graph *graph, fus_op combiner, fus_ref x, fus_axes axes);
fus_ref fus_average_globally(fus_graph *graph, fus_ref x, fus_axes axes);
