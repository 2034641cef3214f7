/* Elementwise arithmetic. */
#include "ops/shared/composite.h"
#include "ops/shared/convert.h"
#include "program/lowering.h"

#include <float.h>
#include <math.h>

static fus_ref lower_abs(fus_graph *graph, fus_lowering *node)
{
    return fus_magnitude(graph, fus_operand(node, 0));
}

static fus_ref lower_reciprocal(fus_graph *graph, fus_lowering *node)
{
    return fus_reciprocal(graph, fus_operand(node, 0));
}

static fus_ref lower_sign(fus_graph *graph, fus_lowering *node)
{
    fus_ref x = fus_wide_operand(node, 0);
    fus_ref is_negative = fus_with(graph, x, FUS_OP_LT, 0);
    fus_ref is_positive = fus_less(graph, fus_like(graph, x, 0), x);
    fus_ref rest = fus_select(graph, is_negative, fus_like(graph, x, -1), x);
    return fus_select(graph, is_positive, fus_like(graph, x, 1), rest);
}

static fus_ref lower_div(fus_graph *graph, fus_lowering *node)
{
    fus_ref quotient = fus_lower_binary(graph, node);
    return fus_checked_division(graph, quotient, fus_operand(node, 1));
}

static fus_ref lower_mod(fus_graph *graph, fus_lowering *node)
{
    fus_ref a = fus_operand(node, 0);
    fus_ref b = fus_operand(node, 1);
    if (fus_flag(node, "fmod", false))
        return fus_checked_division(graph, fus_binary(graph, FUS_OP_REM, a, b), b);
    if (!fus_is(fus_type_of(graph, a), FUS_FLOAT))
        return fus_checked_division(graph, fus_floor_mod(graph, a, b), b);
    if (node->call->opset < 28)
        return fus_reject(graph, FUS_INVALID, "attribute \"fmod\": found 0, expected 1 for floats");
    return fus_copy_sign(graph, fus_floor_mod(graph, a, b), b); /* A zero too has the divisor's. */
}

/* By squaring. */
static fus_ref whole_power(fus_graph *graph, fus_ref x, unsigned exponent)
{
    if (exponent == 0) {
        fus_shape shape = fus_shape_of(graph, x);
        return fus_filled(graph, fus_type_of(graph, x), &shape, 1);
    }
    fus_ref power = x;
    for (int bit = 30 - __builtin_clz(exponent); bit >= 0; bit--) {
        power = fus_mul(graph, power, power);
        if (fus_has_bit(exponent, bit))
            power = fus_mul(graph, power, x);
    }
    return power;
}

/* Unlike sqrt, pow takes -0 to +0, and -infinity to +infinity. */
static fus_ref half_power(fus_graph *graph, fus_ref x)
{
    fus_ref is_lowest = fus_with(graph, x, FUS_OP_EQ, -INFINITY);
    fus_ref root = fus_magnitude(graph, fus_unary(graph, FUS_OP_SQRT, x));
    return fus_select(graph, is_lowest, fus_like(graph, x, INFINITY), root);
}

/* FUS_NO_REF unless plain arithmetic is within pow's error bound for every x. */
static fus_ref constant_power(fus_graph *graph, fus_ref x, double exponent)
{
    bool is_float = fus_is(fus_type_of(graph, x), FUS_FLOAT);
    if (exponent == trunc(exponent) && exponent >= 0 && exponent <= (is_float ? 4 : INT32_MAX))
        return whole_power(graph, x, (unsigned)exponent);
    if (!is_float)
        return FUS_NO_REF;
    if (exponent == -1 || exponent == -2)
        return whole_power(graph, fus_reciprocal(graph, x), (unsigned)-exponent);
    if (exponent == 0.5)
        return half_power(graph, x);
    if (exponent == 1.5)
        return fus_mul(graph, half_power(graph, x), fus_magnitude(graph, x));
    if (exponent == -0.5)
        return fus_reciprocal(graph, half_power(graph, x));
    if (exponent != -1.5)
        return FUS_NO_REF;
    /* The sum takes -0 to +0. Where the inverse leaves the range, so does the result. */
    const fus_ref inverse = fus_reciprocal(graph, fus_with(graph, x, FUS_OP_ADD, 0));
    return fus_mul(graph, inverse, fus_unary(graph, FUS_OP_SQRT, inverse));
}

static fus_ref lower_pow(fus_graph *graph, fus_lowering *node)
{
    fus_ref x;
    fus_ref exponent;
    fus_operand_pair(node, &x, &exponent);
    x = fus_widen(graph, x);
    fus_node power = *fus_at(graph, exponent);

    if (!power.reads_input && fus_elements(&power.shape) == 1) {
        fus_ref result = constant_power(graph, x, fus_known_float(node, 1));
        if (result.index && fus_broadcast_shape(graph, &power.shape, &fus_at(graph, x)->shape))
            return fus_broadcast(graph, result, &power.shape);
    }
    fus_dtype dtype = fus_type_of(graph, x);
    if (fus_is(dtype, FUS_INTEGER) && fus_is(power.dtype, FUS_INTEGER))
        return fus_integer_power(graph, x, exponent);
    if (fus_carrier(power.dtype) != dtype)
        dtype = FUS_F64;
    x = fus_cast(graph, x, dtype);
    return fus_binary(graph, FUS_OP_POW, x, fus_cast(graph, exponent, dtype));
}

static fus_ref lower_fold(fus_graph *graph, fus_lowering *node)
{
    fus_ref result = fus_wide_operand(node, 0);
    for (uint32_t slot = 1; slot < node->call->inputs.count; slot++)
        result =
            fus_binary(graph, node->call->row->primitive, result, fus_wide_operand(node, slot));
    return result;
}

