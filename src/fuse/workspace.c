#include "fuse/workspace.h"

#include "base/integer.h"

enum { ALIGNMENT = 64 };
#define TOO_LARGE (INT64_MAX / 2)

typedef struct {
    int64_t start, end;
} gap;

typedef struct {
    fus_arena *arena;
    FUS_LIST(gap) gaps; /* In order, and never adjacent. The last is all memory above the top. */
    int64_t peak;
} allocator;

static int64_t take(allocator *a, int64_t bytes)
{
    /* The lowest gap that fits, so that a few addresses are reused and stay in cache. */
    gap *best = &a->gaps.items[a->gaps.count - 1];
    for (gap *g = a->gaps.items; g < best; g++)
        if (g->end - g->start >= bytes) {
            best = g;
            break;
        }
    int64_t start = best->start;
    best->start = fus_min(start + bytes, TOO_LARGE);
    a->peak = fus_max(a->peak, best->start);
    return start;
}

static void give_back(allocator *a, gap freed)
{
    FUS_PUSH(a->arena, a->gaps, freed);
    gap *gaps = a->gaps.items;
    for (uint32_t g = a->gaps.count - 1; g > 0 && gaps[g - 1].start > freed.start; g--) {
        gaps[g] = gaps[g - 1];
        gaps[g - 1] = freed;
    }
    uint32_t kept = 0;
    for (uint32_t g = 0; g < a->gaps.count; g++) {
        if (kept > 0 && gaps[kept - 1].end >= gaps[g].start)
            gaps[kept - 1].end = fus_max(gaps[kept - 1].end, gaps[g].end);
        else if (gaps[g].end > gaps[g].start)
            gaps[kept++] = gaps[g];
    }
    a->gaps.count = kept;
}

/* The workspace buffer that a statement touches, or FUS_ABSENT. */
static uint32_t touched(const fus_fusion *fusion, const fus_statement *statement)
{
    bool is_memory = fus_reads_memory(statement) || fus_writes_memory(statement);
    return is_memory && fusion->buffers.items[statement->access.buffer].storage == FUS_IN_WORKSPACE
               ? statement->access.buffer
               : FUS_ABSENT;
}

static int64_t bytes_of(const fus_fusion *fusion, uint32_t buffer)
{
    return fus_round_up(fus_node_bytes(fus_at(fusion->graph, fusion->buffers.items[buffer].node)),
                        ALIGNMENT);
}

/* For each buffer, how many statements touch it, and one more if the run checks it. */
static uint32_t *count_touches(const fus_fusion *fusion, fus_arena *arena)
{
    uint32_t *touches = FUS_NEW(arena, uint32_t, fusion->buffers.count);
    for (uint32_t b = 0; b < fusion->buffers.count; b++)
        touches[b] = fusion->buffers.items[b].reason == FUS_IS_CHECKED;
    for (uint32_t k = 0; k < fusion->kernels.count; k++) {
        const fus_body *body = &fusion->kernels.items[k].body;
        for (uint32_t s = 0; s < body->count; s++)
            if (touched(fusion, &body->items[s]) != FUS_ABSENT)
                touches[body->items[s].access.buffer]++;
    }
    return touches;
}

fus_placement fus_place_buffers(const fus_fusion *fusion, fus_arena *arena)
{
    uint32_t *touches_left = count_touches(fusion, arena);
    int64_t *offsets = FUS_NEW(arena, int64_t, fusion->buffers.count);
    bool *is_placed = FUS_NEW(arena, bool, fusion->buffers.count);
    allocator a = {.arena = arena};
    FUS_PUSH(arena, a.gaps, (gap){0, INT64_MAX});
    for (uint32_t k = 0; k < fusion->kernels.count; k++) {
        const fus_body *body = &fusion->kernels.items[k].body;
        for (uint32_t s = 0; s < body->count; s++) {
            uint32_t b = touched(fusion, &body->items[s]);
            if (b != FUS_ABSENT && !is_placed[b]) {
                offsets[b] = take(&a, bytes_of(fusion, b));
                is_placed[b] = true;
            }
        }
        for (uint32_t s = 0; s < body->count; s++) {
            uint32_t b = touched(fusion, &body->items[s]);
            if (b != FUS_ABSENT && --touches_left[b] == 0)
                give_back(&a, (gap){offsets[b], offsets[b] + bytes_of(fusion, b)});
        }
    }
    return (fus_placement){offsets, a.peak};
}
