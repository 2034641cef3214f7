/* Matrix products, and the determinant. */
#include "ir/loop.h"
#include "ir/rewrite.h"
#include "ops/shared/compact_factor.h"
#include "ops/shared/composite.h"
#include "ops/shared/integer_factors.h"

#include <math.h>

static fus_ref turned_if(fus_graph *graph, fus_ref x, bool is_turned)
{
    const int rank = fus_rank_of(graph, x);
    return is_turned && rank > 1 ? fus_swap_axes(graph, x, rank - 2, rank - 1) : x;
}

/* Of the first two operands. Quantised ones are multiplied as they are, whatever the precision. */
static fus_ref multiply(fus_graph *graph, fus_lowering *node, bool turns_a, bool turns_b)
{
    fus_integer_factors factors;
    fus_ref a = fus_operand(node, 0), b = fus_operand(node, 1);
    const int rank = fus_rank_of(graph, b), columns = rank < 2 ? FUS_NO_AXIS : rank - 1 - turns_b;
    const int64_t terms = rank ? fus_extent_of(graph, b, rank < 2 ? 0 : rank - 2 + turns_b) : 0;
    const bool is_quantized = fus_find_integer_factors(node, terms, columns, &factors);
    fus_compact_matrix compact;
    const bool is_compact = !is_quantized && fus_find_compact_factor(node, turns_b, &compact);
    if (!is_quantized && !is_compact)
        fus_apply_precision(graph, FUS_IN_MATRIX_PRODUCTS, &a, &b);
    a = turned_if(graph, is_quantized ? factors.data : a, turns_a);
    b = turned_if(graph, is_quantized ? factors.weights : b, turns_b);
    const fus_ref sums = fus_matmul(graph, a, b);
    if (is_compact)
        return fus_compact_product(graph, a, &compact);
    return is_quantized ? fus_scale_sums(graph, sums, factors.unit) : sums;
}

static fus_ref lower_matmul(fus_graph *graph, fus_lowering *node)
{
    return multiply(graph, node, false, false);
}

static fus_ref scaled(fus_graph *graph, fus_ref x, fus_dtype dtype, double factor)
{
    x = fus_cast(graph, x, dtype);
    return factor == 1 ? x : fus_with(graph, x, FUS_OP_MUL, factor);
}

static fus_ref lower_gemm(fus_graph *graph, fus_lowering *node)
{
    double alpha = fus_float_attribute(node, "alpha", 1);
    double beta = fus_float_attribute(node, "beta", 1);
    const bool is_stacked = node->call->opset >= 29;
    if (!fus_expect_rank(node, 0, is_stacked ? 1 : 2, is_stacked ? FUS_MAX_RANK : 2) ||
        !fus_expect_rank(node, 1, 2, 2))
        return FUS_NO_REF;
    const bool turns_a = fus_flag(node, "transA", false), turns_b = fus_flag(node, "transB", false);
    fus_ref product = multiply(graph, node, turns_a, turns_b);
    fus_shape shape = fus_shape_of(graph, product);
    fus_dtype dtype = fus_type_of(graph, product);
    if (fus_is(dtype, FUS_INTEGER) && (alpha != trunc(alpha) || beta != trunc(beta)))
        dtype = FUS_F64;

    product = scaled(graph, product, dtype, alpha);
    if (!fus_has_operand(node, 2) || beta == 0) /* As in BLAS, C is then not read. */
        return product;
    fus_ref addend = scaled(graph, fus_operand(node, 2), dtype, beta);
    return fus_add(graph, product, fus_broadcast(graph, addend, &shape));
}

/* The products of a mixture of experts */

typedef struct {
    fus_ref seats;  /* For each choice, its row among those of all tiles. */
    fus_ref groups; /* For each tile. */
} seating;

