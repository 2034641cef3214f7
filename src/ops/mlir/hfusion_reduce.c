/* The operators of HFusion that are not elementwise. The reader has checked all that ranks decide;
 * here sizes are checked. */
#include "ops/mlir/combiner.h"
#include "ops/shared/composite.h"

#include <inttypes.h>

static fus_ref flattened(fus_graph *graph, fus_ref x)
{
    return fus_join_axes(graph, x, 0, fus_rank_of(graph, x));
}

/* Where an optional mask of this shape is not zero, flattened. */
static fus_ref mask_operand(fus_lowering *node, uint32_t slot, const fus_shape *shape)
{
    fus_graph *graph = node->graph;
    if (!fus_has_operand(node, slot))
        return fus_int(graph, FUS_BOOL, true);
    fus_expect_shape(node, slot, shape);
    return flattened(graph, fus_cast(graph, fus_operand(node, slot), FUS_BOOL));
}

/* `base` with the updates at these row-major positions, where the mask is true. */
static fus_ref scatter_where(fus_graph *graph, fus_ref base, fus_ref mask, fus_ref positions,
                             fus_ref updates, fus_op combiner)
{
    fus_shape shape = fus_shape_of(graph, base);
    positions = fus_select(graph, mask, positions, fus_int(graph, FUS_I64, -1));
    base = fus_scatter(graph, flattened(graph, base), positions, flattened(graph, updates), 0,
                       combiner);
    return fus_reshape(graph, base, &shape);
}

/* Order */

static fus_ref prepended(fus_graph *graph, fus_ref first, fus_ref x, int axis)
{
    const fus_ref parts[] = {fus_join_axes(graph, first, axis, axis), x};
    return fus_concat(graph, parts, 2, axis);
}

static fus_ref lower_reduce_with_index(fus_graph *graph, fus_lowering *node)
{
    static const fus_combiner combiners[] = {
        [FUS_REDUCE_WITH_INDEX_KIND_MIN] = {.op = FUS_OP_MIN},
        [FUS_REDUCE_WITH_INDEX_KIND_MAX] = {.op = FUS_OP_MAX},
        [FUS_REDUCE_WITH_INDEX_KIND_MINUI] = {FUS_OP_MIN, .is_unsigned = true},
        [FUS_REDUCE_WITH_INDEX_KIND_MAXUI] = {FUS_OP_MAX, .is_unsigned = true},
    };
    fus_combiner combiner =
        combiners[fus_enum_attribute(node, "reduce_kind", FUS_ENUM_REDUCE_WITH_INDEX_KIND, 0)];
    combiner.is_unsigned |= fus_flag(node, "unsigned_src", false);
    fus_ref x = fus_operand(node, 0);
    int axis = fus_axis_attribute(node, x, 0);
    fus_shape shape = fus_shape_of(graph, x);
    fus_shape reduced = {0};
    fus_append_dims(graph, &reduced, &shape, 0, axis);
    fus_append_dims(graph, &reduced, &shape, axis + 1, shape.rank);
    for (uint32_t slot = 1; slot <= 2; slot++)
        if (fus_has_operand(node, slot))
            fus_expect_shape(node, slot, &reduced);
    if (fus_failed(graph))
        return FUS_NO_REF;

    bool has_indices = fus_has_operand(node, 3) && fus_expect_shape(node, 3, &shape);
    fus_ref indices = has_indices ? fus_operand(node, 3)
                                  : fus_positions(graph, shape.dims[axis], axis, shape.rank);
    bool has_start = fus_has_operand(node, 1) && fus_flag(node, "has_start", true);
    if (has_start) {
        fus_ref start = fus_has_operand(node, 2) ? fus_operand(node, 2)
                                                 : fus_filled(graph, FUS_I64, &reduced, 0);
        start = fus_cast(graph, start, fus_type_of(graph, indices));
        indices = prepended(graph, start, fus_broadcast(graph, indices, &shape), axis);
        x = prepended(graph, fus_operand(node, 1), x, axis);
    }
    x = fus_as_combined(graph, combiner, x);
    bool takes_last = !fus_flag(node, "tie_break_left", true);
    fus_ref best = fus_arg_extreme(graph, combiner.op, x, axis, takes_last);
    if (has_indices || has_start)
        best = fus_take_along(graph, indices, best, axis);
    fus_set_result(node, 1, fus_reshape(graph, best, &reduced));
    return fus_reshape(graph, fus_reduce_by(graph, combiner, x, fus_bit(axis)), &reduced);
}

