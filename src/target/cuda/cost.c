/* The cost model. A kernel takes as long as the busiest of four resources: memory, the sectors that
 * pass through L2, issue slots, and the latency that its resident blocks cannot hide.
 *
 * The machine is one fixed description, in round figures near those of an A100, so that a kernel's
 * source is the same with or without a device. It has not been calibrated. */
#include "base/integer.h"
#include "target/cuda/schedule.h"

#include <math.h>
#include <stdlib.h>

static const struct {
    double multiprocessors;
    double threads, registers, shared_bytes, blocks; /* What one of them holds. */
    double instructions;                             /* For each nanosecond, on one of them. */
    double memory_bytes, cache_bytes;                /* For each nanosecond, on all of them. */
    double multiply_adds, tensor_multiply_adds;      /* Likewise, in a library. */
    double sector_bytes;
    double latency, launch; /* Nanoseconds. */
} machine = {.multiprocessors = 108,
             .threads = 2048,
             .registers = 65536,
             .shared_bytes = 160e3,
             .blocks = 32,
             .instructions = 128,
             .memory_bytes = 1500,
             .cache_bytes = 4000,
             .multiply_adds = 8e3,
             .tensor_multiply_adds = 120e3,
             .sector_bytes = 32,
             .latency = 600,
             .launch = 3000};

enum { START_INSTRUCTIONS = 20, AXIS_INSTRUCTIONS = 4, ACCESS_INSTRUCTIONS = 4 };
/* Resources overlap imperfectly, which also settles ties. */
#define EXPOSED_SHARE 0.1

typedef struct {
    double blocks, threads;         /* Threads are those of a block. */
    double registers, shared_bytes; /* Of a thread; of a block. */
    double instructions, waits;     /* Of a thread. */
    double sector_bytes;            /* In all. */
} demand;

static double bytes_of(const fus_kernel *kernel, const fus_statement *statement)
{
    fus_axes axes = statement->action == FUS_LOAD || statement->action == FUS_STORE
                        ? fus_strided_axes(&statement->access.at)
                        : fus_all_axes(&kernel->space);
    return (double)fus_points(&kernel->space, axes) * (double)fus_dtype_size(statement->dtype);
}

double fus_cuda_kernel_bytes(const fus_kernel *kernel)
{
    double bytes = 0;
    for (uint32_t s = 1; s < kernel->body.count; s++)
        if (fus_touches_memory(&kernel->body.items[s]))
            bytes += bytes_of(kernel, &kernel->body.items[s]);
    return bytes;
}

static double instructions_of(const fus_statement *statement)
{
    if (fus_has_trait(statement->op, FUS_RARE))
        return 60;
    bool is_long = fus_has_trait(statement->op, FUS_TRANSCENDENTAL) ||
                   statement->op == FUS_OP_DIV || statement->op == FUS_OP_SQRT;
    return is_long ? 12 : 1;
}

/* The bytes of sectors that one point's share of an access draws. */
static double sector_bytes_of(const fus_statement *statement, const fus_cuda_schedule *schedule,
                              const fus_cuda_geometry *g)
{
    const double size = (double)fus_dtype_size(statement->dtype);
    if (fus_cuda_has_shared_tile(statement, schedule, g->lane_axis))
        return size;
    const double step = size * (double)llabs(fus_stride_on(statement, g->lane_axis));
    if (step == 0)
        return 0;
    const bool is_vector = fus_cuda_is_aligned(statement, g->lane_axis, schedule->lanes);
    const double neighbours = fus_cuda_lanes_lie_along(schedule) ? schedule->team : schedule->width;
    /* Each instruction draws the sectors under its threads, however little of them it uses. */
    const double moved = is_vector ? fmin(size * schedule->lanes, FUS_CUDA_ALIGNMENT) : size;
    const double apart = fmin(step * fmax(schedule->lanes, schedule->run), machine.sector_bytes);
    return fmax(apart * neighbours, machine.sector_bytes) / neighbours * size / moved;
}

static demand demand_of_tiles(const fus_kernel *kernel, const fus_cuda_schedule *schedule)
{
    const fus_cuda_geometry g = fus_cuda_geometry_of(kernel, schedule);
    const double points = schedule->chunks * schedule->lanes;
    const double trips =
        fus_cuda_is_serial(schedule) ? (double)fus_ceil_div(g.points_along, g.tile_along) : 1;
    demand d = {(double)fus_cuda_blocks(kernel, schedule), g.threads, .registers = 20 + points,
                (double)fus_cuda_shared_bytes(kernel, schedule), .waits = trips};
    double each_trip = AXIS_INSTRUCTIONS * schedule->chunks * __builtin_popcount(schedule->along);
    for (uint32_t s = 1; s < kernel->body.count; s++) {
        const fus_statement *statement = &kernel->body.items[s];
        if (!fus_touches_memory(statement)) {
            each_trip += points * instructions_of(statement);
        } else if (fus_strided_axes(&statement->access.at) || statement->access.limit) {
            bool is_one = fus_cuda_is_aligned(statement, g.lane_axis, schedule->lanes) ||
                          fus_stride_on(statement, g.lane_axis) == 0;
            each_trip += ACCESS_INSTRUCTIONS * (is_one ? schedule->chunks : points);
            d.registers += fus_reads_memory(statement) ? points / 2 : 0;
            d.sector_bytes +=
                (double)fus_elements(&kernel->space) * sector_bytes_of(statement, schedule, &g);
        }
    }
    d.instructions =
        START_INSTRUCTIONS + AXIS_INSTRUCTIONS * __builtin_popcount(g.across) + trips * each_trip;
    return d;
}

