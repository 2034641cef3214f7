/* Reductions as MLIR has them: integers have no sign, so the combiner says how they are read. */
#pragma once

#include "program/lowering.h"

typedef struct {
    fus_op op;
    bool is_unsigned, skips_nan;
} fus_combiner;

/* The attribute "combiner": add, mul, and, or, xor, max, min, umax, umin, maxnum or minnum. */
fus_combiner fus_combiner_attribute(fus_lowering *node);

/* x in a carrier type whose order is that of the combiner. A cast turns it back. */
fus_ref fus_as_combined(fus_graph *graph, fus_combiner combiner, fus_ref x);

/* These take and return that carrier type. Reduced axes keep size 1. */

fus_ref fus_combine(fus_graph *graph, fus_combiner combiner, fus_ref a, fus_ref b);
fus_ref fus_reduce_by(fus_graph *graph, fus_combiner combiner, fus_ref x, fus_axes axes);
fus_ref fus_scan_by(fus_graph *graph, fus_combiner combiner, fus_ref x, int axis);

/* The sum of a * b over `axes`, as one contraction, in their carrier type. They have the same rank,
 * and the same size on those axes; on the others they broadcast. */
fus_ref fus_sum_of_products(fus_graph *graph, fus_ref a, fus_ref b, fus_axes axes);
/* Whether that is evident. */
bool fus_is_all_zero_bits(const fus_graph *graph, fus_ref x);
/* start + such sums. A start that is evidently +0 is left out, since they too begin with that. */
fus_ref fus_accumulate_into(fus_graph *graph, fus_ref start, fus_ref sums);

/* As fus_scatter along the one axis, by the node's "combiner" if it has one. */
fus_ref fus_scatter_by(fus_lowering *node, fus_ref base, fus_ref index, fus_ref updates);
