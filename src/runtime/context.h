/* A context: one caller's hold on a model's plans, and the memory of its runs. */
#pragma once

#include "ir/home.h"
#include "runtime/model.h"
#include "runtime/stages.h"

struct fus_context {
    fus_model *model;
    fus_stages stages;
    fus_workspace workspace;
    fus_tensor *seeded; /* If the program has a seed: room for all its inputs. */
    uint64_t seed;      /* Of the last run. */
    fus_home *homes;    /* For each output of the run at hand. */
    bool spares_homes; /* For the caller to set: a run that bad data could spoil them in is refused.
                        */
    bool has_spoiled_homes; /* The last run failed, maybe with some of them partly updated. */
    void *results[];        /* The addresses of the outputs. */
};

/* Refuses a target that only simulates. The options are resolved. */
fus_status fus_require_runnable(const fus_options *options, fus_error *error);

/* Refuses NULL for either, unless the model has no inputs. */
fus_status fus_check_context(const fus_context *context, const fus_tensor *inputs,
                             fus_error *error);

/* The caller's inputs, which are not NULL unless there are none, and then any seed. */
const fus_tensor *fus_with_seed(fus_context *context, const fus_tensor *inputs);

/* These check the inputs. What they give is good until the context is freed or used again. */

/* The plan of the whole model, as fus_find_whole_plan gives it. No C compiler is called. */
fus_status fus_context_plan(fus_context *context, const fus_tensor *inputs, fus_plan **plan,
                            fus_error *error);
/* The plans that a run goes through. All but the last are built, and have been run. Whoever
 * reads their graphs needs them exact. */
fus_status fus_context_stages(fus_context *context, const fus_tensor *inputs, bool is_exact,
                              const fus_stages **stages, fus_error *error);

/* The two halves of a run. The first plans, with the context's homes if it has any, checks the
 * outputs, and takes their addresses as its results. The second allocates those that are still
 * NULL, and describes them to the caller. */
fus_status fus_ready_run(fus_context *context, const fus_tensor *inputs, bool has_homes,
                         const fus_tensor *outputs, fus_error *error);
fus_status fus_finish_run(fus_context *context, fus_tensor *outputs, fus_error *error);

/* As fus_prepare. */
fus_status fus_prepare_run(fus_context *context, const fus_tensor *inputs, fus_tensor *outputs,
                           fus_error *error);