static fus_ref lower_scan(fus_graph *graph, fus_lowering *node)
{
    fus_combiner combiner = fus_combiner_attribute(node);
    fus_ref x = fus_as_combined(graph, combiner, fus_operand(node, 0));
    int axis = fus_axis_attribute(node, x, 0);
    if (!fus_flag(node, "reverse", false))
        return fus_scan_by(graph, combiner, x, axis);
    return fus_flip(graph, fus_scan_by(graph, combiner, fus_flip(graph, x, axis), axis), axis);
}

static fus_ref lower_sort(fus_graph *graph, fus_lowering *node)
{
    fus_ref x = fus_operand(node, 0);
    fus_ref keys = fus_as_combined(graph, (fus_combiner){.op = FUS_OP_MAX}, x);
    int last = fus_rank_of(graph, x) - 1;
    fus_ref order = fus_flag(node, "descending", false) ? fus_argsort_downward(graph, keys)
                                                        : fus_argsort(graph, keys);
    fus_set_result(node, 1, order);
    return fus_take_along(graph, x, order, last);
}

static fus_ref lower_flip(fus_graph *graph, fus_lowering *node)
{
    fus_ref x = fus_operand(node, 0);
    return fus_flip(graph, x, fus_axis_attribute(node, x, 0));
}

static fus_ref lower_interleave(fus_graph *graph, fus_lowering *node)
{
    fus_shape shape = fus_shape_of(graph, fus_operand(node, 0));
    fus_expect_shape(node, 1, &shape);
    const fus_ref pair[] = {fus_join_axes(graph, fus_operand(node, 0), shape.rank, shape.rank),
                            fus_join_axes(graph, fus_operand(node, 1), shape.rank, shape.rank)};
    shape.dims[shape.rank - 1] = fus_times(shape.dims[shape.rank - 1], 2);
    return fus_reshape(graph, fus_concat(graph, pair, 2, shape.rank), &shape);
}

static fus_ref lower_deinterleave(fus_graph *graph, fus_lowering *node)
{
    fus_ref x = fus_operand(node, 0);
    int last = fus_rank_of(graph, x) - 1;
    int64_t extent = fus_extent_of(graph, x, last);
    if (!fus_divides(2, extent))
        return fus_reject(graph, FUS_INVALID,
                          "found size %" PRId64 " on the last axis, expected an even one",
                          fus_estimate(extent));
    return fus_slice(graph, x, last, fus_flag(node, "channel", false), 2, fus_over(extent, 2));
}

/* Positions */

static fus_ref lower_arange(fus_graph *graph, fus_lowering *node)
{
    fus_shape shape = fus_shape_of(graph, fus_operand(node, 0));
    fus_ref sum = fus_operand(node, 1);
    for (int axis = 0; axis < shape.rank; axis++) {
        fus_ref positions = fus_positions(graph, shape.dims[axis], axis, shape.rank);
        sum = fus_add(graph, sum, fus_mul(graph, positions, fus_operand(node, 2 + (uint32_t)axis)));
    }
    return sum;
}

static fus_ref lower_gather(fus_graph *graph, fus_lowering *node)
{
    fus_ref x = fus_operand(node, 0);
    int axis = fus_axis_attribute(node, x, 0);
    fus_shape shape = fus_shape_of(graph, fus_operand(node, 2));
    fus_expect_shape(node, 1, &shape);
    shape.dims[axis] = fus_extent_of(graph, x, axis);
    fus_expect_shape(node, 0, &shape);
    fus_ref index = fus_cast(graph, fus_operand(node, 1), FUS_I64);
    fus_ref is_inside =
        fus_with_int(graph, fus_bitcast(graph, index, FUS_U64), FUS_OP_LT, shape.dims[axis]);
    return fus_select(graph, is_inside, fus_take_along(graph, x, index, axis),
                      fus_operand(node, 2));
}

static fus_ref lower_histogram(fus_graph *graph, fus_lowering *node)
{
    fus_ref x = fus_operand(node, 0);
    fus_shape shape = fus_shape_of(graph, x);
    fus_shape bins = {1, {fus_int_attribute(node, "bins", 0)}};
    x = fus_as_combined(graph, (fus_combiner){FUS_OP_MAX, .is_unsigned = true}, x);
    return scatter_where(graph, fus_filled(graph, FUS_I64, &bins, 0), mask_operand(node, 1, &shape),
                         flattened(graph, fus_cast(graph, x, FUS_I64)),
                         fus_filled(graph, FUS_I64, &shape, 1), FUS_OP_ADD);
}

