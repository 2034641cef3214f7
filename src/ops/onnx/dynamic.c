/* Operators whose data decides the plan: the size of a result, or the branch that is taken. */
#include "ops/shared/composite.h"
#include "ops/shared/selection.h"
#include "program/sizes.h"

#include <inttypes.h>

static fus_ref lower_non_zero(fus_graph *graph, fus_lowering *node)
{
    fus_ref mask = fus_cast(graph, fus_operand(node, 0), FUS_BOOL);
    fus_shape shape = fus_shape_of(graph, mask);
    fus_ref positions = fus_positions_where(node, fus_join_axes(graph, mask, 0, shape.rank));
    int64_t strides[FUS_MAX_RANK];
    for (int axis = 0; axis < shape.rank; axis++)
        strides[axis] = fus_volume(&shape, fus_axis_range(axis + 1, shape.rank));
    const fus_shape column = {2, {shape.rank, 1}};
    fus_ref steps = fus_div(graph, positions, fus_size_list(graph, &column, strides));
    return fus_binary(graph, FUS_OP_REM, steps, fus_size_list(graph, &column, shape.dims));
}

static fus_ref lower_compress(fus_graph *graph, fus_lowering *node)
{
    fus_ref x = fus_operand(node, 0);
    if (!fus_find_attribute(node->call, "axis"))
        x = fus_join_axes(graph, x, 0, fus_rank_of(graph, x));
    int axis = fus_axis_attribute(node, x, 0);
    if (!fus_expect_rank(node, 1, 1, 1))
        return FUS_NO_REF;
    fus_ref positions = fus_positions_where(node, fus_operand(node, 1));
    int64_t extent = fus_extent_of(graph, x, axis);
    if (fus_below(extent, fus_extent_of(graph, fus_operand(node, 1), 0)))
        fus_require_within(graph, "position", positions, 0, fus_minus(extent, 1));
    return fus_take(graph, x, positions, axis);
}

/* The positions that sort the rows of a matrix, stably: one pass for each column, from the last. */
static fus_ref sort_rows(fus_graph *graph, fus_ref rows)
{
    enum { MOST_COLUMNS = 1024 };
    int64_t columns = fus_extent_of(graph, rows, 1);
    if (columns > MOST_COLUMNS)
        return fus_reject(graph, FUS_UNSUPPORTED,
                          "found slices of %" PRId64 " elements; the limit is %d", columns,
                          MOST_COLUMNS);
    fus_ref order = fus_iota(graph, fus_extent_of(graph, rows, 0));
    for (int64_t c = columns; c-- > 0;) {
        fus_ref column = fus_squeeze(graph, fus_slice(graph, rows, 1, c, 1, 1), fus_bit(1));
        order = fus_take(graph, order, fus_argsort(graph, fus_take(graph, column, order, 0)), 0);
    }
    return order;
}

/* For each row, whether it is the first or differs from the one above. NaNs are equal. */
static fus_ref starts_run(fus_graph *graph, fus_ref rows)
{
    fus_ref above =
        fus_pad(graph, rows, (int64_t[]){1, 0}, (int64_t[]){-1, 0}, fus_like(graph, rows, 0));
    fus_ref is_same = fus_or(graph, fus_equal(graph, rows, above),
                             fus_and(graph, fus_is_nan(graph, rows), fus_is_nan(graph, above)));
    fus_ref differs = fus_reduce(graph, FUS_OP_OR, fus_not(graph, is_same), fus_bit(1));
    fus_ref positions = fus_iota(graph, fus_extent_of(graph, rows, 0));
    return fus_or(graph, fus_squeeze(graph, differs, fus_bit(1)),
                  fus_with_int(graph, positions, FUS_OP_EQ, 0));
}

/* The slices along an axis as the rows of a matrix, in a dtype that can be sorted. */
static fus_ref as_rows(fus_graph *graph, fus_ref x, int axis)
{
    x = fus_type_of(graph, x) == FUS_BOOL ? fus_cast(graph, x, FUS_I32) : fus_widen(graph, x);
    return fus_join_axes(graph, fus_move_axis(graph, x, axis, 0), 1, fus_rank_of(graph, x));
}

