/* Between contraction.c, which turns a contraction kernel into launches, and operands.c, which
 * provides what the cube reads. */
#pragma once

#include "target/ascend/cube.h"

typedef struct {
    ascend_module *module;
    const fus_kernel *whole; /* As the fuser made it. */
    fus_kernel kernel;
    const ascend_convolution *convolution; /* Or NULL. */
    uint32_t contraction;                  /* The statement, whose factors are x and the filter. */
    fus_dtype dtype;                       /* That the cube multiplies. */
    fus_axes m, n, k;                      /* All other axes are the product's batch. */
    ascend_product product;
    bool reads_in_place, is_padded; /* Of x. */
} ascend_contraction;

/* The cube's rows and columns run along these axes. */
void ascend_set_sides(ascend_contraction *split, fus_axes m, fus_axes n);
/* Whether an access is a matrix with contiguous runs along `inner`, at most `longest` apart. */
bool ascend_view_as_matrix(const ascend_contraction *split, const fus_access *access,
                           fus_axes outer, fus_axes inner, int64_t longest, ascend_matrix *matrix);
/* x and the filter. It may move outer axes of the rows to the batch. */
fus_status ascend_provide_factors(ascend_contraction *split, fus_error *error);
/* The bias or the scale words, which are this statement, if any. */
fus_status ascend_provide_row(ascend_contraction *split, ascend_slot slot, uint32_t index,
                              fus_error *error);
