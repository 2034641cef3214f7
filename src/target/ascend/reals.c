#include "target/ascend/reals.h"

ascend_id ascend_on_bits(ascend_body *body, ascend_op op, ascend_id a, ascend_id b)
{
    a = ascend_alias(body, a, FUS_I32);
    return ascend_alias(body, ascend_binary(body, op, a, ascend_alias(body, b, FUS_I32)), FUS_F32);
}

ascend_id ascend_with_sign_of(ascend_body *body, ascend_id size, ascend_id x)
{
    const ascend_id sign = ascend_on_bits(body, ASCEND_AND, x, ascend_real(body, -0.0));
    return ascend_on_bits(body, ASCEND_OR, size, sign);
}

ascend_id ascend_power_of_two(ascend_body *body, ascend_id exponent)
{
    return ascend_alias(body, ascend_with(body, plus(body, exponent, 127), ASCEND_SHL, 23),
                        FUS_F32);
}

ascend_exact ascend_exact_sum(ascend_body *body, ascend_id a, ascend_id b)
{
    const ascend_id sum = add(body, a, b), share = subtract(body, sum, a);
    const ascend_id of_a = subtract(body, a, subtract(body, sum, share));
    return (ascend_exact){sum, add(body, of_a, subtract(body, b, share))};
}

/* Each factor is cut into two pieces of twelve bits, whose products are exact. */
ascend_exact ascend_exact_product(ascend_body *body, ascend_id a, ascend_id b)
{
    const ascend_id mask = ascend_constant(body, FUS_I32, 0xFFFFF000);
    const ascend_id a1 = ascend_on_bits(body, ASCEND_AND, a, mask), a0 = subtract(body, a, a1);
    const ascend_id b1 = ascend_on_bits(body, ASCEND_AND, b, mask), b0 = subtract(body, b, b1);
    const ascend_id product = multiply(body, a, b);
    ascend_id error = subtract(body, multiply(body, a1, b1), product);
    error = add(body, error, multiply(body, a1, b0));
    error = add(body, error, multiply(body, a0, b1));
    return (ascend_exact){product, add(body, error, multiply(body, a0, b0))};
}

ascend_id ascend_polynomial(ascend_body *body, ascend_id x, const double *coefficients, int count)
{
    ascend_id sum = ascend_real(body, coefficients[0]);
    for (int i = 1; i < count; i++)
        sum = plus(body, multiply(body, sum, x), coefficients[i]);
    return sum;
}

ascend_id ascend_odd_polynomial(ascend_body *body, ascend_id x, const double *coefficients,
                                int count)
{
    const ascend_id even = ascend_polynomial(body, multiply(body, x, x), coefficients, count);
    return add(body, x, multiply(body, x, even));
}

ascend_id ascend_round_to_whole(ascend_body *body, ascend_id x, ascend_mode rounding)
{
    ascend_id whole = nearest(body, ascend_convert(body, x, FUS_I32, rounding), FUS_F32);
    return where_below(body, magnitude(body, x), 0x1p23, ascend_with_sign_of(body, whole, x), x);
}
