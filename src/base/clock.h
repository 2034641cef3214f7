/* A clock for durations. */
#pragma once

#include <stdint.h>
#include <time.h>

static inline int64_t fus_nanoseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

static inline double fus_seconds(void)
{
    return 1e-9 * (double)fus_nanoseconds();
}
