/* A step's time is its overhead, and the overlap of its work in the core with its traffic. */
#include "tile/cost.h"

#include "base/integer.h"
#include "tile/core.h"
#include "tile/traffic.h"

#include <math.h>

static double overlap(double a, double b, double exposure)
{
    return fmax(a, b) + exposure * fmin(a, b);
}

/* The pipes work side by side, but compete for the instructions that the core can issue. */
static double core_time(const double busy[FUS_PIPES])
{
    return busy[FUS_OVERHEAD] +
           sqrt(busy[FUS_LOADS] * busy[FUS_LOADS] + busy[FUS_ARITHMETIC] * busy[FUS_ARITHMETIC] +
                busy[FUS_STORES] * busy[FUS_STORES]);
}

static fus_cost price_step(const fus_tiling *tiling, const fus_pass *pass, const fus_step *step,
                           const fus_caches *caches, const fus_machine *machine)
{
    fus_volume work = fus_step_volume(tiling, pass, step);
    fus_cost cost = fus_price_core(tiling, step, &work, machine);
    fus_traffic traffic = fus_price_traffic(tiling, pass, step, &work, caches, machine);

    double near = traffic.time[FUS_L2] + traffic.time[FUS_L3];
    double far = traffic.time[FUS_MEMORY], exposure = machine->far_exposure;
    if (traffic.prefetch_time > 0)
        exposure = machine->prefetch_exposure;
    /* Threads queue for memory. */
    double queue = traffic.memory_bytes * machine->shared_time * tiling->schedule.threads;
    double memory = hypot(far, queue);

    double core = core_time(cost.busy) * (tiling->schedule.threads > 1 ? 1 + machine->crowding : 1);
    cost.time = overlap(overlap(core, near, machine->near_exposure), memory, exposure);
    cost.busy[FUS_LOADS] += near + memory - traffic.store_time;
    cost.busy[FUS_STORES] += traffic.store_time;
    cost.bytes = traffic.fresh_bytes;
    return cost;
}

/* The share of the kernel that falls to the busiest thread. */
static double busiest_share(const fus_tiling *tiling, const fus_machine *machine)
{
    fus_axes parallel = fus_parallel_axes(tiling->kernel);
    double threads = tiling->schedule.threads, tiles = (double)fus_tile_count(tiling, parallel);
    double whole_tile = (double)fus_tile_points(tiling, parallel) /
                        (double)fus_points(&tiling->kernel->space, parallel);
    double share = fmax(ceil(tiles / threads) / tiles, whole_tile);
    double task = 1 / fmin(tiles, threads * FUS_TASKS_PER_THREAD);
    return fmin(1, fmax(share, 1 / threads + machine->straggling * task));
}

fus_cost fus_price(const fus_tiling *tiling, const fus_machine *machine)
{
    fus_caches caches = fus_survey_caches(tiling, machine);
    fus_cost total = {0};
    for (uint32_t i = 0; i < tiling->passes.count; i++) {
        const fus_pass *pass = &tiling->passes.items[i];
        for (uint32_t s = 0; s < pass->steps.count; s++) {
            fus_cost cost = price_step(tiling, pass, &pass->steps.items[s], &caches, machine);
            total.time += cost.time;
            total.bytes += cost.bytes;
            total.operations += cost.operations;
            for (int pipe = 0; pipe < FUS_PIPES; pipe++)
                total.busy[pipe] += cost.busy[pipe];
        }
    }
    double start = machine->kernel_time + machine->wake_time * log2(tiling->schedule.threads);
    total.time = total.time * busiest_share(tiling, machine) + start;
    total.busy[FUS_OVERHEAD] += start;
    return total;
}

fus_pipe fus_limiting_pipe(const fus_cost *cost)
{
    fus_pipe limit = FUS_LOADS;
    for (int pipe = 0; pipe < FUS_PIPES; pipe++)
        if (cost->busy[pipe] > cost->busy[limit])
            limit = (fus_pipe)pipe;
    return limit;
}

const char *fus_pipe_name(fus_pipe pipe)
{
    static const char *const names[FUS_PIPES] = {"load", "compute", "store", "overhead"};
    return names[pipe];
}
