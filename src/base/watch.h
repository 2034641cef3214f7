/* Stopping a long run. Between kernels, a run now and then asks whoever watches this thread. */
#pragma once

#include "base/status.h"

#include <stdbool.h>

typedef struct fus_watch {
    bool (*wants_stop)(void *watcher); /* It may do anything, such as start a run. */
    void *watcher;

    int64_t due;                          /* When to ask next; starts as 0. */
    struct fus_watch *outer, **innermost; /* In a shared library, finding the latter is a call. */
} fus_watch;

void fus_begin_watch(fus_watch *watch);
void fus_end_watch(const fus_watch *watch);
/* Fails if the run is to stop. Most calls only read a coarse clock. */
fus_status fus_consult_watch(fus_error *error);
