/* The functions that are built on exp and log. Coefficients that are no fractions are minimax fits.
 */
#include "target/ascend/reals.h"

#include "base/integer.h"

#include <float.h>
#include <math.h>

/* log 2, cut so that the first piece's product with an exponent is exact. */
#define LN2_HEAD 0x1.62e4p-1
#define LN2_REST (M_LN2 - LN2_HEAD)

static ascend_id exponential(ascend_body *body, ascend_id x)
{
    return ascend_unary(body, ASCEND_EXP, x);
}

static ascend_id logarithm(ascend_body *body, ascend_id x)
{
    return ascend_unary(body, ASCEND_LOG, x);
}

static ascend_id sigmoid(ascend_body *body, ascend_id x)
{
    ascend_id small = exponential(body, times(body, magnitude(body, x), -1));
    return divide(body, where_below(body, x, 0, small, ascend_real(body, 1)), plus(body, small, 1));
}

static ascend_id error_function(ascend_body *body, ascend_id x)
{
    static const double near_zero[] = {7.8891193e-05, -0.000802084105, 0.00518953521, -0.0268544443,
                                       0.112836003,   -0.37612626,     0.128379166};
    /* log erfc (1 + t), for t up to 3. From there on erf rounds to 1. */
    static const double log_of_rest[] = {0.0001855749, -0.00182616641, 0.00989089627, -0.0415006913,
                                         -0.84311831,  -2.6389668,     -1.84960556};
    ascend_id size = magnitude(body, x);
    ascend_id beyond = plus(body, ascend_with(body, size, ASCEND_MIN, 4), -1);
    ascend_id rest =
        exponential(body, ascend_polynomial(body, beyond, log_of_rest, FUS_COUNT(log_of_rest)));
    ascend_id far = subtract(body, ascend_real(body, 1), rest);
    ascend_id near = ascend_odd_polynomial(body, size, near_zero, FUS_COUNT(near_zero));
    return ascend_with_sign_of(body, where_below(body, size, 1, near, far), x);
}

/* Near 1 */

static ascend_id exp_minus_one(ascend_body *body, ascend_id x)
{
    static const double series[] = {1 / 362880.0, 1 / 40320.0, 1 / 5040.0, 1 / 720.0,
                                    1 / 120.0,    1 / 24.0,    1 / 6.0,    1 / 2.0};
    const ascend_id rest = ascend_polynomial(body, x, series, FUS_COUNT(series));
    const ascend_id near = add(body, x, multiply(body, multiply(body, x, x), rest));
    return where_below(body, magnitude(body, x), 0.7, ascend_with_sign_of(body, near, x),
                       plus(body, exponential(body, x), -1));
}

/* The slope makes up for what 1 + x rounds off. */
static ascend_id log_of_one_plus(ascend_body *body, ascend_id x)
{
    const ascend_id sum = plus(body, x, 1), rough = logarithm(body, sum);
    const ascend_id lost = divide(body, subtract(body, x, plus(body, sum, -1)), sum);
    const ascend_id mended = ascend_with_sign_of(body, add(body, rough, lost), x);
    return where_below(body, magnitude(body, rough), INFINITY, mended, rough);
}

/* Hyperbolic functions. Those that are odd take x's magnitude. */

static ascend_id hyperbolic_tangent(ascend_body *body, ascend_id size)
{
    static const double near_zero[] = {-0.00571703678, 0.0206505787, -0.0537434965,
                                       0.133314908,    -0.333332837, 0};
    ascend_id far = over(body, -2, plus(body, exponential(body, times(body, size, 2)), 1));
    ascend_id near = ascend_odd_polynomial(body, size, near_zero, FUS_COUNT(near_zero));
    return where_below(body, size, 0.625, near, plus(body, far, 1));
}

/* (e^x + sign e^-x) / 2, which is finite a little further than e^x is. */
static ascend_id mean_of_exponentials(ascend_body *body, ascend_id size, double sign)
{
    const ascend_id whole = exponential(body, size);
    const ascend_id lessened = exponential(body, plus(body, size, -2));
    return where_below(body, size, 88,
                       add(body, times(body, whole, 0.5), over(body, sign / 2, whole)),
                       times(body, lessened, M_E * M_E / 2));
}

static ascend_id hyperbolic_sine(ascend_body *body, ascend_id size)
{
    static const double series[] = {1 / 39916800.0, 1 / 362880.0, 1 / 5040.0,
                                    1 / 120.0,      1 / 6.0,      0};
    return where_below(body, size, 1, ascend_odd_polynomial(body, size, series, FUS_COUNT(series)),
                       mean_of_exponentials(body, size, -1));
}

