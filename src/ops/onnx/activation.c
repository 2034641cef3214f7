/* Activation functions. The defaults of their attributes are floats in ONNX, and so here. */
#include "ops/shared/composite.h"
#include "program/lowering.h"

#include <math.h>

/* exp(x) - 1 is tanh(x / 2) * (exp(x) + 1), in which nothing cancels near 0. */
static fus_ref exp_minus_one(fus_graph *graph, fus_ref x)
{
    fus_ref ratio = fus_unary(graph, FUS_OP_TANH, fus_with(graph, x, FUS_OP_MUL, 0.5));
    return fus_mul(graph, ratio, fus_with(graph, fus_unary(graph, FUS_OP_EXP, x), FUS_OP_ADD, 1));
}

static fus_ref softplus(fus_graph *graph, fus_ref x)
{
    fus_ref decay = fus_unary(graph, FUS_OP_NEG, fus_magnitude(graph, x));
    fus_ref excess = fus_log_one_plus(graph, fus_unary(graph, FUS_OP_EXP, decay));
    return fus_add(graph, fus_with(graph, x, FUS_OP_MAX, 0), excess);
}

static fus_ref hard_sigmoid(fus_graph *graph, fus_ref x, double slope, double offset)
{
    fus_ref line = fus_with(graph, fus_with(graph, x, FUS_OP_MUL, slope), FUS_OP_ADD, offset);
    return fus_with(graph, fus_with(graph, line, FUS_OP_MIN, 1), FUS_OP_MAX, 0);
}

/* `replacement` where x is negative, and x elsewhere. */
static fus_ref where_negative(fus_graph *graph, fus_ref x, fus_ref replacement)
{
    return fus_select(graph, fus_with(graph, x, FUS_OP_LT, 0), replacement, x);
}

static fus_ref elu(fus_graph *graph, fus_ref x, double alpha)
{
    return where_negative(graph, x, fus_with(graph, exp_minus_one(graph, x), FUS_OP_MUL, alpha));
}

static fus_ref lower_relu(fus_graph *graph, fus_lowering *node)
{
    return fus_with(graph, fus_operand(node, 0), FUS_OP_MAX, 0);
}

static fus_ref lower_leaky_relu(fus_graph *graph, fus_lowering *node)
{
    fus_ref x = fus_wide_operand(node, 0);
    double alpha = fus_float_attribute(node, "alpha", 0.01F);
    return where_negative(graph, x, fus_with(graph, x, FUS_OP_MUL, alpha));
}

static fus_ref lower_prelu(fus_graph *graph, fus_lowering *node)
{
    fus_ref x = fus_wide_operand(node, 0);
    fus_ref slope = fus_wide_operand(node, 1);
    const int rank = fus_rank_of(graph, x);
    if (node->call->opset < 7 && rank > 1 && fus_rank_of(graph, slope) == 1)
        slope = fus_align(graph, slope, 1, rank); /* One for each channel. */
    return where_negative(graph, x, fus_mul(graph, x, slope));
}

static fus_ref lower_thresholded_relu(fus_graph *graph, fus_lowering *node)
{
    fus_ref x = fus_wide_operand(node, 0);
    fus_ref threshold = fus_like(graph, x, fus_float_attribute(node, "alpha", 1));
    fus_ref passes = fus_less(graph, threshold, x);
    return fus_select(graph, passes, x, fus_like(graph, x, 0));
}

static fus_ref lower_elu(fus_graph *graph, fus_lowering *node)
{
    double alpha = fus_float_attribute(node, "alpha", 1);
    return elu(graph, fus_wide_operand(node, 0), alpha);
}

static fus_ref lower_selu(fus_graph *graph, fus_lowering *node)
{
    double alpha = fus_float_attribute(node, "alpha", 1.6732632F);
    double gamma = fus_float_attribute(node, "gamma", 1.050701F);
    return fus_with(graph, elu(graph, fus_wide_operand(node, 0), alpha), FUS_OP_MUL, gamma);
}

static fus_ref lower_celu(fus_graph *graph, fus_lowering *node)
{
    fus_ref x = fus_wide_operand(node, 0);
    double alpha = fus_float_attribute(node, "alpha", 1);
    fus_ref curve = exp_minus_one(graph, fus_with(graph, x, FUS_OP_DIV, alpha));
    return where_negative(graph, x, fus_with(graph, curve, FUS_OP_MUL, alpha));
}

static fus_ref lower_gelu(fus_graph *graph, fus_lowering *node)
{
    fus_ref x = fus_wide_operand(node, 0);
    if (fus_choice(node, "approximate", "none tanh") == 0) {
        fus_ref error = fus_unary(graph, FUS_OP_ERF, fus_with(graph, x, FUS_OP_MUL, M_SQRT1_2));
        fus_ref half = fus_with(graph, x, FUS_OP_MUL, 0.5);
        return fus_mul(graph, half, fus_with(graph, error, FUS_OP_ADD, 1));
    }
    /* (1 + tanh(u)) / 2 is sigmoid(2u), which is cheaper and does not cancel. */
    const double slope = 2 * M_2_SQRTPI * M_SQRT1_2;
    fus_ref bend = fus_with(graph, fus_mul(graph, x, x), FUS_OP_MUL, 0.044715 * slope);
    fus_ref twice_u = fus_mul(graph, x, fus_with(graph, bend, FUS_OP_ADD, slope));
    return fus_mul(graph, x, fus_unary(graph, FUS_OP_SIGMOID, twice_u));
}

