/* The part of the interpreter that is built for each instruction set, as routines are. */
#pragma once

#include "target/cpu/interpreter/program.h"
#include "target/cpu/routines/routines.h"

void FUS_PER_ISA(fus_interpret_map)(const fus_tile *tile);
/* `values` says where its result goes, too. */
void FUS_PER_ISA(fus_run_fold)(const fus_instruction *fold, const fus_strip *values,
                               const fus_strip_size *size);
