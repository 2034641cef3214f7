/* Checks on the caller's tensors. A message names the port, what was found and what was expected.
 * These need no guard. */
#pragma once

#include "runtime/model.h"

/* Of a valid input. */
fus_descriptor fus_describe_input(const fus_target *target, const fus_tensor *tensor);

fus_status fus_validate_inputs(const fus_model *model, const fus_tensor *inputs, fus_error *error);
fus_status fus_validate_input(const fus_model *model, size_t index, const fus_tensor *input,
                              fus_error *error);
/* Adds to a failure to plan for valid inputs that dimensions of one name differ, if any do. */
void fus_note_disagreement(const fus_model *model, const fus_tensor *inputs, fus_error *error);
/* Those whose memory the caller supplies must be as the plan gives them, and overlap nothing
 * but their homes. */
fus_status fus_validate_outputs(const fus_plan *plan, const fus_tensor *inputs,
                                const fus_tensor *outputs, fus_error *error);
