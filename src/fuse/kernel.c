#include "fuse/kernel.h"

#include "base/integer.h"

#include <inttypes.h>

int64_t fus_points(const fus_shape *space, fus_axes axes)
{
    int64_t points = 1;
    FUS_EACH_BIT (a, axes)
        points = fus_times(points, space->dims[a]);
    return points;
}

void fus_count_densely(const fus_shape *space, fus_axes axes, int64_t stride, fus_affine *at)
{
    FUS_EACH_BIT (a, axes)
        at->strides[a] = fus_times(stride, fus_points(space, axes & ~(fus_bit(a + 1) - 1)));
}

fus_axes fus_strided_axes(const fus_affine *affine)
{
    fus_axes strided = 0;
#pragma GCC unroll 12
    for (int a = 0; a < FUS_MAX_RANK; a++)
        strided |= (fus_axes)(affine->strides[a] != 0) << a;
    return strided;
}

fus_interval fus_visited_positions(const fus_shape *space, const fus_affine *at)
{
    fus_interval visited = {at->origin, fus_plus(at->origin, 1)};
    for (int a = 0; a < space->rank; a++) {
        int64_t *bound = at->strides[a] < 0 ? &visited.first : &visited.end;
        /* Not by fus_reach, whose extent less one would end a family at 3. */
        *bound = fus_minus(fus_advance(*bound, space->dims[a], at->strides[a]), at->strides[a]);
    }
    return visited;
}

int64_t fus_access_bytes(const fus_shape *space, const fus_statement *statement)
{
    return (int64_t)fus_dtype_size(statement->dtype) *
           fus_estimate(fus_points(space, fus_strided_axes(&statement->access.at)));
}

uint32_t fus_first_access(const fus_body *body, uint32_t buffer)
{
    for (uint32_t s = 1; s < body->count; s++)
        if (body->items[s].access.buffer == buffer && fus_touches_memory(&body->items[s]))
            return s;
    return 0;
}

uint32_t fus_append(fus_arena *arena, fus_body *body, fus_statement statement)
{
    if (body->count == 0)
        FUS_PUSH(arena, *body, (fus_statement){.action = FUS_NOTHING});
    FUS_PUSH(arena, *body, statement);
    return body->count - 1;
}

static fus_axes without_axis(fus_axes axes, int axis)
{
    fus_axes before = fus_bit(axis) - 1;
    return (axes & before) | (axes >> 1 & ~before);
}

static void close_gap(int64_t values[FUS_MAX_RANK], int gap)
{
    for (int a = gap; a + 1 < FUS_MAX_RANK; a++)
        values[a] = values[a + 1];
    values[FUS_MAX_RANK - 1] = 0;
}

static void remove_axis(fus_kernel *kernel, int axis)
{
    close_gap(kernel->space.dims, axis);
    kernel->space.rank--;
    fus_roles *roles = &kernel->roles;
    *roles = (fus_roles){without_axis(roles->serial, axis), without_axis(roles->left, axis),
                         without_axis(roles->right, axis)};
    for (uint32_t s = 0; s < kernel->body.count; s++)
        close_gap(kernel->body.items[s].access.at.strides, axis);
}

/* Whether the statement guards an axis but not the short one after it, as in an image with its few
 * channels last. It could count the elements of both instead: i < n just if 3 i + j < 3 n. */
static bool can_take_in_next(const fus_kernel *kernel, const fus_statement *guard, int axis)
{
    enum { FEW = 16 };
    const int64_t *strides = guard->access.at.strides;
    return guard->action == FUS_GUARD && strides[axis] == 1 && strides[axis + 1] == 0 &&
           kernel->form != FUS_CONTRACTS && fus_estimate(kernel->space.dims[axis + 1]) < FEW;
}

static void take_in_next(const fus_shape *space, fus_access *guard, int axis)
{
    const int64_t extent = space->dims[axis + 1];
    for (int a = 0; a < space->rank; a++)
        guard->at.strides[a] = a == axis + 1 ? 1 : fus_times(guard->at.strides[a], extent);
    guard->at.origin = fus_times(guard->at.origin, extent);
    guard->limit = fus_times(guard->limit, extent);
}

