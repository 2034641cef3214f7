/* What the tools that explain and check a model need of a context. */
#pragma once

#include "api/model.h"
#include "runtime/plan.h"

fus_model *fus_context_model(const fus_context *context);

/* Checks the inputs and gives their plan, without calling the C compiler. The plan is good until
 * the context is freed or given other inputs. */
fus_status fus_context_plan(fus_context *context, const fus_tensor *inputs, const fus_plan **plan,
                            fus_error *error);
