#include "target/ascend/floats.h"

#include "reference/arithmetic.h"
#include "target/ascend/reals.h"

#include <math.h>

/* Max and min */

static ascend_id keeping_nan(ascend_body *body, ascend_id result, ascend_id maybe_nan)
{
    return ascend_choose(body, ascend_compare(body, maybe_nan, ASCEND_EQUAL, maybe_nan), result,
                         maybe_nan);
}

static ascend_id extreme_of(ascend_body *body, ascend_op extreme, ascend_id a, ascend_id b)
{
    if (ascend_at(body, a)->kind == ASCEND_IS_CONSTANT &&
        ascend_at(body, b)->kind != ASCEND_IS_CONSTANT)
        return extreme_of(body, extreme, b, a);
    const ascend_value second = *ascend_at(body, b);
    const bool is_constant = second.kind == ASCEND_IS_CONSTANT;
    const double bound = is_constant ? fus_decode_float(FUS_F32, second.bits) : NAN;
    ascend_id result = ascend_binary(body, extreme, a, b);
    if (body->settings->fast || (bound != 0 && !isnan(bound)))
        return result;
    if (is_constant && second.bits == 0 && extreme == ASCEND_MAX)
        return add(body, result, b); /* -0 + 0 is +0. */

    /* Equal operands differ at most in the sign of a zero. */
    ascend_id tied = ascend_on_bits(body, extreme == ASCEND_MAX ? ASCEND_AND : ASCEND_OR, a, b);
    result = ascend_choose(body, ascend_compare(body, a, ASCEND_EQUAL, b), tied, result);
    return keeping_nan(body, result, b);
}

ascend_id ascend_reduce_extreme(ascend_body *body, ascend_op extreme, ascend_id x)
{
    ascend_id result = ascend_reduce(body, extreme, x);
    if (body->settings->fast)
        return result;
    /* Terms of one sign sum to NaN only if one of them is. */
    return keeping_nan(body, result,
                       ascend_reduce(body, ASCEND_ADD, ascend_with(body, x, ASCEND_MAX, 0)));
}

/* Remainders */

/* An int32 that is congruent to a b, and about half the modulus at most, either way. A quotient in
 * floats is near enough for what it leaves to fit a word, so the products may wrap. */
static ascend_id modular_product(ascend_body *body, ascend_id a, ascend_id b, ascend_id modulus)
{
    const ascend_id inverse = over(body, 1, nearest(body, modulus, FUS_F32));
    ascend_id rest = multiply(body, a, b);
    ascend_id rough = multiply(body, nearest(body, a, FUS_F32), nearest(body, b, FUS_F32));
    for (int round = 0; round < 2; round++) {
        const ascend_id quotient = nearest(body, multiply(body, rough, inverse), FUS_I32);
        rest = subtract(body, rest, multiply(body, quotient, modulus));
        rough = nearest(body, rest, FUS_F32);
    }
    return rest;
}

/* A float's magnitude is digits 2^(binade - 150). */
typedef struct {
    ascend_id digits, binade;
} unpacked;

static unpacked unpack(ascend_body *body, ascend_id size)
{
    const ascend_id bits = ascend_alias(body, size, FUS_I32);
    const ascend_id binade =
        ascend_with(body, ascend_with(body, bits, ASCEND_SHR, 23), ASCEND_MAX, 1);
    return (unpacked){
        subtract(body, bits, ascend_with(body, plus(body, binade, -1), ASCEND_SHL, 23)), binade};
}

