/* Reading the body of a model. The program is flat: a call of one of the model's functions is
 * replaced by the function's nodes, and an If by the nodes of both branches, under guards. */
#pragma once

#include "frontend/onnx/tensor.h"

/* Adds the initializers and nodes of the model's graph, with their tensors only promised.
 * `allocator` serves for parsing branches. */
fus_status fus_read_onnx_nodes(fus_program *program, const Fus__Onnx__Model *model,
                               ProtobufCAllocator *allocator, fus_error *error);
