#include "target/cpu/cost/workload.h"

#include "base/integer.h"

/* The tiles along some axes: the whole ones, then those that the end of an axis cuts short. */
typedef struct {
    int64_t points[2];
    double count[2];
} strips;

static strips strips_of(const fus_tiling *tiling, fus_axes axes)
{
    int64_t whole = fus_tile_points(tiling, axes), count = fus_tile_count(tiling, axes);
    FUS_EACH_BIT (a, axes) {
        int64_t tile = tiling->schedule.tile[a], rest = tiling->kernel->space.dims[a] % tile;
        if (rest > 0) {
            int64_t shorts = count / fus_tile_count(tiling, fus_bit(a));
            return (strips){{whole, whole / tile * rest},
                            {(double)(count - shorts), (double)shorts}};
        }
    }
    return (strips){{whole}, {(double)count}};
}

double fus_rounds(const fus_tiling *tiling, fus_axes axes, int64_t size)
{
    strips cut = strips_of(tiling, axes);
    return cut.count[0] * (double)fus_ceil_div(cut.points[0], size) +
           cut.count[1] * (double)fus_ceil_div(cut.points[1], size);
}

/* How often the step is done for each of its own tiles. One that is kept is done again only when an
 * outer axis moves, and by each thread. */
static double visits_of(const fus_tiling *tiling, const fus_pass *pass, const fus_step *step)
{
    const fus_axes own = fus_step_axes(step), others = fus_tiled_axes(tiling, pass) & ~own;
    if (!step->is_kept)
        return (double)fus_tile_count(tiling, others);
    const fus_axes outside =
        others & (fus_bit(fus_last_axis(own & fus_parallel_axes(tiling->kernel)) + 1) - 1);
    return (double)fus_max(fus_tile_count(tiling, outside),
                           tiling->schedule.threads / fus_tile_count(tiling, own));
}

fus_workload fus_step_workload(const fus_tiling *tiling, const fus_pass *pass, const fus_step *step)
{
    const fus_shape *space = &tiling->kernel->space;
    double repeats = visits_of(tiling, pass, step) * (double)fus_points(space, step->outer);
    double lines = repeats * (double)fus_points(space, step->rows | step->depth);
    fus_workload volume = {
        .calls = repeats * (double)fus_tile_count(tiling, step->rows | step->depth | step->columns),
        .points = lines * (double)fus_points(space, step->columns)};

    strips cut = strips_of(tiling, step->columns);
    int64_t lanes = tiling->unit.lanes, unrolled = lanes * fus_max(step->unroll, 1);
    for (int i = 0; i < 2; i++) {
        double rows = lines * cut.count[i];
        volume.rows += rows;
        volume.vectors += rows * (double)fus_ceil_div(cut.points[i], lanes);
        volume.partial_vectors += rows * (cut.points[i] % lanes > 0);
        volume.spare_vectors += rows * (double)fus_ceil_div(cut.points[i] % unrolled, lanes);
    }
    return volume;
}
