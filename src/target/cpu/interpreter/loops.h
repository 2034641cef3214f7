/* The part of the interpreter that is built for each instruction set, as routines are. */
#pragma once

#include "target/cpu/interpreter/program.h"
#include "target/cpu/routines/routines.h"

void FUS_PER_ISA(fus_interpret_map)(const fus_tile *tile);
/* Runs a fold and those next after it, block by block. `values` says where their results go. */
void FUS_PER_ISA(fus_run_folds)(const fus_instruction *first, uint32_t count,
                                const fus_strip *values, const fus_strip_size *size);
