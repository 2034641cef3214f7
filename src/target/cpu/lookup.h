/* Which routine of the library serves a step. Exported models ask this too. */
#pragma once

#include "target/cpu/isa.h"
#include "target/cpu/schedule/tiling.h"

const fus_contraction *fus_contraction_for(const fus_isa *isa, fus_op combiner, fus_dtype dtype);
/* NULL for a step whose code is generated, or that needs instructions which the processor lacks. */
fus_step_function *fus_routine_for(const fus_isa *isa, const fus_step *step);
