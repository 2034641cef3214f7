#include "ops/mlir/access.h"

#include "ops/shared/composite.h"

#include <inttypes.h>
#include <stdlib.h>

static int rank_of(const fus_access *access)
{
    return access->block.rank - 1;
}

static int64_t total_length(const fus_access *access)
{
    return access->copies * access->length;
}

/* What is known ahead */

static int64_t most_size(const fus_access *access, int axis, int64_t instance)
{
    const int64_t capacity = access->block.dims[1 + axis];
    const fus_per_instance *size = &access->sizes[axis];
    return size->known ? fus_clamp(fus_known_at(size, instance), 0, capacity) : capacity;
}

static int64_t most_elements(const fus_access *access, int64_t instance)
{
    int64_t count = !access->is_active.known || fus_known_at(&access->is_active, instance);
    for (int axis = 0; axis < rank_of(access); axis++)
        count *= most_size(access, axis, instance);
    return count;
}

static bool is_always(const fus_per_instance *numbers, int64_t value)
{
    for (int64_t i = 0; numbers->known && i < numbers->count; i++)
        if (numbers->known[i] != value)
            return false;
    return numbers->known;
}

/* Whether a store in which no elements meet leaves nothing of the old contents. */
static bool covers_memory(const fus_access *access)
{
    bool is_known = access->is_active.known;
    for (int axis = 0; axis < rank_of(access); axis++)
        is_known &= access->sizes[axis].known != NULL;
    int64_t count = 0;
    for (int64_t instance = 0; is_known && instance < access->block.dims[0]; instance++)
        count += most_elements(access, instance);
    return is_known && count == total_length(access);
}

/* The general way */

static fus_ref along_instances(const fus_access *access, fus_ref x)
{
    return fus_align(access->graph, x, 0, access->block.rank);
}

static fus_ref indices_along(const fus_access *access, int axis)
{
    return fus_positions(access->graph, access->block.dims[axis], axis, access->block.rank);
}

/* x, held to a magnitude of `most`. */
static fus_ref limited(fus_graph *graph, fus_ref x, fus_ref most)
{
    return fus_maximum(graph, fus_minimum(graph, x, most), fus_unary(graph, FUS_OP_NEG, most));
}

/* From the first element of an axis to its last. Beyond `far` it is cut short, or could overflow.
 */
static fus_ref reach_of(fus_graph *graph, fus_ref size, fus_ref stride, fus_ref far)
{
    const fus_ref steps = fus_with_int(graph, size, FUS_OP_SUB, 1);
    const fus_ref longest = fus_div(graph, far, fus_with_int(graph, steps, FUS_OP_MAX, 1));
    return fus_mul(graph, steps,
                   limited(graph, stride, fus_with_int(graph, longest, FUS_OP_ADD, 1)));
}

void fus_require_in_bounds(const fus_access *access, const char *buffer)
{
    fus_graph *graph = access->graph;
    const fus_ref zero = fus_int(graph, FUS_I64, 0);
    const fus_ref is_idle = fus_equal(graph, access->is_active.x, zero);
    const fus_ref far = fus_int(graph, FUS_I64, FUS_MAX_ELEMENTS); /* Outside any buffer. */
    fus_ref is_empty = is_idle, lowest = limited(graph, access->offset.x, far), highest = lowest;
    for (int axis = 0; axis < rank_of(access); axis++) {
        const fus_ref size = access->sizes[axis].x;
        fus_require_within(graph, "size", fus_select(graph, is_idle, zero, size), 0,
                           access->block.dims[1 + axis]);
        is_empty = fus_or(graph, is_empty, fus_equal(graph, size, zero));
        const fus_ref reach = reach_of(graph, size, access->strides[axis].x, far);
        lowest = fus_add(graph, lowest, fus_minimum(graph, reach, zero));
        highest = fus_add(graph, highest, fus_maximum(graph, reach, zero));
    }
    const fus_ref is_below = fus_less(graph, lowest, zero);
    const fus_ref is_inside = fus_and(graph, fus_not(graph, is_below),
                                      fus_with_int(graph, highest, FUS_OP_LT, access->length));
    fus_require(graph, fus_or(graph, is_empty, is_inside),
                fus_select(graph, is_below, lowest, highest), "element ",
                fus_format(graph->arena, " is out of range for %s, which has %" PRId64, buffer,
                           access->length));
}

