/* The parts of a loop nest, from which the MLIR reader builds all of linalg.
 *
 * A space is a tensor with an axis for each loop; only its shape matters. A value of the loop's
 * body is a scalar, or a tensor over the space with size 1 along loops that it does not depend on.
 */
#include "ops/mlir/combiner.h"
#include "ops/shared/composite.h"

#include <inttypes.h>

/* "loops" has, for each axis of each operand, the loop that runs along it, or -1. */
static fus_ref lower_space(fus_graph *graph, fus_lowering *node)
{
    fus_ints loops = fus_known_ints(node, "loops");
    fus_shape space = {.rank = (int)fus_int_attribute(node, "count", 0)};
    uint32_t sources[FUS_MAX_RANK] = {0};
    fus_axes known = 0;
    for (uint32_t slot = 0; slot < node->call->inputs.count; slot++) {
        fus_shape shape = fus_shape_of(graph, fus_operand(node, slot));
        for (int axis = 0; axis < shape.rank; axis++) {
            int loop = (int)*loops.items++;
            if (loop >= 0 && !fus_has_bit(known, loop)) {
                known |= fus_bit(loop);
                space.dims[loop] = shape.dims[axis];
                sources[loop] = slot;
            } else if (loop >= 0 && fus_clash(shape.dims[axis], space.dims[loop])) {
                return fus_reject(graph, FUS_INVALID,
                                  "axis %d of operand %" PRIu32 ": found size %" PRId64
                                  ", expected %" PRId64 " to match operand %" PRIu32,
                                  axis, slot, fus_estimate(shape.dims[axis]),
                                  fus_estimate(space.dims[loop]), sources[loop]);
            }
        }
    }
    return fus_filled(graph, FUS_BOOL, &space, 0);
}

/* One row of a map is a step for each loop, and then an origin. It is enough to test the
 * example: the view then guards that it has no padding. */
static bool stays_within(const int64_t *row, const fus_shape *space, int64_t extent)
{
    int64_t ends[2] = {row[space->rank], row[space->rank]};
    for (int loop = 0; loop < space->rank; loop++) {
        int64_t reach;
        if (__builtin_mul_overflow(row[loop], fus_estimate(space->dims[loop]) - 1, &reach) ||
            __builtin_add_overflow(ends[reach > 0], reach, &ends[reach > 0]))
            return false;
    }
    return ends[0] >= 0 && ends[1] < fus_estimate(extent);
}

/* The same elements from a flat source, where one loop may move along several axes. */
static fus_view diagonal_view(const int64_t *map, const fus_shape *source, const fus_shape *space)
{
    int64_t strides[FUS_MAX_RANK];
    fus_dense_strides(source, strides);
    fus_view view = {.source = {1, {fus_elements(source)}}};
    for (int axis = 0; axis < source->rank; axis++, map += space->rank + 1) {
        view.origin[0] += map[space->rank] * strides[axis];
        for (int loop = 0; loop < space->rank; loop++)
            view.moves[loop].step += space->dims[loop] > 1 ? map[loop] * strides[axis] : 0;
    }
    return view;
}

/* "map" has a row for each axis of the operand. */
static fus_ref lower_read(fus_graph *graph, fus_lowering *node)
{
    fus_ref x = fus_operand(node, 1);
    fus_shape space = fus_shape_of(graph, fus_operand(node, 0));
    const int64_t *map = fus_known_ints(node, "map").items;
    fus_view view = {.source = fus_shape_of(graph, x)};
    for (int loop = 0; loop < space.rank; loop++) {
        bool is_used = false;
        for (int axis = 0; axis < view.source.rank; axis++)
            is_used |= map[axis * (space.rank + 1) + loop] != 0;
        space.dims[loop] = is_used ? space.dims[loop] : 1;
    }
    if (fus_elements(&space) == 0)
        return fus_filled(graph, fus_type_of(graph, x), &space, 0);

    bool is_diagonal = false;
    for (int axis = 0; axis < view.source.rank; axis++) {
        const int64_t *row = map + axis * (space.rank + 1);
        if (!stays_within(row, &space, view.source.dims[axis]))
            return fus_reject(graph, FUS_INVALID,
                              "loops of sizes %s reach outside axis %d of an operand of shape %s",
                              fus_shape_text(graph->arena, &space), axis,
                              fus_shape_text(graph->arena, &view.source));
        view.origin[axis] = row[space.rank];
        for (int loop = 0; loop < space.rank; loop++) {
            is_diagonal |= row[loop] && view.moves[loop].step;
            view.moves[loop] = row[loop] ? (fus_move){axis, row[loop]} : view.moves[loop];
        }
    }
    if (is_diagonal) {
        fus_fix_shape(graph, x);
        for (int loop = 0; loop < space.rank; loop++)
            fus_fixed(graph, space.dims[loop]);
        if (fus_failed(graph))
            return FUS_NO_REF;
        view = diagonal_view(map, &view.source, &space);
    }
    return fus_view_of(graph, x, &space, &view, FUS_NO_REF);
}