static fus_ref lower_swish(fus_graph *graph, fus_lowering *node)
{
    fus_ref x = fus_wide_operand(node, 0);
    fus_ref scaled = fus_with(graph, x, FUS_OP_MUL, fus_float_attribute(node, "alpha", 1));
    return fus_mul(graph, x, fus_unary(graph, FUS_OP_SIGMOID, scaled));
}

static fus_ref gated_by(fus_lowering *node, fus_ref gate)
{
    const fus_shape shape = fus_shape_of(node->graph, gate);
    fus_expect_shape(node, 1, &shape);
    return fus_mul(node->graph, gate, fus_wide_operand(node, 1));
}

static fus_ref lower_geglu(fus_graph *graph, fus_lowering *node)
{
    return gated_by(node, lower_gelu(graph, node));
}

static fus_ref lower_swiglu(fus_graph *graph, fus_lowering *node)
{
    return gated_by(node, lower_swish(graph, node));
}

static fus_ref lower_hard_sigmoid(fus_graph *graph, fus_lowering *node)
{
    double alpha = fus_float_attribute(node, "alpha", 0.2F);
    double beta = fus_float_attribute(node, "beta", 0.5);
    return hard_sigmoid(graph, fus_wide_operand(node, 0), alpha, beta);
}

static fus_ref lower_hard_swish(fus_graph *graph, fus_lowering *node)
{
    fus_ref x = fus_wide_operand(node, 0);
    return fus_mul(graph, x, hard_sigmoid(graph, x, 1.0 / 6, 0.5));
}

static fus_ref lower_softplus(fus_graph *graph, fus_lowering *node)
{
    return softplus(graph, fus_wide_operand(node, 0));
}

static fus_ref lower_softsign(fus_graph *graph, fus_lowering *node)
{
    fus_ref x = fus_wide_operand(node, 0);
    return fus_div(graph, x, fus_with(graph, fus_magnitude(graph, x), FUS_OP_ADD, 1));
}

static fus_ref lower_mish(fus_graph *graph, fus_lowering *node)
{
    fus_ref x = fus_wide_operand(node, 0);
    return fus_mul(graph, x, fus_unary(graph, FUS_OP_TANH, softplus(graph, x)));
}

static fus_ref lower_shrink(fus_graph *graph, fus_lowering *node)
{
    fus_ref x = fus_wide_operand(node, 0);
    if (fus_is(fus_type_of(graph, x), FUS_INTEGER))
        x = fus_cast(graph, x, FUS_F64);
    double bias = fus_float_attribute(node, "bias", 0);
    double threshold = fus_float_attribute(node, "lambd", 0.5);
    fus_ref is_high = fus_less(graph, fus_like(graph, x, threshold), x);
    fus_ref lowered = fus_with(graph, x, FUS_OP_SUB, bias);
    fus_ref unless_low = fus_select(graph, is_high, lowered, fus_like(graph, x, 0));
    fus_ref is_low = fus_with(graph, x, FUS_OP_LT, -threshold);
    return fus_select(graph, is_low, fus_with(graph, x, FUS_OP_ADD, bias), unless_low);
}

#define ON_FLOATS(function) FUS_FLOATS, fus_slots_x, .lower = function

/* clang-format off */
const fus_operator fus_activation_operators[] = {
    {"Celu",            12, ON_FLOATS(lower_celu),             .attributes = "alpha"},
    {"Elu",             6,  ON_FLOATS(lower_elu),              .attributes = "alpha"},
    {"Gelu",            20, ON_FLOATS(lower_gelu),             .attributes = "approximate"},
    {"HardSigmoid",     6,  ON_FLOATS(lower_hard_sigmoid),     .attributes = "alpha beta"},
    {"HardSwish",       14, ON_FLOATS(lower_hard_swish)},
    {"LeakyRelu",       6,  ON_FLOATS(lower_leaky_relu),       .attributes = "alpha"},
    {"Mish",            18, ON_FLOATS(lower_mish)},
    {"Selu",            6,  ON_FLOATS(lower_selu),             .attributes = "alpha gamma"},
    {"Softplus",        1,  ON_FLOATS(lower_softplus)},
    {"Softsign",        1,  ON_FLOATS(lower_softsign)},
    {"Swish",           24, ON_FLOATS(lower_swish),            .attributes = "alpha"},
    {"ThresholdedRelu", 1,  ON_FLOATS(lower_thresholded_relu), .attributes = "alpha"},

    {"GeGLU",  29, FUS_FLOATS, fus_slots_ab, .lower = lower_geglu,  .attributes = "approximate"},
    {"SwiGLU", 28, FUS_FLOATS, fus_slots_ab, .lower = lower_swiglu, .attributes = "alpha"},

    {"PRelu",  6, FUS_NUMBERS, FUS_SLOTS({"X", FUS_T}, {"slope", FUS_T}), .lower = lower_prelu},
    {"Relu",   6, FUS_NUMBERS, fus_slots_x, .lower = lower_relu},
    {"Shrink", 9, FUS_NUMBERS, fus_slots_x, .lower = lower_shrink, .attributes = "bias lambd"},
    {0},
};
/* clang-format on */
