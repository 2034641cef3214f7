/* The option `precision`: which float32 operators first round their factors to bfloat16. That is a
 * cast in the graph, so it means the same on every target, and the contraction finds narrow factors
 * as it would in a model of bfloat16. */
#pragma once

typedef enum {
    FUS_IN_MATRIX_PRODUCTS = 1,
    FUS_IN_CONVOLUTIONS = 2,
} fus_rounded_factors;
