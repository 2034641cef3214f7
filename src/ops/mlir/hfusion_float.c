/* HFusion's functions of floats alone. */
#include "ops/mlir/signless.h"
#include "ops/shared/composite.h"

#include <math.h>

static fus_ref lower_rsqrt(fus_graph *graph, fus_lowering *node)
{
    return fus_reciprocal(graph, fus_unary(graph, FUS_OP_SQRT, fus_wide_operand(node, 0)));
}

static fus_ref lower_round(fus_graph *graph, fus_lowering *node)
{
    return fus_round_to_integral(graph, fus_wide_operand(node, 0), FUS_ROUND_MODE_ROUND);
}

/* The row's extreme, except that a NaN gives way to the other operand. */
static fus_ref lower_extreme_number(fus_graph *graph, fus_lowering *node)
{
    fus_ref a = fus_wide_operand(node, 0), b = fus_wide_operand(node, 1);
    fus_ref extreme = fus_binary(graph, node->call->row->primitive, a, b);
    extreme = fus_select(graph, fus_is_nan(graph, b), a, extreme);
    return fus_select(graph, fus_is_nan(graph, a), b, extreme);
}

static fus_ref lower_hypot(fus_graph *graph, fus_lowering *node)
{
    fus_ref norm = fus_wide_operand(node, 0);
    for (uint32_t slot = 1; fus_has_operand(node, slot); slot++)
        norm = fus_binary(graph, FUS_OP_HYPOT, norm, fus_wide_operand(node, slot));
    return norm;
}

/* The sign is found apart, because a large exponent loses its parity as a float. */
static fus_ref lower_whole_power(fus_graph *graph, fus_lowering *node)
{
    fus_ref x = fus_cast(graph, fus_operand(node, 0), FUS_F64);
    fus_ref exponent = fus_signed_operand(node, 1);
    fus_ref size = fus_magnitude(graph, x);
    size = fus_binary(graph, FUS_OP_POW, size, fus_cast(graph, exponent, FUS_F64));
    fus_ref is_odd = fus_convert(graph, exponent, FUS_BOOL, FUS_TYPE_FN_CAST_SIGNED);
    return fus_select(graph, is_odd, fus_copy_sign(graph, size, x), size);
}

/* A narrow fma in f32 would round twice. In f64 it is exact, once an addend that can do no more
 * than break a tie has been raised to where the sum still holds it. */
static fus_ref lower_fma(fus_graph *graph, fus_lowering *node)
{
    fus_ref a = fus_operand(node, 0), b = fus_operand(node, 1), addend = fus_operand(node, 2);
    if (fus_dtype_size(fus_type_of(graph, a)) >= 4)
        return fus_ternary(graph, FUS_OP_FMA, a, b, addend);
    a = fus_cast(graph, a, FUS_F64);
    addend = fus_cast(graph, addend, FUS_F64);
    fus_ref product = fus_mul(graph, a, fus_cast(graph, b, FUS_F64));
    fus_ref least = fus_with(graph, fus_magnitude(graph, product), FUS_OP_MUL, 0x1p-30);
    least = fus_with(graph, least, FUS_OP_MIN, 0x1p128);
    fus_ref raised = fus_maximum(graph, fus_magnitude(graph, addend), least);
    raised = fus_copy_sign(graph, raised, addend);
    fus_ref is_zero = fus_with(graph, addend, FUS_OP_EQ, 0);
    return fus_add(graph, product, fus_select(graph, is_zero, addend, raised));
}

/* Functions of the bits */

static fus_ref bits_of(fus_graph *graph, fus_ref x)
{
    return fus_bitcast(graph, x, fus_dtype_of(FUS_SIGNED, fus_dtype_size(fus_type_of(graph, x))));
}

static fus_ref lower_copy_sign(fus_graph *graph, fus_lowering *node)
{
    fus_ref size = fus_operand(node, 0);
    return fus_copy_sign(graph, size, fus_operand(node, 1));
}

static fus_ref lower_sign_bit(fus_graph *graph, fus_lowering *node)
{
    return fus_with(graph, bits_of(graph, fus_operand(node, 0)), FUS_OP_LT, 0);
}

