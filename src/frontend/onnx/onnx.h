/* The ONNX reader. */
#pragma once

#include "frontend/source.h"
#include "program/program.h"

/* Adds the model to an empty program, under a guard, and leaves it to be finished. Weights are
 * copied once, into the program's arena. */
fus_status fus_read_onnx(const fus_source *source, fus_program *program, fus_error *error);
/* Reads a lone TensorProto from source->bytes, under a guard. The name and the elements live in
 * the arena of `holder`, which also lists any file of external data. */
fus_status fus_read_onnx_tensor(const fus_source *source, fus_program *holder, const char **name,
                                fus_tensor *tensor, fus_error *error);
