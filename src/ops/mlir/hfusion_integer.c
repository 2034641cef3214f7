/* HFusion's functions of integers, and those that also take floats. */
#include "ops/mlir/signless.h"
#include "ops/shared/composite.h"

typedef fus_ref operand_reader(fus_lowering *node, uint32_t slot);

/* The row's primitive. A comparison's result is not wrapped. */
static fus_ref apply(fus_graph *graph, fus_lowering *node, operand_reader *read, bool is_reversed)
{
    fus_op op = node->call->row->primitive;
    fus_ref a = read(node, 0), b = read(node, 1);
    fus_ref result = is_reversed ? fus_binary(graph, op, b, a) : fus_binary(graph, op, a, b);
    return fus_has_trait(op, FUS_COMPARES) ? result : fus_wrapped(node, result);
}

static fus_ref lower_signed(fus_graph *graph, fus_lowering *node)
{
    return apply(graph, node, fus_signed_operand, false);
}

static fus_ref lower_unsigned(fus_graph *graph, fus_lowering *node)
{
    return apply(graph, node, fus_unsigned_operand, false);
}

static fus_ref lower_signed_reversed(fus_graph *graph, fus_lowering *node)
{
    return apply(graph, node, fus_signed_operand, true);
}

static fus_ref lower_unsigned_reversed(fus_graph *graph, fus_lowering *node)
{
    return apply(graph, node, fus_unsigned_operand, true);
}

/* Of a float, these change the sign bit alone, even of a NaN. */
static fus_ref lower_sign_change(fus_graph *graph, fus_lowering *node)
{
    fus_ref x = fus_as_signed(graph, fus_operand(node, 0));
    return fus_wrapped(node, fus_unary(graph, node->call->row->primitive, x));
}

static fus_ref lower_unequal(fus_graph *graph, fus_lowering *node)
{
    return fus_not(graph, fus_lower_binary(graph, node));
}

static fus_ref lower_relu(fus_graph *graph, fus_lowering *node)
{
    return fus_wrapped(node, fus_with(graph, fus_signed_operand(node, 0), FUS_OP_MAX, 0));
}

static fus_ref lower_reciprocal(fus_graph *graph, fus_lowering *node)
{
    return fus_wrapped(node, fus_reciprocal(graph, fus_signed_operand(node, 0)));
}

static fus_ref lower_square(fus_graph *graph, fus_lowering *node)
{
    fus_ref x = fus_operand(node, 0);
    return fus_mul(graph, x, x);
}

/* Division and powers */

/* a / b, rounded up if `step` is 1 and down if it is -1. */
static fus_ref rounded_quotient(fus_graph *graph, fus_lowering *node, operand_reader *read,
                                int step)
{
    fus_ref a = read(node, 0), b = read(node, 1);
    fus_ref quotient = fus_div(graph, a, b);
    fus_ref is_exact = fus_equal(graph, fus_mul(graph, quotient, b), a);
    fus_ref stays = fus_or(graph, is_exact, fus_with(graph, b, FUS_OP_EQ, 0));
    fus_ref is_negative = fus_with(graph, fus_binary(graph, FUS_OP_XOR, a, b), FUS_OP_LT, 0);
    stays = fus_or(graph, stays, step > 0 ? is_negative : fus_not(graph, is_negative));
    fus_ref stepped = fus_with_int(graph, quotient, FUS_OP_ADD, step);
    return fus_wrapped(node, fus_select(graph, stays, quotient, stepped));
}

static fus_ref lower_ceil_div(fus_graph *graph, fus_lowering *node)
{
    return rounded_quotient(graph, node, fus_signed_operand, 1);
}

static fus_ref lower_unsigned_ceil_div(fus_graph *graph, fus_lowering *node)
{
    return rounded_quotient(graph, node, fus_unsigned_operand, 1);
}

static fus_ref lower_floor_div(fus_graph *graph, fus_lowering *node)
{
    return rounded_quotient(graph, node, fus_signed_operand, -1);
}

static fus_ref lower_power(fus_graph *graph, fus_lowering *node)
{
    fus_ref x = fus_signed_operand(node, 0);
    fus_ref exponent = fus_signed_operand(node, 1);
    fus_ref power = fus_integer_power(graph, x, exponent);
    fus_ref is_zero = fus_with(graph, x, FUS_OP_EQ, 0);
    fus_ref divides_by_zero = fus_and(graph, is_zero, fus_with(graph, exponent, FUS_OP_LT, 0));
    return fus_wrapped(node, fus_select(graph, divides_by_zero, fus_like(graph, x, -1), power));
}

/* Counting bits */

static int width_of(fus_lowering *node)
{
    fus_dtype dtype = fus_operand_type(node);
    return dtype == FUS_BOOL ? 1 : 8 * (int)fus_dtype_size(dtype);
}

static fus_ref low_bits(fus_graph *graph, fus_ref x, int count)
{
    return fus_with_int(graph, x, FUS_OP_AND, (int64_t)(UINT64_MAX >> (64 - count)));
}

