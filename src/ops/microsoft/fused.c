/* Products and activations that ONNX Runtime's optimiser has joined to their neighbours. */
#include "ir/rewrite.h"
#include "ops/microsoft/domain.h"

#include <string.h>

static fus_ref lower_gelu(fus_graph *graph, fus_lowering *node)
{
    (void)graph;
    fus_ref x = fus_add_bias(node, fus_wide_operand(node, 0), 1);
    fus_delegate *gelu = fus_delegate_to(node, "Gelu", FUS_OPERANDS(x));
    if (node->call->row->primitive == FUS_OP_TANH)
        fus_pass_attribute(gelu, (fus_attribute){"approximate", FUS_HOLDS_TEXT, .text = "tanh"});
    return fus_lower_delegate(gelu);
}

static fus_ref lower_quick_gelu(fus_graph *graph, fus_lowering *node)
{
    (void)graph;
    fus_delegate *swish = fus_delegate_to(node, "Swish", NULL, 1);
    fus_pass_float(swish, "alpha", fus_float_attribute(node, "alpha", 1.702F));
    return fus_lower_delegate(swish);
}

/* `turns_batch` says that the rows come before the batch's axes, not after them. */
static fus_ref factor_of(fus_lowering *node, uint32_t slot, const char *turns_batch,
                         const char *turns)
{
    fus_graph *graph = node->graph;
    fus_ref x = fus_operand(node, slot);
    const int rank = fus_rank_of(graph, x);
    if (fus_flag(node, turns_batch, false) && fus_expect_rank(node, slot, 3, FUS_MAX_RANK))
        x = fus_move_axis(graph, x, 0, rank - 2);
    return fus_flag(node, turns, false) && rank > 1 ? fus_swap_axes(graph, x, rank - 2, rank - 1)
                                                    : x;
}

static fus_ref lower_matmul(fus_graph *graph, fus_lowering *node)
{
    fus_ref a = factor_of(node, 0, "transBatchA", "transA");
    fus_ref b = factor_of(node, 1, "transBatchB", "transB");
    fus_apply_precision(graph, FUS_IN_MATRIX_PRODUCTS, &a, &b);
    fus_ref product = fus_matmul(graph, a, b);
    return fus_with(graph, product, FUS_OP_MUL, fus_float_attribute(node, "alpha", 1));
}

/* The operator that the attribute "activation" names, with no attributes yet. */
static fus_delegate *activation_of(fus_lowering *node, fus_ref x, const char *choices)
{
    const fus_attribute *name = fus_attribute_of(node, "activation", FUS_HOLDS_TEXT);
    fus_choice(node, "activation", choices);
    const bool is_named = name && !fus_failed(node->graph);
    fus_delegate *activation =
        fus_delegate_to(node, is_named ? name->text : "Identity", FUS_OPERANDS(x));
    activation->call.attributes.count = 0;
    return activation;
}

static fus_ref lower_gemm(fus_graph *graph, fus_lowering *node)
{
    (void)graph;
    static const char *const parameters[] = {"activation_alpha", "activation_beta",
                                             "activation_gamma"};
    fus_delegate *activation = activation_of(
        node, fus_lower_as(node, "Gemm", NULL, 3),
        "Elu HardSigmoid LeakyRelu Relu Selu Sigmoid Softplus Softsign Tanh ThresholdedRelu");
    for (int i = 0; i < FUS_COUNT(parameters); i++)
        if (fus_find_attribute(node->call, parameters[i]))
            fus_pass_float(activation, parameters[i] + strlen("activation_"),
                           fus_float_attribute(node, parameters[i], 0));
    return fus_lower_delegate(activation);
}

static fus_ref lower_conv(fus_graph *graph, fus_lowering *node)
{
    enum { ADDEND = 3 };
    fus_ref y = fus_lower_as(node, "Conv", NULL, ADDEND);
    const fus_shape shape = fus_shape_of(graph, y);
    if (fus_has_operand(node, ADDEND) && fus_expect_shape(node, ADDEND, &shape))
        y = fus_add(graph, y, fus_wide_operand(node, ADDEND));

    fus_delegate *activation =
        activation_of(node, y, "Clip HardSigmoid HardSwish LeakyRelu Relu Sigmoid Tanh");
    /* The parameters are the operator's attributes, in order. Clip had some until opset 11. */
    activation->call.opset = 10;
    const fus_operator *row = fus_find_operator("", activation->call.op, activation->call.opset);
    char *names = row->attributes ? fus_format(graph->arena, "%s", row->attributes) : NULL;
    const fus_attribute *given = fus_attribute_of(node, "activation_params", FUS_HOLDS_FLOATS);
    for (size_t i = 0; names; i++) {
        const char *name = strsep(&names, " ");
        if (!given || i == given->count)
            return fus_reject(graph, FUS_INVALID,
                              "attribute \"activation_params\": it lacks the %s of %s", name,
                              row->name);
        fus_pass_float(activation, name, given->floats[i]);
    }
    return fus_lower_delegate(activation);
}

static int conv_terms_axis(const fus_call *node, int rank)
{
    return fus_find_operator("", "Conv", FUS_NEWEST_OPSET)->terms_axis(node, rank);
}

/* clang-format off */
const fus_operator fus_fused_operators[] = {
    FUS_MICROSOFT_ROW("Gelu", FUS_FLOATS, fus_slots_x, .lower = lower_gelu),
    FUS_MICROSOFT_ROW("BiasGelu", FUS_FLOATS, fus_slots_ab, .lower = lower_gelu),
    FUS_MICROSOFT_ROW("FastGelu", FUS_FLOATS, FUS_SLOTS({"X", FUS_T}, {"bias", FUS_MAYBE_T}),
        .lower = lower_gelu, .primitive = FUS_OP_TANH),
    FUS_MICROSOFT_ROW("QuickGelu", FUS_FLOATS, fus_slots_x, .attributes = "alpha",
        .lower = lower_quick_gelu),
    FUS_MICROSOFT_ROW("FusedMatMul", FUS_FLOATS, fus_slots_ab,
        .attributes = "alpha transA transB transBatchA transBatchB", .lower = lower_matmul,
        .terms_axis = fus_gemm_terms_axis),
    FUS_MICROSOFT_ROW("FusedGemm", FUS_FLOATS,
        FUS_SLOTS({"A", FUS_T}, {"B", FUS_T}, {"C", FUS_MAYBE_T}),
        .attributes = "activation activation_alpha activation_beta activation_gamma alpha beta "
                      "transA transB",
        .lower = lower_gemm, .terms_axis = fus_gemm_terms_axis),
    FUS_MICROSOFT_ROW("FusedConv", FUS_FLOATS,
        FUS_SLOTS({"X", FUS_T}, {"W", FUS_T}, {"B", FUS_MAYBE_T}, {"Z", FUS_MAYBE_T}),
        .attributes = "activation activation_params auto_pad dilations group kernel_shape pads "
                      "strides",
        .lower = lower_conv, .terms_axis = conv_terms_axis),
    {0},
};
/* clang-format on */
