/* What the expansions of float32 functions are written in.
 *
 * The ISA has no multiply-add that rounds once, so they are arranged to stay within the 4 ULP of
 * the contract without one, given an exp and a log that round well. Every branch is computed in
 * every lane, and a select drops what makes no sense there.
 */
#pragma once

#include "target/ascend/values.h"

/* These, with their own files, give a lacking value for a primitive that is not theirs. */
ascend_id ascend_exponential_primitive(ascend_body *body, fus_op op, ascend_id a, ascend_id b);
ascend_id ascend_angular_primitive(ascend_body *body, fus_op op, ascend_id a, ascend_id b);

/* A number to twice the precision: a float, and what rounding to it has dropped. */
typedef struct {
    ascend_id rounded, error;
} ascend_exact;

ascend_exact ascend_exact_sum(ascend_body *body, ascend_id a, ascend_id b);
ascend_exact ascend_exact_product(ascend_body *body, ascend_id a, ascend_id b);
/* The coefficients start at the highest power. */
ascend_id ascend_polynomial(ascend_body *body, ascend_id x, const double *coefficients, int count);
/* x + x p(x^2) */
ascend_id ascend_odd_polynomial(ascend_body *body, ascend_id x, const double *coefficients,
                                int count);
ascend_id ascend_round_to_whole(ascend_body *body, ascend_id x, ascend_mode rounding);
/* `size` is not negative, unless x is. */
ascend_id ascend_with_sign_of(ascend_body *body, ascend_id size, ascend_id x);
ascend_id ascend_on_bits(ascend_body *body, ascend_op op, ascend_id a, ascend_id b);
/* For an int32 from -126 to 127. */
ascend_id ascend_power_of_two(ascend_body *body, ascend_id exponent);

static inline ascend_id add(ascend_body *body, ascend_id a, ascend_id b)
{
    return ascend_binary(body, ASCEND_ADD, a, b);
}

static inline ascend_id subtract(ascend_body *body, ascend_id a, ascend_id b)
{
    return ascend_binary(body, ASCEND_SUB, a, b);
}

static inline ascend_id multiply(ascend_body *body, ascend_id a, ascend_id b)
{
    return ascend_binary(body, ASCEND_MUL, a, b);
}

static inline ascend_id divide(ascend_body *body, ascend_id a, ascend_id b)
{
    return ascend_binary(body, ASCEND_DIV, a, b);
}

static inline ascend_id plus(ascend_body *body, ascend_id x, double constant)
{
    return ascend_with(body, x, ASCEND_ADD, constant);
}

static inline ascend_id times(ascend_body *body, ascend_id x, double constant)
{
    return ascend_with(body, x, ASCEND_MUL, constant);
}

static inline ascend_id over(ascend_body *body, double dividend, ascend_id divisor)
{
    return divide(body, ascend_real(body, dividend), divisor);
}

static inline ascend_id magnitude(ascend_body *body, ascend_id x)
{
    return ascend_unary(body, ASCEND_ABS, x);
}

static inline ascend_id clamped(ascend_body *body, ascend_id x, double bound)
{
    return ascend_with(body, ascend_with(body, x, ASCEND_MAX, -bound), ASCEND_MIN, bound);
}

/* Between float32 and int32. */
static inline ascend_id nearest(ascend_body *body, ascend_id x, fus_dtype dtype)
{
    return ascend_convert(body, x, dtype, ASCEND_TO_NEAREST);
}

static inline ascend_id where_below(ascend_body *body, ascend_id x, double bound, ascend_id a,
                                    ascend_id b)
{
    return ascend_choose(body, ascend_compare_with(body, x, ASCEND_LESS, bound), a, b);
}

static inline ascend_id where_equal(ascend_body *body, ascend_id x, ascend_id y, ascend_id a,
                                    ascend_id b)
{
    return ascend_choose(body, ascend_compare(body, x, ASCEND_EQUAL, y), a, b);
}
