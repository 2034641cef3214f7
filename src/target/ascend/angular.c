/* Sine, cosine, tangent and their inverses, by the Taylor series that TaylerMode names. */
#include "target/ascend/reals.h"

#include "base/integer.h"
#include "target/ascend/floats.h"
#include "target/ascend/halves.h"
#include "target/ascend/integers.h"

#include <math.h>

/* The sine's serves up to pi / 4, and the arctangent's up to tan (pi / 8). */
static ascend_id taylor_series(ascend_body *body, fus_tayler_mode mode, ascend_id x)
{
    enum { SINE_TERMS = 5, ARCTANGENT_TERMS = 10 };
    const int count = mode == FUS_TAYLER_MODE_SIN ? SINE_TERMS : ARCTANGENT_TERMS;
    double coefficients[ARCTANGENT_TERMS] = {0}, factorial = 1;
    for (int term = 1; term < count; term++) {
        int power = 2 * term + 1;
        factorial *= power * (power - 1);
        coefficients[count - 1 - term] =
            (term % 2 ? -1 : 1) / (mode == FUS_TAYLER_MODE_SIN ? factorial : power);
    }
    return ascend_odd_polynomial(body, x, coefficients, count);
}

/* An angle, as a count of quarter turns and a rest of at most pi / 4 either way. */
typedef struct {
    ascend_id quarters, rest;
} reduced;

/* Cody and Waite's way: pi / 2 in pieces of eight bits, whose products with a 16-bit count are
 * exact. */
static reduced reduce_quickly(ascend_body *body, ascend_id size)
{
    static const double pieces[] = {0x1.92p+0,  0x1.ep-12, 0x1.b4p-16,    0x1.44p-24,
                                    0x1.08p-34, 0x1.ap-41, 0x1.84698ap-48};
    const ascend_id quarters = nearest(body, times(body, size, M_2_PI), FUS_I32);
    ascend_id rest = size;
    for (int i = 0; i < FUS_COUNT(pieces); i++)
        rest = add(body, rest, times(body, nearest(body, quarters, FUS_F32), -pieces[i]));
    return (reduced){quarters, rest};
}

static ascend_id on_words(ascend_body *body, ascend_id a, fus_op op, double constant)
{
    return ascend_integer_primitive(body, op, FUS_U32, a, ascend_like(body, a, constant));
}

/* The 96 bits of 2 / pi that bear on a float of this size: earlier ones only add whole turns. */
static void window_of_two_over_pi(ascend_body *body, ascend_id size, ascend_id window[3])
{
    enum { FIRST_BINADE = -7, STARTS = 5 };
    static const uint32_t bits[] = {0,          0xA2F9836E, 0x4E441529, 0xFC2757D1,
                                    0xF534DDC0, 0xDB629599, 0x3C439041, 0xFE5163AB};
    ascend_id words[4];
    for (int w = 0; w < FUS_COUNT(words); w++) {
        words[w] = ascend_constant(body, FUS_I32, bits[w + STARTS - 1]);
        for (int start = STARTS - 1; start-- > 0;)
            words[w] = where_below(body, size, ldexp(1, FIRST_BINADE + 32 * (start + 1)),
                                   ascend_constant(body, FUS_I32, bits[w + start]), words[w]);
    }
    const ascend_id biased = ascend_with(body, ascend_alias(body, size, FUS_I32), ASCEND_SHR, 23);
    const ascend_id up = on_words(body, plus(body, biased, -127 - FIRST_BINADE), FUS_OP_AND, 31);
    const ascend_id down = subtract(body, ascend_like(body, up, 32), up);
    for (int w = 0; w < 3; w++)
        window[w] =
            ascend_binary(body, ASCEND_OR, ascend_binary(body, ASCEND_SHL, words[w], up),
                          ascend_integer_primitive(body, FUS_OP_SHR, FUS_U32, words[w + 1], down));
}

/* The angle, from a signed fraction of a quarter turn that has 62 bits after the point. */
static ascend_id angle_of(ascend_body *body, ascend_halves fraction)
{
    const ascend_id top = ascend_with(body, fraction.high, ASCEND_SHR, 14);
    const ascend_id middle =
        add(body, times(body, on_words(body, fraction.high, FUS_OP_AND, 0x3FFF), 256),
            on_words(body, fraction.low, FUS_OP_SHR, 24));
    const ascend_id bottom = on_words(body, fraction.low, FUS_OP_AND, 0xFFFFFF);
    const ascend_exact sum =
        ascend_exact_sum(body, times(body, nearest(body, top, FUS_F32), 0x1p-16),
                         times(body, nearest(body, middle, FUS_F32), 0x1p-38));
    ascend_id rest = add(body, sum.error, times(body, nearest(body, bottom, FUS_F32), 0x1p-62));
    const ascend_exact angle = ascend_exact_product(body, sum.rounded, ascend_real(body, M_PI_2));
    rest = add(body, times(body, rest, M_PI_2), times(body, sum.rounded, M_PI_2 - (float)M_PI_2));
    return add(body, angle.rounded, add(body, angle.error, rest));
}

/* Payne and Hanek's way, for any size: an integer product, modulo a whole turn. */
static reduced reduce_exactly(ascend_body *body, ascend_id size)
{
    ascend_id window[3];
    window_of_two_over_pi(body, size, window);
    const ascend_id digits =
        plus(body, on_words(body, ascend_alias(body, size, FUS_I32), FUS_OP_AND, 0x7FFFFF), 0x1p23);
    const ascend_halves ends = {ascend_long_product(body, digits, window[2]).high,
                                multiply(body, digits, window[0])};
    ascend_halves turns = ascend_halved_primitive(body, FUS_OP_ADD, FUS_U64, ends,
                                                  ascend_long_product(body, digits, window[1]));
    const ascend_id quarters = ascend_with(body, plus(body, turns.high, 0x1p29), ASCEND_SHR, 30);
    turns.high = subtract(body, turns.high, ascend_with(body, quarters, ASCEND_SHL, 30));
    return (reduced){where_below(body, size, M_PI_4, ascend_like(body, quarters, 0), quarters),
                     where_below(body, size, M_PI_4, size, angle_of(body, turns))};
}

