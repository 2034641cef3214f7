/* Matrix products. */
#include "ops/composite.h"
#include "ops/lowering.h"

#include <math.h>

static fus_ref lower_matmul(fus_graph *graph, fus_lowering *node)
{
    fus_ref a = fus_operand(node, 0);
    return fus_matmul(graph, a, fus_operand(node, 1));
}

static fus_ref matrix_operand(fus_lowering *node, uint32_t slot, const char *transposes)
{
    fus_expect_rank(node, slot, 2, 2);
    fus_ref x = fus_operand(node, slot);
    return fus_flag(node, transposes, false) ? fus_swap_axes(node->graph, x, 0, 1) : x;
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
    fus_ref a = matrix_operand(node, 0, "transA");
    fus_ref product = fus_matmul(graph, a, matrix_operand(node, 1, "transB"));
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

static const fus_slot gemm[] = {{"A", FUS_T}, {"B", FUS_T}, {"C", FUS_T | FUS_OPTIONAL}, {0}};

/* clang-format off */
const fus_operator fus_matmul_operators[] = {
    {"MatMul", 1, FUS_NUMBERS, fus_slots_ab, .lower = lower_matmul},
    {"Gemm",   6, FUS_FLOATS,  gemm, .attributes = "alpha beta transA transB broadcast",
     .lower = lower_gemm},
    {"Gemm",   7, FUS_NUMBERS, gemm, .attributes = "alpha beta transA transB", .lower = lower_gemm},
    {0},
};
/* clang-format on */
