/* The CPU's part in `explain`. */
#pragma once

#include "target/cpu/compile.h"
#include "target/report.h"

fus_report fus_cpu_report(const fus_plan *plan);
fus_status fus_cpu_measure(const fus_plan *plan, const void *const *inputs, void *const *outputs,
                           fus_workspace *workspace, fus_arena *arena, const double **times,
                           fus_error *error);

/* Such as "rows, tiles of 4 x 1024, 2 threads". */
const char *fus_describe_tiling(const fus_tiling *tiling, fus_arena *arena);
/* The kernel's candidates, cheapest first: the first is the one that runs. In a chain, they are
 * those for one band. */
fus_candidates fus_candidates_of(const fus_cpu_executable *executable, uint32_t kernel,
                                 fus_arena *arena);