static fus_ref lower_index(fus_graph *graph, fus_lowering *node)
{
    fus_shape space = fus_shape_of(graph, fus_operand(node, 0));
    int loop = (int)fus_int_attribute(node, "loop", 0);
    return fus_positions(graph, space.dims[loop], loop, space.rank);
}

/* A value of the body, made to cover these loops in full. */
static fus_ref spread(fus_graph *graph, fus_ref x, const fus_shape *space, fus_axes loops)
{
    fus_shape shape = fus_shape_of(graph, fus_align(graph, x, 0, space->rank));
    FUS_EACH_BIT (loop, loops)
        shape.dims[loop] = space->dims[loop];
    return fus_broadcast(graph, x, &shape);
}

/* Combines the terms along the loops in "axes", then the start if there is one. With a factor, the
 * terms are products. */
static fus_ref lower_fold(fus_graph *graph, fus_lowering *node)
{
    fus_shape space = fus_shape_of(graph, fus_operand(node, 0));
    fus_axes loops = fus_axis_set(graph, fus_known_ints(node, "axes"), space.rank);
    fus_combiner combiner = fus_combiner_attribute(node);
    fus_ref terms = spread(graph, fus_operand(node, 1), &space, loops);
    fus_ref total =
        fus_has_operand(node, 3)
            ? fus_sum_of_products(graph, terms, spread(graph, fus_operand(node, 3), &space, loops),
                                  loops)
            : fus_reduce_by(graph, combiner, fus_as_combined(graph, combiner, terms), loops);
    if (!fus_has_operand(node, 2))
        return total;
    if (fus_has_operand(node, 3))
        return fus_accumulate_into(graph, fus_operand(node, 2), total);
    return fus_combine(graph, combiner, fus_as_combined(graph, combiner, fus_operand(node, 2)),
                       total);
}

/* A value of the body as a table, with a column for each step of the loops in "axes". One that
 * precedes the steps has one column. */
static fus_ref as_table(fus_graph *graph, fus_lowering *node, uint32_t slot, bool has_steps)
{
    fus_shape space = fus_shape_of(graph, fus_operand(node, 0));
    fus_axes loops = fus_axis_set(graph, fus_known_ints(node, "axes"), space.rank);
    fus_axes kept = fus_axis_range(0, space.rank) & ~loops;
    int order[FUS_MAX_RANK] = {0}, count = 0;
    FUS_EACH_BIT (loop, kept)
        order[count++] = loop;
    FUS_EACH_BIT (loop, loops)
        order[count++] = loop;
    fus_ref x = spread(graph, fus_operand(node, slot), &space, has_steps ? kept | loops : kept);
    fus_shape table = {2, {fus_volume(&space, kept), has_steps ? fus_volume(&space, loops) : 1}};
    return fus_reshape(graph, fus_transpose(graph, x, order), &table);
}

static fus_ref from_table(fus_graph *graph, fus_lowering *node, fus_ref table, bool has_steps)
{
    fus_shape space = fus_shape_of(graph, fus_operand(node, 0));
    fus_axes loops = fus_axis_set(graph, fus_known_ints(node, "axes"), space.rank);
    fus_shape shape = {0};
    int order[FUS_MAX_RANK] = {0};
    FUS_EACH_BIT (loop, fus_axis_range(0, space.rank) & ~loops)
        shape.dims[order[loop] = shape.rank++] = space.dims[loop];
    FUS_EACH_BIT (loop, loops)
        shape.dims[order[loop] = shape.rank++] = has_steps ? space.dims[loop] : 1;
    return fus_transpose(graph, fus_reshape(graph, table, &shape), order);
}

/* The start in the slot after `slot`, and then all its terms but the last. */
static fus_ref delayed(fus_graph *graph, fus_lowering *node, uint32_t slot)
{
    fus_ref parts[] = {as_table(graph, node, slot + 1, false), as_table(graph, node, slot, true)};
    return fus_slice(graph, fus_concat(graph, parts, 2, 1), 1, 0, 1,
                     fus_extent_of(graph, parts[1], 1));
}

/* What an accumulator holds before each step. With keys, only terms whose key is the best count. */
static fus_ref lower_running(fus_graph *graph, fus_lowering *node)
{
    fus_combiner combiner = fus_combiner_attribute(node);
    fus_ref terms = fus_as_combined(graph, combiner, delayed(graph, node, 1));
    if (fus_has_operand(node, 5)) {
        fus_ref keys = delayed(graph, node, 3), best = as_table(graph, node, 5, false);
        fus_ref counts = fus_or(graph, fus_equal(graph, keys, best),
                                fus_and(graph, fus_is_nan(graph, keys), fus_is_nan(graph, best)));
        terms = fus_select(graph, counts, terms,
                           fus_identity(graph, combiner.op, fus_type_of(graph, terms)));
    }
    return from_table(graph, node, fus_scan_by(graph, combiner, terms, 1), true);
}

