/* The inputs and outputs that a model declares. A sequence or an optional value, x, becomes two
 * ports: see ops/onnx/containers.c. They are "x:elements", and "x:sequence", "x:optional" or
 * "x:optional_sequence" for its layout. */
#pragma once

#include "frontend/onnx/tensor.h"

/* Adds the outputs and then the inputs. Drops the nodes that no output needs, and gives for each
 * value whether it is still used. */
fus_status fus_read_onnx_ports(fus_program *program, const Fus__Onnx__Graph *graph,
                               const bool **is_used, fus_error *error);
