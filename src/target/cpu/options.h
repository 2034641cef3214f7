/* The options that only the CPU has. */
#pragma once

#include "target/cpu/cost/machine.h"
#include "target/cpu/isa.h"

#include <limits.h>

/* When the C compiler runs. */
typedef enum { FUS_COMPILE_BACKGROUND = 1, FUS_COMPILE_WAIT, FUS_COMPILE_NEVER } fus_compile_mode;

typedef struct {
    const fus_isa *isa;
    fus_compile_mode compile;
    char cc[PATH_MAX];
    fus_machine machine; /* The cost model's: the calibration in the cache, if any. */
    int compile_seconds; /* After which a C compiler is taken to hang. */
} fus_cpu_settings;
