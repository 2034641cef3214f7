/* Attention in which each query sees one range of the keys, as under a causal or a sliding mask.
 * It is built on the primitive of ir/attend.h. */
#pragma once

#include "ops/shared/heads.h"

/* Whether the target has that primitive, and it is the quicker way for these heads, which match.
 * `hides_keys` says whether the ranges may leave any out. */
bool fus_suits_ranges(fus_graph *graph, fus_projections heads, bool hides_keys);

/* The queries are scaled already. Each sees the keys from `first` up to `end`, which are i64, and
 * broadcast to [batch, 1, tokens, 1]. FUS_NO_REF is no limit. A query that sees no key gives zeros.
 */
fus_ref fus_attend_in_ranges(fus_graph *graph, fus_projections heads, fus_ref first, fus_ref end);
