/* Products of bytes whose results are floats. */
#include "ops/microsoft/integer_product.h"

#include "ops/microsoft/domain.h"
#include "ops/onnx/recurrent.h"
#include "ops/shared/quantized.h"

static fus_ref parameter_of(fus_lowering *node, uint32_t slot, fus_ref x, int axis)
{
    const fus_ref given = fus_operand(node, slot);
    return fus_rank_of(node->graph, given) > 1 ? given : fus_parameter_along(node, slot, x, axis);
}

static fus_quantized quantized_along(fus_lowering *node, uint32_t slot, uint32_t scale_slot,
                                     uint32_t zero_slot, int axis)
{
    fus_expect_zero_point(node, zero_slot, slot);
    fus_quantized x = {.integers = fus_operand(node, slot)};
    x.scale = fus_widen(node->graph, parameter_of(node, scale_slot, x.integers, axis));
    x.zero = parameter_of(node, zero_slot, x.integers, axis);
    return x;
}

fus_quantized fus_quantized_operand(fus_lowering *node, uint32_t slot, uint32_t scale_slot,
                                    uint32_t zero_slot)
{
    const int rank = fus_rank_of(node->graph, fus_operand(node, slot));
    return quantized_along(node, slot, scale_slot, zero_slot, (int)fus_max(rank - 1, 0));
}

/* A scale cannot be taken out of a sum along which it varies. */
static void expect_even(fus_graph *graph, fus_ref scale, int from_end)
{
    const fus_shape shape = fus_shape_of(graph, scale);
    if (shape.rank >= from_end && shape.dims[shape.rank - from_end] != 1)
        fus_reject(graph, FUS_UNSUPPORTED,
                   "found a scale of shape %s, expected one that is the same for all of a sum",
                   fus_shape_text(graph->arena, &shape));
}

fus_ref fus_integer_product(fus_lowering *node, fus_quantized a, fus_quantized b, fus_ref addend)
{
    fus_graph *graph = node->graph;
    expect_even(graph, a.scale, 1);
    expect_even(graph, b.scale, fus_rank_of(graph, b.integers) == 1 ? 1 : 2);
    const fus_ref left = fus_centered(graph, a.integers, a.zero);
    fus_ref sums = fus_matmul(graph, left, fus_centered(graph, b.integers, b.zero));
    const fus_shape shape = fus_shape_of(graph, sums);
    if (addend.index)
        sums = fus_add(graph, sums, fus_broadcast(graph, addend, &shape));
    fus_ref unit = fus_mul(graph, a.scale, b.scale);
    if (fus_rank_of(graph, a.integers) == 1 && fus_rank_of(graph, unit) > 1)
        unit = fus_squeeze(graph, unit, fus_bit(fus_rank_of(graph, unit) - 2));
    return fus_mul(graph, fus_cast(graph, sums, FUS_F32), fus_broadcast(graph, unit, &shape));
}

static fus_ref lower_matmul_to_float(fus_graph *graph, fus_lowering *node)
{
    (void)graph;
    const fus_quantized a = fus_quantized_operand(node, 0, 2, 4);
    const fus_quantized b = fus_quantized_operand(node, 1, 3, 5);
    return fus_add_bias(node, fus_integer_product(node, a, b, FUS_NO_REF), 6);
}

static fus_ref lower_dynamic_matmul(fus_graph *graph, fus_lowering *node)
{
    fus_quantized a;
    a.integers = fus_quantize_to_fit(graph, fus_operand(node, 0), &a.scale, &a.zero);
    const fus_quantized b = fus_quantized_operand(node, 1, 2, 3);
    return fus_add_bias(node, fus_integer_product(node, a, b, FUS_NO_REF), 4);
}

static fus_ref turned(fus_graph *graph, fus_ref x)
{
    return fus_rank_of(graph, x) == 2 ? fus_swap_axes(graph, x, 0, 1) : x;
}

/* The operand in `slot`, which its scale and zero point follow. */
static fus_quantized gemm_factor(fus_lowering *node, uint32_t slot, const char *turns)
{
    fus_graph *graph = node->graph;
    fus_expect_rank(node, slot, 2, 2);
    const bool is_turned = fus_flag(node, turns, false);
    const fus_quantized x = quantized_along(node, slot, slot + 1, slot + 2, !is_turned);
    return is_turned ? (fus_quantized){turned(graph, x.integers), turned(graph, x.scale),
                                       turned(graph, x.zero)}
                     : x;
}

enum { GEMM_ADDEND = 6, GEMM_SCALE, GEMM_ZERO };

static fus_ref lower_gemm(fus_graph *graph, fus_lowering *node)
{
    fus_quantized a = gemm_factor(node, 0, "transA"), b = gemm_factor(node, 3, "transB");
    a.scale = fus_with(graph, a.scale, FUS_OP_MUL, fus_float_attribute(node, "alpha", 1));
    const fus_ref addend = fus_operand(node, GEMM_ADDEND);
    if (!fus_has_operand(node, GEMM_SCALE))
        return fus_integer_product(node, a, b, addend);
    b.scale = fus_div(graph, b.scale, fus_scalar_operand(node, GEMM_SCALE));
    const fus_ref steps = fus_integer_product(node, a, b, addend);
    return fus_round_to_grid(graph, steps, fus_scalar_operand(node, GEMM_ZERO));
}