static fus_ref lower_unique(fus_graph *graph, fus_lowering *node)
{
    fus_ref x = fus_operand(node, 0);
    if (!fus_find_attribute(node->call, "axis"))
        x = fus_join_axes(graph, x, 0, fus_rank_of(graph, x));
    int axis = fus_axis_attribute(node, x, 0);
    fus_fix_shape(graph, x);
    if (fus_failed(graph))
        return FUS_NO_REF;
    fus_ref rows = as_rows(graph, x, axis), order = sort_rows(graph, rows);
    fus_ref is_start = starts_run(graph, fus_take(graph, rows, order, 0));
    fus_ref starts = fus_positions_where(node, is_start);
    if (fus_failed(graph))
        return FUS_NO_REF;

    fus_ref total = fus_int(graph, FUS_I64, fus_extent_of(graph, x, axis));
    fus_ref counts =
        fus_sub(graph, fus_pad(graph, starts, &(int64_t){-1}, &(int64_t){1}, total), starts);
    fus_ref firsts = fus_take(graph, order, starts, 0);
    fus_ref runs = fus_scan(graph, FUS_OP_ADD, fus_cast(graph, is_start, FUS_I64), 0);
    fus_ref inverse =
        fus_scatter(graph, order, order, fus_with_int(graph, runs, FUS_OP_SUB, 1), 0, FUS_OP_NONE);
    if (!fus_flag(node, "sorted", true)) {
        fus_ref by_arrival = fus_argsort(graph, firsts);
        firsts = fus_take(graph, firsts, by_arrival, 0);
        counts = fus_take(graph, counts, by_arrival, 0);
        inverse = fus_take(graph, fus_argsort(graph, by_arrival), inverse, 0);
    }
    fus_set_result(node, 1, firsts);
    fus_set_result(node, 2, inverse);
    fus_set_result(node, 3, counts);
    return fus_take(graph, x, firsts, axis);
}

/* The ONNX reader makes one such node for each result of the branches, and for their guards. If the
 * condition changes with the trips of a loop, both branches are computed, so it stays a loop. */
static fus_ref lower_if(fus_graph *graph, fus_lowering *node)
{
    const fus_ref condition = fus_scalar_operand(node, 0);
    if (fus_at(graph, condition)->loop) {
        const fus_ref yes = fus_operand(node, 1), no = fus_operand(node, 2);
        if (fus_are_like_tensors(graph, yes, no))
            return fus_select(graph, condition, yes, no);
    }
    return fus_operand(node, fus_known_float(node, 0) != 0 ? 1 : 2);
}

/* clang-format off */
#define POSITIONS (FUS_ONLY(I64) | FUS_OPTIONAL)

const fus_operator fus_dynamic_operators[] = {
    {"NonZero", 9, FUS_ALL_DTYPES, fus_slots_x, FUS_SLOTS({"Y", FUS_ONLY(I64)}),
     .lower = lower_non_zero},
    {"Compress", 9, FUS_ALL_DTYPES, FUS_SLOTS({"input", FUS_T}, {"condition", FUS_ONLY(BOOL)}),
     .attributes = "axis", .lower = lower_compress},
    {"Unique", 11, FUS_ALL_DTYPES, fus_slots_x,
     FUS_SLOTS({"Y", FUS_T}, {"indices", POSITIONS}, {"inverse_indices", POSITIONS},
               {"counts", POSITIONS}),
     .attributes = "axis sorted", .lower = lower_unique},
    {"If", 1, FUS_MOVABLE,
     FUS_SLOTS({"cond", FUS_ONLY(BOOL)}, {"then_branch", FUS_T | FUS_ANY_VALUE},
               {"else_branch", FUS_T | FUS_ANY_VALUE}),
     .lower = lower_if},
    {0},
};
/* clang-format on */
