#include "target/cuda/emit.h"

#include <inttypes.h>
#include <stdlib.h>

/* Whether every position, inside its guard or not, is within 2^31 of zero. */
static bool fits_32_bits(const fus_kernel *kernel)
{
    const fus_shape *space = &kernel->space;
    const fus_axes apart = kernel->form == FUS_CONTRACTS ? kernel->roles.serial : 0;
    bool fits = fus_surely_below(fus_points(space, apart), INT32_MAX) &&
                fus_surely_below(fus_points(space, fus_all_axes(space) & ~apart), INT32_MAX);
    for (uint32_t s = 1; s < kernel->body.count && fits; s++) {
        const fus_access *access = &kernel->body.items[s].access;
        const fus_interval visited = fus_visited_positions(space, &access->at);
        const int64_t moved = fus_times(access->stride ? llabs(access->stride) : 1, access->limit);
        fits = fus_surely_below(fus_plus(moved, llabs(visited.end)), INT32_MAX) &&
               (visited.first >= 0 || fus_surely_below(fus_minus(moved, visited.first), INT32_MAX));
    }
    return fits;
}

void fus_open_cuda_kernel(fus_writer *writer, const fus_cuda_launch *launch)
{
    fus_open(writer,
             "extern \"C\" __global__ void __launch_bounds__(%d) "
             "FUS_KERNEL(const fus_arguments<%" PRIu32 ", %" PRIu32 "> a)",
             launch->threads, launch->buffers.count, launch->numbers.count);
    fus_line(writer, "fus_await_earlier_kernels();");
}

const char *fus_emit_cuda(const fus_fusion *fusion, fus_cuda_launch *launch, fus_arena *arena,
                          fus_arena *scratch)
{
    const fus_kernel *kernel = launch->kernel;
    fus_cuda_emitter e = {fusion,
                          kernel,
                          &launch->schedule,
                          fus_cuda_geometry_of(kernel, &launch->schedule),
                          launch,
                          arena,
                          scratch,
                          .declarations = {.arena = scratch, .depth = 1},
                          .body = {.arena = scratch, .depth = 1},
                          .values = FUS_NEW(scratch, fus_cuda_value, kernel->body.count),
                          .chunk_axes = launch->schedule.along};
    fus_line(&e.declarations, "typedef %s index;", fits_32_bits(kernel) ? "u32" : "u64");
    fus_cuda_classify_values(&e);
    if (launch->schedule.template == FUS_CUDA_PRODUCT)
        fus_cuda_emit_product(&e);
    else
        fus_cuda_emit_tiles(&e);

    fus_writer head = {.arena = scratch};
    fus_open_cuda_kernel(&head, launch);
    return fus_format(scratch, "%s%s%s}\n", fus_text(&head), fus_text(&e.declarations),
                      fus_text(&e.body));
}
