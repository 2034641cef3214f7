/* Tile programs for the vector cores. */
#pragma once

#include "target/ascend/step.h"

/* Builds the program, with flags but without barriers, in an empty one. No value that the body's
 * stores need is lacking, and no load leaves its buffer. */
ascend_fit ascend_build_vector(const ascend_module *module, const ascend_body *body,
                               const ascend_tiling *tiling, ascend_program *program);

/* What a vector program may take of UB. */
int64_t ascend_ub_budget(const ascend_chip *chip, const ascend_program *program);

/* The vector cores' part of a program, while it is built. */
typedef struct {
    const ascend_module *module;
    ascend_program *program;
    ascend_ring incoming, outgoing;
    bool is_impossible;
} ascend_vector_cores;

/* Part of a space, known as the program runs. Along all other axes it is the one point `corner`. */
typedef struct {
    fus_axes axes; /* At least one. */
    int turn_axis; /* The one of them along which the two cores take turns. */
    ascend_scalar corner[FUS_MAX_RANK], end[FUS_MAX_RANK];
} ascend_box;

ascend_vector_cores ascend_open_vector_cores(const ascend_module *module, ascend_program *program);
/* Has the two vector cores of a block share out an elementwise body over a box. */
void ascend_cover_box(ascend_vector_cores *cores, const ascend_body *body,
                      const ascend_tiling *tiling, const ascend_box *box,
                      const ascend_slot_access *relay);
/* Gives the tiles their addresses. */
ascend_fit ascend_close_vector_cores(const ascend_vector_cores *cores);

/* Whether a tile of this size holds all the terms of the body's reductions. */
bool ascend_holds_all_terms(const ascend_body *body, const ascend_tiling *tiling);

/* The tiling that the cost model likes best for the example, if any fits. It is the same on every
 * run. */
bool ascend_solve_vector(const ascend_module *module, const ascend_body *open,
                         ascend_tiling *tiling);
/* The cycles of one tiling at its best number of blocks; infinite if it does not fit. */
double ascend_try_vector(const ascend_module *module, const ascend_body *body,
                         const ascend_tiling *tiling);
