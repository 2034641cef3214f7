/* Multiplying dequantised operands as the integers that they were made from. The dequantisation is
 * then never read, and so never computed. */
#pragma once

#include "program/lowering.h"

/* The first two operands of a product: integers, and the size of a unit of their products. */
typedef struct {
    fus_ref data, weights; /* i32, less their zero points. */
    /* A scalar, or one for each position along the weights' kept axis. It is f64 if f32 might not
     * hold it. */
    fus_ref unit;
} fus_integer_factors;

/* Whether both are dequantised bytes whose products may be summed as integers. Each sum has `terms`
 * terms. Only the weights' scale may vary, and only along `kept_axis`, which may be FUS_NO_AXIS. */
bool fus_find_integer_factors(fus_lowering *node, int64_t terms, int kept_axis,
                              fus_integer_factors *factors);

/* The f32 values of integer sums. */
fus_ref fus_scale_sums(fus_graph *graph, fus_ref sums, fus_ref unit);

/* Whether the operand is the first result of ONNX's operator `op`, and if so that node. */
bool fus_find_producer(const fus_lowering *node, uint32_t slot, const char *op,
                       fus_lowering *producer);
