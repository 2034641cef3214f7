/* Graphs compiled for CUDA: one for each schedule and library call, then seeded random ones.
 * FUS_SEEDS=100-199 takes those seeds alone, and FUSILE_TEST_ALL=1 takes many, large ones too. */
#pragma once

#include "cases.h"
#include "runtime/plan.h"
#include "support/random_graph.h"
#include "support/test.h"
#include "target/cuda/runtime/executable.h"

enum { SKIPPED = 77 }; /* The exit status of a test program that lacks what it needs. */

typedef struct {
    const cuda_case *chosen; /* NULL for a random graph. */
    uint64_t seed;

    fus_options options;
    fus_store *store;
    fus_plan *plan;
    generator maker;
} trial;

/* Gives the trial a compiled plan, whose kernels take this candidate among their schedules. */
void start_trial(trial *run, uint32_t candidate);
void end_trial(trial *run);
/* Runs a test on every trial, which is its state, and gives the exit status. */
int run_trials(CMUnitTestFunction test, uint64_t seeds);