static bool merges_with_next(const fus_kernel *kernel, int axis)
{
    const fus_axes roles[] = {kernel->roles.serial, kernel->roles.left, kernel->roles.right};
    for (int r = 0; r < FUS_COUNT(roles); r++)
        if (fus_has_bit(roles[r], axis) != fus_has_bit(roles[r], axis + 1))
            return false;
    for (uint32_t s = 0; s < kernel->body.count; s++) {
        const int64_t *strides = kernel->body.items[s].access.at.strides;
        if (strides[axis] != fus_times(strides[axis + 1], kernel->space.dims[axis + 1]) &&
            !can_take_in_next(kernel, &kernel->body.items[s], axis))
            return false;
    }
    return true;
}

static bool broadcasts(const fus_kernel *kernel)
{
    for (uint32_t s = 0; s < kernel->body.count; s++) {
        const fus_statement *statement = &kernel->body.items[s];
        fus_axes strided = fus_strided_axes(&statement->access.at);
        if (fus_reads_memory(statement) && strided && strided != fus_all_axes(&kernel->space))
            return true;
    }
    return false;
}

void fus_merge_axes(fus_kernel *kernel, fus_flatten_mode mode)
{
    fus_shape *space = &kernel->space;
    for (int a = space->rank; a-- > 0;)
        if (space->dims[a] == 1)
            remove_axis(kernel, a);
    /* Serial axes, and those of a contraction, decide the order of a sum, so they always merge. */
    bool keeps_axes = mode == FUS_FLATTEN_MODE_GREEDY && kernel->form != FUS_CONTRACTS &&
                      (kernel->form != FUS_MAPS || broadcasts(kernel));
    for (int a = space->rank; a-- > 0;) {
        bool may_merge =
            a + 1 < space->rank && (!keeps_axes || fus_has_bit(kernel->roles.serial, a));
        if (may_merge && merges_with_next(kernel, a)) {
            for (fus_statement *it = kernel->body.items; it < FUS_END(kernel->body); it++)
                if (can_take_in_next(kernel, it, a))
                    take_in_next(space, &it->access, a);
            space->dims[a + 1] = fus_times(space->dims[a + 1], space->dims[a]);
            remove_axis(kernel, a);
        }
    }
}

static fus_axes with_axis_doubled(fus_axes axes, int axis)
{
    fus_axes before = fus_bit(axis) - 1;
    return (axes & (before | fus_bit(axis))) | (axes & ~before) << 1;
}

static void repeat_at(int64_t values[FUS_MAX_RANK], int place)
{
    for (int a = FUS_MAX_RANK - 1; a > place; a--)
        values[a] = values[a - 1];
}

void fus_cut_space(fus_shape *space, fus_roles *roles, int axis, int64_t inner_extent)
{
    repeat_at(space->dims, axis);
    space->rank++;
    space->dims[axis] = fus_over(space->dims[axis], inner_extent);
    space->dims[axis + 1] = inner_extent;
    *roles =
        (fus_roles){with_axis_doubled(roles->serial, axis), with_axis_doubled(roles->left, axis),
                    with_axis_doubled(roles->right, axis)};
}

void fus_cut_axis(fus_kernel *kernel, int axis, int64_t inner_extent)
{
    fus_cut_space(&kernel->space, &kernel->roles, axis, inner_extent);
    for (int d = 0; d < kernel->shared.rank; d++)
        kernel->shared.axes[d] += kernel->shared.axes[d] > axis;
    for (uint32_t s = 0; s < kernel->body.count; s++) {
        int64_t *strides = kernel->body.items[s].access.at.strides;
        repeat_at(strides, axis);
        strides[axis] = fus_times(strides[axis], inner_extent);
    }
}

fus_affine fus_estimate_affine(const fus_affine *at)
{
    fus_affine estimate = {.origin = fus_estimate(at->origin)};
    for (int a = 0; a < FUS_MAX_RANK; a++)
        estimate.strides[a] = fus_estimate(at->strides[a]);
    return estimate;
}

fus_kernel fus_estimate_kernel(const fus_kernel *kernel, fus_arena *arena)
{
    fus_kernel estimate = *kernel;
    if (!fus_is_tracing())
        return estimate;
    fus_body *body = &estimate.body;
    estimate.space = fus_estimate_shape(&kernel->space);
    body->items = fus_copy(arena, body->items, body->count, sizeof *body->items);
    for (uint32_t s = 1; s < body->count; s++) {
        fus_access *access = &body->items[s].access;
        access->limit = fus_estimate(access->limit);
        access->stride = fus_estimate(access->stride);
        access->at = fus_estimate_affine(&access->at);
    }
    return estimate;
}

