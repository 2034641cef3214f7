/* Tensors that are split into the heads of attention. */
#pragma once

#include "program/lowering.h"

enum { FUS_BATCH, FUS_HEAD, FUS_TOKEN, FUS_FEATURE, FUS_HEADED_RANK };

/* Each has those axes. */
typedef struct {
    fus_ref query, key, value;
} fus_projections;

/* Records a failure unless they fit together. Several heads of queries may share one of keys. */
bool fus_expect_heads_to_match(fus_graph *graph, fus_projections heads);

/* x with those axes. If its rank is 3, its heads lie side by side, and an attribute counts them. */
fus_ref fus_split_heads(fus_lowering *node, fus_ref x, const char *attribute);
/* Puts them side by side again. */
fus_ref fus_join_heads(fus_graph *graph, fus_ref x);
