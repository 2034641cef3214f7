/* Random graphs of one kernel, or of one that dominates: every template, dtype and cache level. */
#pragma once

#include "ir/build.h"

/* Builds the graph for a seed, and returns the name of its family. */
const char *roll_kernel(fus_graph *graph, uint64_t seed);
