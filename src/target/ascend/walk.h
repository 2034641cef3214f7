/* Follows a tile program as a core's scalar unit does, and hands on what that would issue. */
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

    /* During the walk: */
    int64_t *values; /* Of the variables, by expression. */
    double weight;   /* How many rounds this one stands for. */
};

/* Stops at the visitor's first failure. Runs under a guard. */
fus_status ascend_run_walk(ascend_walk walk, fus_arena *arena, fus_error *error);

static inline int64_t ascend_size_at(const ascend_walk *walk, int64_t size)
{
    return fus_estimate(fus_size_in(walk->sizes, size));
}

int64_t ascend_value_of(const ascend_walk *walk, ascend_scalar scalar);
/* The address of the operand's slot in its memory. */
int64_t ascend_address_of(const ascend_walk *walk, const ascend_operand *operand);
int64_t ascend_tile_count(const ascend_program *program);