fus_ref fus_access_mask(const fus_access *access)
{
    fus_graph *graph = access->graph;
    fus_ref mask = is_always(&access->is_active, 1)
                       ? fus_int(graph, FUS_BOOL, true)
                       : along_instances(access, fus_cast(graph, access->is_active.x, FUS_BOOL));
    for (int axis = 0; axis < rank_of(access); axis++) {
        if (is_always(&access->sizes[axis], access->block.dims[1 + axis]))
            continue;
        const fus_dtype dtype = access->block.dims[1 + axis] <= INT32_MAX ? FUS_I32 : FUS_I64;
        const fus_ref size = along_instances(access, fus_cast(graph, access->sizes[axis].x, dtype));
        const fus_ref is_within =
            fus_less(graph, fus_cast(graph, indices_along(access, 1 + axis), dtype), size);
        mask = fus_select(graph, mask, is_within, fus_int(graph, FUS_BOOL, false));
    }
    return fus_broadcast(graph, mask, &access->block);
}

static fus_ref addresses(const fus_access *access)
{
    fus_graph *graph = access->graph;
    fus_ref x = along_instances(access, access->offset.x);
    if (access->copies > 1)
        x = fus_add(graph, x,
                    fus_with_int(graph, indices_along(access, 0), FUS_OP_MUL, access->length));
    for (int axis = 0; axis < rank_of(access); axis++)
        x = fus_add(graph, x,
                    fus_mul(graph, indices_along(access, 1 + axis),
                            along_instances(access, access->strides[axis].x)));
    return fus_broadcast(graph, x, &access->block);
}

fus_ref fus_access_positions(const fus_access *access)
{
    fus_graph *graph = access->graph;
    const fus_ref positions =
        fus_select(graph, fus_access_mask(access), addresses(access), fus_int(graph, FUS_I64, -1));
    return fus_join_axes(graph, positions, 0, access->block.rank);
}

/* Affine accesses */

/* The block with its instances as the axes of the grid, and a view of memory from there. */
typedef struct {
    fus_shape space;
    fus_view view;
} affine_access;

static int64_t grid_coordinate(const fus_shape *grid, int axis, int64_t instance)
{
    return instance / fus_volume(grid, fus_axis_range(axis + 1, grid->rank)) % grid->dims[axis];
}

static bool is_modest(const fus_access *access, int64_t step)
{
    return step >= -total_length(access) && step <= total_length(access);
}

static int64_t start_of(const fus_access *access, int64_t instance)
{
    return fus_known_at(&access->offset, instance) +
           (access->copies > 1 ? instance * access->length : 0);
}

static bool find_grid_steps(const fus_access *access, affine_access *found)
{
    const fus_shape *grid = &access->grid;
    for (int64_t instance = 0; instance < access->offset.count; instance++)
        if (llabs(fus_max(access->offset.known[instance], -INT64_MAX)) > INT64_C(1) << 40)
            return false;
    found->view.origin[0] = start_of(access, 0);
    for (int axis = 0; axis < grid->rank; axis++) {
        const int64_t neighbour = fus_volume(grid, fus_axis_range(axis + 1, grid->rank));
        if (grid->dims[axis] > 1)
            found->view.moves[axis].step = start_of(access, neighbour) - start_of(access, 0);
    }
    for (int64_t instance = 0; instance < access->block.dims[0]; instance++) {
        int64_t start = found->view.origin[0];
        for (int axis = 0; axis < grid->rank; axis++)
            start += grid_coordinate(grid, axis, instance) * found->view.moves[axis].step;
        if (start != start_of(access, instance))
            return false;
    }
    return true;
}

static bool is_affine(const fus_access *access, affine_access *found)
{
    *found = (affine_access){access->grid, {.source = {1, {total_length(access)}}}};
    if (access->grid.rank + rank_of(access) >= FUS_MAX_RANK || !access->offset.known ||
        !find_grid_steps(access, found))
        return false;
    for (int axis = 0; axis < rank_of(access); axis++) {
        const fus_per_instance *stride = &access->strides[axis];
        const int64_t extent = access->block.dims[1 + axis];
        if (extent > 1 && (!stride->known || !is_always(stride, stride->known[0]) ||
                           !is_modest(access, stride->known[0])))
            return false;
        found->view.moves[found->space.rank].step = extent > 1 ? stride->known[0] : 0;
        found->space.dims[found->space.rank++] = extent;
    }
    return true;
}

