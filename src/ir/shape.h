/* Shapes. Tensors are row-major. A dimension may be open, as ir/size.h describes. */
#pragma once

#include "ir/size.h"

/* No tensor has more elements, so that byte offsets and sums of a few of them cannot overflow. */
#define FUS_MAX_ELEMENTS (INT64_C(1) << 56)

typedef struct {
    int rank;
    int64_t dims[FUS_MAX_RANK];
} fus_shape;

/* A set of axes: bit i stands for axis i. */
typedef uint32_t fus_axes;

enum { FUS_NO_AXIS = -1 };

/* Whether the dimensions are non-negative and within FUS_MAX_ELEMENTS, alone and, unless one is
 * zero, together. The other functions require it. */
bool fus_shape_is_valid(const fus_shape *shape);
int64_t fus_elements(const fus_shape *shape);
bool fus_shape_equal(const fus_shape *a, const fus_shape *b);
bool fus_shape_varies(const fus_shape *shape);
fus_shape fus_estimate_shape(const fus_shape *shape);
/* As fus_size_in. */
fus_shape fus_shape_in(const int64_t *values, const fus_shape *shape);
/* The strides of a dense tensor, in elements; all zero if it is empty. */
void fus_dense_strides(const fus_shape *shape, int64_t strides[]);
/* "[2, 3]". The shape need not be valid. */
const char *fus_shape_text(fus_arena *arena, const fus_shape *shape);
