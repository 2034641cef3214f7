/* Finding things by their order, without sorting. NaN is larger than any number.
 *
 * A bisection here has no branches: each step halves the range of every answer, so it is ordinary
 * work on whole vectors. */
#include "ops/shared/composite.h"
#include "program/lowering.h"

static fus_ref lower_running_extreme(fus_graph *graph, fus_lowering *node)
{
    fus_ref x = fus_operand(node, 0);
    return fus_scan(graph, node->call->row->primitive, x, fus_axis_attribute(node, x, 0));
}

static int bits_to_hold(int64_t size)
{
    int bits = 0;
    while (!fus_below(size, INT64_C(1) << bits))
        bits++;
    return bits;
}

/* Whether `value` belongs behind `entry`. */
static fus_ref goes_behind(fus_graph *graph, fus_ref value, fus_ref entry, bool passes_equals,
                           bool passes_nans)
{
    fus_ref stops = fus_binary(graph, passes_equals ? FUS_OP_LT : FUS_OP_LE, value, entry);
    if (!passes_nans && fus_is(fus_type_of(graph, value), FUS_FLOAT)) {
        fus_ref at_nan = fus_is_nan(graph, entry);
        if (passes_equals)
            at_nan = fus_and(graph, at_nan, fus_equal(graph, value, value));
        stops = fus_or(graph, stops, at_nan);
    }
    return fus_not(graph, stops);
}

/* For each value, its place in a rising row. With `passes_nans` a value goes behind any NaN that it
 * meets, as in PyTorch. The answer then depends on the probes, so they are PyTorch's too: the
 * middle of the entries that are left. Once none are, `end` stays, whatever a probe finds. */
static fus_ref lower_search_sorted(fus_graph *graph, fus_lowering *node)
{
    fus_ref rows = fus_wide_operand(node, 0), values = fus_wide_operand(node, 1);
    const bool passes_equals = fus_flag(node, "right", false);
    const bool passes_nans = fus_flag(node, "passes_nans", false);
    const int rank = fus_rank_of(graph, rows);
    if (!fus_expect_rank(node, 0, 1, FUS_MAX_RANK) || !fus_expect_rank(node, 1, rank, rank))
        return FUS_NO_REF;
    fus_shape shape = fus_shape_of(graph, rows);
    const int64_t length = shape.dims[rank - 1];
    shape.dims[rank - 1] = fus_extent_of(graph, values, rank - 1);
    if (!fus_expect_shape(node, 1, &shape))
        return FUS_NO_REF;

    fus_ref place = fus_filled(graph, FUS_I64, &shape, 0);
    fus_ref end = fus_with_int(graph, place, FUS_OP_ADD, length);
    for (int steps = bits_to_hold(length); steps > 0; steps--) {
        fus_ref probe =
            fus_with_int(graph, fus_binary(graph, FUS_OP_ADD, place, end), FUS_OP_SHR, 1);
        fus_ref entry = fus_gather(graph, rows, probe, rank - 1);
        fus_ref is_behind = goes_behind(graph, values, entry, passes_equals, passes_nans);
        place = fus_select(graph, is_behind, fus_with_int(graph, probe, FUS_OP_ADD, 1), place);
        end = fus_select(graph, is_behind, end, probe);
    }
    return end;
}

/* The element that an integer key stands for. Floats rise with their sign and magnitude. */
static fus_ref element_for(fus_graph *graph, fus_ref key, fus_dtype dtype)
{
    if (!fus_is(dtype, FUS_FLOAT))
        return key;
    fus_ref size = fus_bitcast(graph, fus_magnitude(graph, key), dtype);
    return fus_select(graph, fus_with(graph, key, FUS_OP_LT, 0), fus_unary(graph, FUS_OP_NEG, size),
                      size);
}

/* In each row, the largest value that no more than `rank` elements are below, of those whose keys
 * are within some bits of the first. */