/* log (1 + excess), or where that may have overflowed, log 2x. */
static ascend_id area(ascend_body *body, ascend_id x, ascend_id excess)
{
    return where_below(body, x, 0x1p13, log_of_one_plus(body, excess),
                       plus(body, logarithm(body, x), M_LN2));
}

static ascend_id area_sine(ascend_body *body, ascend_id size)
{
    const ascend_id square = multiply(body, size, size);
    const ascend_id root = ascend_unary(body, ASCEND_SQRT, plus(body, square, 1));
    return area(body, size, add(body, size, divide(body, square, plus(body, root, 1))));
}

static ascend_id area_cosine(ascend_body *body, ascend_id x)
{
    const ascend_id above = plus(body, x, -1);
    const ascend_id root = ascend_unary(body, ASCEND_SQRT, multiply(body, above, plus(body, x, 1)));
    return where_below(body, x, 1, ascend_real(body, NAN), area(body, x, add(body, above, root)));
}

static ascend_id area_tangent(ascend_body *body, ascend_id size)
{
    const ascend_id ratio = divide(body, size, subtract(body, ascend_real(body, 1), size));
    return times(body, log_of_one_plus(body, times(body, ratio, 2)), 0.5);
}

/* Powers */

enum { LONGEST_SCALING = 360 }; /* It takes any float beyond either end. */

/* x 2^exponent, in steps that each have a float. */
static ascend_id scaled(ascend_body *body, ascend_id x, ascend_id exponent)
{
    enum { STEP = 120 };
    for (int done = 0; done < LONGEST_SCALING; done += STEP) {
        const ascend_id step = clamped(body, exponent, STEP);
        x = multiply(body, x, ascend_power_of_two(body, step));
        exponent = subtract(body, exponent, step);
    }
    return x;
}

/* x 2^y. What is left of y scales up, and last, so nothing overflows or loses its bits early. */
static ascend_id times_two_to(ascend_body *body, ascend_id x, ascend_id y)
{
    const ascend_id bounded = clamped(body, y, LONGEST_SCALING);
    const ascend_id whole = ascend_convert(body, bounded, FUS_I32, ASCEND_DOWNWARD);
    const ascend_id rest = subtract(body, bounded, nearest(body, whole, FUS_F32));
    const ascend_id finite =
        multiply(body, scaled(body, x, whole), exponential(body, times(body, rest, M_LN2)));
    return where_below(body, magnitude(body, y), INFINITY, finite,
                       multiply(body, x, exponential(body, y)));
}

/* log m = 2 atanh s, where s = (m - 1) / (m + 1). For m from sqrt (1/2) to sqrt 2. */
static ascend_exact log_near_one(ascend_body *body, ascend_id m)
{
    static const double series[] = {2 / 13.0, 2 / 11.0, 2 / 9.0, 2 / 7.0, 2 / 5.0};
    const ascend_id above = plus(body, m, -1);
    const ascend_exact below = ascend_exact_sum(body, m, ascend_real(body, 1));
    const ascend_id s = divide(body, above, below.rounded);
    const ascend_exact back = ascend_exact_product(body, s, below.rounded);
    ascend_id missing = subtract(body, subtract(body, above, back.rounded), back.error);
    missing = divide(body, subtract(body, missing, multiply(body, s, below.error)), below.rounded);

    const ascend_exact square = ascend_exact_product(body, s, s);
    const ascend_exact cube = ascend_exact_product(body, square.rounded, s);
    const ascend_id cube_error = add(body, cube.error, multiply(body, square.error, s));
    const ascend_id third = divide(body, cube.rounded, ascend_real(body, 1.5));
    ascend_id rest = ascend_polynomial(body, square.rounded, series, FUS_COUNT(series));
    rest = multiply(body, multiply(body, rest, square.rounded), cube.rounded);
    rest = add(body, rest, times(body, cube_error, 2 / 3.0));
    rest = add(body, rest, multiply(body, times(body, missing, 2), plus(body, square.rounded, 1)));
    const ascend_exact sum = ascend_exact_sum(body, times(body, s, 2), third);
    return (ascend_exact){sum.rounded, add(body, sum.error, rest)};
}

