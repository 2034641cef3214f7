/* Linear quantisation, and the matrix products of quantised operands. */
#include "ops/shared/compact_factor.h"
#include "ops/shared/composite.h"
#include "ops/shared/convert.h"
#include "ops/shared/quantized.h"

#include <inttypes.h>

#define GRIDS                                                                                \
    (FUS_BYTE_INTS | FUS_ONLY(I16) | FUS_ONLY(U16) | FUS_ONLY(F8E4M3FN) | FUS_ONLY(F8E5M2) | \
     FUS_CODED_DTYPES)
#define SCALES (FUS_ONLY(F32) | FUS_ONLY(F16) | FUS_ONLY(BF16))

/* The dtype that an attribute names, where 0 means `fallback`. */
static fus_dtype named_dtype(fus_lowering *node, const char *name, fus_dtypes allowed,
                             fus_dtype fallback)
{
    int64_t number = fus_int_attribute(node, name, 0);
    if (number > 0 && number < 64 && allowed >> number & 1)
        return (fus_dtype)number;
    if (number)
        fus_reject(node->graph, FUS_INVALID,
                   "attribute \"%s\": found %" PRId64 ", expected 0 or the number of %s", name,
                   number, fus_dtypes_text(node->graph->arena, allowed));
    return fallback;
}

/* Only a zero point can be absent, and it is then a uint8. Powers of two give float32. */
static int64_t output_dtype(const fus_call *node, uint32_t slot, int64_t declared)
{
    (void)slot;
    int64_t named = fus_peek_int(node, "output_dtype", 0);
    if (named)
        return named;
    return declared == FUS_F8E8M0 ? FUS_F32 : declared ? declared : FUS_U8;
}

/* The dtype of the scale, or one that holds it exactly if it is no ordinary float. */
static fus_dtype usual_precision(fus_dtype scale)
{
    return scale == FUS_I32 ? FUS_F64 : scale == FUS_F8E8M0 ? FUS_F32 : scale;
}

static fus_ref lower_quantize(fus_graph *graph, fus_lowering *node)
{
    fus_ref scale = fus_grid_parameter(node, 1), zero = fus_grid_parameter(node, 2);
    const fus_dtypes allowed = zero.index ? UINT64_C(1) << fus_operand_dtype(node, 2) : GRIDS;
    named_dtype(node, "output_dtype", allowed, FUS_U8);
    const fus_dtype grid = fus_result_type(node);
    if (!zero.index)
        zero = fus_int(graph, fus_held_dtype(grid), 0);
    fus_dtype precision =
        named_dtype(node, "precision", FUS_FLOATS, usual_precision(fus_type_of(graph, scale)));
    fus_ref x = fus_cast(graph, fus_operand(node, 0), precision);
    fus_ref steps = fus_div(graph, x, fus_cast(graph, scale, precision));
    if (!fus_is(fus_held_dtype(grid), FUS_FLOAT))
        return fus_round_to_grid_of(graph, steps, zero, grid);
    steps = fus_widen(graph, steps);
    if (fus_has_operand(node, 2))
        steps = fus_add(graph, steps, fus_cast(graph, zero, fus_type_of(graph, steps)));
    const bool saturates = fus_flag(node, "saturate", true);
    if (fus_is(grid, FUS_CODED))
        return fus_round_to_coded(graph, steps, grid, saturates);
    return saturates ? fus_saturating_cast(graph, steps, grid) : steps;
}

static fus_ref lower_dequantize(fus_graph *graph, fus_lowering *node)
{
    named_dtype(node, "output_dtype", SCALES, FUS_F32);
    fus_expect_zero_point(node, 2, 0);
    fus_ref scale = fus_widen(graph, fus_grid_parameter(node, 1)),
            zero = fus_grid_parameter(node, 2);
    fus_ref steps = fus_cast(graph, fus_centered(graph, fus_operand(node, 0), zero), FUS_F32);
    return fus_mul(graph, steps, scale);
}

static fus_ref lower_dynamic_quantize(fus_graph *graph, fus_lowering *node)
{
    fus_ref scale, zero;
    const fus_ref y = fus_quantize_to_fit(graph, fus_operand(node, 0), &scale, &zero);
    fus_set_result(node, 1, scale);
    fus_set_result(node, 2, zero);
    return y;
}

typedef enum { COLUMNS = 1, ROWS = 2 } matrix_axis; /* Counted from the end. */

