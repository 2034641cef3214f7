#include "base/watch.h"

#include "base/lock.h"

#include <time.h>

/* Too short for a person to notice. Asking may mean a wait of some milliseconds for Python's lock.
 */
enum { PERIOD_MILLISECONDS = 50 };

static _Thread_local fus_watch *innermost;

void fus_begin_watch(fus_watch *watch)
{
    watch->innermost = &innermost;
    watch->outer = innermost;
    innermost = watch;
}

void fus_end_watch(const fus_watch *watch)
{
    *watch->innermost = watch->outer;
}

static int64_t coarse_milliseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    return now.tv_sec * INT64_C(1000) + now.tv_nsec / 1000000;
}

fus_status fus_consult_watch(fus_error *error)
{
    fus_watch *watch = innermost;
    if (!watch)
        return FUS_OK;
    const int64_t now = coarse_milliseconds();
    if (!watch->due)
        watch->due = now + PERIOD_MILLISECONDS;
    if (now < watch->due || fus_holds_lock()) /* The watcher might wait for that lock. */
        return FUS_OK;
    watch->due = 0;
    return watch->wants_stop(watch->watcher) ? fus_fail(error, FUS_SYSTEM, "the run was stopped")
                                             : FUS_OK;
}