/* For x above 0, and finite. */
static ascend_exact exact_logarithm(ascend_body *body, ascend_id x)
{
    enum { BITS_OF_HALF_ROOT = 0x3F3504F3 };
    const ascend_id normal = where_below(body, x, FLT_MIN, times(body, x, 0x1p24), x);
    const ascend_id bits = ascend_alias(body, normal, FUS_I32);
    const ascend_id binade =
        ascend_with(body, plus(body, bits, -BITS_OF_HALF_ROOT), ASCEND_SHR, 23);
    const ascend_id m = subtract(body, bits, ascend_with(body, binade, ASCEND_SHL, 23));
    const ascend_exact near = log_near_one(body, ascend_alias(body, m, FUS_F32));

    ascend_id count = nearest(body, binade, FUS_F32);
    count = where_below(body, x, FLT_MIN, plus(body, count, -24), count);
    const ascend_exact sum = ascend_exact_sum(body, times(body, count, LN2_HEAD), near.rounded);
    const ascend_id rest = add(body, near.error, times(body, count, LN2_REST));
    return ascend_exact_sum(body, sum.rounded, add(body, sum.error, rest));
}

/* exp magnifies the error of y log x up to 88 times, so that is worked out to twice the precision.
 */
static ascend_id power_of_size(ascend_body *body, ascend_id size, ascend_id y)
{
    const ascend_exact log_size = exact_logarithm(body, size);
    const ascend_exact product = ascend_exact_product(body, y, log_size.rounded);
    const ascend_id turns = nearest(body, times(body, product.rounded, M_LOG2E), FUS_I32);
    const ascend_id count = nearest(body, turns, FUS_F32);
    ascend_id rest = add(body, product.error, multiply(body, y, log_size.error));
    rest = add(body, add(body, product.rounded, times(body, count, -LN2_HEAD)),
               add(body, rest, times(body, count, -LN2_REST)));

    /* The rough one is right where the result is 0, infinite or NaN. */
    const ascend_id rough = multiply(body, y, logarithm(body, size));
    return where_below(body, magnitude(body, rough), 110,
                       scaled(body, exponential(body, rest), turns), exponential(body, rough));
}

static ascend_id power(ascend_body *body, ascend_id x, ascend_id y)
{
    const ascend_id one = ascend_real(body, 1), size = magnitude(body, x),
                    half = times(body, y, 0.5);
    ascend_id result = power_of_size(body, size, y);
    result = where_equal(body, size, one, where_equal(body, y, y, one, y), result);
    const ascend_id of_whole =
        where_equal(body, half, ascend_round_to_whole(body, half, ASCEND_DOWNWARD), result,
                    ascend_with_sign_of(body, result, x));
    const ascend_id if_negative = where_below(body, size, INFINITY, ascend_real(body, NAN), result);
    result = where_equal(body, y, ascend_round_to_whole(body, y, ASCEND_DOWNWARD), of_whole,
                         where_below(body, x, 0, if_negative, result));
    return where_equal(body, y, ascend_real(body, 0), one, where_equal(body, x, one, one, result));
}

ascend_id ascend_exponential_primitive(ascend_body *body, fus_op op, ascend_id a, ascend_id b)
{
    static ascend_id (*const odd[FUS_OP_COUNT])(ascend_body *,
                                                ascend_id) = {[FUS_OP_TANH] = hyperbolic_tangent,
                                                              [FUS_OP_SINH] = hyperbolic_sine,
                                                              [FUS_OP_ASINH] = area_sine,
                                                              [FUS_OP_ATANH] = area_tangent};
    if (odd[op])
        return ascend_with_sign_of(body, odd[op](body, magnitude(body, a)), a);
    switch (op) {
    case FUS_OP_LOG2:
    case FUS_OP_LOG10:
        return times(body, logarithm(body, a), op == FUS_OP_LOG2 ? M_LOG2E : M_LOG10E);
    case FUS_OP_LOG1P:
        return log_of_one_plus(body, a);
    case FUS_OP_EXPM1:
        return exp_minus_one(body, a);
    case FUS_OP_EXP2:
        return times_two_to(body, ascend_real(body, 1), a);
    case FUS_OP_LDEXP:
        return times_two_to(body, a, b);
    case FUS_OP_POW:
        return power(body, a, b);
    case FUS_OP_SIGMOID:
        return sigmoid(body, a);
    case FUS_OP_ERF:
        return error_function(body, a);
    case FUS_OP_COSH:
        return mean_of_exponentials(body, magnitude(body, a), 1);
    case FUS_OP_ACOSH:
        return area_cosine(body, a);
    default:
        return ascend_lack(body, FUS_F32);
    }
}
