/* The part of the interpreter that is built for each instruction set, as routines are. */
#pragma once

#include "target/cpu/interpreter/program.h"
#include "target/cpu/routines/routines.h"

void FUS_PER_ISA(fus_interpret_map)(const fus_tile *tile);