static void check_gemm(fus_lowering *node)
{
    fus_expect_together(node, GEMM_SCALE, GEMM_ZERO);
}

static int64_t float_unless_quantized(const fus_call *node, uint32_t slot, int64_t declared)
{
    (void)node;
    (void)slot;
    return declared ? declared : FUS_F32;
}

/* A scale or a zero point: one for all of a direction, or one for each column. */
static fus_ref lstm_parameter(fus_lowering *node, uint32_t slot, fus_ref weights, int direction)
{
    fus_shape shape = fus_shape_of(node->graph, weights);
    shape.dims[1] = shape.dims[2];
    shape.rank = fus_rank_of(node->graph, fus_operand(node, slot)) == 1 ? 1 : 2;
    fus_expect_shape(node, slot, &shape);
    return fus_entry(node->graph, fus_operand(node, slot), 0, direction);
}

/* The inputs of all steps share a grid. The states of a batch get a new one at each step. */
static fus_ref weigh_as_bytes(fus_lowering *node, fus_ref x, uint32_t slot, int direction)
{
    enum { WEIGHTS = 1, WEIGHT_SCALE = 8 };
    fus_graph *graph = node->graph;
    const uint32_t scale_slot = WEIGHT_SCALE + 2 * (slot - WEIGHTS);
    const fus_ref weights = fus_operand(node, slot);
    fus_expect_zero_point(node, scale_slot + 1, slot);
    fus_quantized a;
    a.integers = fus_quantize_to_fit(graph, x, &a.scale, &a.zero);
    const fus_quantized b = {fus_entry(graph, weights, 0, direction),
                             lstm_parameter(node, scale_slot, weights, direction),
                             lstm_parameter(node, scale_slot + 1, weights, direction)};
    return fus_integer_product(node, a, b, FUS_NO_REF);
}

static fus_ref lower_lstm(fus_graph *graph, fus_lowering *node)
{
    (void)graph;
    return fus_lower_weighed_lstm(node, weigh_as_bytes);
}

/* clang-format off */
const fus_operator fus_integer_product_operators[] = {
    FUS_MICROSOFT_ROW("MatMulIntegerToFloat", FUS_NARROW_FLOATS,
        FUS_SLOTS({"A", FUS_BYTE_INTS}, {"B", FUS_BYTE_INTS}, {"a_scale", FUS_T},
                  {"b_scale", FUS_T}, {"a_zero_point", FUS_MAYBE_BYTES},
                  {"b_zero_point", FUS_MAYBE_BYTES}, {"bias", FUS_MAYBE_T}),
        .lower = lower_matmul_to_float),
    FUS_MICROSOFT_ROW("DynamicQuantizeMatMul", FUS_ONLY(F32),
        FUS_SLOTS({"A", FUS_T}, {"B", FUS_BYTE_INTS}, {"b_scale", FUS_T},
                  {"b_zero_point", FUS_MAYBE_BYTES}, {"bias", FUS_MAYBE_T}),
        .lower = lower_dynamic_matmul),
    FUS_MICROSOFT_ROW("QGemm", FUS_BYTE_INTS,
        FUS_SLOTS({"A", FUS_BYTE_INTS}, {"a_scale", FUS_ONLY(F32)}, {"a_zero_point", FUS_BYTE_INTS},
                  {"B", FUS_BYTE_INTS}, {"b_scale", FUS_ONLY(F32)}, {"b_zero_point", FUS_BYTE_INTS},
                  {"C", FUS_MAYBE(I32)}, {"y_scale", FUS_MAYBE(F32)},
                  {"y_zero_point", FUS_MAYBE_T}),
        .attributes = "alpha transA transB", .infer_dtype = float_unless_quantized,
        .check = check_gemm, .lower = lower_gemm),
    FUS_MICROSOFT_ROW("DynamicQuantizeLSTM", FUS_ONLY(F32),
        FUS_SLOTS({"X", FUS_T}, {"W", FUS_BYTE_INTS}, {"R", FUS_BYTE_INTS}, {"B", FUS_MAYBE_T},
                  {"sequence_lens", FUS_MAYBE(I32)}, {"initial_h", FUS_MAYBE_T},
                  {"initial_c", FUS_MAYBE_T}, {"P", FUS_MAYBE_T}, {"W_scale", FUS_T},
                  {"W_zero_point", FUS_BYTE_INTS}, {"R_scale", FUS_T},
                  {"R_zero_point", FUS_BYTE_INTS}),
        FUS_SLOTS({"Y", FUS_MAYBE_T}, {"Y_h", FUS_MAYBE_T}, {"Y_c", FUS_MAYBE_T}),
        .attributes = "activation_alpha activation_beta activations clip direction hidden_size "
                      "input_forget",
        .lower = lower_lstm),
    {0},
};
/* clang-format on */