static fus_ref lower_mean(fus_graph *graph, fus_lowering *node)
{
    return fus_with(graph, lower_fold(graph, node), FUS_OP_DIV, node->call->inputs.count);
}

/* A bound that is left out is the end of the finite range: that of a float while it was an
 * attribute, and then that of the dtype. */
static fus_ref bound_of(fus_lowering *node, uint32_t slot, const char *name, double sign)
{
    fus_graph *graph = node->graph;
    const fus_dtype dtype = fus_operand_dtype(node, 0);
    if (fus_has_operand(node, slot))
        return fus_scalar_operand(node, slot);
    if (node->call->opset < 11)
        return fus_float(graph, dtype, fus_float_attribute(node, name, sign * FLT_MAX));
    return fus_saturating_cast(graph, fus_float(graph, FUS_F64, sign * DBL_MAX), dtype);
}

static fus_ref lower_clip(fus_graph *graph, fus_lowering *node)
{
    fus_ref raised = fus_maximum(graph, fus_operand(node, 0), bound_of(node, 1, "min", -1));
    return fus_minimum(graph, raised, bound_of(node, 2, "max", 1));
}

static const fus_slot_rule many[] = {{"data", FUS_T | FUS_VARIADIC}, {0}};

#define UNARY(op) fus_slots_x, .lower = fus_lower_unary, .primitive = FUS_OP_##op

/* clang-format off */
const fus_operator fus_arithmetic_operators[] = {
    {"Abs",        6,  FUS_NUMBERS, fus_slots_x, .lower = lower_abs},
    {"Acos",       7,  FUS_FLOATS,  UNARY(ACOS)},
    {"Acosh",      9,  FUS_FLOATS,  UNARY(ACOSH)},
    {"Asin",       7,  FUS_FLOATS,  UNARY(ASIN)},
    {"Asinh",      9,  FUS_FLOATS,  UNARY(ASINH)},
    {"Atan",       7,  FUS_FLOATS,  UNARY(ATAN)},
    {"Atanh",      9,  FUS_FLOATS,  UNARY(ATANH)},
    {"Ceil",       6,  FUS_FLOATS,  UNARY(CEIL)},
    {"Cos",        7,  FUS_FLOATS,  UNARY(COS)},
    {"Cosh",       9,  FUS_FLOATS,  UNARY(COSH)},
    {"Erf",        9,  FUS_FLOATS,  UNARY(ERF)},
    {"Exp",        6,  FUS_FLOATS,  UNARY(EXP)},
    {"Expm1",      29, FUS_FLOATS,  UNARY(EXPM1)},
    {"Floor",      6,  FUS_FLOATS,  UNARY(FLOOR)},
    {"Log",        6,  FUS_FLOATS,  UNARY(LOG)},
    {"Log1p",      29, FUS_FLOATS,  UNARY(LOG1P)},
    {"Neg",        6,  FUS_FLOATS | FUS_SIGNED_INTS, UNARY(NEG)},
    {"Reciprocal", 6,  FUS_FLOATS,  fus_slots_x, .lower = lower_reciprocal},
    {"Round",      11, FUS_FLOATS,  UNARY(RINT)},
    {"Sigmoid",    6,  FUS_FLOATS,  UNARY(SIGMOID)},
    {"Sign",       9,  FUS_NUMBERS, fus_slots_x, .lower = lower_sign},
    {"Sin",        7,  FUS_FLOATS,  UNARY(SIN)},
    {"Sinh",       9,  FUS_FLOATS,  UNARY(SINH)},
    {"Sqrt",       6,  FUS_FLOATS,  UNARY(SQRT)},
    {"Tan",        7,  FUS_FLOATS,  UNARY(TAN)},
    {"Tanh",       6,  FUS_FLOATS,  UNARY(TANH)},

    FUS_BROADCASTING_ROWS("Add", 6, FUS_NUMBERS, .lower = fus_lower_binary, .primitive = FUS_OP_ADD),
    FUS_BROADCASTING_ROWS("Sub", 6, FUS_NUMBERS, .lower = fus_lower_binary, .primitive = FUS_OP_SUB),
    FUS_BROADCASTING_ROWS("Mul", 6, FUS_NUMBERS, .lower = fus_lower_binary, .primitive = FUS_OP_MUL),
    FUS_BROADCASTING_ROWS("Div", 6, FUS_NUMBERS, .lower = lower_div,        .primitive = FUS_OP_DIV),
    {"Mod", 10, FUS_NUMBERS, fus_slots_ab, .attributes = "fmod", .lower = lower_mod},
    {"Pow", 1,  FUS_FLOATS,  fus_slots_ab, .attributes = "axis broadcast", .lower = lower_pow},
    {"Pow", 7,  FUS_FLOATS | FUS_INDICES, FUS_SLOTS({"X", FUS_T}, {"Y", FUS_NUMBERS}),
     .lower = lower_pow},

    {"Max",  6, FUS_NUMBERS, many, .lower = lower_fold, .primitive = FUS_OP_MAX},
    {"Min",  6, FUS_NUMBERS, many, .lower = lower_fold, .primitive = FUS_OP_MIN},
    {"Sum",  6, FUS_FLOATS,  many, .lower = lower_fold, .primitive = FUS_OP_ADD},
    {"Mean", 6, FUS_FLOATS,  many, .lower = lower_mean, .primitive = FUS_OP_ADD},

    {"Clip", 6,  FUS_FLOATS, fus_slots_x, .attributes = "min max", .lower = lower_clip},
    {"Clip", 11, FUS_NUMBERS,
     FUS_SLOTS({"input", FUS_T}, {"min", FUS_T | FUS_OPTIONAL}, {"max", FUS_T | FUS_OPTIONAL}),
     .lower = lower_clip},
    {0},
};
/* clang-format on */