/* Choices of one group sit together in tiles of `height` rows. */
static seating seat_by_group(fus_graph *graph, fus_ref choices, int64_t groups, int64_t height)
{
    const int64_t count = fus_extent_of(graph, choices, 0);
    fus_ref is_chosen = fus_equal(graph, fus_align(graph, choices, 0, 2), fus_iota(graph, groups));
    fus_ref ones = fus_cast(graph, is_chosen, FUS_I64);
    fus_ref room = fus_with_int(graph, fus_sum(graph, ones, fus_bit(0)), FUS_OP_ADD, height - 1);
    room = fus_with_int(graph, fus_with_int(graph, room, FUS_OP_DIV, height), FUS_OP_MUL, height);
    fus_ref ends = fus_scan(graph, FUS_OP_ADD, room, 1);
    fus_ref earlier = fus_sub(graph, fus_scan(graph, FUS_OP_ADD, ones, 0), ones);
    fus_ref seats = fus_mul(graph, ones, fus_add(graph, fus_sub(graph, ends, room), earlier));

    const int64_t tiles =
        fus_over(fus_advance(count, fus_lesser(groups, count), height - 1), height);
    fus_ref starts = fus_with_int(graph, fus_positions(graph, tiles, 0, 2), FUS_OP_MUL, height);
    fus_ref ended = fus_cast(graph, fus_binary(graph, FUS_OP_LE, ends, starts), FUS_I64);
    return (seating){fus_squeeze(graph, fus_sum(graph, seats, fus_bit(1)), fus_bit(1)),
                     fus_squeeze(graph, fus_sum(graph, ended, fus_bit(1)), fus_bit(1))};
}

/* A tile is as high as a group's fair share, so however the choices fall, half of all rows count.
 */
static fus_ref lower_grouped_matmul(fus_graph *graph, fus_lowering *node)
{
    enum { INPUT, WEIGHTS, CHOICES, BIAS };
    if (!fus_expect_rank(node, WEIGHTS, 3, 3) || !fus_expect_rank(node, CHOICES, 2, 2))
        return FUS_NO_REF;
    const bool is_turned = fus_int_attribute(node, "transB", 0);
    fus_ref x = fus_operand(node, INPUT), weights = fus_operand(node, WEIGHTS);
    fus_apply_precision(graph, FUS_IN_MATRIX_PRODUCTS, &x, &weights);
    fus_ref choices = fus_cast(graph, fus_operand(node, CHOICES), FUS_I64);
    const fus_shape stack = fus_shape_of(graph, turned_if(graph, weights, is_turned));
    const fus_shape picks = fus_shape_of(graph, choices);
    const fus_shape shape = {3, {picks.dims[0], picks.dims[1], stack.dims[2]}};
    const int64_t groups = fus_fixed(graph, stack.dims[0]), count = fus_elements(&picks);
    fus_expect_shape(node, INPUT, &(fus_shape){2, {picks.dims[0], stack.dims[1]}});
    fus_require_within(graph, "group", choices, 0, groups - 1);
    if (fus_failed(graph) || count == 0 || groups == 0)
        return fus_filled(graph, FUS_F32, &shape, 0);

    const int64_t height = fus_ceil_div(fus_estimate(count), groups);
    const seating plan = seat_by_group(graph, fus_join_axes(graph, choices, 0, 2), groups, height);
    const fus_shape tiles = {2, {fus_extent_of(graph, plan.groups, 0), height}};
    fus_ref tokens = fus_with_int(graph, fus_iota(graph, count), FUS_OP_DIV, picks.dims[1]);
    tokens =
        fus_scatter(graph, fus_filled(graph, FUS_I64, &(fus_shape){1, {fus_elements(&tiles)}}, 0),
                    plan.seats, tokens, 0, FUS_OP_NONE);
    fus_ref rows = fus_take(graph, x, fus_reshape(graph, tokens, &tiles), 0);
    fus_ref y = fus_matmul(graph, rows,
                           turned_if(graph, fus_take(graph, weights, plan.groups, 0), is_turned));
    y = fus_reshape(graph, fus_take(graph, fus_join_axes(graph, y, 0, 2), plan.seats, 0), &shape);
    if (!fus_has_operand(node, BIAS) ||
        !fus_expect_shape(node, BIAS, &(fus_shape){2, {groups, stack.dims[2]}}))
        return y;
    return fus_add(graph, y,
                   fus_widen(graph, fus_take(graph, fus_operand(node, BIAS), choices, 0)));
}

/* Gaussian elimination with partial pivoting, in f64. No rows are swapped: a pivot's row eliminates
 * itself, and each row above it that is still left changes the sign. */