static fus_ref bisect(fus_graph *graph, fus_ref x, int axis, fus_ref rank, fus_ref key, int bits)
{
    const fus_dtype dtype = fus_type_of(graph, x), counter = fus_type_of(graph, rank);
    while (bits-- > 0) {
        fus_ref next = fus_with_int(graph, key, FUS_OP_ADD, (int64_t)(UINT64_C(1) << bits));
        fus_ref bound = element_for(graph, next, dtype);
        fus_ref below =
            fus_sum(graph, fus_cast(graph, fus_less(graph, x, bound), counter), fus_bit(axis));
        fus_ref fits = fus_binary(graph, FUS_OP_LE, below, rank);
        if (fus_is(dtype, FUS_FLOAT)) /* The keys beyond infinity are those of NaN. */
            fits = fus_and(
                graph, fits,
                fus_or(graph, fus_equal(graph, bound, bound), fus_with(graph, next, FUS_OP_LT, 0)));
        key = fus_select(graph, fits, next, key);
    }
    return element_for(graph, key, dtype);
}

/* The position of the element that a stable sort would give this rank. One bisection finds its
 * value, and another which of those equal to that it is, or else which NaN. */
static fus_ref lower_position_of_rank(fus_graph *graph, fus_lowering *node)
{
    fus_ref x = fus_wide_operand(node, 0);
    const int axis = fus_axis_attribute(node, x, 0);
    fus_shape one_each = fus_shape_of(graph, x);
    const int64_t length = one_each.dims[axis], both = fus_times(2, length);
    one_each.dims[axis] = 1;
    if (!fus_expect_shape(node, 1, &one_each))
        return FUS_NO_REF;
    fus_require_within(graph, "rank", fus_operand(node, 1), 0, fus_minus(length, 1));

    const fus_dtype dtype = fus_type_of(graph, x);
    const fus_dtype counter = fus_below(both, INT32_MAX / 2) ? FUS_I32 : FUS_I64;
    const size_t bytes = fus_dtype_size(dtype);
    const fus_dtype of_keys = fus_is(dtype, FUS_FLOAT) ? fus_dtype_of(FUS_SIGNED, bytes) : dtype;
    fus_ref rank = fus_cast(graph, fus_operand(node, 1), counter);
    fus_ref value =
        bisect(graph, x, axis, rank, fus_identity(graph, FUS_OP_MAX, of_keys), 8 * (int)bytes);

    fus_ref zero = fus_int(graph, counter, 0);
    fus_ref turns = fus_cast(graph, fus_positions(graph, length, axis, one_each.rank), counter);
    turns = fus_select(graph, fus_equal(graph, x, value), turns,
                       fus_with_int(graph, turns, FUS_OP_ADD, length));
    turns = fus_select(graph, fus_less(graph, x, value), fus_int(graph, counter, -1), turns);
    fus_ref turn = bisect(graph, turns, axis, rank, zero, bits_to_hold(both));
    return fus_with_int(graph, turn, FUS_OP_REM, length);
}

/* clang-format off */
const fus_operator fus_search_operators[] = {
    {"cummax", 1, FUS_NUMBERS, fus_slots_x, .required = "axis", .lower = lower_running_extreme,
     .primitive = FUS_OP_MAX, .domain = "aten"},
    {"cummin", 1, FUS_NUMBERS, fus_slots_x, .required = "axis", .lower = lower_running_extreme,
     .primitive = FUS_OP_MIN, .domain = "aten"},
    {"searchsorted", 1, FUS_NUMBERS, FUS_SLOTS({"sorted", FUS_T}, {"values", FUS_T}),
     FUS_SLOTS({"places", FUS_ONLY(I64)}), .attributes = "right passes_nans",
     .lower = lower_search_sorted, .domain = "aten"},
    {"position_of_rank", 1, FUS_NUMBERS, FUS_SLOTS({"X", FUS_T}, {"rank", FUS_ONLY(I64)}),
     FUS_SLOTS({"position", FUS_ONLY(I64)}), .required = "axis", .lower = lower_position_of_rank,
     .domain = "aten"},
    {0},
};
/* clang-format on */
