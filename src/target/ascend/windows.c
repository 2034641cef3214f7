#include "target/ascend/windows.h"

#include "reference/arithmetic.h"
#include "target/ascend/parts.h"

#include <math.h>

/* The instruction's limits. */
enum { LONGEST_STRIDE = 63, LONGEST_SPAN = 255, MOST_CHANNELS = 1 << 15 };

static int64_t common_divisor(int64_t a, int64_t b)
{
    return b ? common_divisor(b, a % b) : a;
}

static int64_t stride_along(const fus_affine *at, int axis)
{
    return axis == FUS_NO_AXIS ? 0 : at->strides[axis];
}

static int64_t extent_along(const fus_kernel *kernel, int axis)
{
    return axis == FUS_NO_AXIS ? 1 : kernel->space.dims[axis];
}

static bool is_known_positive(int64_t size)
{
    return size > 0 && !fus_varies(size);
}

/* Of the loads that a statement is computed from, the addresses of the one that varies most. */
static fus_affine leading_access(fus_arena *arena, const fus_kernel *kernel, uint32_t index)
{
    const bool *is_needed = ascend_ancestors(arena, kernel, index);
    fus_affine lead = {0};
    for (uint32_t s = 1; s <= index; s++) {
        const fus_statement *load = &kernel->body.items[s];
        if (is_needed[s] && load->action == FUS_LOAD &&
            __builtin_popcount(fus_strided_axes(&load->access.at)) >
                __builtin_popcount(fus_strided_axes(&lead)))
            lead = load->access.at;
    }
    return lead;
}

void ascend_separate_channels(fus_arena *arena, fus_kernel *kernel, uint32_t factor)
{
    const fus_affine lead = leading_access(arena, kernel, factor);
    const int last = fus_last_axis(kernel->roles.serial);
    const int64_t step = stride_along(&lead, fus_last_axis(kernel->roles.left)),
                  run = extent_along(kernel, last);
    if (stride_along(&lead, last) == 1 && is_known_positive(step) && is_known_positive(run) &&
        step < run && common_divisor(step, run) > 1 && kernel->space.rank < FUS_MAX_RANK)
        fus_cut_axis(kernel, last, common_divisor(step, run));
}

int64_t ascend_band_height(const ascend_windows *windows, int64_t rows)
{
    const int64_t width = windows->across.stops;
    const int64_t height = ascend_span(&windows->down, (rows + width - 2) / width + 1);
    return fus_varies(windows->down.extent) ? height : fus_min(height, windows->down.extent);
}

/* Dimensions */

typedef struct {
    const fus_kernel *kernel;
    ascend_sweep sweeps[2]; /* Down, and across. */
    bool is_guarded[2];
    fus_axes free_terms; /* The serial axes that are no window's cells. */
    fus_affine lead;
} finder;

/* A guard states its dimension outright. */
static bool take_guard(finder *find, const fus_access *guard)
{
    const fus_axes axes = fus_strided_axes(&guard->at), cells = axes & find->free_terms;
    const int cell = fus_last_axis(cells), stop = fus_last_axis(axes & ~cells);
    int d = 1;
    while (d >= 0 && (find->is_guarded[d] || find->sweeps[d].stop_axis != stop))
        d--;
    if (d < 0 || !axes || axes != (fus_axis_set(cell) | fus_axis_set(stop)) ||
        fus_varies(guard->at.origin))
        return false;
    ascend_sweep *sweep = &find->sweeps[d];
    sweep->cell_axis = cell;
    sweep->size = extent_along(find->kernel, cell);
    sweep->stride = stop == FUS_NO_AXIS ? 1 : guard->at.strides[stop];
    sweep->dilation = cell == FUS_NO_AXIS ? 1 : guard->at.strides[cell];
    sweep->first = fus_min(guard->at.origin, 0);
    sweep->extent = fus_minus(guard->limit, fus_max(guard->at.origin, 0));
    find->free_terms &= ~cells;
    return find->is_guarded[d] = true;
}

/* Without one, the cells are an axis along which the windows meet or overlap in memory. Any choice
 * is right once the addresses agree with it. */