static fus_ref lower_det(fus_graph *graph, fus_lowering *node)
{
    enum { ROW = 1, COLUMN };
    enum { MATRIX, LEFT, PRODUCT };
    fus_shape shape = fus_shape_of(graph, fus_operand(node, 0));
    if (!fus_expect_rank(node, 0, 2, FUS_MAX_RANK))
        return FUS_NO_REF;
    const int64_t n = shape.dims[shape.rank - 2] = shape.dims[shape.rank - 1];
    fus_expect_shape(node, 0, &shape);
    fus_ref x =
        fus_join_axes(graph, fus_cast(graph, fus_operand(node, 0), FUS_F64), 0, shape.rank - 2);
    shape.rank -= 2;
    if (n == 0 || fus_failed(graph))
        return fus_filled(graph, FUS_F64, &shape, 1);
    const int64_t count = fus_extent_of(graph, x, 0);
    const fus_shape column_shape = {3, {count, n, 1}}, row_shape = {3, {count, 1, n}};
    fus_ref rows = fus_positions(graph, n, ROW, 3), one = fus_like(graph, x, 1);

    fus_loop_builder loop = fus_begin_loop(graph, n);
    x = fus_carry(&loop, x);
    fus_ref is_left = fus_carry(&loop, fus_filled(graph, FUS_BOOL, &column_shape, 1));
    fus_ref product =
        fus_carry(&loop, fus_filled(graph, FUS_F64, &(fus_shape){3, {count, 1, 1}}, 1));
    fus_ref step = fus_trip_slice(&loop, fus_iota(graph, n));
    fus_ref column = fus_gather(graph, x, fus_broadcast(graph, step, &column_shape), COLUMN);
    fus_ref best = fus_arg_extreme(graph, FUS_OP_MAX, fus_magnitude(graph, column), ROW, false);
    fus_ref pivot = fus_gather(graph, column, best, ROW);
    fus_ref ratios =
        fus_div(graph, column, fus_select(graph, fus_with(graph, pivot, FUS_OP_EQ, 0), one, pivot));
    fus_ref row = fus_gather(graph, x, fus_broadcast(graph, best, &row_shape), ROW);
    fus_ref is_odd = fus_reduce(graph, FUS_OP_XOR,
                                fus_and(graph, is_left, fus_less(graph, rows, best)), fus_bit(ROW));
    fus_ref next[] = {
        [MATRIX] = fus_sub(graph, x, fus_mul(graph, ratios, row)),
        [LEFT] = fus_and(graph, is_left, fus_not(graph, fus_equal(graph, rows, best))),
        [PRODUCT] = fus_mul(graph, product,
                            fus_select(graph, is_odd, fus_unary(graph, FUS_OP_NEG, pivot), pivot)),
    };
    fus_end_loop(&loop, next);
    return fus_reshape(graph, next[PRODUCT], &shape);
}

static int terms_axis(const fus_call *node, int rank)
{
    return rank == 2 ? fus_peek_int(node, "transB", 0) != 0 : FUS_NO_AXIS;
}

static const fus_slot_rule gemm[] = {{"A", FUS_T}, {"B", FUS_T}, {"C", FUS_T | FUS_OPTIONAL}, {0}};

/* clang-format off */
const fus_operator fus_matmul_operators[] = {
    {"MatMul", 1, FUS_NUMBERS, fus_slots_ab, .lower = lower_matmul,
     .terms_axis = terms_axis},
    {"Gemm",   6, FUS_FLOATS,  gemm, .attributes = "alpha beta transA transB broadcast",
     .lower = lower_gemm,
     .terms_axis = terms_axis},
    {"Gemm",   7, FUS_NUMBERS, gemm, .attributes = "alpha beta transA transB", .lower = lower_gemm,
     .terms_axis = terms_axis},
    {"GroupedMatMul", 29, FUS_FLOATS,
     FUS_SLOTS({"input", FUS_T}, {"weights", FUS_T}, {"group_indices", FUS_INDICES},
               {"bias", FUS_T | FUS_OPTIONAL}),
     .attributes = "transB", .lower = lower_grouped_matmul},
    {"Det", 11, FUS_FLOATS, fus_slots_x, .lower = lower_det},
    {0},
};
/* clang-format on */
