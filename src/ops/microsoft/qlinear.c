/* The QLinear family. Each is the operator that the rest of its name says, between a dequantisation
 * of its operands and a quantisation of its result. A scale and a zero point follow each operand.
 */
#include "ops/microsoft/domain.h"
#include "ops/shared/quantized.h"

#include <string.h>

enum { TRIPLE = 3 };

static fus_ref zero_point(fus_lowering *node, uint32_t slot)
{
    return fus_has_operand(node, slot) ? fus_scalar_operand(node, slot)
                                       : fus_int(node->graph, fus_result_type(node), 0);
}

static fus_ref dequantized(fus_lowering *node, uint32_t slot)
{
    fus_graph *graph = node->graph;
    const fus_ref steps = fus_centered(graph, fus_operand(node, slot), zero_point(node, slot + 2));
    return fus_mul(graph, fus_cast(graph, steps, FUS_F32), fus_scalar_operand(node, slot + 1));
}

static fus_ref quantized(fus_lowering *node, fus_ref y, uint32_t scale_slot)
{
    const fus_ref steps = fus_div(node->graph, y, fus_scalar_operand(node, scale_slot));
    return fus_round_to_grid(node->graph, steps, zero_point(node, scale_slot + 1));
}

static const char *plain_name(const fus_lowering *node)
{
    return node->call->row->name + strlen("QLinear");
}

/* If the node has its channels last, moves those of an image to axis 1, or back from there. */
static fus_ref move_channels(fus_lowering *node, fus_ref x, bool moves_back)
{
    if (!fus_flag(node, "channels_last", false) || !fus_expect_rank(node, 0, 3, FUS_MAX_RANK))
        return x;
    const int last = fus_rank_of(node->graph, x) - 1;
    return fus_move_axis(node->graph, x, moves_back ? 1 : last, moves_back ? last : 1);
}

static fus_ref lower_unary(fus_graph *graph, fus_lowering *node)
{
    (void)graph;
    const fus_ref x = move_channels(node, dequantized(node, 0), false);
    fus_delegate *plain = fus_delegate_to(node, plain_name(node), FUS_OPERANDS(x));
    plain->call.opset = fus_int_attribute(node, "opset", FUS_NEWEST_OPSET);
    fus_pass_int(plain, "axis", fus_int_attribute(node, "axis", -1));
    return quantized(node, move_channels(node, fus_lower_delegate(plain), true), TRIPLE);
}

static fus_ref lower_binary(fus_graph *graph, fus_lowering *node)
{
    const fus_ref a = dequantized(node, 0), b = dequantized(node, TRIPLE);
    return quantized(node, fus_binary(graph, node->call->row->primitive, a, b), 2 * TRIPLE);
}

static fus_ref lower_where(fus_graph *graph, fus_lowering *node)
{
    const fus_ref a = dequantized(node, 1), b = dequantized(node, 1 + TRIPLE);
    return quantized(node, fus_select(graph, fus_operand(node, 0), a, b), 1 + 2 * TRIPLE);
}

enum { FIRST_PART = 2 };

static fus_ref lower_concat(fus_graph *graph, fus_lowering *node)
{
    const uint32_t count = (node->call->inputs.count - FIRST_PART) / TRIPLE;
    fus_ref *parts = FUS_NEW(graph->arena, fus_ref, count);
    for (uint32_t i = 0; i < count; i++)
        parts[i] = quantized(node, dequantized(node, FIRST_PART + i * TRIPLE), 0);
    return fus_lower_as(node, "Concat", parts, count);
}

static void check_concat(fus_lowering *node)
{
    const uint32_t count = node->call->inputs.count;
    bool fits = (count - FIRST_PART) % TRIPLE == 0;
    for (uint32_t slot = FIRST_PART; slot < count; slot++)
        fits &= fus_operand_dtype(node, slot) ==
                fus_operand_dtype(node, (slot - FIRST_PART) % TRIPLE == 1 ? 0 : 1);
    if (!fits)
        fus_reject(node->graph, FUS_INVALID,
                   "after Y_zero_point, expected triples of a tensor, a scale and a zero point, "
                   "with the dtypes of the result's");
}

static fus_ref lower_conv(fus_graph *graph, fus_lowering *node)
{
    const uint32_t count = node->call->inputs.count;
    fus_ref *operands = FUS_NEW(graph->arena, fus_ref, count);
    for (uint32_t slot = 0; slot < count; slot++)
        operands[slot] = fus_operand(node, slot);
    operands[0] = move_channels(node, operands[0], false);
    return move_channels(node, fus_lower_as(node, "QLinearConv", operands, count), true);
}