/* A scale or zero point of a stack of matrices: one for all, or one for each row or column. */
static fus_ref matrix_parameter(fus_lowering *node, uint32_t slot, fus_ref x, matrix_axis along)
{
    fus_graph *graph = node->graph;
    fus_shape shape = fus_shape_of(graph, x);
    if (shape.rank < 2)
        return fus_has_operand(node, slot) ? fus_scalar_operand(node, slot) : FUS_NO_REF;
    if (fus_rank_of(graph, fus_operand(node, slot)) < 2)
        return fus_parameter_along(node, slot, x, shape.rank - (int)along);
    shape.dims[shape.rank - (along == ROWS ? COLUMNS : ROWS)] = 1;
    return fus_broadcast(graph, fus_operand(node, slot), &shape);
}

static fus_ref centered_matrix(fus_lowering *node, uint32_t slot, uint32_t zero_slot,
                               matrix_axis along)
{
    fus_expect_zero_point(node, zero_slot, slot);
    fus_ref x = fus_operand(node, slot);
    return fus_centered(node->graph, x, matrix_parameter(node, zero_slot, x, along));
}

static fus_ref lower_matmul_integer(fus_graph *graph, fus_lowering *node)
{
    fus_ref a = centered_matrix(node, 0, 2, ROWS);
    return fus_matmul(graph, a, centered_matrix(node, 1, 3, COLUMNS));
}

static fus_ref lower_qlinear_matmul(fus_graph *graph, fus_lowering *node)
{
    fus_ref a = centered_matrix(node, 0, 2, ROWS), b = centered_matrix(node, 3, 5, COLUMNS);
    fus_ref a_scale = matrix_parameter(node, 1, a, ROWS);
    fus_ref b_scale = matrix_parameter(node, 4, b, COLUMNS);
    /* A product with a vector loses that vector's axis, so the other's scales must too. */
    int a_rank = fus_rank_of(graph, a_scale), b_rank = fus_rank_of(graph, b_scale);
    if (fus_rank_of(graph, b) == 1 && a_rank)
        a_scale = fus_squeeze(graph, a_scale, fus_bit(a_rank - COLUMNS));
    if (fus_rank_of(graph, a) == 1 && b_rank)
        b_scale = fus_squeeze(graph, b_scale, fus_bit(b_rank - ROWS));
    return fus_requantize(node, fus_matmul(graph, a, b), a_scale, b_scale);
}

/* clang-format off */
const fus_operator fus_quantize_operators[] = {
    {"QuantizeLinear", 10, GRIDS,
     FUS_SLOTS({"x", SCALES | FUS_ONLY(I32)}, {"y_scale", SCALES | FUS_ONLY(F8E8M0) | FUS_ONLY(I32)},
               {"y_zero_point", FUS_T | FUS_OPTIONAL}),
     .attributes = "axis block_size output_dtype precision saturate", .infer_dtype = output_dtype,
     .lower = lower_quantize},
    {"DequantizeLinear", 10, SCALES | FUS_ONLY(F8E8M0),
     FUS_SLOTS({"x", GRIDS | FUS_ONLY(I32)}, {"x_scale", FUS_T},
               {"x_zero_point", GRIDS | FUS_ONLY(I32) | FUS_OPTIONAL}),
     .attributes = "axis block_size output_dtype", .infer_dtype = output_dtype,
     .lower = lower_dequantize,
     .wants_panels = fus_panels_for_dequantizer},
    {"DynamicQuantizeLinear", 11, FUS_ONLY(F32), fus_slots_x,
     FUS_SLOTS({"y", FUS_ONLY(U8)}, {"y_scale", FUS_T}, {"y_zero_point", FUS_ONLY(U8)}),
     .lower = lower_dynamic_quantize},
    {"MatMulInteger", 10, FUS_BYTE_INTS,
     FUS_SLOTS({"A", FUS_T}, {"B", FUS_BYTE_INTS}, {"a_zero_point", FUS_T | FUS_OPTIONAL},
               {"b_zero_point", FUS_BYTE_INTS | FUS_OPTIONAL}),
     FUS_SLOTS({"Y", FUS_ONLY(I32)}), .lower = lower_matmul_integer},
    {"QLinearMatMul", 10, FUS_BYTE_INTS,
     FUS_SLOTS({"a", FUS_BYTE_INTS}, {"a_scale", SCALES}, {"a_zero_point", FUS_BYTE_INTS},
               {"b", FUS_BYTE_INTS}, {"b_scale", SCALES}, {"b_zero_point", FUS_BYTE_INTS},
               {"y_scale", SCALES}, {"y_zero_point", FUS_T}),
     .lower = lower_qlinear_matmul},
    {0},
};
/* clang-format on */