static fus_ref lower_gather_mask(fus_graph *graph, fus_lowering *node)
{
    fus_shape shape = fus_shape_of(graph, fus_operand(node, 0));
    fus_expect_shape(node, 2, &shape);
    fus_ref mask = mask_operand(node, 1, &shape);
    fus_ref ones = fus_cast(graph, mask, FUS_I64);
    fus_set_result(node, 1, fus_squeeze(graph, fus_sum(graph, ones, fus_bit(0)), fus_bit(0)));
    fus_ref positions = fus_with_int(graph, fus_scan(graph, FUS_OP_ADD, ones, 0), FUS_OP_SUB, 1);
    return scatter_where(graph, fus_operand(node, 2), mask, positions, fus_operand(node, 0),
                         FUS_OP_NONE);
}

static fus_ref lower_scatter_store(fus_graph *graph, fus_lowering *node)
{
    fus_ref base = fus_operand(node, 0);
    fus_shape shape = fus_shape_of(graph, fus_operand(node, 1));
    fus_expect_shape(node, 2, &shape);
    fus_ref mask = mask_operand(node, 3, &shape);
    fus_ref offsets = flattened(graph, fus_cast(graph, fus_operand(node, 1), FUS_I64));
    fus_require_within(graph, "offset",
                       fus_select(graph, mask, offsets, fus_int(graph, FUS_I64, 0)), 0,
                       fus_minus(fus_elements(&fus_at(graph, base)->shape), 1));
    return scatter_where(graph, base, mask, offsets, fus_operand(node, 2), FUS_OP_NONE);
}

static fus_ref lower_assert(fus_graph *graph, fus_lowering *node)
{
    fus_ref holds = fus_cast(graph, fus_operand(node, 0), FUS_BOOL);
    const char *message = fus_attribute_of(node, "message", FUS_HOLDS_TEXT)->text;
    fus_require(graph, holds, FUS_NO_REF, message, "");
    return fus_operand(node, 0);
}

/* Products */

/* The numbers that bytes stand for, if `format` is one of HFusion's Dataformats. */
static fus_ref decoded(fus_graph *graph, fus_ref x, int64_t format)
{
    enum { E5M2 = 1, E4M3, E2M1 };
    static const double nibbles[] = {0,    0.5,  1,  1.5,  2,  3,  4,  6,
                                     -0.0, -0.5, -1, -1.5, -2, -3, -4, -6};
    if (fus_is(fus_type_of(graph, x), FUS_FLOAT))
        return x;
    if (format == E5M2 || format == E4M3)
        return fus_bitcast(graph, x, format == E5M2 ? FUS_F8E5M2 : FUS_F8E4M3FN);
    if (format != E2M1)
        return fus_reject(graph, FUS_INVALID, "integer data needs a format of 1, 2 or 3");
    fus_ref table = fus_const(graph, FUS_F64, &(fus_shape){1, {FUS_COUNT(nibbles)}}, nibbles);
    return fus_take(graph, table, fus_with_int(graph, fus_cast(graph, x, FUS_I64), FUS_OP_AND, 15),
                    0);
}

/* Rows of data times their scales. In f64, since the scales alone span the range of f32. */
static fus_ref scaled_rows(fus_lowering *node, fus_ref rows, uint32_t scale_slot,
                           const char *format)
{
    enum { BLOCK = 32, SCALE_BIAS = 127, F64_BIAS = 1023, F64_FRACTION_BITS = 52 };
    fus_graph *graph = node->graph;
    fus_shape shape = fus_shape_of(graph, rows);
    fus_shape blocks = {2, {shape.dims[0], fus_over_up(shape.dims[1], BLOCK)}};
    fus_expect_shape(node, scale_slot, &blocks);
    fus_ref bytes = fus_bitcast(graph, fus_operand(node, scale_slot), FUS_U8);
    fus_ref exponents =
        fus_with_int(graph, fus_cast(graph, bytes, FUS_I64), FUS_OP_ADD, F64_BIAS - SCALE_BIAS);
    fus_ref scales =
        fus_bitcast(graph, fus_with_int(graph, exponents, FUS_OP_SHL, F64_FRACTION_BITS), FUS_F64);
    blocks.dims[blocks.rank++] = BLOCK;
    scales =
        fus_join_axes(graph, fus_broadcast(graph, fus_align(graph, scales, 0, 3), &blocks), 1, 3);
    rows = fus_cast(graph, decoded(graph, rows, fus_int_attribute(node, format, 0)), FUS_F64);
    return fus_mul(graph, rows, fus_slice(graph, scales, 1, 0, 1, shape.dims[1]));
}

