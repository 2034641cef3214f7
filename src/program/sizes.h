/* Sizes as tensors. A model works out its shapes by operators on short lists of integers:
 *
 *     Shape(x) -> Gather -> Mul -> Concat -> Reshape
 *
 * Where x has open dimensions, such a list holds open sizes. Its elements are then found by
 * following the graph back with the arithmetic of ir/size.h.
 */
#pragma once

#include "ir/graph.h"

enum { FUS_LONGEST_SIZE_LIST = 64 };

/* An i64 tensor of these sizes. Its shape is plain. */
fus_ref fus_size_list(fus_graph *graph, const fus_shape *shape, const int64_t *sizes);

/* The elements of x, if it is a short list that depends on open sizes and on no input's values, by
 * way of integer arithmetic alone. Else NULL. */
const int64_t *fus_sizes_in(fus_graph *graph, fus_ref x);

/* x, or if it is such a list, the same made straight from its elements. That may be a constant. */
fus_ref fus_fold_sizes(fus_graph *graph, fus_ref x);

/* As fus_fixed, for every size that x depends on. */
void fus_fix_all_behind(fus_graph *graph, fus_ref x);
/* The same for the live work that depends on open sizes alone, and so would be folded if they were
 * fixed. If there is a test, only for the nodes that pass it. */
void fus_fix_computed_sizes(fus_graph *graph, bool (*test)(const fus_node *node));
