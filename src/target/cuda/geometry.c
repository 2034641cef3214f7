#include "base/integer.h"
#include "target/cuda/schedule.h"

#include <stdlib.h>

fus_cuda_geometry fus_cuda_geometry_of(const fus_kernel *kernel, const fus_cuda_schedule *schedule)
{
    const fus_roles *roles = &kernel->roles;
    if (schedule->template == FUS_CUDA_PRODUCT)
        return (fus_cuda_geometry){fus_parallel_axes(kernel) & ~(roles->left | roles->right),
                                   FUS_NO_AXIS, .threads = FUS_CUDA_PRODUCT_THREADS};
    const bool lie_along = fus_cuda_lanes_lie_along(schedule);
    fus_cuda_geometry g = {.across = fus_all_axes(&kernel->space) & ~schedule->along};
    g.lane_axis = fus_last_axis(lie_along ? schedule->along : g.across);
    g.threads = schedule->team * schedule->width;
    g.tile_across = schedule->width * (lie_along ? 1 : schedule->lanes);
    g.tile_along = schedule->team * schedule->chunks * (lie_along ? schedule->lanes : 1);
    g.points_across = fus_points(&kernel->space, g.across);
    g.points_along = fus_points(&kernel->space, schedule->along);
    return g;
}

int64_t fus_cuda_blocks(const fus_kernel *kernel, const fus_cuda_schedule *schedule)
{
    const fus_cuda_geometry g = fus_cuda_geometry_of(kernel, schedule);
    if (schedule->template != FUS_CUDA_PRODUCT)
        return fus_ceil_div(g.points_across, g.tile_across) *
               (fus_cuda_is_serial(schedule) ? 1 : fus_ceil_div(g.points_along, g.tile_along));
    const fus_shape *space = &kernel->space;
    const int *lines = schedule->product.lines;
    const int64_t tiles = fus_points(space, g.across) *
                          fus_ceil_div(fus_points(space, kernel->roles.left), lines[0]) *
                          fus_ceil_div(fus_points(space, kernel->roles.right), lines[1]);
    return schedule->product.is_alone ? fus_ceil_div(tiles, g.threads) : tiles;
}

bool fus_cuda_is_aligned(const fus_statement *statement, int lane_axis, int lanes)
{
    const fus_access *access = &statement->access;
    bool is_aligned = lanes > 1 && fus_stride_on(statement, lane_axis) == 1 &&
                      fus_surely_divides(lanes, access->at.origin) &&
                      fus_surely_divides(lanes, access->stride);
    for (int a = 0; a < FUS_MAX_RANK && is_aligned; a++)
        is_aligned = a == lane_axis || fus_surely_divides(lanes, access->at.strides[a]);
    return is_aligned;
}

bool fus_cuda_has_shared_tile(const fus_statement *statement, const fus_cuda_schedule *schedule,
                              int lane_axis)
{
    bool is_plain = statement->action == FUS_STORE ||
                    (statement->action == FUS_LOAD && !statement->args[FUS_GUARD_ARG]);
    return schedule->uses_shared_tiles && is_plain &&
           fus_stride_on(statement, fus_last_axis(schedule->along)) == 1 &&
           llabs(fus_stride_on(statement, lane_axis)) > 1;
}

int fus_cuda_sweep_lanes(const fus_kernel *kernel, const fus_cuda_schedule *schedule)
{
    const fus_cuda_geometry g = fus_cuda_geometry_of(kernel, schedule);
    const int axis = fus_last_axis(schedule->along);
    int lanes = FUS_CUDA_MOST_LANES;
    for (const fus_statement *s = kernel->body.items; s < FUS_END(kernel->body); s++)
        while (lanes > 1 && fus_cuda_has_shared_tile(s, schedule, g.lane_axis) &&
               !(lanes * fus_dtype_size(s->dtype) <= FUS_CUDA_ALIGNMENT &&
                 g.tile_along % lanes == 0 && fus_surely_divides(lanes, kernel->space.dims[axis]) &&
                 fus_cuda_is_aligned(s, axis, lanes)))
            lanes /= 2;
    return lanes;
}

int64_t fus_cuda_shared_bytes(const fus_kernel *kernel, const fus_cuda_schedule *schedule)
{
    const fus_cuda_geometry g = fus_cuda_geometry_of(kernel, schedule);
    int64_t bytes = 0;
    for (uint32_t s = 1; s < kernel->body.count; s++)
        if (fus_cuda_has_shared_tile(&kernel->body.items[s], schedule, g.lane_axis))
            bytes += (int64_t)fus_dtype_size(kernel->body.items[s].dtype) * g.tile_across *
                     (g.tile_along | 1);
    return bytes;
}
