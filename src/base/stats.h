/* The totals that fus_stat_total reports. */
#pragma once

#include <fusile/fusile.h>

/* clang-format off */
#define FUS_STATS(X) /* id, name in reports */  \
    X(KERNELS_COMPILED, "kernels_compiled") \
    X(KERNELS_RUN,      "kernels_run")      \
    X(INTERPRETED_OPS,  "interpreted_ops")  \
    X(PLANS_BUILT,      "plans_built")
/* clang-format on */

void fus_stat_add(fus_stat stat, uint64_t amount);
