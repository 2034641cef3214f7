/* How far an inexact primitive may stray from the reference: the numbers of the contract. */
#pragma once

#include "reference/array.h"

/* Whether the node is a transcendental, or a sum or product of floats in an order of its own. */
bool fus_is_inexact(const fus_node *node);

typedef struct {
    const fus_node *node;
    const fus_array *const *operands;
    /* For each element of a sum or product, the extremes that its partial results can reach in any
     * order. For a sum, `largest` is that of the magnitudes of its finite terms. For attention it
     * is the error that is allowed. */
    fus_array largest, smallest;
} fus_bound;

/* Runs under a guard. */
fus_bound fus_bound_for(const fus_node *node, const fus_array *const *operands, fus_arena *arena);

/* The error of one element: in ULPs for a transcendental, else as a share of what is allowed.
 * Infinite if a special value is wrong. */
double fus_error_at(const fus_bound *bound, int64_t index, uint64_t found, uint64_t expected);
