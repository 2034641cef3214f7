/* ONNX's tensors, wherever their elements are kept. */
#pragma once

#include "onnx/schema.pb-c.h"
#include "ops/program.h"

/* `model_path` may be NULL. A dtype that Fusile lacks is noted, and gives an empty literal. */
fus_status fus_read_tensor(fus_program *program, const Fus__Onnx__Tensor *tensor,
                           const char *model_path, fus_literal *literal, fus_error *error);
