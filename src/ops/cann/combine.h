/* MoeCombineRows: what is left of a mixture of experts' combine once the rows are back. */
#pragma once

#include "program/lowering.h"

int64_t fus_infer_combined_dtype(const fus_call *node, uint32_t slot, int64_t declared);
void fus_check_combine(fus_lowering *node);
fus_ref fus_lower_combine(fus_graph *graph, fus_lowering *node);
