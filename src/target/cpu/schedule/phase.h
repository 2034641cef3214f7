/* A phase is a map step under construction, with the routines that go before and after it.
 *
 * A phase is asked for values, and gathers the statements that give them. What an earlier phase has
 * computed is either computed again or, by adding a store to that phase, kept in scratch.
 */
#pragma once

#include "target/cpu/schedule/loops.h"

typedef struct {
    fus_step step;
    fus_axes span;
} fus_draft;

typedef FUS_LIST(fus_draft) fus_drafts;

typedef struct {
    int order; /* Among the phases of its kernel. */
    fus_scratch_layout layout;
    fus_drafts before, after;
    fus_step map;
    bool is_kept;    /* So are all its steps. */
    uint32_t *local; /* By statement of the kernel: the statement of `map` with its value, or 0. */
} fus_phase;

/* What is known of the value of one statement of the kernel. */
typedef struct {
    int level;        /* How many reductions, one after another, lie behind it. */
    fus_axes axes;    /* Along which it, or anything behind it, changes. */
    bool is_term;     /* It changes along the serial axes. */
    fus_phase *maker; /* The first phase to have it. */
    fus_slot spill;   /* Where it is kept, if `place` is not FUS_AT_NO_PLACE. */
} fus_value_state;

typedef struct {
    fus_tiling *tiling;
    fus_arena *arena;
    fus_body body;
    fus_value_state *values;
    fus_phase *summaries; /* By level: the phase that works on the results of reductions. */
    uint32_t streamed;    /* The store that bypasses the cache, or 0. */
} fus_phaser;

void fus_open_phase(fus_phaser *phaser, fus_phase *phase, int order, fus_scratch_layout layout);
/* Adds a routine; `slots` ends with one at FUS_AT_NO_PLACE, and the last before that is written. */
fus_step *fus_add_routine(fus_phaser *phaser, fus_drafts *drafts, fus_step_kind kind, fus_axes span,
                          const fus_slot *slots);

/* The slot that a load or store names. */
fus_slot fus_buffer_slot(const fus_statement *statement);
/* Has the phase leave a value in scratch, in the phase's layout. */
fus_slot fus_spill_value(fus_phaser *phaser, fus_phase *phase, uint32_t value);
/* Has the phase carry out a store statement. */
void fus_add_store(fus_phaser *phaser, fus_phase *phase, uint32_t store);
/* Has the phase combine the operand of a reduce or scan statement into the slot `total`. */
void fus_add_accumulation(fus_phaser *phaser, fus_phase *phase, uint32_t statement, fus_slot total);
/* Appends the phase's steps to a pass. */
void fus_close_phase(fus_phaser *phaser, fus_phase *phase, fus_pass *pass);