/* C's logb. */
static fus_ref lower_exponent(fus_graph *graph, fus_lowering *node)
{
    fus_ref size = fus_magnitude(graph, fus_wide_operand(node, 0));
    const fus_float_format *format = fus_format_of(fus_type_of(graph, size));
    fus_ref is_subnormal = fus_with(graph, size, FUS_OP_LT, ldexp(1, format->lowest_exponent));
    fus_ref normal =
        fus_select(graph, is_subnormal, fus_with(graph, size, FUS_OP_MUL, 0x1p64), size);
    fus_ref field = fus_with(graph, bits_of(graph, normal), FUS_OP_SHR, format->fraction_bits);
    fus_ref exponent = fus_cast(graph, field, fus_type_of(graph, size));
    exponent = fus_with(graph, exponent, FUS_OP_ADD, format->lowest_exponent - 1);
    exponent = fus_select(graph, is_subnormal, fus_with(graph, exponent, FUS_OP_SUB, 64), exponent);

    fus_ref is_zero = fus_with(graph, size, FUS_OP_EQ, 0);
    exponent = fus_select(graph, is_zero, fus_like(graph, size, -INFINITY), exponent);
    return fus_select(graph, fus_with(graph, size, FUS_OP_LT, INFINITY), exponent, size);
}

static fus_ref lower_next_after(fus_graph *graph, fus_lowering *node)
{
    fus_ref x = fus_operand(node, 0), goal = fus_operand(node, 1);
    fus_ref is_zero = fus_with(graph, x, FUS_OP_EQ, 0);
    fus_ref bits = bits_of(graph, fus_select(graph, is_zero, fus_copy_sign(graph, x, goal), x));
    fus_ref rises = fus_less(graph, x, goal);
    fus_ref grows = fus_binary(graph, FUS_OP_XOR, rises, fus_with(graph, bits, FUS_OP_LT, 0));
    fus_ref outward = fus_like(graph, bits, 1);
    bits = fus_add(graph, bits, fus_select(graph, grows, outward, fus_like(graph, bits, -1)));

    fus_ref moves = fus_or(graph, rises, fus_less(graph, goal, x));
    fus_ref unmoved = fus_select(graph, fus_is_nan(graph, x), x, goal);
    return fus_select(graph, moves, fus_bitcast(graph, bits, fus_type_of(graph, x)), unmoved);
}

/* Classes and comparisons */

static fus_ref lower_is_nan(fus_graph *graph, fus_lowering *node)
{
    return fus_is_nan(graph, fus_operand(node, 0));
}

static fus_ref lower_against_infinity(fus_graph *graph, fus_lowering *node)
{
    fus_ref size = fus_magnitude(graph, fus_wide_operand(node, 0));
    return fus_with(graph, size, node->call->row->primitive, INFINITY);
}

static fus_ref lower_is_normal(fus_graph *graph, fus_lowering *node)
{
    fus_ref size = fus_magnitude(graph, fus_wide_operand(node, 0));
    double least = ldexp(1, fus_format_of(fus_operand_type(node))->lowest_exponent);
    fus_ref is_large = fus_binary(graph, FUS_OP_LE, fus_like(graph, size, least), size);
    return fus_and(graph, is_large, fus_with(graph, size, FUS_OP_LT, INFINITY));
}

/* A predicate's position in its list is the set of outcomes for which it holds. */
static fus_ref lower_predicate(fus_graph *graph, fus_lowering *node)
{
    enum { EQUAL = 1, GREATER = 2, LESS = 4, UNORDERED = 8 };
    int outcomes = fus_choice(node, "predicate",
                              "false oeq ogt oge olt ole one ord uno ueq ugt uge ult ule une true");
    bool is_negated = outcomes & UNORDERED;
    outcomes = is_negated ? ~outcomes : outcomes;

    fus_ref a = fus_operand(node, 0), b = fus_operand(node, 1);
    fus_op order = outcomes & EQUAL ? FUS_OP_LE : FUS_OP_LT;
    fus_ref holds = fus_equal(graph, a, b);
    if (outcomes & GREATER)
        holds = fus_binary(graph, order, b, a);
    if (outcomes & LESS) {
        fus_ref is_less = fus_binary(graph, order, a, b);
        holds = outcomes & GREATER ? fus_or(graph, holds, is_less) : is_less;
    }
    if (!(outcomes & (EQUAL | GREATER | LESS))) {
        fus_shape shape = fus_shape_of(graph, holds);
        holds = fus_filled(graph, FUS_BOOL, &shape, 0);
    }
    return is_negated ? fus_not(graph, holds) : holds;
}