static void guess_cells(finder *find, ascend_sweep *sweep)
{
    const int64_t step = stride_along(&find->lead, sweep->stop_axis),
                  stops = fus_estimate(sweep->stops);
    const int last = fus_last_axis(find->kernel->roles.serial);
    int64_t unit = step, shortest = INT64_MAX;
    FUS_EACH_BIT (a, is_known_positive(step) ? find->free_terms : 0) {
        const int64_t pace = find->lead.strides[a], size = find->kernel->space.dims[a];
        if (!is_known_positive(pace) || fus_varies(size) ||
            (a == last && pace == 1 && size <= step))
            continue;
        const int64_t common = common_divisor(step, pace);
        const ascend_sweep guess = {sweep->stop_axis, a, size,         step / common,
                                    pace / common,    0, sweep->stops, 0};
        const int64_t span = ascend_span(&guess, stops);
        if (span <= stops * size * guess.stride && span < shortest &&
            guess.dilation <= stops * guess.stride && guess.stride <= LONGEST_STRIDE &&
            ascend_span(&guess, 1) <= LONGEST_SPAN) {
            *sweep = guess;
            unit = common;
            shortest = span;
        }
    }
    find->free_terms &= ~fus_axis_set(sweep->cell_axis);
    /* If channels are not contiguous then pixels have to be, though the windows skip some. */
    if (is_known_positive(step) && step <= LONGEST_STRIDE && stride_along(&find->lead, last) != 1 &&
        sweep == &find->sweeps[1]) {
        sweep->stride = step;
        sweep->dilation *= sweep->cell_axis == FUS_NO_AXIS ? 1 : unit;
    }
    sweep->extent = fus_varies(sweep->stride) ? 0 : ascend_span(sweep, sweep->stops);
}

/* Every window has to touch the image. */
static bool is_within_limits(const ascend_sweep *sweep)
{
    return is_known_positive(sweep->stride) && is_known_positive(sweep->dilation) &&
           !fus_varies(sweep->size) && sweep->stride <= LONGEST_STRIDE &&
           fus_max(sweep->size, sweep->dilation) <= LONGEST_SPAN &&
           ascend_span(sweep, 1) <= LONGEST_SPAN && -sweep->first < ascend_span(sweep, 1) &&
           sweep->extent > 0 &&
           fus_below(fus_plus(sweep->first, fus_reach(sweep->stops, sweep->stride)), sweep->extent);
}

/* The image */

/* Restates an access over the dimension's own coordinate, if it is a function of that. */
static bool restate(fus_affine *at, const ascend_sweep *sweep)
{
    const int axis = ascend_image_axis(sweep);
    if (axis == FUS_NO_AXIS)
        return true;
    const int64_t steps = axis == sweep->stop_axis ? sweep->stride : sweep->dilation;
    const int64_t unit = fus_varies(at->strides[axis]) ? 0 : at->strides[axis] / steps;
    if (unit * steps != at->strides[axis] ||
        (sweep->cell_axis != FUS_NO_AXIS &&
         at->strides[sweep->cell_axis] != unit * sweep->dilation))
        return false;
    if (sweep->cell_axis != FUS_NO_AXIS)
        at->strides[sweep->cell_axis] = 0;
    at->strides[axis] = unit;
    at->origin = fus_advance(at->origin, -sweep->first, unit);
    return true;
}

