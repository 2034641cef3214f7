/* The tiles that a generated product may take: see kernels/product.cuh. */
#include "base/integer.h"
#include "target/cuda/schedule.h"

enum {
    WARPS = FUS_CUDA_PRODUCT_THREADS / FUS_CUDA_WARP,
    WIDEST_SHARE = 32,      /* Rows or columns of one warp. */
    BUSY_RESULTS = 1 << 20, /* So many partial sums keep a device busy. */
    MOST_SHARED_BYTES = 47 << 10,
    MOST_FETCHED_BYTES = 160, /* That a thread holds in registers, */
    MOST_FETCHES = 24,        /* and the copies of the prologues that it takes. */
    FEWEST_IN_A_TILE = 32,
};

const fus_statement *fus_cuda_contraction(const fus_kernel *kernel)
{
    const fus_statement *statement = kernel->body.items;
    while (statement->action != FUS_CONTRACT)
        statement++;
    return statement;
}

fus_dtype fus_cuda_factor_dtype(const fus_statement *contract)
{
    const fus_dot_row *term = fus_dot_info(contract->op);
    return term && term->parts == 1 ? term->left : contract->dtype;
}

/* The most neighbours along an axis that some load of a factor takes at once, or 0 if none runs
 * along it. */
static int lanes_along(const fus_kernel *kernel, const bool *is_in_factor, int axis, int most)
{
    int found = 0;
    for (uint32_t s = 1; s < kernel->body.count; s++) {
        const fus_statement *load = &kernel->body.items[s];
        if (!is_in_factor[s] || !fus_reads_memory(load) || fus_stride_on(load, axis) != 1)
            continue;
        int lanes = most;
        while (lanes > 1 && !(fus_surely_divides(lanes, kernel->space.dims[axis]) &&
                              fus_cuda_is_aligned(load, axis, lanes)))
            lanes /= 2;
        found = (int)fus_max(found, lanes);
    }
    return found;
}

static fus_cuda_feed feed_of(const fus_kernel *kernel, int side, fus_arena *arena)
{
    const fus_statement *contract = fus_cuda_contraction(kernel);
    bool *is_in_factor = FUS_NEW(arena, bool, kernel->body.count);
    is_in_factor[contract->args[side]] = true;
    for (uint32_t s = contract->args[side]; s > 0; s--)
        for (int a = 0; is_in_factor[s] && a < FUS_ARGS; a++)
            is_in_factor[kernel->body.items[s].args[a]] = true;

    const fus_roles *roles = &kernel->roles;
    const int most = FUS_CUDA_ALIGNMENT / (int)fus_dtype_size(fus_cuda_factor_dtype(contract));
    const int terms = lanes_along(kernel, is_in_factor, fus_last_axis(roles->serial), most);
    const int lines =
        lanes_along(kernel, is_in_factor, fus_last_axis(side ? roles->right : roles->left), most);
    return (fus_cuda_feed){(int)fus_max(fus_max(terms, lines), 1), .along_terms = terms >= lines};
}

int fus_cuda_fetches(const fus_cuda_product *tile, int side)
{
    return (int)fus_ceil_div(tile->lines[side] * tile->step / tile->feeds[side].lanes,
                             FUS_CUDA_PRODUCT_THREADS);
}

int64_t fus_cuda_product_bytes(const fus_statement *contract, const fus_cuda_product *tile)
{
    const int64_t size = (int64_t)fus_dtype_size(fus_cuda_factor_dtype(contract));
    int64_t panels = 0;
    for (int side = 0; side < 2; side++)
        panels += size * tile->lines[side] * tile->step +
                  FUS_CUDA_ALIGNMENT *
                      (int64_t)(tile->feeds[side].along_terms ? tile->lines[side] : tile->step);
    return fus_max(panels, (int64_t)fus_dtype_size(contract->dtype) * tile->shares *
                               tile->lines[0] * (tile->lines[1] + 1));
}

static bool fits(const fus_statement *contract, const fus_cuda_product *tile)
{
    const int64_t fetched = (int64_t)fus_dtype_size(fus_cuda_factor_dtype(contract)) *
                            (tile->lines[0] + tile->lines[1]) * tile->step;
    return fus_cuda_product_bytes(contract, tile) <= MOST_SHARED_BYTES &&
           fetched <= (int64_t)MOST_FETCHED_BYTES * FUS_CUDA_PRODUCT_THREADS &&
           fus_cuda_fetches(tile, 0) + fus_cuda_fetches(tile, 1) <= MOST_FETCHES;
}

static void list_steps(const fus_kernel *kernel, fus_cuda_product tile, fus_cuda_products *found,
                       fus_arena *arena)
{
    for (int side = 0; side < 2; side++) /* Tensor cores read 8 neighbours at a time. */
        if (tile.lines[side] < 8 && !tile.feeds[side].along_terms)
            tile.feeds[side] = (fus_cuda_feed){1, .along_terms = true};
    const int64_t depth = fus_estimate(fus_points(&kernel->space, kernel->roles.serial));
    for (tile.step = FUS_CUDA_SLICE * tile.shares; fits(fus_cuda_contraction(kernel), &tile);
         tile.step *= 2) {
        FUS_PUSH(arena, *found, tile);
        if (tile.step >= depth)
            break;
    }
}

/* Only a warp that has no other beside it may have less than a block of lines. */
static int fewest_lines(int warps, int block)
{
    return warps > 1 ? warps * block : 1;
}

static bool is_worth_trying(int lines, int warps, int block, int64_t extent)
{
    return lines <= warps * WIDEST_SHARE &&
           (lines == fewest_lines(warps, block) || lines / 2 < fus_estimate(extent));
}

fus_cuda_products fus_list_cuda_products(const fus_kernel *kernel, fus_arena *arena)
{
    const fus_shape *space = &kernel->space;
    const int64_t rows = fus_points(space, kernel->roles.left);
    const int64_t columns = fus_points(space, kernel->roles.right);
    const int64_t depth = fus_points(space, kernel->roles.serial);
    const int64_t results = fus_points(space, fus_parallel_axes(kernel));
    fus_cuda_products found = {0};
    if (fus_below(fus_times(rows, columns), FEWEST_IN_A_TILE) && fus_below(depth, results)) {
        FUS_PUSH(
            arena, found,
            (fus_cuda_product){{1, 1}, .feeds = {{.lanes = 1}, {.lanes = 1}}, .is_alone = true});
        return found;
    }

    fus_cuda_product tile = {.shares = 1,
                             .feeds = {feed_of(kernel, 0, arena), feed_of(kernel, 1, arena)}};
    while (tile.shares < WARPS && fus_below((int64_t)tile.shares * FUS_CUDA_SLICE, depth) &&
           fus_below(results, BUSY_RESULTS / tile.shares))
        tile.shares *= 2;
    for (tile.warps_down = 1; tile.warps_down * tile.shares <= WARPS; tile.warps_down *= 2) {
        const int down = tile.warps_down, across = WARPS / tile.shares / down;
        int *lines = tile.lines;
        for (lines[0] = fewest_lines(down, 16); is_worth_trying(lines[0], down, 16, rows);
             lines[0] *= 2)
            for (lines[1] = fewest_lines(across, 8); is_worth_trying(lines[1], across, 8, columns);
                 lines[1] *= 2)
                list_steps(kernel, tile, &found, arena);
    }
    return found;
}
