/* The result of a loop, trip by trip. Each result runs the loop for itself. */
#pragma once

#include "ir/loop.h"
#include "reference/evaluation.h"

/* The nodes outside its loop that a result depends on. */
fus_refs fus_loop_operands(const fus_graph *graph, const fus_node *result, fus_arena *arena);
/* `operands` has an array for each of those, which the cell lists. */
fus_status fus_compute_loop(fus_evaluation *outer, const fus_cell *cell,
                            const fus_array *const *operands, void *result, fus_error *error);