/* The last term that is taken, or else the start. */
static fus_ref lower_last(fus_graph *graph, fus_lowering *node)
{
    fus_ref terms = as_table(graph, node, 1, true);
    fus_ref steps = fus_positions(graph, fus_extent_of(graph, terms, 1), 1, 2);
    steps = fus_select(graph, as_table(graph, node, 3, true), steps, fus_int(graph, FUS_I64, -1));
    fus_ref last = fus_reduce(graph, FUS_OP_MAX, steps, fus_bit(1));
    fus_ref x = fus_select(graph, fus_with_int(graph, last, FUS_OP_LT, 0),
                           as_table(graph, node, 2, false), fus_take_along(graph, terms, last, 1));
    return from_table(graph, node, x, false);
}

/* A value of the body at one step of the loops in "axes", counted in row-major order. */
static fus_ref lower_step(fus_graph *graph, fus_lowering *node)
{
    fus_shape space = fus_shape_of(graph, fus_operand(node, 0));
    fus_axes loops = fus_axis_set(graph, fus_known_ints(node, "axes"), space.rank);
    fus_ref x = spread(graph, fus_operand(node, 1), &space, loops);
    if (fus_volume(&space, loops) == 0)
        return fus_like(graph, x, 0);
    int64_t step = fus_int_attribute(node, "step", 0);
    for (int loop = space.rank; loop-- > 0;) {
        if (!fus_has_bit(loops, loop))
            continue;
        const int64_t extent = fus_fixed(graph, space.dims[loop]);
        x = fus_slice(graph, x, loop, step % extent, 1, 1);
        step /= extent;
    }
    return x;
}

/* The tensor whose axes follow "loops", where -1 is an axis of size 1. */
static fus_ref lower_write(fus_graph *graph, fus_lowering *node)
{
    fus_shape space = fus_shape_of(graph, fus_operand(node, 0));
    fus_ref x = fus_align(graph, fus_operand(node, 1), 0, space.rank);
    fus_ints loops = fus_known_ints(node, "loops");
    fus_view view = {.source = fus_shape_of(graph, x)};
    fus_shape shape = {.rank = loops.count};
    for (int axis = 0; axis < shape.rank; axis++) {
        int loop = (int)loops.items[axis];
        shape.dims[axis] = loop < 0 ? 1 : space.dims[loop];
        if (loop >= 0)
            view.moves[axis] = (fus_move){loop, view.source.dims[loop] != 1};
    }
    return fus_view_of(graph, x, &shape, &view, fus_like(graph, x, 0));
}

/* clang-format off */
#define SPACE {"space", FUS_ALL_DTYPES}
#define KEY (FUS_ALL_DTYPES | FUS_OPTIONAL)
#define LINALG(function) .domain = FUS_MLIR_DOMAIN, .lower = function

static const fus_slot_rule in_space[] = {SPACE, {"X", FUS_T}, {0}};

const fus_operator fus_linalg_operators[] = {
    {"space", 1, 0, FUS_SLOTS({"operands", FUS_ALL_DTYPES | FUS_VARIADIC}),
     FUS_SLOTS({"space", FUS_ONLY(BOOL)}), .required = "count loops", LINALG(lower_space)},
    {"index", 1, 0, FUS_SLOTS(SPACE), FUS_SLOTS({"index", FUS_ONLY(I64)}), .required = "loop",
     LINALG(lower_index)},
    {"read",  1, FUS_ALL_DTYPES, in_space, .required = "map",       LINALG(lower_read)},
    {"step",  1, FUS_ALL_DTYPES, in_space, .required = "axes step", LINALG(lower_step)},
    {"write", 1, FUS_ALL_DTYPES, in_space, .required = "loops",     LINALG(lower_write)},
    {"fold",  1, FUS_ALL_DTYPES,
     FUS_SLOTS(SPACE, {"terms", FUS_T}, {"start", FUS_T | FUS_OPTIONAL},
               {"factor", FUS_T | FUS_OPTIONAL}),
     .required = "axes combiner", LINALG(lower_fold)},
    {"running", 1, FUS_ALL_DTYPES,
     FUS_SLOTS(SPACE, {"terms", FUS_T}, {"start", FUS_T}, {"keys", KEY}, {"first_key", KEY},
               {"best_key", KEY}),
     .required = "axes combiner", LINALG(lower_running)},
    {"last",  1, FUS_ALL_DTYPES,
     FUS_SLOTS(SPACE, {"terms", FUS_T}, {"start", FUS_T}, {"is_taken", FUS_ONLY(BOOL)}),
     .required = "axes", LINALG(lower_last)},
    {0},
};
/* clang-format on */
