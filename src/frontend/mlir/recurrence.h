/* What the body of a loop nest does with its accumulators, as far as that needs no loop.
 *
 * An accumulator is folded, by an associative operator, or picked: a select either keeps it or
 * takes a term in its place. No term depends on an accumulator. So the value that the body finds in
 * a folded one is a scan, and a picked one ends as the last term that was taken. If the condition
 * compares picked accumulators with their terms, as an argmax does, a table of its truth must show
 * that they are running extremes, which are scans too.
 */
#pragma once

#include "frontend/mlir/nest.h"

typedef struct {
    const mlir_value *accumulator, *term;
    const mlir_value *condition; /* NULL if it is folded. */
    bool is_kept_if_true;
    const char *combiner; /* Whose scan it is. NULL if it is picked and never compared. */
} mlir_update;

typedef struct {
    mlir_update *updates; /* One for each output. */
    mlir_update *key;     /* The picked one that is compared first, or NULL. */
    mlir_update *tie;     /* The one that is compared where keys are equal, or NULL. */
    bool
        keeps_nan_start; /* The key ignores a NaN among its terms, but not one that it starts as. */
} mlir_recurrence;

/* The name in ops/mlir/combiner.h of an associative operator; NULL for any other, and for no
 * operator. */
const char *mlir_combiner_name(const mlir_op *op);
/* Leaves the term NULL if the accumulator is neither folded nor picked by the operator. */
mlir_update mlir_update_of(const mlir_value *accumulator, const mlir_op *op);

/* The region's last `count` arguments are the accumulators. False if the body does anything else
 * with them. */
bool mlir_find_recurrence(mlir_converter *converter, const mlir_region *region,
                          mlir_value *const *yielded, uint32_t count, mlir_recurrence *found);
