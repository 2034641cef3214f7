/* Fitting a machine's figures to measurements. */
#pragma once

#include "target/cpu/cost/cost.h"

typedef struct {
    const fus_tiling *tiling;
    double time; /* In nanoseconds. */
    int kernel;  /* Samples of one kernel have the same number, and are adjacent. */
} fus_sample;

/* The machine near `start` on which the model best predicts the times, and above all the ratios
 * between tilings of one kernel. There is at least one sample. */
fus_machine fus_fit_machine(const fus_sample *samples, int count, const fus_machine *start,
                            fus_arena *arena);
