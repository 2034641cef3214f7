/* What the cost model knows of a machine. Times are in nanoseconds, on one core. */
#pragma once

#include "ir/op.h"

typedef enum { FUS_L1, FUS_L2, FUS_L3, FUS_MEMORY, FUS_LEVELS } fus_level;

typedef struct {
    double cache_bytes[FUS_MEMORY];                       /* L1 and L2 are each core's own. */
    double load_time[FUS_LEVELS], store_time[FUS_LEVELS]; /* For a byte. */
    double stream_time;                                   /* For a byte that bypasses the cache. */
    double simple_time;                                   /* For one simple vector instruction. */
    double multiply_time;                                 /* For a vector of a micro-kernel. */
    double call_time, row_time, kernel_time, wake_time;
} fus_machine;

/* A typical recent x86 core, with the host's cache sizes. */
fus_machine fus_default_machine(void);
