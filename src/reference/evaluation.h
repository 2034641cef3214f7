/* Computing some nodes of a graph, at the cost of only what they depend on.
 *
 * Say which nodes are wanted, then get each, then drop it. Memory goes as soon as nothing wanted
 * needs it. Run under a guard of its own, and release the evaluation however that ends.
 */
#pragma once

#include "reference/array.h"

typedef struct {
    fus_ref ref;
    fus_refs operands; /* What it is computed from. */
    fus_array array;   /* Its node is NULL until it is ready. */
    void *memory;      /* What the array owns, if it is large. */
    int64_t uses; /* By the caller, by nodes yet to be computed, and by views that are in use. */
} fus_cell;

/* Starts as {.graph = graph, .inputs = inputs}. No node may be added to the graph meanwhile. */
typedef struct {
    const fus_graph *graph;
    const void *const *inputs;

    fus_arena arena;   /* Holds the cells, and small results, which stay until the release. */
    fus_arena scratch; /* For one primitive at a time. */
    FUS_LIST(fus_cell *) cells;
    fus_table cell_by_hash;
    FUS_LIST(fus_cell *) pending;
} fus_evaluation;

enum { FUS_SMALL_RESULT_BYTES = 1024 };

/* Says what x is, before anything is wanted. The array is borrowed. */
void fus_give(fus_evaluation *evaluation, fus_ref x, const fus_array *array);
/* FUS_NO_REF may be wanted and written, to no effect. */
void fus_want(fus_evaluation *evaluation, fus_ref x);
fus_status fus_get(fus_evaluation *evaluation, fus_ref x, const fus_array **array,
                   fus_error *error);
/* Gets x, and writes its dense elements. */
fus_status fus_write_value(fus_evaluation *evaluation, fus_ref x, void *to, fus_error *error);
void fus_drop(fus_evaluation *evaluation, fus_ref x);
void fus_release_evaluation(fus_evaluation *evaluation);
