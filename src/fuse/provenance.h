/* What lies behind each node. Fusion walks backward, and this is all that it knows of what it has
 * not reached yet. */
#pragma once

#include "ir/graph.h"

typedef struct {
    /* It is a few cheap operations on at most one tensor that is in memory anyway. */
    bool is_trivial;
    /* It is elementwise work on a contraction, in any order, that nothing else sees on the way. */
    bool is_epilogue;
    /* The reduction, if any, on whose result it is elementwise work, in the same order. */
    fus_ref reduction;
    /* The largest tensor that it draws on. Nodes that share it are siblings. */
    fus_ref source;
} fus_provenance;

/* By node. */
const fus_provenance *fus_trace_provenance(const fus_graph *graph, fus_arena *arena);

/* A view that only puts the axes in another order. */
bool fus_is_permutation(const fus_node *node);
/* It costs a reader no more than loading its result would: index arithmetic, or a widening or
 * pairing load. */
bool fus_is_free(const fus_graph *graph, const fus_node *node);
/* A scalar primitive of about one instruction. */
bool fus_is_cheap(const fus_node *node);