/* Adds neighbouring fields of 1 bit, then of 2, and so on. */
static fus_ref count_ones(fus_graph *graph, fus_ref x, int width)
{
    for (int field = 1; field < width; field *= 2) {
        int64_t even_fields = (int64_t)(UINT64_MAX / ((UINT64_C(1) << field) + 1));
        fus_ref odd = fus_with(graph, x, FUS_OP_SHR, field);
        x = fus_with_int(graph, x, FUS_OP_AND, even_fields);
        x = fus_add(graph, x, fus_with_int(graph, odd, FUS_OP_AND, even_fields));
    }
    return x;
}

static fus_ref lower_count_ones(fus_graph *graph, fus_lowering *node)
{
    return count_ones(graph, fus_unsigned_operand(node, 0), width_of(node));
}

static fus_ref lower_leading_zeros(fus_graph *graph, fus_lowering *node)
{
    int width = width_of(node);
    fus_ref smeared = fus_unsigned_operand(node, 0);
    for (int shift = 1; shift < width; shift *= 2)
        smeared = fus_or(graph, smeared, fus_with(graph, smeared, FUS_OP_SHR, shift));
    return count_ones(graph, low_bits(graph, fus_not(graph, smeared), width), width);
}

static fus_ref lower_trailing_zeros(fus_graph *graph, fus_lowering *node)
{
    int width = width_of(node);
    fus_ref x = fus_unsigned_operand(node, 0);
    fus_ref borrowed = fus_with(graph, x, FUS_OP_SUB, 1);
    fus_ref below = fus_and(graph, borrowed, fus_not(graph, x));
    return count_ones(graph, low_bits(graph, below, width), width);
}

/* Results of twice the width */

/* Long multiplication of two u64s, in digits of 32 bits. */
static fus_ref high_word(fus_graph *graph, fus_ref a, fus_ref b)
{
    fus_ref a_low = low_bits(graph, a, 32), a_high = fus_with(graph, a, FUS_OP_SHR, 32);
    fus_ref b_low = low_bits(graph, b, 32), b_high = fus_with(graph, b, FUS_OP_SHR, 32);
    fus_ref first = fus_with(graph, fus_mul(graph, a_low, b_low), FUS_OP_SHR, 32);
    first = fus_add(graph, first, fus_mul(graph, a_high, b_low));
    fus_ref second = low_bits(graph, first, 32);
    second = fus_add(graph, second, fus_mul(graph, a_low, b_high));
    fus_ref high = fus_mul(graph, a_high, b_high);
    high = fus_add(graph, high, fus_with(graph, first, FUS_OP_SHR, 32));
    return fus_add(graph, high, fus_with(graph, second, FUS_OP_SHR, 32));
}

static fus_ref unsigned_high_half(fus_graph *graph, fus_ref a, fus_ref b, int width)
{
    if (width == 64)
        return high_word(graph, a, b);
    fus_dtype twice = width == 32 ? FUS_U64 : FUS_U32;
    fus_ref product = fus_cast(graph, a, twice);
    product = fus_mul(graph, product, fus_cast(graph, b, twice));
    return fus_cast(graph, fus_with(graph, product, FUS_OP_SHR, width), FUS_U32);
}

static fus_ref lower_unsigned_wide_product(fus_graph *graph, fus_lowering *node)
{
    fus_ref a = fus_unsigned_operand(node, 0), b = fus_unsigned_operand(node, 1);
    fus_set_result(node, 1, fus_wrapped(node, unsigned_high_half(graph, a, b, width_of(node))));
    return fus_wrapped(node, fus_mul(graph, a, b));
}

/* Read as unsigned, a negative factor adds the other one to the high half. */
static fus_ref lower_wide_product(fus_graph *graph, fus_lowering *node)
{
    int width = width_of(node);
    fus_ref a = fus_unsigned_operand(node, 0), b = fus_unsigned_operand(node, 1);
    fus_ref high = unsigned_high_half(graph, a, b, width);
    high = fus_sub(graph, high, fus_mul(graph, fus_with(graph, a, FUS_OP_SHR, width - 1), b));
    high = fus_sub(graph, high, fus_mul(graph, fus_with(graph, b, FUS_OP_SHR, width - 1), a));
    fus_set_result(node, 1, fus_wrapped(node, high));
    return fus_wrapped(node, fus_mul(graph, a, b));
}

static fus_ref lower_wide_sum(fus_graph *graph, fus_lowering *node)
{
    fus_ref a = fus_unsigned_operand(node, 0);
    fus_ref sum = fus_add(graph, a, fus_unsigned_operand(node, 1));
    fus_set_result(node, 1, fus_less(graph, low_bits(graph, sum, width_of(node)), a));
    return fus_wrapped(node, sum);
}

