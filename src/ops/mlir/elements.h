/* Single elements of a tensor, by an index for each axis. */
#pragma once

#include "ir/graph.h"

/* The row-major position that an i64 index for each axis names. A run fails on one out of range. */
fus_ref fus_checked_position(fus_graph *graph, const fus_ref *indices, const fus_shape *shape);