static const fus_slot_rule truth[] = {{"Y", FUS_ONLY(BOOL)}, {0}};

#define ROW(name, ...) FUS_HFUSION_ROW(name, FLOATS, __VA_ARGS__)
#define UNARY(name, op) ROW(name, fus_slots_x, .lower = fus_lower_unary, .primitive = FUS_OP_##op)
#define BINARY(name, op) \
    ROW(name, fus_slots_ab, .lower = fus_lower_binary, .primitive = FUS_OP_##op)

/* clang-format off */
const fus_operator fus_hfusion_float_operators[] = {
    UNARY("ceil",  CEIL),  UNARY("floor", FLOOR), UNARY("trunc", TRUNC), UNARY("nearbyint", RINT),
    ROW("round", fus_slots_x, .lower = lower_round),
    ROW("rsqrt", fus_slots_x, .lower = lower_rsqrt),
    UNARY("sqrt",  SQRT),  UNARY("cbrt",  CBRT),
    UNARY("exp",   EXP),   UNARY("exp2",  EXP2),  UNARY("expm1", EXPM1),
    UNARY("log",   LOG),   UNARY("log2",  LOG2),  UNARY("log10", LOG10), UNARY("log1p", LOG1P),
    UNARY("sin",   SIN),   UNARY("cos",   COS),   UNARY("tan",   TAN),
    UNARY("asin",  ASIN),  UNARY("acos",  ACOS),  UNARY("atan",  ATAN),
    UNARY("sinh",  SINH),  UNARY("cosh",  COSH),  UNARY("tanh",  TANH),
    UNARY("asinh", ASINH), UNARY("acosh", ACOSH), UNARY("atanh", ATANH),
    UNARY("erf",   ERF),   UNARY("erfc",  ERFC),  UNARY("erfinv", ERFINV),
    UNARY("lgamma", LGAMMA), UNARY("cyl_bessel_i0", I0),

    BINARY("atan2", ATAN2), BINARY("divfhp", DIV), BINARY("ldexp", LDEXP), BINARY("powf", POW),
    BINARY("maxf",  MAX),   BINARY("minf",   MIN),
    ROW("maxnumf", fus_slots_ab, .lower = lower_extreme_number, .primitive = FUS_OP_MAX),
    ROW("minnumf", fus_slots_ab, .lower = lower_extreme_number, .primitive = FUS_OP_MIN),
    ROW("fpowi", FUS_SLOTS({"A", FUS_T}, {"B", FUS_HFUSION_INTS}), .lower = lower_whole_power),
    ROW("fma",   FUS_SLOTS({"A", FUS_T}, {"B", FUS_T}, {"C", FUS_T}), .lower = lower_fma),
    ROW("hypot", FUS_SLOTS({"A", FUS_T}, {"B", FUS_T}, {"C", FUS_T | FUS_OPTIONAL}),
        .lower = lower_hypot),

    ROW("copysign",  fus_slots_ab, .lower = lower_copy_sign),
    ROW("nextafter", fus_slots_ab, .lower = lower_next_after),
    ROW("ilogb",     fus_slots_x,  .lower = lower_exponent),

    ROW("signbit",  fus_slots_x,  truth, .lower = lower_sign_bit),
    ROW("isnan",    fus_slots_x,  truth, .lower = lower_is_nan),
    ROW("isinf",    fus_slots_x,  truth, .lower = lower_against_infinity, .primitive = FUS_OP_EQ),
    ROW("isfinite", fus_slots_x,  truth, .lower = lower_against_infinity, .primitive = FUS_OP_LT),
    ROW("isnormal", fus_slots_x,  truth, .lower = lower_is_normal),
    ROW("cmpf",     fus_slots_ab, truth, .required = "predicate", .lower = lower_predicate),
    {0},
};
/* clang-format on */
