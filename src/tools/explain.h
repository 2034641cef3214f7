/* What a model was compiled to, and why. */
#pragma once

#include "base/status.h"

/* See fus_explain. */
fus_status fus_explain_model(fus_context *context, const fus_tensor *inputs, unsigned flags,
                             char **text, fus_error *error);
