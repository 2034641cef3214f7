/* Comparing results whose sums were taken in different orders. */
#pragma once

#include "ir/graph.h"

/* For each node, the share of its size by which another order of the sums may move it. */
double *fus_slack_of_nodes(const fus_graph *graph, fus_arena *arena);

/* Gives each element that is close to the probe's the probe's bits. A sum may cancel, so small
 * elements are measured by the mean size. */
void fus_forgive(const fus_node *node, double slack, void *fused, const void *unfused);
