/* How the two factors of a contraction reach its micro-kernel. `rows` and `columns` are the axes of
 * the register block. Each function opens `stage`, and puts into it whatever copying it needs. */
#pragma once

#include "tile/stage.h"

/* The factor whose elements are broadcast. It is read in place, with any two strides, if it can be.
 */
fus_slot fus_row_factor(fus_stager *stager, fus_stage *stage, uint32_t value, fus_axes rows,
                        fus_axes columns);

/* The factor that fills the lanes. It is packed once if it is a constant, and else copied tile by
 * tile, unless too few rows would use the copy. */
fus_slot fus_column_factor(fus_stager *stager, fus_stage *stage, uint32_t value, fus_axes rows,
                           fus_axes columns);
