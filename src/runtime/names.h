/* For callers that give inputs by name. A mistake is answered with the names that the model has. */
#pragma once

#include "base/status.h"

fus_status fus_find_input(const fus_model *model, const char *name, size_t *index,
                          fus_error *error);
/* Fails if an input that is not optional has FUS_NO_DTYPE. */
fus_status fus_require_inputs(const fus_model *model, const fus_tensor *inputs, fus_error *error);
