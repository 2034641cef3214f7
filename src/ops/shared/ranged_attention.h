/* Attention in which each query sees one range of the keys, as under a causal or a sliding mask.
 * It is built on the primitive of ir/attend.h. */
#pragma once

#include "ops/shared/heads.h"

/* Whether the target has that primitive, and it is the quicker way for these heads, which match.
 * `hides_keys` says whether the ranges may leave any out. */
bool fus_suits_ranges(fus_graph *graph, fus_projections heads, bool hides_keys);

/* Each query sees the keys from `first` up to `end`, which are i64, and broadcast to
 * [batch, 1, tokens, 1]. `first` is not negative. FUS_NO_REF is no limit. */
typedef struct {
    fus_ref first, end;
} fus_key_range;

/* The queries are scaled already. One that sees no key gives zeros. */
fus_ref fus_attend_in_ranges(fus_graph *graph, fus_projections heads, fus_key_range range);

/* The same range as a mask over `count` keys, for the other ways. FUS_NO_REF if it has no limit. */
fus_ref fus_visible_keys(fus_graph *graph, fus_key_range range, int64_t count);
