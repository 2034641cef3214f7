/* When fusion pays. Whether it is possible at all is for fus_compute_site to find. */
#pragma once

#include "fuse/group.h"
#include "fuse/lineage.h"

/* Why the site's node should not be computed there, or FUS_FUSED. */
fus_reason fus_objection(const fus_graph *graph, const fus_lineage *lineage, const fus_site *site);

/* Whether computing a node at each of its open sites beats storing it once. */
bool fus_may_recompute(const fus_graph *graph, const fus_lineage *lineage, const fus_site *sites,
                       fus_output_mode mode);
