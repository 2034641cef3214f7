/* Tile programs for the vector cores. */
#pragma once

#include "target/ascend/module.h"
#include "target/ascend/values.h"

typedef enum {
    ASCEND_FITS,
    ASCEND_TOO_LARGE,
    ASCEND_IMPOSSIBLE, /* With these axes, at any size. */
} ascend_fit;

/* Builds the program, with flags but without barriers, in an empty one. No value that the body's
 * stores need is lacking, and no load leaves its buffer. */
ascend_fit ascend_build_vector(const ascend_module *module, const ascend_body *body,
                               const ascend_tiling *tiling, ascend_program *program);

/* What a vector program may take of UB. */
int64_t ascend_ub_budget(const ascend_chip *chip);

/* Whether a tile of this size holds all the terms of the body's reductions. */
bool ascend_holds_all_terms(const ascend_body *body, const ascend_tiling *tiling);

/* The tiling that the cost model likes best for the example, if any fits. It is the same on every
 * run. */
bool ascend_solve_vector(const ascend_module *module, const ascend_body *open,
                         ascend_tiling *tiling);
/* The cycles of one tiling at its best number of blocks; infinite if it does not fit. */
double ascend_try_vector(const ascend_module *module, const ascend_body *body,
                         const ascend_tiling *tiling);
