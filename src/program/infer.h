/* Inference for a program of one node, without data. Under a guard.
 *
 * `inputs` and `outputs` have an entry for each of the node's, and those of empty slots are left
 * alone. The program is changed, and cannot be finished afterwards.
 */
#pragma once

#include "program/program.h"

fus_status fus_infer_node_dtypes(fus_program *program, const fus_dtype *inputs, fus_dtype *outputs,
                                 fus_error *error);
/* Reads and writes only the ports' ranks and shapes. */
fus_status fus_infer_node_shapes(fus_program *program, const fus_port *inputs, fus_port *outputs,
                                 fus_error *error);
