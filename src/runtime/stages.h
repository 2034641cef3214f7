/* The plans that one run goes through. Most models have one. Where data decides a size or a branch,
 * an earlier stage computes that value, which then picks the next plan: see program/stage.h. */
#pragma once

#include "runtime/plan_cache.h"

/* Starts as {0}. It keeps its plans and memory, so a run like the last takes no lock and allocates
 * nothing. */
typedef struct {
    /* One of each for every stage that any run has come to. The latest run came to `count`. */
    fus_cached_plan **plans;
    fus_elastic_buffer *results;
    fus_past_stage *past;
    int count, capacity;

    fus_cached_plan *whole;
    void **addresses; /* The inputs of any stage: the model's, then each earlier stage's outputs. */
    size_t address_capacity;
} fus_stages;

/* Checks the inputs, runs each stage but the last, and finds the plan of that one. The key
 * has no history or hashes yet. */
fus_status fus_reach_last_stage(fus_stages *stages, fus_model *model, fus_plan_key key,
                                fus_workspace *workspace, fus_error *error);
/* Builds a plan, and gives the model the warning that it calls for, if any. */
fus_status fus_build_stage(fus_model *model, fus_plan *plan, fus_error *error);
/* Finishes the plans of the latest run, likewise. */
fus_status fus_finish_stages(const fus_stages *stages, fus_model *model, fus_error *error);
/* One plan for the whole model, without running any. What stages would compute, the interpreter
 * does, and the plan is tied to the inputs that it comes from. */
fus_status fus_find_whole_plan(fus_stages *stages, fus_model *model, const fus_tensor *inputs,
                               fus_plan **plan, fus_error *error);
void fus_release_stages(fus_stages *stages, fus_model *model);

static inline const fus_cached_plan *fus_last_stage(const fus_stages *stages)
{
    return stages->plans[stages->count - 1];
}

static inline const void *const *fus_stage_inputs(const fus_stages *stages)
{
    return (const void *const *)stages->addresses;
}
