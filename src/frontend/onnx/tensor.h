/* ONNX's tensors, wherever their elements are kept. Each is first only promised, and read once it
 * is known to be used. */
#pragma once

#include "frontend/source.h"
#include "onnx/schema.pb-c.h"
#include "program/program.h"

/* A literal that is empty until fus_read_used_tensors. With `sparse`, `tensor` is its values. */
const fus_literal *fus_promise_tensor(fus_arena *arena, const Fus__Onnx__Tensor *tensor,
                                      const Fus__Onnx__SparseTensor *sparse);

/* Reads the literals of the nodes, the inputs and the used values, and forgets the rest. A dtype
 * that Fusile lacks is noted, and leaves its literal empty.
 * Requires: every literal of the program is a promised one. */
fus_status fus_read_used_tensors(fus_program *program, const bool *is_used,
                                 const fus_source *source, fus_error *error);

/* Reads a tensor that is no part of a model, at once, into the form that an input has. */
fus_status fus_read_lone_tensor(fus_program *holder, const Fus__Onnx__Tensor *from,
                                const fus_source *source, fus_tensor *tensor, fus_error *error);