/* The issue slots that one slice takes of a warp. Shared memory passes 128 bytes in the time of
 * four instructions. */
static double instructions_of_slice(const fus_statement *contract, const fus_cuda_product *tile)
{
    enum { SQUARES = 8, BLOCK = 6 };
    const int warps[] = {tile->warps_down, FUS_CUDA_PRODUCT_THREADS / FUS_CUDA_WARP / tile->shares /
                                               tile->warps_down};
    const double rows = ceil(tile->lines[0] / 8.0 / warps[0]);
    const double blocks_across = ceil(tile->lines[1] / 8.0 / warps[1]);
    if (fus_cuda_factor_dtype(contract) != contract->dtype)
        return SQUARES * (rows + blocks_across) + BLOCK * ceil(rows / 2) * blocks_across;
    const double words = (double)fus_dtype_size(contract->dtype) / sizeof(float);
    const double loads = rows * (tile->feeds[0].along_terms ? 2 : 4) + 4 * blocks_across;
    return FUS_CUDA_SLICE * words * fmax(rows * 2 * blocks_across + loads / 4, loads);
}

static demand demand_of_product(const fus_kernel *kernel, const fus_cuda_schedule *schedule)
{
    enum { FETCH_INSTRUCTIONS = 24, PART_INSTRUCTIONS = 8 };
    const fus_cuda_product *tile = &schedule->product;
    const double depth = (double)fus_points(&kernel->space, kernel->roles.serial);
    demand d = {(double)fus_cuda_blocks(kernel, schedule), FUS_CUDA_PRODUCT_THREADS,
                .registers = 32};
    if (tile->is_alone) { /* Each term is two loads, of which one may be a sector to itself. */
        d.instructions = depth * FETCH_INSTRUCTIONS + kernel->body.count;
        d.waits = depth / 4 + 1;
        d.sector_bytes = (double)fus_elements(&kernel->space) * machine.sector_bytes;
        return d;
    }
    const fus_statement *contract = fus_cuda_contraction(kernel);
    const double size = (double)fus_dtype_size(fus_cuda_factor_dtype(contract));
    const double steps = ceil(depth / tile->step);
    const double results = ceil(tile->lines[0] * tile->lines[1] / d.threads);
    d.shared_bytes = (double)fus_cuda_product_bytes(contract, tile);
    d.registers += 3 * results * tile->shares;
    d.waits = steps + ceil(results / 4);
    d.instructions =
        ceil(depth / FUS_CUDA_SLICE / tile->shares) * instructions_of_slice(contract, tile) +
        results * (PART_INSTRUCTIONS * tile->shares + kernel->body.count);
    for (int side = 0; side < 2; side++) {
        const fus_cuda_feed *feed = &tile->feeds[side];
        const double line_bytes = size * tile->lines[side], fetches = fus_cuda_fetches(tile, side);
        d.registers += fetches * ceil(feed->lanes * size / sizeof(float));
        d.instructions += steps * fetches * FETCH_INSTRUCTIONS;
        d.sector_bytes += d.blocks * depth *
                          (feed->along_terms ? line_bytes : fmax(line_bytes, machine.sector_bytes));
    }
    return d;
}

double fus_price_cuda_schedule(const fus_kernel *kernel, const fus_cuda_schedule *schedule)
{
    const demand d = schedule->template == FUS_CUDA_PRODUCT ? demand_of_product(kernel, schedule)
                                                            : demand_of_tiles(kernel, schedule);
    double resident = fmin(machine.threads, machine.registers / d.registers) / d.threads;
    resident = fmin(resident, machine.shared_bytes / fmax(d.shared_bytes, 1));
    resident = fmax(floor(fmin(resident, machine.blocks)), 1);
    const double blocks_each = ceil(d.blocks / machine.multiprocessors);
    const double busy_share = d.blocks / (blocks_each * machine.multiprocessors);

    const double times[] = {
        fus_cuda_kernel_bytes(kernel) / machine.memory_bytes,
        d.sector_bytes / (machine.cache_bytes * busy_share),
        blocks_each * d.threads * d.instructions / machine.instructions,
        ceil(blocks_each / resident) * d.waits * machine.latency,
    };
    double longest = 0, total = 0;
    for (int i = 0; i < FUS_COUNT(times); i++) {
        longest = fmax(longest, times[i]);
        total += times[i];
    }
    return machine.launch + longest + EXPOSED_SHARE * (total - longest);
}

double fus_price_cuda_call(double multiply_adds, double bytes, bool on_tensor_cores)
{
    double rate = on_tensor_cores ? machine.tensor_multiply_adds : machine.multiply_adds;
    return machine.launch + fmax(multiply_adds / rate, bytes / machine.memory_bytes);
}
