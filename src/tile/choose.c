#include "tile/choose.h"

#include "base/integer.h"
#include "tile/schedules.h"

#include <math.h>

/* The model takes threads to be awake. One that sleeps costs its waker about this many
 * nanoseconds, so none is given less work than that. */
#define LEAST_SHARE 2500.0

/* From the most threads down, halves them for as long as that pays. */
static void choose_threads(fus_candidate *candidate, int64_t most, const fus_machine *machine)
{
    fus_tiling trial = candidate->tiling;
    double previous = INFINITY;
    most = fus_min(most, fus_tile_count(&trial, fus_parallel_axes(trial.kernel)));
    for (trial.schedule.threads = (int)most; trial.schedule.threads > 1;
         trial.schedule.threads /= 2) {
        fus_cost cost = fus_price(&trial, machine);
        if (cost.time >= previous)
            break;
        if (cost.time < candidate->cost.time)
            *candidate = (fus_candidate){trial, cost};
        previous = cost.time;
    }
}

fus_candidates fus_rank_tilings(const fus_fusion *fusion, const fus_kernel *kernel,
                                const fus_tile_target *target, fus_arena *arena)
{
    fus_schedules schedules =
        fus_list_schedules(kernel, &target->unit, target->machine, target->threads, arena);
    fus_candidate *ranked = FUS_NEW(arena, fus_candidate, schedules.count);
    double shares = target->threads;
    for (uint32_t s = 0; s < schedules.count; s++) {
        ranked[s].tiling =
            (fus_tiling){fusion, kernel, target->unit, .schedule = schedules.items[s]};
        fus_arrange_steps(&ranked[s].tiling, arena);
        ranked[s].cost = fus_price(&ranked[s].tiling, target->machine);
        shares = fmin(shares, ranked[s].cost.time / LEAST_SHARE);
    }
    for (uint32_t s = 0; s < schedules.count; s++) {
        fus_candidate candidate = ranked[s];
        choose_threads(&candidate, (int64_t)shares, target->machine);
        uint32_t at = s;
        for (; at > 0 && ranked[at - 1].cost.time > candidate.cost.time; at--)
            ranked[at] = ranked[at - 1];
        ranked[at] = candidate;
    }
    return (fus_candidates){ranked, schedules.count, schedules.count};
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
    *c->best = ranked.items[c->target->candidate % fus_max(ranked.count, 1)];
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