static const fus_slot_rule truth[] = {{"Y", FUS_ONLY(BOOL)}, {0}};
static const fus_slot_rule halves[] = {{"low", FUS_T}, {"high", FUS_T | FUS_OPTIONAL}, {0}};
static const fus_slot_rule carried[] = {
    {"sum", FUS_T}, {"carry", FUS_ONLY(BOOL) | FUS_OPTIONAL}, {0}};

#define ROW FUS_HFUSION_ROW
#define BY(function, op) .lower = (function), .primitive = FUS_OP_##op

/* clang-format off */
const fus_operator fus_hfusion_integer_operators[] = {
    ROW("abs",    NUMBERS, fus_slots_x, BY(lower_sign_change, ABS)),
    ROW("absi",   INTS,    fus_slots_x, BY(lower_sign_change, ABS)),
    ROW("neg",    NUMBERS, fus_slots_x, BY(lower_sign_change, NEG)),
    ROW("rec",    NUMBERS, fus_slots_x, .lower = lower_reciprocal),
    ROW("relu",   NUMBERS, fus_slots_x, .lower = lower_relu),
    ROW("square", NUMBERS, fus_slots_x, .lower = lower_square),

    ROW("add",        NUMBERS, fus_slots_ab, BY(lower_signed,   ADD)),
    ROW("sub",        NUMBERS, fus_slots_ab, BY(lower_signed,   SUB)),
    ROW("mul",        NUMBERS, fus_slots_ab, BY(lower_signed,   MUL)),
    ROW("div",        NUMBERS, fus_slots_ab, BY(lower_signed,   DIV)),
    ROW("divui",      INTS,    fus_slots_ab, BY(lower_unsigned, DIV)),
    ROW("mod",        NUMBERS, fus_slots_ab, BY(lower_signed,   REM)),
    ROW("modui",      NUMBERS, fus_slots_ab, BY(lower_unsigned, REM)),
    ROW("max",        NUMBERS, fus_slots_ab, BY(lower_signed,   MAX)),
    ROW("maxui",      INTS,    fus_slots_ab, BY(lower_unsigned, MAX)),
    ROW("min",        NUMBERS, fus_slots_ab, BY(lower_signed,   MIN)),
    ROW("minui",      INTS,    fus_slots_ab, BY(lower_unsigned, MIN)),
    ROW("ceildivsi",  INTS,    fus_slots_ab, .lower = lower_ceil_div),
    ROW("ceildivui",  INTS,    fus_slots_ab, .lower = lower_unsigned_ceil_div),
    ROW("floordivsi", INTS,    fus_slots_ab, .lower = lower_floor_div),
    ROW("powi",       INTS,    fus_slots_ab, .lower = lower_power),

    ROW("mulext",         INTS, fus_slots_ab, halves,  .lower = lower_wide_product),
    ROW("mulextui",       INTS, fus_slots_ab, halves,  .lower = lower_unsigned_wide_product),
    ROW("addui_extended", INTS, fus_slots_ab, carried, .lower = lower_wide_sum),

    ROW("vnot",  INTS, fus_slots_x,  BY(fus_lower_unary,  NOT)),
    ROW("vand",  INTS, fus_slots_ab, BY(fus_lower_binary, AND)),
    ROW("vor",   INTS, fus_slots_ab, BY(fus_lower_binary, OR)),
    ROW("vxor",  INTS, fus_slots_ab, BY(fus_lower_binary, XOR)),
    ROW("shli",  INTS, fus_slots_ab, BY(lower_signed,     SHL)),
    ROW("shrsi", INTS, fus_slots_ab, BY(lower_signed,     SHR)),
    ROW("shrui", INTS, fus_slots_ab, BY(lower_unsigned,   SHR)),
    ROW("ctlz",  INTS, fus_slots_x,  .lower = lower_leading_zeros),
    ROW("cttz",  INTS, fus_slots_x,  .lower = lower_trailing_zeros),
    ROW("ctpop", INTS, fus_slots_x,  .lower = lower_count_ones),

    ROW("veq",  NUMBERS, fus_slots_ab, truth, BY(fus_lower_binary,        EQ)),
    ROW("vne",  NUMBERS, fus_slots_ab, truth, BY(lower_unequal,           EQ)),
    ROW("vle",  NUMBERS, fus_slots_ab, truth, BY(lower_signed,            LE)),
    ROW("vlt",  NUMBERS, fus_slots_ab, truth, BY(lower_signed,            LT)),
    ROW("vge",  NUMBERS, fus_slots_ab, truth, BY(lower_signed_reversed,   LE)),
    ROW("vgt",  NUMBERS, fus_slots_ab, truth, BY(lower_signed_reversed,   LT)),
    ROW("vule", INTS,    fus_slots_ab, truth, BY(lower_unsigned,          LE)),
    ROW("vult", INTS,    fus_slots_ab, truth, BY(lower_unsigned,          LT)),
    ROW("vuge", INTS,    fus_slots_ab, truth, BY(lower_unsigned_reversed, LE)),
    ROW("vugt", INTS,    fus_slots_ab, truth, BY(lower_unsigned_reversed, LT)),
    {0},
};
/* clang-format on */