static ascend_id trigonometric(ascend_body *body, fus_op op, ascend_id x)
{
    static const double cosine_series[] = {-1 / 3628800.0, 1 / 40320.0, -1 / 720.0,
                                           1 / 24.0,       -1 / 2.0,    1};
    const bool is_fast = body->settings->fast;
    const ascend_id size = magnitude(body, x);
    const reduced angle = (is_fast ? reduce_quickly : reduce_exactly)(body, size);
    const ascend_id sine = taylor_series(body, FUS_TAYLER_MODE_SIN, angle.rest);
    const ascend_id cosine = ascend_polynomial(body, multiply(body, angle.rest, angle.rest),
                                               cosine_series, FUS_COUNT(cosine_series));
    const ascend_id quarters = op == FUS_OP_COS ? plus(body, angle.quarters, 1) : angle.quarters;
    const ascend_id is_even =
        ascend_compare_with(body, on_words(body, quarters, FUS_OP_AND, 1), ASCEND_EQUAL, 0);
    ascend_id result = ascend_choose(body, is_even, sine, cosine);
    if (op == FUS_OP_TAN)
        result = divide(body, result, ascend_choose(body, is_even, cosine, sine));

    /* The tangent changes its sign with each quarter turn, and the others with each half. */
    ascend_id sign = ascend_with(body, quarters, ASCEND_SHL, op == FUS_OP_TAN ? 31 : 30);
    sign = op == FUS_OP_COS ? sign : ascend_on_bits(body, ASCEND_XOR, sign, x);
    result = multiply(body, result, ascend_with_sign_of(body, ascend_real(body, 1), sign));
    return where_below(body, size, is_fast ? ASCEND_QUICK_ANGLES_END : INFINITY, result,
                       ascend_real(body, NAN));
}

/* Inverses */

/* For what is not negative. */
static ascend_id arctangent(ascend_body *body, ascend_id size)
{
    const double low = M_SQRT2 - 1, high = M_SQRT2 + 1;
    ascend_id turned = divide(body, plus(body, size, -1), plus(body, size, 1));
    ascend_id rest = where_below(body, size, high, turned, over(body, -1, size));
    ascend_id angle =
        where_below(body, size, high, ascend_real(body, M_PI_4), ascend_real(body, M_PI_2));
    rest = where_below(body, size, low, size, rest);
    angle = where_below(body, size, low, ascend_real(body, 0), angle);
    return add(body, angle, taylor_series(body, FUS_TAYLER_MODE_ATAN, rest));
}

static ascend_id angle_to(ascend_body *body, ascend_id y, ascend_id x)
{
    const ascend_id rise = magnitude(body, y), run = magnitude(body, x);
    /* Two zeros have the slope 0, and two infinities 1. */
    const ascend_id tied = where_equal(body, run, ascend_real(body, 0), run, ascend_real(body, 1));
    const ascend_id angle =
        arctangent(body, where_equal(body, rise, run, tied, divide(body, rise, run)));
    const ascend_id turned = where_below(body, ascend_alias(body, x, FUS_I32), 0,
                                         subtract(body, ascend_real(body, M_PI), angle), angle);
    return ascend_with_sign_of(body, turned, y);
}

/* Up to 1/2 by its series. Beyond, acos x = 2 asin sqrt ((1 - x) / 2). */
static ascend_id arcsine_or_cosine(ascend_body *body, fus_op op, ascend_id x)
{
    enum { TERMS = 11 };
    double series[TERMS] = {0}, weight = 1;
    for (int term = 1; term < TERMS; term++) {
        weight *= (2 * term - 1) / (2.0 * term);
        series[TERMS - 1 - term] = weight / (2 * term + 1);
    }
    const ascend_id size = magnitude(body, x);
    const ascend_id root =
        ascend_unary(body, ASCEND_SQRT, plus(body, times(body, size, -0.5), 0.5));
    const ascend_id small =
        ascend_odd_polynomial(body, where_below(body, size, 0.5, size, root), series, TERMS);
    const ascend_id doubled = times(body, small, 2), right = ascend_real(body, M_PI_2);
    if (op == FUS_OP_ASIN)
        return ascend_with_sign_of(
            body, where_below(body, size, 0.5, small, subtract(body, right, doubled)), x);
    const ascend_id far =
        where_below(body, x, 0, subtract(body, ascend_real(body, M_PI), doubled), doubled);
    return where_below(body, size, 0.5, subtract(body, right, ascend_with_sign_of(body, small, x)),
                       far);
}

ascend_id ascend_angular_primitive(ascend_body *body, fus_op op, ascend_id a, ascend_id b)
{
    switch (op) {
    case FUS_OP_SIN:
    case FUS_OP_COS:
    case FUS_OP_TAN:
        return trigonometric(body, op, a);
    case FUS_OP_ASIN:
    case FUS_OP_ACOS:
        return arcsine_or_cosine(body, op, a);
    case FUS_OP_ATAN:
        return ascend_with_sign_of(body, arctangent(body, magnitude(body, a)), a);
    case FUS_OP_ATAN2:
        return angle_to(body, a, b);
    default:
        return ascend_lack(body, FUS_F32);
    }
}