fus_shape fus_band_space(const fus_kernel *kernel)
{
    fus_shape space = kernel->space;
    FUS_EACH_BIT (a, fus_shared_axes(kernel))
        space.dims[a] = a == fus_band_axis(kernel) ? kernel->shared.band : 1;
    return space;
}

static bool computes(const fus_kernel *kernel)
{
    for (uint32_t s = 0; s < kernel->body.count; s++)
        if (kernel->body.items[s].action == FUS_COMPUTE)
            return true;
    return false;
}

static bool reduces_last_axis(const fus_kernel *kernel)
{
    /* The last axis of the data is the one with unit stride, wherever the space puts it. */
    for (uint32_t s = 0; s < kernel->body.count; s++)
        FUS_EACH_BIT (a, kernel->roles.serial)
            if (kernel->body.items[s].access.at.strides[a] == 1)
                return true;
    return false;
}

const char *fus_kernel_kind(const fus_kernel *kernel)
{
    switch (kernel->form) {
    case FUS_MAPS:
        return broadcasts(kernel) ? "ANY_PB" : "PURE_ELEMWISE";
    case FUS_REDUCES_ROWS:
        return "LAST_AXIS_PBR";
    case FUS_REDUCES_COLUMNS:
        return reduces_last_axis(kernel) ? "LAST_AXIS_PBR" : "ANY_PBR";
    case FUS_CONTRACTS:
        return computes(kernel) ? "MIX_CV" : "SINGLE_CUBE";
    default:
        return "UNKNOWN";
    }
}

static void dump_access(const fus_statement *statement, fus_writer *writer)
{
    const fus_access *access = &statement->access;
    fus_write(writer, " ");
    if (fus_touches_memory(statement))
        fus_write(writer, "b%" PRIu32, access->buffer);
    fus_write(writer, "[%" PRId64, access->at.origin);
    FUS_EACH_BIT (a, fus_strided_axes(&access->at))
        fus_write(writer, " + %" PRId64 " i%d", access->at.strides[a], a);
    fus_write(writer, "]");
    if (access->limit)
        fus_write(writer, " below %" PRId64, access->limit);
}

static void dump_statement(const fus_body *body, uint32_t index, fus_writer *writer)
{
    static const struct {
        const char *name;
        bool has_access;
    } actions[] = {
        [FUS_LOAD] = {" load", true},         [FUS_GATHER] = {" gather", true},
        [FUS_POSITION] = {" position", true}, [FUS_GUARD] = {" guard", true},
        [FUS_CHOOSE] = {" choose", false},    [FUS_COMPUTE] = {"", false},
        [FUS_REDUCE] = {" reduce", false},    [FUS_SCAN] = {" scan", false},
        [FUS_ARGSORT] = {" argsort", false},  [FUS_CONTRACT] = {" contract", false},
        [FUS_STORE] = {" store", true},       [FUS_SCATTER] = {" scatter", true},
        [FUS_DECODE] = {" decode", true},     [FUS_ATTEND] = {" attend", false},
    };
    const fus_statement *statement = &body->items[index];
    fus_write(writer, "v%" PRIu32 ": %s =%s", index, fus_dtype_tag(statement->dtype),
              actions[statement->action].name);
    if (statement->op != FUS_OP_NONE)
        fus_write(writer, " %s", fus_op_info(statement->op)->name);
    if (actions[statement->action].has_access)
        dump_access(statement, writer);
    for (int a = 0; a < FUS_ARGS; a++)
        if (statement->args[a])
            fus_write(writer, "%s v%" PRIu32, a == FUS_GUARD_ARG ? " if" : "", statement->args[a]);
    fus_end_line(writer);
}

void fus_dump_kernel(const fus_kernel *kernel, fus_writer *writer)
{
    fus_write(writer, "%s", fus_kernel_kind(kernel));
    for (int a = 0; a < kernel->space.rank; a++)
        fus_write(writer, ", %si%d < %" PRId64,
                  fus_has_bit(kernel->roles.serial, a) ? "serial " : "", a, kernel->space.dims[a]);
    fus_open(writer, ":");
    for (uint32_t s = 1; s < kernel->body.count; s++)
        dump_statement(&kernel->body, s, writer);
    fus_close(writer);
}
