/* A step of a vector kernel: loads, then arithmetic, then stores, on one tile of the space.
 *
 * Only totals, carried values and what is hoisted out of a loop outlive a step. All else that it
 * needs, it loads and computes itself.
 */
#pragma once

#include "target/ascend/module.h"
#include "target/ascend/synchronise.h"
#include "target/ascend/values.h"

/* The axes of the tile along which a value varies. It takes one row or column for the others. */
typedef enum {
    ASCEND_POINT,
    ASCEND_ACROSS,
    ASCEND_DOWN,
    ASCEND_FULL,
} ascend_spread;

typedef ascend_operand ascend_spreads[ASCEND_FULL + 1];

/* Where a stage of a mixed kernel finds the buffer that it shares with the cube. */
typedef struct {
    uint32_t buffer;
    fus_affine at;               /* Its strides. */
    ascend_scalar start;         /* Of the slot at hand, */
    const ascend_scalar *corner; /* and the point of the space that lies there. */
} ascend_slot_access;

/* What the steps of a kernel share. */
typedef struct {
    const ascend_module *module;
    const ascend_body *body;
    const ascend_tiling *tiling;
    ascend_program *program;
    ascend_ring incoming, outgoing;

    ascend_scalar corner[FUS_MAX_RANK]; /* Of the tile at hand, */
    ascend_scalar rows, columns;        /* and its extents. */
    ascend_operand *totals;             /* By value, for what takes several steps. */
    ascend_spreads *hoisted;            /* By value, or NULL. */
    const ascend_slot_access *relay;    /* Or NULL. */
    bool is_impossible;                 /* The ISA cannot do something with these axes. */
} ascend_nest;

typedef struct {
    ascend_nest *nest;
    ascend_code loads, work, stores;
    ascend_spreads *made; /* By value. */
    uint32_t first_tile;  /* Of its own. */
} ascend_step;

ascend_step ascend_begin_step(ascend_nest *nest);
/* Sets a reduction's total to its identity; folds this tile's terms into it. */
void ascend_start_total(ascend_step *step, ascend_id reduction);
void ascend_add_to_total(ascend_step *step, ascend_id reduction);
/* Sets the carried values to their first; moves them on to the next point. */
void ascend_start_carries(ascend_step *step);
void ascend_advance_carries(ascend_step *step);
/* Works out for later steps what `user` takes of the values that do not vary along `axis`. */
void ascend_hoist_operands(ascend_step *step, ascend_id user, int axis, ascend_spreads *hoisted);
void ascend_add_store(ascend_step *step, uint32_t store);
/* Appends the step to the program, with its flags. */
void ascend_end_step(ascend_step *step);

/* Between step.c and transfer.c: */

ascend_spread ascend_spread_of(const ascend_nest *nest, fus_axes varies);
ascend_operand ascend_new_operand(ascend_step *step, fus_dtype dtype, ascend_spread spread);
/* A tile of a given capacity, whose valid extents the caller sets. */
ascend_operand ascend_new_tile(ascend_step *step, fus_dtype dtype, int64_t rows, int64_t columns);
/* The operand as rows, even if it is dense. */
ascend_operand ascend_as_rows(ascend_nest *nest, ascend_operand operand);
/* Appends to the step's arithmetic, and returns the result. */
ascend_operand ascend_work(ascend_step *step, ascend_instruction instruction);
/* `name` starts those of the parameters. */
ascend_operand ascend_load(ascend_step *step, const char *name, uint32_t buffer, fus_dtype dtype,
                           const fus_affine *at);
/* Whether a gather takes whole rows, by args[0], and not each element, by args[1]. */
bool ascend_gathers_rows(const ascend_nest *nest, const ascend_value *gathered);
/* `indices` have their own spread if it takes rows, and else the gather's. */
ascend_operand ascend_gather(ascend_step *step, const char *name, const ascend_value *gathered,
                             ascend_operand indices);
/* 0, 1, 2, ... along one axis of the tile. */
ascend_operand ascend_load_counting(ascend_step *step, ascend_spread spread);
void ascend_put(ascend_step *step, const char *name, ascend_operand value,
                const ascend_store *store);