/* The domain had these for 16-bit grids before ONNX did. */
static fus_ref lower_as_standard(fus_graph *graph, fus_lowering *node)
{
    (void)graph;
    return fus_lower_as(node, node->call->row->name, NULL, TRIPLE);
}

static int64_t unsigned_by_default(const fus_call *node, uint32_t slot, int64_t declared)
{
    (void)node;
    (void)slot;
    return declared ? declared : FUS_U8;
}

/* clang-format off */
#define GRID(name) {#name "_scale", FUS_ONLY(F32)}, {#name "_zero_point", FUS_MAYBE_T}
#define OPERAND(name) {#name, FUS_T}, GRID(name)
#define UNARY(name, ...) FUS_MICROSOFT_ROW(name, FUS_BYTE_INTS, unary, __VA_ARGS__)
#define GRIDS (FUS_BYTE_INTS | FUS_ONLY(I16) | FUS_ONLY(U16))

static const fus_slot_rule unary[] = {OPERAND(X), GRID(Y), {0}};
static const fus_slot_rule binary[] = {OPERAND(A), OPERAND(B), GRID(C), {0}};

const fus_operator fus_qlinear_operators[] = {
    FUS_MICROSOFT_ROW("QLinearAdd", FUS_BYTE_INTS, binary, .lower = lower_binary,
        .primitive = FUS_OP_ADD),
    FUS_MICROSOFT_ROW("QLinearMul", FUS_BYTE_INTS, binary, .lower = lower_binary,
        .primitive = FUS_OP_MUL),
    UNARY("QLinearSigmoid", .lower = lower_unary),
    UNARY("QLinearLeakyRelu", .attributes = "alpha", .lower = lower_unary),
    UNARY("QLinearSoftmax", .required = "opset", .attributes = "axis", .lower = lower_unary),
    UNARY("QLinearGlobalAveragePool", .attributes = "channels_last", .lower = lower_unary),
    UNARY("QLinearAveragePool", .required = "kernel_shape",
        .attributes = "auto_pad ceil_mode channels_last count_include_pad pads strides",
        .lower = lower_unary),
    FUS_MICROSOFT_ROW("QLinearWhere", FUS_BYTE_INTS,
        FUS_SLOTS({"condition", FUS_ONLY(BOOL)}, OPERAND(X), OPERAND(Y), GRID(Z)),
        .lower = lower_where),
    FUS_MICROSOFT_ROW("QLinearConcat", FUS_BYTE_INTS,
        FUS_SLOTS({"Y_scale", FUS_ONLY(F32)}, {"Y_zero_point", FUS_T},
                  {"inputs", FUS_BYTE_INTS | FUS_ONLY(F32) | FUS_VARIADIC}),
        .required = "axis", .check = check_concat, .lower = lower_concat),
    FUS_MICROSOFT_ROW("QLinearConv", FUS_BYTE_INTS,
        FUS_SLOTS({"x", FUS_U}, {"x_scale", FUS_ONLY(F32)}, {"x_zero_point", FUS_U},
                  {"w", FUS_BYTE_INTS}, {"w_scale", FUS_ONLY(F32)}, {"w_zero_point", FUS_BYTE_INTS},
                  {"y_scale", FUS_ONLY(F32)}, {"y_zero_point", FUS_T}, {"B", FUS_MAYBE(I32)}),
        .attributes = "auto_pad channels_last dilations group kernel_shape pads strides",
        .lower = lower_conv),
    FUS_MICROSOFT_ROW("QuantizeLinear", GRIDS,
        FUS_SLOTS({"x", FUS_NARROW_FLOATS}, {"y_scale", FUS_NARROW_FLOATS},
                  {"y_zero_point", FUS_MAYBE_T}),
        .attributes = "axis", .infer_dtype = unsigned_by_default, .lower = lower_as_standard),
    FUS_MICROSOFT_ROW("DequantizeLinear", FUS_NARROW_FLOATS,
        FUS_SLOTS({"x", GRIDS | FUS_ONLY(I32)}, {"x_scale", FUS_T},
                  {"x_zero_point", GRIDS | FUS_MAYBE(I32)}),
        .attributes = "axis", .lower = lower_as_standard),
    {0},
};
/* clang-format on */
