/* `fusile check`: does the compiled code keep the numerical contract on these inputs?
 *
 * A probe, the same graph with every computing node as an output, shows each primitive's operands
 * and result for the reference to judge. The ordinary fused kernels must then give the probe's
 * bits, since no result depends on fusion; where a target's sums follow its tiles, a float that
 * depends on one need only come close.
 *
 * A difference is not a failure: it is counted in the report. A run that rightly fails, such as on
 * an index out of range, is one, and so is having no C compiler.
 */
#pragma once

#include "reference/judge.h"
#include "runtime/plan.h"

#define FUS_MOST_CHECKED_STEPS 2e9

/* Refuses a graph on which the reference would take more steps. Runs under a guard. */
fus_status fus_check_work(const fus_graph *graph, fus_arena *arena, fus_error *error);

/* Room for each output, full of rubbish. */
void **fus_new_outputs(const fus_graph *graph, fus_arena *arena);

/* These two run under a guard. */
fus_status fus_check_model(fus_context *context, const fus_tensor *inputs, fus_arena *arena,
                           fus_check_report *report, fus_error *error);
/* As text if `json` is NULL. */
void fus_describe_check(const fus_model *model, const fus_check_report *report, fus_writer *text,
                        fus_json *json);

/* Checks a plan that is built; it adds to the report. inputs[i] is the caller's pointer. */
fus_status fus_check_plan(const fus_plan *plan, const void *const *inputs, fus_check_report *report,
                          fus_error *error);
