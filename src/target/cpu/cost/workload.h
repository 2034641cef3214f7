/* How much a step does, over the whole kernel. */
#pragma once

#include "target/cpu/schedule/tiling.h"

typedef struct {
    double calls, rows, points;
    double vectors;         /* Whole or not. */
    double partial_vectors; /* That end a row. */
    double spare_vectors;   /* That are left when the unrolled loop ends, the partial ones too. */
} fus_workload;

/* The axes over whose tiles the steps of a pass are repeated. */
static inline fus_axes fus_tiled_axes(const fus_tiling *tiling, const fus_pass *pass)
{
    const fus_kernel *kernel = tiling->kernel;
    return pass->is_serial ? fus_all_axes(&kernel->space) : fus_parallel_axes(kernel);
}

fus_workload fus_step_workload(const fus_tiling *tiling, const fus_pass *pass,
                               const fus_step *step);

/* How many loop rounds of `size` points it takes to walk `axes` as one, tile by tile. */
double fus_rounds(const fus_tiling *tiling, fus_axes axes, int64_t size);
