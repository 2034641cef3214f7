/* The schedules that are worth pricing for a kernel. */
#pragma once

#include "target/cpu/cost/machine.h"
#include "target/cpu/schedule/tiling.h"

typedef FUS_LIST(fus_schedule) fus_schedules;

/* At least one, all distinct and feasible. Their thread counts are left to the cost model. */
fus_schedules fus_list_schedules(const fus_kernel *kernel, const fus_vector_unit *unit,
                                 const fus_machine *machine, int threads, fus_arena *arena);
