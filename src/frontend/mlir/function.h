/* Functions as a whole. */
#pragma once

#include "frontend/mlir/convert.h"

/* Converts the body on these arguments, and returns what it returns; NULL after a failure. */
mlir_value *const *mlir_inline(mlir_converter *converter, const mlir_function *function,
                               const mlir_known *arguments, uint32_t count, uint32_t *result_count);
/* NULL if there is no such function. */
const mlir_function *mlir_callee(const mlir_module *module, const mlir_op *call);
/* Whether it is one of the bodiless functions that stand for Triton's prints and assertions. */
bool mlir_is_debugging_aid(const mlir_function *function);

/* entry.c. Converts the function that is run, and gives the program its ports. */
void mlir_convert_entry(mlir_converter *converter, const mlir_function *entry, const int grid[3]);

/* The label that HFusion's own rules give a function that has been converted without failure. */
fus_fusion_kind mlir_fusion_kind(const mlir_module *module, const mlir_function *function,
                                 fus_arena *arena);
