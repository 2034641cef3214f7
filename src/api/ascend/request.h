/* The Ascend target's three commands, on a model and its inputs. All run under a guard. */
#pragma once

#include "api/model.h"
#include "base/folder.h"
#include "base/json.h"
#include "reference/judge.h"
#include "target/ascend/module.h"

typedef struct {
    fus_arena *arena;
    const fus_model *model;
    const fus_tensor *inputs; /* Dense. */
    ascend_settings settings;
} ascend_request;

/* Validates the inputs, and takes the rest of the settings from the model's options and hints. */
fus_status ascend_complete_request(ascend_request *request, fus_error *error);

/* As text if `json` is NULL. */
fus_status ascend_explain(const ascend_request *request, bool with_source, fus_writer *text,
                          fus_json *json, fus_error *error);
/* As fus_check, on the interpreter of tile programs. */
fus_status ascend_check(const ascend_request *request, fus_check_report *report, fus_error *error);
/* Sets *expected to what the reference makes of the inputs, or to NULL if that would take too long.
 */
fus_status ascend_export(const ascend_request *request, fus_export *export, fus_tensor **expected,
                         fus_error *error);

/* For the files here: */

/* The graph and its arena last only as long as the call. */
typedef fus_status ascend_graph_user(void *job, const fus_graph *graph, fus_error *error);
fus_status ascend_with_graph(const ascend_request *request, const fus_tensor *inputs,
                             ascend_graph_user *use, void *job, fus_error *error);

const void *const *ascend_input_pointers(const ascend_request *request);
/* Room for each output, full of rubbish. */
void **ascend_new_outputs(const fus_graph *graph, fus_arena *arena);

/* The same check of a graph. inputs[i] is the caller's pointer. */
fus_status ascend_check_graph(const fus_graph *graph, const ascend_settings *settings,
                              const void *const *inputs, fus_check_report *report,
                              fus_error *error);
