/* Loop nests, which most of linalg is. Each operand is read through an affine map of the loops. */
#pragma once

#include "frontend/mlir/convert.h"

typedef struct {
    mlir_loops loops;
    const mlir_map *maps; /* One for each operand. */
    uint32_t input_count, output_count;
} mlir_nest;

/* The map onto these loops, in their order. */
mlir_map mlir_map_onto(fus_arena *arena, int loop_count, const mlir_ints *loops);
/* The same, in rising order. */
mlir_map mlir_projection(fus_arena *arena, int loop_count, fus_axes loops);
/* The attribute "indexing_maps". NULL after a failure. */
const mlir_map *mlir_indexing_maps(mlir_converter *converter);

/* Checks the maps against the current operator's operands, of which the last are its `outs`, and
 * finds the loops' sizes. The other functions require that this has not failed. */
mlir_nest mlir_open_nest(mlir_converter *converter, const mlir_map *maps);
/* A value of the body at the current step, if loops are being unrolled. */
fus_value_id mlir_at_step(mlir_converter *converter, mlir_loops loops, fus_value_id x);
mlir_known mlir_loop_index(mlir_converter *converter, mlir_loops loops, int loop);
mlir_known mlir_read(mlir_converter *converter, const mlir_nest *nest, uint32_t operand);
/* The loops that an output does not follow, and so is reduced along. */
fus_axes mlir_reduced_loops(const mlir_nest *nest, uint32_t output);
void mlir_with_axes(mlir_converter *converter, fus_axes axes);

typedef struct {
    const char *combiner; /* As ops/mlir/combiner.h names it. */
    fus_value_id terms;
    fus_value_id start, factor; /* Either may be no value. A factor multiplies each term. */
} mlir_folding;

/* Combines the terms along the loops that an output is reduced along. */
fus_value_id mlir_fold(mlir_converter *converter, const mlir_nest *nest, uint32_t output,
                       mlir_folding fold);
/* Sets a result from a value of the body. */
void mlir_write(mlir_converter *converter, const mlir_nest *nest, uint32_t output, fus_value_id x);

/* body.c. Converts the operator's region as the body of the nest, and sets the results. */
void mlir_convert_body(mlir_converter *converter, const mlir_nest *nest);
