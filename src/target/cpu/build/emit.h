/* C source for a map step. The emitter decides nothing, and prints no size: the text depends only
 * on the step's statements, and on how lanes lie in each operand. */
#pragma once

#include "target/cpu/schedule/tiling.h"

/* Defines the function FUS_STEP, which needs fus_kernel_prelude() before it. */
void fus_emit_step(const fus_step *step, fus_writer *writer);
