#include "base/stats.h"

#include <stdalign.h>
#include <stdatomic.h>

enum { STAT_COUNT = FUS_STAT_PLANS_BUILT + 1, TALLY_COUNT = 64 };

/* Threads count on separate cache lines, so that short runs do not fight over one. */
typedef struct {
    alignas(128) _Atomic uint64_t totals[STAT_COUNT];
} tally;

static tally tallies[TALLY_COUNT];

void fus_stat_add(fus_stat stat, uint64_t amount)
{
    static atomic_uint threads_seen;
    static _Thread_local tally *own;
    if (!own)
        own = &tallies[threads_seen++ % TALLY_COUNT];
    atomic_fetch_add_explicit(&own->totals[stat], amount, memory_order_relaxed);
}

uint64_t fus_stat_total(fus_stat stat)
{
    if ((unsigned)stat >= STAT_COUNT)
        return 0;
    uint64_t total = 0;
    for (int i = 0; i < TALLY_COUNT; i++)
        total += tallies[i].totals[stat];
    return total;
}
