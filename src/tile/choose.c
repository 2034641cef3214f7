#include "tile/choose.h"

#include "base/integer.h"
#include "tile/schedules.h"

/* Doubles the threads for as long as that pays. */
static void choose_threads(fus_candidate *candidate, const fus_tile_target *target)
{
    fus_tiling *tiling = &candidate->tiling;
    int64_t most =
        fus_min(target->threads, fus_tile_count(tiling, fus_parallel_axes(tiling->kernel)));
    candidate->cost = fus_price(tiling, target->machine);
    for (fus_tiling trial = *tiling; trial.schedule.threads < most;) {
        trial.schedule.threads = (int)fus_min(most, 2 * (int64_t)trial.schedule.threads);
        fus_cost cost = fus_price(&trial, target->machine);
        if (cost.time < candidate->cost.time)
            *candidate = (fus_candidate){trial, cost};
    }
}

fus_candidates fus_rank_tilings(const fus_fusion *fusion, const fus_kernel *kernel,
                                const fus_tile_target *target, fus_arena *arena)
{
    fus_schedules schedules =
        fus_list_schedules(kernel, &target->unit, target->machine, target->threads, arena);
    fus_candidates ranked = {FUS_NEW(arena, fus_candidate, schedules.count), 0, schedules.count};
    for (uint32_t s = 0; s < schedules.count; s++) {
        fus_candidate candidate = {
            .tiling = {fusion, kernel, target->unit, .schedule = schedules.items[s]}};
        fus_arrange_steps(&candidate.tiling, arena);
        choose_threads(&candidate, target);

        uint32_t at = ranked.count++;
        for (; at > 0 && ranked.items[at - 1].cost.time > candidate.cost.time; at--)
            ranked.items[at] = ranked.items[at - 1];
        ranked.items[at] = candidate;
    }
    return ranked;
}

typedef struct {
    const fus_fusion *fusion;
    const fus_kernel *kernel;
    const fus_tile_target *target;
    fus_arena scratch;
    fus_candidate *best;
} choice;

static fus_status choose(void *job, fus_error *error)
{
    (void)error;
    choice *c = job;
    fus_candidates ranked = fus_rank_tilings(c->fusion, c->kernel, c->target, &c->scratch);
    *c->best = ranked.items[c->target->candidate % ranked.count];
    return FUS_OK;
}

fus_status fus_choose_tiling(const fus_fusion *fusion, const fus_kernel *kernel,
                             const fus_tile_target *target, fus_arena *arena, fus_candidate *best,
                             fus_error *error)
{
    choice c = {fusion, kernel, target, .best = best};
    fus_status status = fus_guarded(choose, &c, error);
    fus_arena_release(&c.scratch);
    FUS_TRY(status);
    best->tiling = (fus_tiling){fusion, kernel, target->unit, .schedule = best->tiling.schedule};
    fus_arrange_steps(&best->tiling, arena);
    return FUS_OK;
}
