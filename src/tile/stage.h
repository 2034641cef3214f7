/* A stage is a map step under construction, with the routines that go before and after it.
 *
 * A stage is asked for values, and gathers the statements that give them. What an earlier stage has
 * computed is either computed again or, by adding a store to that stage, kept in scratch.
 */
#pragma once

#include "tile/loops.h"

typedef struct {
    fus_step step;
    fus_axes span;
} fus_draft;

typedef FUS_LIST(fus_draft) fus_drafts;

typedef struct {
    int order; /* Among the stages of its kernel. */
    fus_frame layout;
    fus_drafts before, after;
    fus_step map;
    uint32_t *local; /* By statement of the kernel: the statement of `map` with its value, or 0. */
} fus_stage;

/* What is known of the value of one statement of the kernel. */
typedef struct {
    int level;        /* How many reductions, one after another, lie behind it. */
    bool is_term;     /* It changes along the serial axes. */
    fus_stage *maker; /* The first stage to have it. */
    fus_slot home;    /* Where it is kept, if `place` is not FUS_AT_NO_PLACE. */
} fus_value_state;

typedef struct {
    fus_tiling *tiling;
    fus_arena *arena;
    fus_body body;
    fus_value_state *values;
    fus_stage *summaries; /* By level: the stage that works on the results of reductions. */
    uint32_t streamed;    /* The store that bypasses the cache, or 0. */
} fus_stager;

void fus_open_stage(fus_stager *stager, fus_stage *stage, int order, fus_frame layout);
/* Adds a routine; `slots` ends with one at FUS_AT_NO_PLACE, and the last before that is written. */
fus_step *fus_add_routine(fus_stager *stager, fus_drafts *drafts, fus_step_kind kind, fus_axes span,
                          const fus_slot *slots);

/* The slot that a load or store names. */
fus_slot fus_buffer_slot(const fus_statement *statement);
/* Has the stage leave a value in scratch, in the stage's layout. */
fus_slot fus_stage_value(fus_stager *stager, fus_stage *stage, uint32_t value);
/* Has the stage carry out a store statement. */
void fus_stage_store(fus_stager *stager, fus_stage *stage, uint32_t store);
/* Has the stage combine the operand of a reduce or scan statement into the slot `total`. */
void fus_stage_accumulation(fus_stager *stager, fus_stage *stage, uint32_t statement,
                            fus_slot total);
/* Appends the stage's steps to a pass. */
void fus_close_stage(fus_stager *stager, fus_stage *stage, fus_pass *pass);