/* `padding` is the innermost guard of the windows' own, which the image has no need of. */
static bool make_image(fus_arena *arena, const finder *find, uint32_t pixel, uint32_t padding,
                       fus_kernel *image)
{
    *image = ascend_copy_without_stores(arena, find->kernel);
    const bool *is_needed = ascend_ancestors(arena, image, pixel),
               *is_padding = ascend_ancestors(arena, image, padding);
    for (uint32_t s = 1; s < image->body.count; s++) {
        fus_statement *statement = &image->body.items[s];
        if (!is_needed[s] || is_padding[s]) {
            *statement = (fus_statement){.action = FUS_NOTHING};
            continue;
        }
        uint32_t *guard = &statement->args[FUS_GUARD_ARG];
        if ((statement->action == FUS_CHOOSE && is_padding[*guard]) ||
            !restate(&statement->access.at, &find->sweeps[0]) ||
            !restate(&statement->access.at, &find->sweeps[1]))
            return false;
        *guard = is_padding[*guard] ? 0 : *guard;
    }
    for (int d = 0; d < FUS_COUNT(find->sweeps); d++) {
        const ascend_sweep *sweep = &find->sweeps[d];
        if (sweep->cell_axis != FUS_NO_AXIS)
            image->space.dims[sweep->cell_axis] = 1;
        if (ascend_image_axis(sweep) != FUS_NO_AXIS)
            image->space.dims[ascend_image_axis(sweep)] = sweep->extent;
    }
    return true;
}

/* A channel that fills up the last plane meets a zero of the filter, so the padding must be finite.
 */
static bool find_fill(const ascend_module *module, const fus_statement *fill, fus_dtype dtype,
                      uint64_t *bits)
{
    const ascend_buffer *buffer = &module->buffers.items[fill->access.buffer];
    if (fill->action != FUS_LOAD || !buffer->data || buffer->elements != 1 ||
        !isfinite(buffer->range.low))
        return false;
    *bits = fus_is(dtype, FUS_FLOAT)
                ? fus_encode_float(dtype, buffer->range.low)
                : fus_wrap_integer(dtype, (uint64_t)(int64_t)buffer->range.low);
    return true;
}

static bool find_sweeps(finder *find, fus_axes rows, uint32_t padding)
{
    for (int d = FUS_COUNT(find->sweeps); d-- > 0;) {
        const int stop = fus_last_axis(rows);
        find->sweeps[d] =
            (ascend_sweep){stop, FUS_NO_AXIS, 1, 1, 1, 0, extent_along(find->kernel, stop), 0};
        rows &= ~fus_axis_set(stop);
    }
    for (; padding; padding = find->kernel->body.items[padding].args[FUS_GUARD_ARG])
        if (!take_guard(find, &find->kernel->body.items[padding].access))
            return false;
    for (int d = FUS_COUNT(find->sweeps); d-- > 0;) {
        if (!find->is_guarded[d])
            guess_cells(find, &find->sweeps[d]);
        if (!is_within_limits(&find->sweeps[d]))
            return false;
    }
    ascend_sweep *across = &find->sweeps[1];
    if (rows || fus_varies(across->stops) || fus_varies(across->extent))
        return false;
    /* The cube counts the windows of a row by its width. */
    const int64_t needed = across->first + ascend_span(across, across->stops);
    across->extent = across->extent < needed + across->stride ? across->extent : needed;
    return __builtin_popcount(find->free_terms) <= 1;
}

bool ascend_find_windows(const ascend_module *module, const fus_kernel *kernel, uint32_t factor,
                         fus_dtype dtype, fus_axes rows, ascend_windows *windows, fus_kernel *image,
                         uint32_t *pixel)
{
    const fus_statement *outer = &kernel->body.items[factor];
    const uint32_t padding = outer->action == FUS_CHOOSE ? outer->args[FUS_GUARD_ARG] : 0;
    *pixel = padding ? ascend_unwidened(kernel, outer->args[0], dtype) : factor;
    finder find = {kernel, .free_terms = kernel->roles.serial,
                   .lead = leading_access(module->arena, kernel, *pixel)};
    if (!find_sweeps(&find, rows, padding))
        return false;
    const int channel_axis = fus_last_axis(find.free_terms);
    *windows = (ascend_windows){find.sweeps[0],
                                find.sweeps[1],
                                channel_axis,
                                extent_along(kernel, channel_axis),
                                ASCEND_BLOCK_BYTES / (int64_t)fus_dtype_size(dtype),
                                .fill = 0};
    return !fus_varies(windows->channels) && windows->channels <= MOST_CHANNELS &&
           (!padding ||
            find_fill(module, &kernel->body.items[outer->args[1]], dtype, &windows->fill)) &&
           make_image(module->arena, &find, *pixel, padding, image);
}
