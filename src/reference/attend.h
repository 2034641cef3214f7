/* The primitive of ir/attend.h, in f64. */
#pragma once

#include "reference/array.h"

/* Writes its f32 results, or else how far each may stray. These run under a guard. */
void fus_compute_attention(const fus_node *node, const fus_array *const *operands, float *results,
                           fus_arena *scratch);
void fus_bound_attention(const fus_node *node, const fus_array *const *operands, float *errors,
                         fus_arena *scratch);

/* The multiply-adds that either takes at most. */
double fus_attention_work(const fus_graph *graph, const fus_node *node);
