/* Follows a tile program as a core's scalar unit does, and hands on what that would issue.
 *
 * The three cores of a mixed program take turns. Each runs on until it has to wait for another. */
#pragma once

#include "target/ascend/program.h"

typedef struct ascend_walk ascend_walk;

/* Called for each instruction of a pipe, flags and barriers included. */
typedef fus_status ascend_visitor(void *job, const ascend_walk *walk,
                                  const ascend_instruction *instruction, fus_error *error);

struct ascend_walk {
    const ascend_program *program;
    int64_t core, cores;
    /* If not 0, a loop runs only so many rounds and then its last, unless it fills slots. */
    int64_t leading_rounds;
    ascend_visitor *visit;
    void *job;
    const int64_t *sizes; /* As fus_size_in takes them. While a family is planned, NULL. */
    bool goes_straight; /* Through a mixed program once, as its cube and then its first vector core.
                         */

    /* During the walk: */
    int sub_block;
    int64_t *values; /* Of the variables, by expression. */
    double weight;   /* How many rounds this one stands for. */
};

/* Stops at the visitor's first failure, or at a deadlock between cores. Runs under a guard. */
fus_status ascend_run_walk(ascend_walk walk, fus_arena *arena, fus_error *error);

static inline int64_t ascend_size_at(const ascend_walk *walk, int64_t size)
{
    return fus_estimate(fus_size_in(walk->sizes, size));
}

int64_t ascend_value_of(const ascend_walk *walk, ascend_scalar scalar);
/* The address of the operand's slot in its memory. A piece lies further on. */
int64_t ascend_address_of(const ascend_walk *walk, const ascend_operand *operand);
int64_t ascend_tile_count(const ascend_program *program);

/* A bit for each vector core that a flag between cores is set for, or awaited from. */
static inline unsigned ascend_peers_of(const ascend_walk *walk, const ascend_instruction *flag)
{
    const ascend_pipe own = flag->op == ASCEND_SET_FLAG ? flag->from : flag->to;
    return own >= ASCEND_CUBE_MTE2 ? (1U << ASCEND_SUB_BLOCKS) - 1 : 1U << walk->sub_block;
}
