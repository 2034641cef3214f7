#include "target/cuda/schedule.h"

#include "base/integer.h"

#include <stdlib.h>

enum {
    MOST_THREADS = 512,
    MOST_POINTS = 32,             /* That a thread holds at once. */
    MOST_SHARED_BYTES = 40 << 10, /* Of a block's 48 KiB. Teams need the rest. */
    ROW_POINTS = 16,              /* Terms that a thread folds as a tree, in a row, */
    COLUMN_POINTS = 8,            /* and in a column. */
    RUN = 4,                      /* 128 bits of f32. */
    BUSY_THREADS = 1 << 16,
};

typedef struct {
    const fus_kernel *kernel;
    fus_kernel example;
    fus_arena *arena;
    fus_cuda_schedules found;
} lister;

/* The least power of two that, times `each`, is at least the count. */
static int power_of_two_from(int64_t count, int64_t each, int least, int most)
{
    int power = least;
    while (power < most && fus_below(power * each, count))
        power *= 2;
    return power;
}

static bool is_feasible(const fus_kernel *kernel, const fus_cuda_schedule *schedule)
{
    if (schedule->template == FUS_CUDA_PRODUCT)
        return true;
    if (schedule->width == 0 || schedule->chunks == 0)
        return false;
    const fus_cuda_geometry g = fus_cuda_geometry_of(kernel, schedule);
    const int64_t extent = g.lane_axis < 0 ? 1 : kernel->space.dims[g.lane_axis];
    const int64_t shared = fus_cuda_shared_bytes(kernel, schedule);
    return schedule->chunks * schedule->lanes <= MOST_POINTS && shared <= MOST_SHARED_BYTES &&
           schedule->uses_shared_tiles == (shared > 0) &&
           fus_surely_divides(schedule->lanes, extent);
}

static void offer(lister *l, fus_cuda_schedule schedule)
{
    if (!is_feasible(l->kernel, &schedule))
        return;
    schedule.time = fus_price_cuda_schedule(&l->example, &schedule);
    FUS_PUSH(l->arena, l->found, schedule);
    fus_cuda_schedule *sorted = l->found.items;
    for (uint32_t i = l->found.count - 1; i > 0 && sorted[i - 1].time > schedule.time; i--) {
        sorted[i] = sorted[i - 1];
        sorted[i - 1] = schedule;
    }
}

static void offer_block_sizes(lister *l, fus_cuda_schedule schedule)
{
    for (int threads = 128; threads <= MOST_THREADS; threads *= 2) {
        schedule.width = threads / schedule.team;
        offer(l, schedule);
    }
}

static void offer_maps(lister *l)
{
    const fus_shape *space = &l->example.space;
    for (int lanes = 1; lanes <= FUS_CUDA_MOST_LANES; lanes *= 2) {
        for (int chunks = 1; chunks * lanes <= 16 && chunks <= 4; chunks *= 2)
            offer(l, (fus_cuda_schedule){FUS_CUDA_ELEMENTS, fus_all_axes(space), .team = 256,
                                         .width = 1, chunks, lanes, .run = lanes});
        for (int a = 0; a + 1 < space->rank && !l->kernel->roles.serial; a++) {
            fus_cuda_schedule tile = {FUS_CUDA_TRANSPOSED, fus_bit(a), .lanes = lanes, .run = 1,
                                      .uses_shared_tiles = true};
            for (int side = 32; side <= 64; side *= 2) {
                tile.width = side / lanes;
                tile.team = 256 / tile.width;
                tile.chunks = side / tile.team;
                offer(l, tile);
            }
            /* A short axis, such as an image's colours, is taken whole. */
            tile.team = 1;
            tile.chunks = (int)fus_min(space->dims[a], MOST_POINTS + 1);
            offer_block_sizes(l, tile);
        }
    }
}

/* `points` is how many terms a thread holds at once, which is a multiple of `run`. */
static void offer_rows(lister *l, int team, int points, int run)
{
    for (int lanes = 1; lanes <= run; lanes *= 2)
        offer_block_sizes(l, (fus_cuda_schedule){FUS_CUDA_ROWS, l->kernel->roles.serial, team,
                                                 .chunks = points / lanes, lanes, run});
}

static void offer_columns(lister *l, int team, int chunks, int most_lanes)
{
    const fus_kernel *kernel = l->kernel;
    fus_cuda_schedule schedule = {FUS_CUDA_COLUMNS, kernel->roles.serial, team, .chunks = chunks,
                                  .run = 1};
    bool may_share =
        kernel->form == FUS_REDUCES_COLUMNS &&
        !fus_below((int64_t)team * chunks, fus_points(&kernel->space, kernel->roles.serial));
    for (schedule.lanes = 1; schedule.lanes <= most_lanes; schedule.lanes *= 2)
        for (int shares = 0; shares <= may_share; shares++) {
            schedule.uses_shared_tiles = shares;
            offer_block_sizes(l, schedule);
        }
}