fus_ref fus_read_block(const fus_access *access, fus_ref memory)
{
    fus_graph *graph = access->graph;
    affine_access affine;
    if (!is_affine(access, &affine))
        return fus_take(graph, memory, addresses(access), 0);
    const fus_ref x =
        fus_view_of(graph, memory, &affine.space, &affine.view, fus_like(graph, memory, 0));
    return fus_reshape(graph, x, &access->block);
}

/* The axes by falling step. Those of size 1, which have none, come last. */
static void sort_axes(const affine_access *affine, int order[FUS_MAX_RANK])
{
    for (int axis = 0; axis < affine->space.rank; axis++) {
        int place = axis;
        for (;
             place > 0 && affine->view.moves[order[place - 1]].step < affine->view.moves[axis].step;
             place--)
            order[place] = order[place - 1];
        order[place] = axis;
    }
}

/* Whether, in that order, all that is accessed along the later axes lies within one step of each.
 * No two elements then meet. The whole must also not be much longer than the memory or the block.
 */
static bool is_nested(const fus_access *access, const affine_access *affine, const int *order)
{
    const fus_shape *grid = &access->grid;
    const double room = 4 * ((double)total_length(access) + (double)fus_elements(&access->block));
    for (int axis = 0; axis < affine->space.rank; axis++) {
        const int64_t step = affine->view.moves[axis].step, extent = affine->space.dims[axis];
        if (extent > 1 && (step <= 0 || (double)step * (double)extent > room))
            return false;
    }
    for (int64_t instance = 0; instance < access->block.dims[0]; instance++) {
        int64_t reach = 0;
        for (int i = most_elements(access, instance) ? affine->space.rank : 0; i-- > 0;) {
            const int axis = order[i];
            const int64_t step = affine->view.moves[axis].step;
            if (step > 0 && reach >= step)
                return false;
            reach +=
                step * (axis < grid->rank ? grid_coordinate(grid, axis, instance)
                                          : most_size(access, axis - grid->rank, instance) - 1);
        }
    }
    return true;
}

/* x, with its last axis moved on by `before` and then padded or cropped to `length`. That axis is
 * made of runs of one length. No kernel can follow a cut through one, so x is then stored: or
 * else all that it is computed from would be. */
static fus_ref refitted(fus_graph *graph, fus_ref x, int64_t run, int64_t before, int64_t length)
{
    const int last = fus_rank_of(graph, x) - 1;
    int64_t befores[FUS_MAX_RANK] = {0}, afters[FUS_MAX_RANK] = {0};
    befores[last] = before;
    afters[last] = length - before - fus_extent_of(graph, x, last);
    if (before % run != 0 || length % run != 0)
        x = fus_stored_copy(graph, x);
    return fus_pad(graph, x, befores, afters, fus_like(graph, x, 0));
}

/* The block, laid out as memory is, with zeros in the gaps. From the innermost axis outward, what
 * has been laid out so far is fitted to one step of the next, and joined with it. */
static fus_ref laid_out(const fus_access *access, const affine_access *affine, const int *order,
                        fus_ref block)
{
    fus_graph *graph = access->graph;
    const int rank = affine->space.rank;
    fus_ref x = fus_transpose(graph, fus_reshape(graph, block, &affine->space), order);
    x = fus_join_axes(graph, x, rank, rank);
    int64_t run = 1;
    for (int axis = rank; axis-- > 0 && !fus_failed(graph);) {
        const int64_t step = affine->view.moves[order[axis]].step;
        if (step > 0) {
            x = refitted(graph, x, run, 0, step);
            run = step;
        }
        x = fus_join_axes(graph, x, axis, axis + 2);
    }
    if (fus_failed(graph))
        return FUS_NO_REF;
    return refitted(graph, x, run, affine->view.origin[0], total_length(access));
}

fus_ref fus_write_block(const fus_access *access, fus_ref memory, fus_ref block, bool *may_meet)
{
    fus_graph *graph = access->graph;
    affine_access affine;
    int order[FUS_MAX_RANK];
    *may_meet = !is_affine(access, &affine);
    if (!*may_meet) {
        sort_axes(&affine, order);
        *may_meet = !is_nested(access, &affine, order);
    }
    if (*may_meet)
        return fus_scatter(graph, memory, fus_access_positions(access),
                           fus_join_axes(graph, block, 0, access->block.rank), 0, FUS_OP_NONE);
    const fus_ref written = laid_out(access, &affine, order, block);
    if (covers_memory(access))
        return written;
    return fus_select(graph, laid_out(access, &affine, order, fus_access_mask(access)), written,
                      memory);
}
