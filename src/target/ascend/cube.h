/* Tile programs for the cube: result = x times filter, with bias, scale0 and relu on the way out.
 */
#pragma once

#include "target/ascend/module.h"

/* A cube kernel takes these pointers, in this order, whichever of them it uses. */
typedef enum {
    ASCEND_X,
    ASCEND_FILTER,
    ASCEND_BIAS,
    ASCEND_OFFSET_W,
    ASCEND_SCALE0,
    ASCEND_Y,
    ASCEND_SLOT_COUNT
} ascend_slot;

/* x is [m, k], the filter [k, n] and y [m, n]. A bias or scale is one row of n. */
typedef struct {
    uint32_t buffer;  /* FUS_ABSENT if the slot is empty. */
    fus_affine start; /* Along the batch axes. */
    int64_t stride;   /* From row to row, or from column to column if it goes down. */
    bool goes_down;   /* Its columns are contiguous. */
} ascend_matrix;

typedef struct {
    fus_shape space;
    fus_axes batch;
    int64_t m, n, k;
    ascend_matrix slots[ASCEND_SLOT_COUNT];
    bool has_relu;
} ascend_product;

/* Builds the program, with flags but without barriers, in an empty one. Returns whether it fits. */
bool ascend_build_cube(const ascend_module *module, const ascend_product *product,
                       const ascend_tiling *tiling, ascend_program *program);
/* The tiling that the cost model likes best for the example, if any fits. It is the same on every
 * run. */
bool ascend_solve_cube(const ascend_module *module, const ascend_product *open,
                       ascend_tiling *tiling);