/* A team is part of a warp, a warp or a block: the fewest threads that hold the row in registers.
 */
static void offer_row_reduction(lister *l, int64_t terms)
{
    const int run = fus_below(terms, fus_up_to_multiple(terms, RUN)) ? 1 : RUN;
    const int fewest = run == 1 ? FUS_CUDA_WARP : FUS_CUDA_WARP / RUN;
    const int team = power_of_two_from(terms, ROW_POINTS, fewest, MOST_THREADS);
    int points = run;
    while (points < ROW_POINTS && fus_below((int64_t)team * points, terms))
        points += run;
    offer_rows(l, team, points, run);
}

/* One thread takes a short column. A long one gets as many as it takes to keep the device busy. */
static void offer_column_reduction(lister *l, int64_t terms, int64_t results)
{
    if (fus_below(terms, MOST_POINTS)) {
        offer_columns(l, 1, (int)fus_pin(terms), FUS_CUDA_MOST_LANES);
        return;
    }
    int team = 1;
    while (team < MOST_THREADS / 2 && !fus_below(terms, (int64_t)(team + 1) * COLUMN_POINTS) &&
           !fus_below(RUN * BUSY_THREADS / (team + 1), results))
        team *= 2;
    offer_columns(l, team, COLUMN_POINTS, RUN);
}

/* A scan is the root of its kernel, so whether its axis is the last does not depend on fusion. */
static void offer_scan(lister *l, int64_t terms, int64_t results)
{
    const fus_kernel *kernel = l->kernel;
    bool is_last = fus_last_axis(kernel->roles.serial) == kernel->space.rank - 1;
    if (!fus_below(terms, FUS_CUDA_WARP) && (is_last || fus_below(results, BUSY_THREADS / 64)))
        offer_rows(l, power_of_two_from(fus_over(terms, RUN), 1, 1, MOST_THREADS), RUN, RUN);
    else
        offer_columns(l, 1, COLUMN_POINTS, 1);
}

static void offer_products(lister *l)
{
    const fus_cuda_products tiles = fus_list_cuda_products(l->kernel, l->arena);
    for (const fus_cuda_product *tile = tiles.items; tile < FUS_END(tiles); tile++)
        offer(l, (fus_cuda_schedule){FUS_CUDA_PRODUCT, .chunks = 1, .lanes = 1, .product = *tile});
}

fus_cuda_schedules fus_rank_cuda_schedules(const fus_kernel *kernel, fus_arena *arena)
{
    lister l = {kernel, fus_estimate_kernel(kernel, arena), .arena = arena};
    const int64_t terms = fus_points(&kernel->space, kernel->roles.serial);
    const int64_t results = fus_points(&kernel->space, fus_parallel_axes(kernel));
    switch (kernel->form) {
    case FUS_REDUCES_ROWS:
        offer_row_reduction(&l, terms);
        break;
    case FUS_REDUCES_COLUMNS:
        offer_column_reduction(&l, terms, results);
        break;
    case FUS_CONTRACTS:
        offer_products(&l);
        break;
    case FUS_SCANS:
        offer_scan(&l, terms, results);
        break;
    case FUS_SORTS:
        offer_rows(&l, power_of_two_from(fus_estimate(terms) / 2, 1, 1, MOST_THREADS), 1, 1);
        break;
    case FUS_SCATTERS: /* Updates of one element must keep their order, so they have one thread. */
        offer_columns(&l, 1, 4, 1);
        break;
    default:
        offer_maps(&l);
    }
    return l.found;
}

static const char *describe_product(const fus_kernel *kernel, const fus_cuda_product *tile,
                                    fus_arena *arena)
{
    if (tile->is_alone)
        return "product, a thread to a result";
    const fus_statement *contract = fus_cuda_contraction(kernel);
    return fus_format(arena, "product%s, tiles of %d x %d x %d, warps %d down and %d deep",
                      fus_cuda_factor_dtype(contract) == contract->dtype ? "" : " on tensor cores",
                      tile->lines[0], tile->lines[1], tile->step, tile->warps_down, tile->shares);
}

const char *fus_describe_cuda_schedule(const fus_kernel *kernel, const fus_cuda_schedule *schedule,
                                       fus_arena *arena)
{
    static const char *const names[] = {"elements", "transposed", "rows", "columns"};
    if (schedule->template == FUS_CUDA_PRODUCT)
        return describe_product(kernel, &schedule->product, arena);
    const fus_cuda_geometry g = fus_cuda_geometry_of(kernel, schedule);
    return fus_format(arena, "%s, %d x %d threads with %d x %d points each%s%s",
                      names[schedule->template], schedule->width, schedule->team, schedule->chunks,
                      schedule->lanes, schedule->uses_shared_tiles ? ", through shared memory" : "",
                      fus_cuda_takes_turns(schedule, &g) ? ", looping" : "");
}