/* It is exact: the digits of x times 2^gap, modulo those of y, with the power made by squaring. */
static ascend_id remainder_of(ascend_body *body, ascend_id x, ascend_id y)
{
    enum { SQUARINGS = 4 };
    const ascend_id size = magnitude(body, x), period = magnitude(body, y);
    const unpacked top = unpack(body, size), bottom = unpack(body, period);
    const ascend_id gap =
        ascend_with(body, subtract(body, top.binade, bottom.binade), ASCEND_MAX, 0);
    ascend_id power = ascend_binary(body, ASCEND_SHL, ascend_like(body, gap, 1),
                                    ascend_with(body, gap, ASCEND_SHR, SQUARINGS));
    for (int bit = SQUARINGS; bit-- > 0;) {
        const ascend_id doubles =
            ascend_with(body, ascend_with(body, gap, ASCEND_SHR, bit), ASCEND_AND, 1);
        power = ascend_binary(body, ASCEND_SHL, modular_product(body, power, power, bottom.digits),
                              doubles);
    }
    ascend_id rest = modular_product(body, top.digits, power, bottom.digits);
    rest = where_below(body, rest, 0, add(body, rest, bottom.digits), rest);
    rest = multiply(body, times(body, nearest(body, rest, FUS_F32), 0x1p-23),
                    ascend_power_of_two(body, plus(body, bottom.binade, -127)));
    rest = ascend_choose(body, ascend_compare(body, size, ASCEND_LESS, period), x,
                         ascend_with_sign_of(body, rest, x));
    const ascend_id none = ascend_real(body, NAN);
    rest = ascend_choose(body, ascend_compare(body, ascend_real(body, 0), ASCEND_LESS, period),
                         rest, none);
    return where_below(body, size, INFINITY, rest, none);
}

/* Both sides are first scaled to where their squares are in range. */
static ascend_id hypotenuse(ascend_body *body, ascend_id x, ascend_id y)
{
    const ascend_id endless = ascend_real(body, INFINITY);
    x = magnitude(body, x);
    y = magnitude(body, y);
    const ascend_id sum = add(body, x, y);
    ascend_id scale =
        where_below(body, sum, 0x1p50, ascend_real(body, 1), ascend_real(body, 0x1p-80));
    scale = where_below(body, sum, 0x1p-40, ascend_real(body, 0x1p95), scale);
    const ascend_id a = multiply(body, x, scale), b = multiply(body, y, scale);
    const ascend_id squares = add(body, multiply(body, a, a), multiply(body, b, b));
    const ascend_id length = divide(body, ascend_unary(body, ASCEND_SQRT, squares), scale);
    return where_equal(body, x, endless, x, where_equal(body, y, endless, y, length));
}

ascend_id ascend_float_primitive(ascend_body *body, fus_op op, ascend_id a, ascend_id b)
{
    static const ascend_op instructions[FUS_OP_COUNT] = {
        [FUS_OP_ADD] = ASCEND_ADD, [FUS_OP_SUB] = ASCEND_SUB, [FUS_OP_MUL] = ASCEND_MUL,
        [FUS_OP_DIV] = ASCEND_DIV, [FUS_OP_ABS] = ASCEND_ABS, [FUS_OP_SQRT] = ASCEND_SQRT,
        [FUS_OP_EXP] = ASCEND_EXP, [FUS_OP_LOG] = ASCEND_LOG};
    static const ascend_mode roundings[FUS_OP_COUNT] = {[FUS_OP_FLOOR] = ASCEND_DOWNWARD,
                                                        [FUS_OP_CEIL] = ASCEND_UPWARD,
                                                        [FUS_OP_TRUNC] = ASCEND_TOWARD_ZERO,
                                                        [FUS_OP_RINT] = ASCEND_TO_NEAREST};
    if (instructions[op])
        return ascend_binary(body, instructions[op], a, b);
    if (roundings[op])
        return ascend_round_to_whole(body, a, roundings[op]);
    switch (op) {
    case FUS_OP_NEG:
        return ascend_with(body, a, ASCEND_MUL, -1);
    case FUS_OP_MAX:
    case FUS_OP_MIN:
        return extreme_of(body, op == FUS_OP_MAX ? ASCEND_MAX : ASCEND_MIN, a, b);
    case FUS_OP_REM:
        return remainder_of(body, a, b);
    case FUS_OP_HYPOT:
        return hypotenuse(body, a, b);
    default: {
        const ascend_id angular = ascend_angular_primitive(body, op, a, b);
        const bool is_angular = ascend_at(body, angular)->kind != ASCEND_IS_LACKING;
        return is_angular ? angular : ascend_exponential_primitive(body, op, a, b);
    }
    }
}
