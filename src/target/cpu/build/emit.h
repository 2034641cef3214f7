/* C source for a map step. The emitter decides nothing, and prints no size: the text depends only
 * on what fus_map_key does: the step's statements, and how lanes lie in each operand. */
#pragma once

#include "target/cpu/map.h"

/* Defines the function FUS_STEP, which needs fus_kernel_prelude() before it. */
const char *fus_map_source(const fus_step *step, fus_arena *arena);
