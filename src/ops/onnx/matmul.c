/* Matrix products. */
#include "ops/shared/composite.h"
#include "ops/shared/integer_factors.h"

#include <math.h>

static fus_ref turned_if(fus_graph *graph, fus_ref x, bool is_turned)
{
    return is_turned ? fus_swap_axes(graph, x, 0, 1) : x;
}

/* Of the first two operands. Only a matrix is turned. */
static fus_ref multiply(fus_graph *graph, fus_lowering *node, bool turns_a, bool turns_b)
{
    fus_integer_factors factors;
    fus_ref a = fus_operand(node, 0), b = fus_operand(node, 1);
    const int rank = fus_rank_of(graph, b), columns = rank < 2 ? FUS_NO_AXIS : rank - 1 - turns_b;
    const int64_t terms = rank ? fus_extent_of(graph, b, rank < 2 ? 0 : rank - 2 + turns_b) : 0;
    const bool is_quantized = fus_find_integer_factors(node, terms, columns, &factors);
    a = turned_if(graph, is_quantized ? factors.data : a, turns_a);
    b = turned_if(graph, is_quantized ? factors.weights : b, turns_b);
    fus_ref sums = fus_matmul(graph, a, b);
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
    if (!fus_expect_rank(node, 0, 2, 2) || !fus_expect_rank(node, 1, 2, 2))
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
    {0},
};
/* clang-format on */
