/* What the domain's forms of attention share. Each prepares its heads and a mask, and leaves the
 * rest to ONNX's Attention. */
#pragma once

#include "ops/microsoft/domain.h"
#include "ops/shared/heads.h"

/* Cuts the last axis of x, whose rank is 3, into three parts of these widths. */
fus_projections fus_split_projections(fus_lowering *node, fus_ref x, const int64_t widths[3],
                                      const char *key_heads);

double fus_scale_of_scores(fus_lowering *node, fus_ref query);

/* The result has its heads side by side. `bias` is added to the scores, and keys are hidden unless
 * `is_visible`. Either may be FUS_NO_REF. If the node has a fourth output, it gets those scores. */
fus_ref fus_attend(fus_lowering *node, fus_projections heads, fus_ref bias, fus_ref is_visible);
