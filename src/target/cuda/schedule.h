/* How a kernel's points are dealt to blocks and threads.
 *
 * The axes are split into those `along` and those across, and each set is counted through in
 * row-major order. A block is `width` teams side by side across, and a team is `team` threads
 * along. A thread holds `chunks` chunks, which differ along, of `lanes` neighbouring points each.
 * Lanes lie in the direction in which threads are neighbours, so that a warp's accesses are too.
 *
 *     elements    all axes are along
 *     transposed  one axis is along, and what is contiguous on it goes through shared memory
 *     rows        the serial axes are along, and a team's threads are neighbours
 *     columns     the serial axes are along, and teams are neighbours
 *     product     none of this: see kernels/product.cuh
 */
#pragma once

#include "fuse/fuse.h"

enum {
    FUS_CUDA_WARP = 32,
    FUS_CUDA_ALIGNMENT = 16, /* Of every buffer, in bytes. */
    FUS_CUDA_MOST_LANES = 8,
    FUS_CUDA_PRODUCT_THREADS = 256,
    FUS_CUDA_SLICE = 16, /* Terms of a product. */
};

typedef enum {
    FUS_CUDA_ELEMENTS,
    FUS_CUDA_TRANSPOSED,
    FUS_CUDA_ROWS,
    FUS_CUDA_COLUMNS,
    FUS_CUDA_PRODUCT,
} fus_cuda_template;

/* These two are fus_feed and fus_tile of kernels/product.cuh. Side 0 is the left factor. */
typedef struct {
    int lanes;
    bool along_terms;
} fus_cuda_feed;

typedef struct {
    int lines[2]; /* Rows, and columns. */
    int step, shares, warps_down;
    fus_cuda_feed feeds[2];
    bool is_alone; /* There is no tile: a thread has a result to itself. */
} fus_cuda_product;

typedef struct {
    fus_cuda_template template;
    fus_axes along;
    int team, width;
    int chunks, lanes;
    int run;                /* A thread's points along come in runs of so many neighbours. */
    bool uses_shared_tiles; /* Whether fus_cuda_has_shared_tile holds for anything. */
    fus_cuda_product product;
    double time; /* Predicted, in nanoseconds. */
} fus_cuda_schedule;

typedef FUS_LIST(fus_cuda_schedule) fus_cuda_schedules;

/* The schedules that apply, cheapest first. There is at least one, and all give the same bits:
 * what decides the order of a sum follows from the numbers of its terms and results alone. So that
 * leaves guards, while prices are the example's. */
fus_cuda_schedules fus_rank_cuda_schedules(const fus_kernel *kernel, fus_arena *arena);

/* Such as "rows, 2 teams of 64 threads, 4 x 4 points each". */
const char *fus_describe_cuda_schedule(const fus_kernel *kernel, const fus_cuda_schedule *schedule,
                                       fus_arena *arena);

/* What follows from a schedule: geometry.c */

static inline bool fus_cuda_lanes_lie_along(const fus_cuda_schedule *schedule)
{
    return schedule->template == FUS_CUDA_ELEMENTS || schedule->template == FUS_CUDA_ROWS;
}

/* Whether a block keeps whole serial axes to itself, rather than one tile of those along. */
static inline bool fus_cuda_is_serial(const fus_cuda_schedule *schedule)
{
    return schedule->template == FUS_CUDA_ROWS || schedule->template == FUS_CUDA_COLUMNS;
}

typedef struct {
    fus_axes across;
    int lane_axis; /* FUS_NO_AXIS if lanes have no axis to lie on. */
    int threads;
    int tile_across, tile_along; /* Points that a block holds at once. */
    int64_t points_across, points_along;
} fus_cuda_geometry;

fus_cuda_geometry fus_cuda_geometry_of(const fus_kernel *kernel, const fus_cuda_schedule *schedule);
/* For a kernel whose extents are plain. */
int64_t fus_cuda_blocks(const fus_kernel *kernel, const fus_cuda_schedule *schedule);

/* Whether a block takes several tiles along, one after another. */
static inline bool fus_cuda_takes_turns(const fus_cuda_schedule *schedule,
                                        const fus_cuda_geometry *g)
{
    return fus_cuda_is_serial(schedule) && fus_below(g->tile_along, g->points_along);
}

/* The stride along an axis that may be FUS_NO_AXIS. */
static inline int64_t fus_stride_on(const fus_statement *statement, int axis)
{
    return axis < 0 ? 0 : statement->access.at.strides[axis];
}

/* Whether the lanes of every chunk are neighbours that start at a multiple of their number. */
bool fus_cuda_is_aligned(const fus_statement *statement, int lane_axis, int lanes);
/* Whether a load or store goes through shared memory. */
bool fus_cuda_has_shared_tile(const fus_statement *statement, const fus_cuda_schedule *schedule,
                              int lane_axis);
/* How many neighbours each of those moves at a time, on its way there or back. */
int fus_cuda_sweep_lanes(const fus_kernel *kernel, const fus_cuda_schedule *schedule);
/* The shared memory that those take, in bytes. */
int64_t fus_cuda_shared_bytes(const fus_kernel *kernel, const fus_cuda_schedule *schedule);

/* Products: product_tiles.c */

typedef FUS_LIST(fus_cuda_product) fus_cuda_products;

/* At least one. All have the same shares. */
fus_cuda_products fus_list_cuda_products(const fus_kernel *kernel, fus_arena *arena);
const fus_statement *fus_cuda_contraction(const fus_kernel *kernel);
/* What its factors are held as, which is narrow if tensor cores may take them. */
fus_dtype fus_cuda_factor_dtype(const fus_statement *contract);
/* How many vectors of a factor each thread reads in a step. */
int fus_cuda_fetches(const fus_cuda_product *tile, int side);
/* The shared memory that a tile takes. */
int64_t fus_cuda_product_bytes(const fus_statement *contract, const fus_cuda_product *tile);

/* The cost model, for plain sizes: cost.c */

double fus_price_cuda_schedule(const fus_kernel *kernel, const fus_cuda_schedule *schedule);
/* What the kernel must move to and from memory. */
double fus_cuda_kernel_bytes(const fus_kernel *kernel);
/* Nanoseconds for a library's product of so many multiply-adds and bytes. */
double fus_price_cuda_call(double multiply_adds, double bytes, bool on_tensor_cores);