static fus_ref lower_matmul_mx(fus_graph *graph, fus_lowering *node)
{
    fus_ref a = scaled_rows(node, fus_operand(node, 0), 2, "lhsFormat");
    fus_ref b = scaled_rows(node, fus_swap_axes(graph, fus_operand(node, 1), 0, 1), 3, "rhsFormat");
    fus_ref product = fus_matmul(graph, a, fus_swap_axes(graph, b, 0, 1));
    fus_shape shape = fus_shape_of(graph, product);
    fus_expect_shape(node, 4, &shape);
    return fus_add(graph, fus_cast(graph, fus_operand(node, 4), FUS_F64), product);
}

/* clang-format off */
#define HFUSION(name, ...) {#name, 1, __VA_ARGS__, .domain = FUS_MLIR_DOMAIN, .lower = lower_##name}
#define SOURCE {"src", FUS_T}
#define MASK {"mask", FUS_INTS | FUS_ONLY(BOOL) | FUS_OPTIONAL}
#define BYTES (FUS_ONLY(I8) | FUS_ONLY(U8))

static const fus_slot_rule with_integers[] = {
    {"Y", FUS_T}, {"integers", FUS_ONLY(I64) | FUS_OPTIONAL}, {0}};
static const fus_slot_rule integers[] = {{"Y", FUS_ONLY(I64)}, {0}};

const fus_operator fus_hfusion_reduce_operators[] = {
    /* This one checks everything itself, so that the builder may use it. */
    {"reduce_with_index", 1, FUS_ALL_DTYPES,
     FUS_SLOTS(SOURCE, {"start", FUS_T | FUS_OPTIONAL}, {"start_index", FUS_INTS | FUS_OPTIONAL},
               {"indices", FUS_INTS | FUS_OPTIONAL}),
     with_integers, .required = "axis reduce_kind",
     .attributes = "has_start tie_break_left unsigned_src", .domain = "hfusion",
     .lower = lower_reduce_with_index},

    HFUSION(scan, FUS_ALL_DTYPES, fus_slots_x, .required = "axis combiner", .attributes = "reverse"),
    HFUSION(sort, FUS_ALL_DTYPES, fus_slots_x, with_integers, .attributes = "descending"),
    HFUSION(flip, FUS_ALL_DTYPES, fus_slots_x, .required = "axis"),
    HFUSION(interleave, FUS_ALL_DTYPES, fus_slots_ab),
    HFUSION(deinterleave, FUS_ALL_DTYPES, fus_slots_x, .required = "channel"),

    HFUSION(arange, FUS_ALL_DTYPES,
            FUS_SLOTS({"init", FUS_T}, {"offset", FUS_ONLY(I64)},
                      {"strides", FUS_ONLY(I64) | FUS_OPTIONAL | FUS_VARIADIC}), integers),
    HFUSION(gather, FUS_ALL_DTYPES, FUS_SLOTS(SOURCE, {"index", FUS_INTS}, {"init", FUS_T}),
            .required = "axis"),
    HFUSION(histogram, FUS_INTS, FUS_SLOTS(SOURCE, MASK), integers, .required = "bins"),
    HFUSION(gather_mask, FUS_ALL_DTYPES, FUS_SLOTS(SOURCE, MASK, {"init", FUS_T}), with_integers),
    HFUSION(scatter_store, FUS_ALL_DTYPES,
            FUS_SLOTS({"base", FUS_T}, {"offsets", FUS_INTS}, {"data", FUS_T}, MASK)),
    HFUSION(assert, FUS_ALL_DTYPES, fus_slots_x, .required = "message"),

    HFUSION(matmul_mx, FUS_FLOATS,
            FUS_SLOTS({"a", FUS_ALL_DTYPES}, {"b", FUS_ALL_DTYPES}, {"a_scales", BYTES},
                      {"b_scales", BYTES}, {"init", FUS_T}),
            .attributes = "lhsFormat rhsFormat"),
    {0},
};
/* clang-format on */
