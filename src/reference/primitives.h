/* What each primitive means. */
#pragma once

#include "reference/array.h"

/* Writes the dense result of a node that is not lazy. Sums and products of floats are taken in a
 * wider type and rounded once. Runs under a guard. */
void fus_compute(const fus_node *node, const fus_array *const *operands, void *result,
                 fus_arena *scratch);
