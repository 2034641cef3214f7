/* Lowering in stages, for a program in which data decides a size or a branch.
 *
 * A lowering that needs such a value asks a question, and the graph ends there. Its first output is
 * the answer. The others carry over what was computed on the way and is needed again. Once that
 * graph has run, the program is lowered again from its start. It comes to the same nodes, finds the
 * answer, and goes on; what earlier stages gave then becomes inputs, after the program's own.
 *
 * An answer that is a size may be open, like a dimension of an input. Each stage has its own
 * families, so two may build one value from different nodes. They therefore know a result by a
 * *name*, which says what it is in the program's terms: this value, in this trip of its loop.
 */
#pragma once

#include "program/names.h"
#include "program/program.h"

/* What the graph of a stage was built for. It lives in the graph's arena. */
typedef struct {
    FUS_LIST(fus_hash) results; /* The names of its outputs; none if it is the last stage. */
    const fus_origin *asker;
    bool asks_size;
} fus_stage;

typedef struct {
    const fus_stage *stage;
    const void *answer;
    int64_t size; /* The answer, if that was asked as a size. */
} fus_past_stage;

/* The stages that have run. */
typedef struct {
    fus_past_stage *stages;
    int count;
} fus_history;

/* As fus_lower, but builds the stage that follows the history. With no history, there is one. */
fus_status fus_lower_stage(const fus_program *program, const fus_tensor *inputs,
                           const fus_history *history, fus_graph *graph, fus_stage *stage);

/* For lowerings: */

typedef struct {
    const fus_history *history; /* NULL if there are no stages. */
    fus_names names;
    fus_table stages_by_question; /* By its name, and once it is answered, by its node too. */
    uint32_t requirements_passed; /* By the stages that gave those answers. */
    fus_ref question;
    fus_hash question_name;
    bool asks_size;
    const fus_call *resumption; /* The first node that is yet to be lowered, or is lowered again. */

    /* For program/body.h: */
    int open_loops;
    uint32_t requirements_outside; /* Of those loops. */
    uint32_t loop_to_unroll;       /* Its number, once one of them has to be given up. */
    uint32_t first_unrolled;       /* The first node of a loop that is being unrolled, or 0. */
} fus_staging;

/* Whether x depends on data that kernels must compute. If not, asking just works it out. */
bool fus_takes_a_stage(fus_lowering *node, fus_ref x);
/* The dense elements of x. NULL if the lowering must stop: the graph then reads as failed. */
const void *fus_ask(fus_lowering *node, fus_ref x);
/* The same for one i64, which may then be open. 0 if the lowering must stop. */
int64_t fus_ask_size(fus_lowering *node, fus_ref x);
/* Fails the attempt at the innermost loop whose trips change x. */
void fus_demand_unrolling(fus_lowering *node, fus_ref x);
/* Completes the graph, once it has its outputs or its question. */
void fus_end_stage(const fus_lowering *state, fus_stage *stage);
