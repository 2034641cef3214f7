/* What it costs to bring a step's operands to L1, and its results back. */
#pragma once

#include "target/cpu/cost/caches.h"
#include "target/cpu/cost/workload.h"

typedef struct {
    double time[FUS_LEVELS]; /* Spent on what lies at each level, on all threads together. */
    double store_time;       /* The part of all that which is for results. */
    double ahead_time;       /* The part of that in memory which passes while any step runs. */
    double memory_bytes;
    double fresh_bytes; /* Of buffers, that no step has touched before. */
    bool prefetches;
} fus_traffic;

fus_traffic fus_price_traffic(const fus_tiling *tiling, const fus_pass *pass, const fus_step *step,
                              const fus_workload *work, const fus_caches *caches,
                              const fus_machine *machine);
