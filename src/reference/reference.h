/* The reference: a plain scalar interpreter of the graph, written to be obviously right. It is the
 * oracle and the constant folder. It shares no arithmetic with kernels.
 *
 * Throughout, inputs[i] is the caller's pointer to the model's input i.
 */
#pragma once

#include "ir/graph.h"

/* Computes every output into outputs[i], or fails on the first requirement that does not hold.
 * Needs no guard. */
fus_status fus_interpret(const fus_graph *graph, const void *const *inputs, void *const *outputs,
                         fus_error *error);

/* The dense elements of x, in the graph's arena, for a lowering whose result depends on them. If x
 * depends on inputs, they are pinned. Returns NULL, with the failure in the graph, if it cannot. */
const void *fus_evaluate(fus_graph *graph, fus_ref x, const void *const *inputs);

/* Turns work on constants into const nodes, in place, where that does not enlarge the data. Views
 * are left as they are, because kernels read through them for nothing. */
fus_status fus_fold_constants(fus_graph *graph, fus_error *error);
/* The same, but large or inexact results are only marked as deferred, for kernels to compute. */
fus_status fus_fold_small_constants(fus_graph *graph, fus_error *error);
