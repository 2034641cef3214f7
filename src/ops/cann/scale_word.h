/* CANN's 64-bit scale word, and the requantisation that it steers.
 *
 * Bits 13-31 are the top 19 bits of an f32 multiplier, and bits 37-45 a signed offset. Bit 46 says
 * that the result is signed, which it always is here. A reader ignores all others.
 */
#pragma once

#include "ir/formula.h"

/* From f32 scales and offsets. A run fails on a scale that a word may not hold. */
fus_ref fus_pack_scale_words(fus_graph *graph, fus_ref scales, fus_ref offsets, bool rounds_scales);

/* Makes a run fail on a word whose multiplier is infinite, NaN or subnormal. */
void fus_require_usable_words(fus_graph *graph, fus_ref words, const char *slot_name);

/* An f32 with only its top 19 bits, rounded to nearest with ties away from zero. */
fus_ref fus_round_to_hf32(fus_graph *graph, fus_ref x);

/* How an accumulator becomes one output. The tensors broadcast against it, and may be absent. */
typedef struct {
    fus_ref words;
    bool has_relu;
    fus_ref relu_weight; /* With relu, the multiplier of negative sums, in place of zero. */
    fus_dtype dtype;
} fus_output_stage;

fus_ref fus_apply_output_stage(fus_graph *graph, fus_ref sums, const fus_output_stage *stage);
