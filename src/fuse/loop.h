/* A loop, once it is fused: kernels that are run again and again, and copies around each trip. The
 * kernels themselves know nothing of it. */
#pragma once

#include "base/arena.h"

#include <stdbool.h>
#include <stdint.h>

/* Of `bytes`, between two buffers. */
typedef struct {
    uint32_t from, to;
    int64_t bytes;
} fus_handover;

typedef enum {
    FUS_SLICES,  /* Before a trip, from that trip's part of a buffer. */
    FUS_STACKS,  /* After it, to that trip's part. */
    FUS_CARRIES, /* After it, whole. No two are from one buffer, so both ends may trade places. */
    FUS_HANDOVER_KINDS,
} fus_handover_kind;

typedef struct {
    uint32_t first, end; /* Its kernels. There is at least one. */
    int64_t trips;
    bool is_conditional; /* It goes on while the bool that it carries first is true. */
    FUS_LIST(fus_handover) handovers[FUS_HANDOVER_KINDS];
} fus_loop;

static inline bool fus_loop_holds(const fus_loop *loop, uint32_t kernel)
{
    return kernel >= loop->first && kernel < loop->end;
}

#define FUS_EACH_HANDOVER(handover, loop, kind)                        \
    for (const fus_handover *handover = (loop)->handovers[kind].items; \
         handover != FUS_END((loop)->handovers[kind]); handover++)

/* In the order of their first kernels, each before those within it. */
typedef FUS_LIST(fus_loop) fus_loops;
