/* The life of a plan, in order. None of these needs a guard. */
#pragma once

#include "target/target.h"

/* Gives an empty graph, for the caller to build under a guard. The options are resolved. They and
 * the store outlive the plan. */
fus_status fus_plan_new(fus_store *store, const fus_options *options, fus_plan **plan,
                        fus_error *error);
/* Gives a member, for the caller to describe. The family is compiled, and outlives it. */
fus_status fus_plan_new_member(fus_plan *family, fus_plan **member, fus_error *error);
/* Reports the graph's failure, if it has one. */
fus_status fus_plan_compile(fus_plan *plan, fus_error *error);
/* Refuses a plan whose tensors cannot fit in memory. Threads may call it at once. After a success
 * it does nothing; after a failure it tries again. */
fus_status fus_plan_build(fus_plan *plan, fus_error *error);
/* The same, and then waits for the quickest code that it can get. A run needs none of that. */
fus_status fus_plan_finish(fus_plan *plan, fus_error *error);
/* inputs[i] and outputs[i] are the caller's pointers. */
fus_status fus_plan_run(const fus_plan *plan, const void *const *inputs, void *const *outputs,
                        fus_workspace *workspace, fus_error *error);
void fus_plan_free(fus_plan *plan);

void fus_workspace_release(fus_workspace *workspace);
