/* The options that only the CPU has. */
#pragma once

#include "target/cpu/cost/machine.h"
#include "target/cpu/isa.h"

#include <limits.h>

typedef struct {
    const fus_isa *isa;
    char cc[PATH_MAX];
    fus_machine machine; /* The cost model's: the calibration in the cache, if any. */
    int compile_seconds; /* After which a C compiler is taken to hang. */
} fus_cpu_settings;
