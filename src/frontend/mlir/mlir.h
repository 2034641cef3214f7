/* The reader of MLIR text at the tensor level: func, arith, math, tensor, linalg and hfusion. */
#pragma once

#include "frontend/source.h"
#include "program/program.h"

/* Whether the file's name, or else how its bytes start, says that it is MLIR. */
bool fus_is_mlir(const fus_source *source);

/* Fills and finishes the program, under a guard. A failure names its place in the file. */
fus_status fus_read_mlir(const fus_source *source, fus_program *program, fus_error *error);
