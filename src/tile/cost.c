#include "tile/cost.h"

#include "base/integer.h"

#include <math.h>

/* How much a step does, over the whole kernel. */
typedef struct {
    double calls, rows, vectors, points;
} volume;

typedef struct {
    const fus_tiling *tiling;
    const fus_machine *machine;
    fus_level tile_level, kernel_level; /* The caches that hold one tile, and all buffers. */
} pricer;

static double points(const fus_tiling *tiling, fus_axes axes)
{
    return (double)fus_points(&tiling->kernel->space, axes);
}

static volume volume_of(const fus_tiling *tiling, const fus_pass *pass, const fus_step *step)
{
    const fus_kernel *kernel = tiling->kernel;
    fus_axes tiled = pass->is_serial ? fus_all_axes(&kernel->space) : fus_parallel_axes(kernel);
    double repeats =
        (double)fus_tile_count(tiling, tiled & ~fus_step_axes(step)) * points(tiling, step->outer);
    double strips = (double)fus_tile_count(tiling, step->columns);
    double lines = repeats * points(tiling, step->rows | step->depth);
    double width = points(tiling, step->columns) / strips;
    return (volume){
        .calls = repeats * strips * (double)fus_tile_count(tiling, step->rows | step->depth),
        .rows = lines * strips,
        .vectors = lines * strips * ceil(width / tiling->unit.lanes),
        .points = lines * strips * width,
    };
}

static double slot_bytes(const fus_tiling *tiling, const fus_slot *slot)
{
    return points(tiling, fus_strided_axes(&slot->access.at)) * (double)fus_dtype_size(slot->dtype);
}

static fus_level level_holding(const pricer *p, double bytes_per_thread)
{
    const double *capacity = p->machine->cache_bytes;
    if (bytes_per_thread <= capacity[FUS_L2])
        return bytes_per_thread <= capacity[FUS_L1] ? FUS_L1 : FUS_L2;
    return bytes_per_thread * p->tiling->schedule.threads <= capacity[FUS_L3] ? FUS_L3 : FUS_MEMORY;
}

static void price_slot(const pricer *p, const fus_step *step, const fus_slot *slot,
                       const volume *work, fus_cost *cost)
{
    const fus_machine *machine = p->machine;
    const double *times = slot->is_written ? machine->store_time : machine->load_time;
    fus_axes still = fus_step_axes(step) & ~fus_strided_axes(&slot->access.at);
    double bytes = work->points * (double)fus_dtype_size(slot->dtype) / points(p->tiling, still) *
                   (double)fus_tile_count(p->tiling, still);
    double time = bytes * times[p->tile_level];
    if (slot->place != FUS_AT_SCRATCH) {
        double first = fmin(bytes, slot_bytes(p->tiling, slot));
        time = first * (slot->streams ? machine->stream_time : times[p->kernel_level]) +
               (bytes - first) * times[level_holding(p, first)];
        cost->bytes += first;
    }
    if (step->kind == FUS_STEP_MAP && slot->lanes == FUS_STRIDED)
        time += work->points * 4 * machine->simple_time;
    cost->busy[slot->is_written ? FUS_STORES : FUS_LOADS] += time;
}

static double map_instructions(const fus_step *step, const volume *work)
{
    double instructions = 0;
    for (uint32_t s = 1; s < step->body.count; s++) {
        const fus_statement *statement = &step->body.items[s];
        double each = fus_has_trait(statement->op, FUS_TRANSCENDENTAL) ? 24 : 1.5;
        const double times[] = {work->calls, work->rows, work->vectors};
        instructions += each * times[step->scopes[s]];
    }
    return instructions;
}

static fus_cost price_step(const pricer *p, const fus_pass *pass, const fus_step *step)
{
    const fus_machine *machine = p->machine;
    volume work = volume_of(p->tiling, pass, step);
    fus_cost cost = {.operations = work.points};
    for (uint32_t s = 0; s < step->slots.count; s++)
        if (step->slots.items[s].place != FUS_AT_NO_PLACE &&
            step->slots.items[s].lanes != FUS_AHEAD)
            price_slot(p, step, &step->slots.items[s], &work, &cost);

    cost.busy[FUS_OVERHEAD] = work.calls * machine->call_time;
    if (step->kind == FUS_STEP_MULTIPLY) {
        double rows = (double)fus_tile_points(p->tiling, step->rows);
        cost.busy[FUS_ARITHMETIC] = work.vectors * machine->multiply_time * (1 + 2 / rows);
    } else {
        double instructions =
            step->kind == FUS_STEP_MAP ? map_instructions(step, &work) : 5 * work.vectors;
        cost.busy[FUS_ARITHMETIC] = instructions * machine->simple_time;
        cost.busy[FUS_OVERHEAD] += work.rows * machine->row_time;
    }
    double transfer = cost.busy[FUS_LOADS] + cost.busy[FUS_STORES];
    cost.time = cost.busy[FUS_OVERHEAD] + hypot(transfer, cost.busy[FUS_ARITHMETIC]);
    return cost;
}

static void find_levels(pricer *p)
{
    const fus_tiling *tiling = p->tiling;
    double bytes = 0;
    for (uint32_t s = 1; s < tiling->kernel->body.count; s++) {
        const fus_statement *statement = &tiling->kernel->body.items[s];
        if (fus_reads_memory(statement) || fus_writes_memory(statement))
            bytes += points(tiling, fus_strided_axes(&statement->access.at)) *
                     (double)fus_dtype_size(statement->dtype);
    }
    p->kernel_level = level_holding(p, bytes / tiling->schedule.threads);
    p->tile_level = level_holding(p, 2 * (double)tiling->scratch_bytes);
}

fus_cost fus_price(const fus_tiling *tiling, const fus_machine *machine)
{
    pricer p = {.tiling = tiling, .machine = machine};
    find_levels(&p);
    fus_cost total = {0};
    for (uint32_t i = 0; i < tiling->passes.count; i++) {
        const fus_pass *pass = &tiling->passes.items[i];
        for (uint32_t s = 0; s < pass->steps.count; s++) {
            fus_cost cost = price_step(&p, pass, &pass->steps.items[s]);
            total.time += cost.time;
            total.bytes += cost.bytes;
            total.operations += cost.operations;
            for (int pipe = 0; pipe < FUS_PIPES; pipe++)
                total.busy[pipe] += cost.busy[pipe];
        }
    }
    int threads = tiling->schedule.threads;
    double tiles = (double)fus_tile_count(tiling, fus_parallel_axes(tiling->kernel));
    total.time *= ceil(tiles / threads) / tiles;
    total.time += machine->kernel_time + (threads > 1 ? machine->wake_time : 0);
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
