/* A value is stored in the order in which it is produced, whatever order the graph states. So once
 * a convolution has put channels last, they stay there through all that follows, at no cost.
 *
 * A layout is row-major, once the dimension that it names, if any, is turned: moved to the end.
 */
#pragma once

#include "ir/graph.h"

/* The layout that the node inherits from its operands. */
fus_axes fus_infer_layout(const fus_graph *graph, const fus_node *node);

/* The same elements, in a source that has that dimension turned. */
fus_view fus_view_in_layout(const fus_view *view, fus_axes innermost);

/* The view that visits a tensor in the order of its layout, and its space, which has no axis of
 * extent 1. */
fus_view fus_visit_in_layout(const fus_shape *shape, fus_axes innermost, fus_shape *space);
