#include "vectors/exact.h"

#include <math.h>
#include <mpfr.h>

enum { DIGITS = 80, WORKING_DIGITS = 160 };

static int sigmoid(mpfr_ptr result, mpfr_srcptr x, mpfr_rnd_t rounding)
{
    mpfr_neg(result, x, rounding);
    mpfr_exp(result, result, rounding);
    mpfr_add_ui(result, result, 1, rounding);
    return mpfr_ui_div(result, 1, result, rounding);
}

static int log_gamma(mpfr_ptr result, mpfr_srcptr x, mpfr_rnd_t rounding)
{
    int sign;
    return mpfr_lgamma(result, &sign, x, rounding);
}

/* Newton's method on erf, which is concave, so that from 0 it never overshoots. */
static int inverse_erf(mpfr_ptr result, mpfr_srcptr x, mpfr_rnd_t rounding)
{
    double goal = mpfr_get_d(x, rounding);
    if (goal == 0 || !(fabs(goal) < 1))
        return mpfr_set_d(result,
                          goal == 0         ? goal
                          : fabs(goal) == 1 ? goal * INFINITY
                                            : NAN,
                          rounding);
    MPFR_DECL_INIT(y, WORKING_DIGITS);
    MPFR_DECL_INIT(excess, WORKING_DIGITS);
    mpfr_set_zero(y, 1);
    long double root = 0, step = 1;
    while (fabsl(step) > fabsl(root) * 0x1p-70L) {
        mpfr_erf(excess, y, rounding);
        mpfr_sub(excess, excess, x, rounding);
        step = mpfr_get_ld(excess, rounding) * expl(root * root) / M_2_SQRTPI;
        mpfr_set_ld(excess, step, rounding);
        mpfr_sub(y, y, excess, rounding);
        root = mpfr_get_ld(y, rounding);
    }
    return mpfr_set(result, y, rounding);
}

/* MPFR has no I0. It is the sum of the squares of (x / 2)^k / k!. */
static int bessel_i0(mpfr_ptr result, mpfr_srcptr x, mpfr_rnd_t rounding)
{
    double size = fabs(mpfr_get_d(x, rounding));
    if (!(size < 1000))
        return mpfr_set_d(result, size * INFINITY, rounding);
    MPFR_DECL_INIT(root, WORKING_DIGITS);
    mpfr_set_ui(root, 1, rounding);
    mpfr_set_ui(result, 1, rounding);
    for (unsigned long k = 1; k < (unsigned long)size + 30; k++) {
        mpfr_mul_d(root, root, size, rounding);
        mpfr_div_ui(root, root, 2 * k, rounding);
        mpfr_fma(result, root, root, result, rounding);
    }
    return 0;
}

static int scale(mpfr_ptr result, mpfr_srcptr x, mpfr_srcptr y, mpfr_rnd_t rounding)
{
    /* MPFR's own range ends too, and a finite power must stay finite. */
    double power = mpfr_get_d(y, rounding);
    mpfr_set_d(result, isfinite(power) ? fmax(fmin(power, 1e4), -1e4) : power, rounding);
    mpfr_exp2(result, result, rounding);
    return mpfr_mul(result, result, x, rounding);
}

long double exact_result(fus_op op, double a, double b)
{
    static int (*const unary[FUS_OP_COUNT])(mpfr_ptr, mpfr_srcptr, mpfr_rnd_t) = {
        [FUS_OP_EXP] = mpfr_exp,       [FUS_OP_EXP2] = mpfr_exp2,   [FUS_OP_EXPM1] = mpfr_expm1,
        [FUS_OP_LOG] = mpfr_log,       [FUS_OP_LOG2] = mpfr_log2,   [FUS_OP_LOG10] = mpfr_log10,
        [FUS_OP_LOG1P] = mpfr_log1p,   [FUS_OP_SIN] = mpfr_sin,     [FUS_OP_COS] = mpfr_cos,
        [FUS_OP_TAN] = mpfr_tan,       [FUS_OP_ASIN] = mpfr_asin,   [FUS_OP_ACOS] = mpfr_acos,
        [FUS_OP_ATAN] = mpfr_atan,     [FUS_OP_SINH] = mpfr_sinh,   [FUS_OP_COSH] = mpfr_cosh,
        [FUS_OP_TANH] = mpfr_tanh,     [FUS_OP_ASINH] = mpfr_asinh, [FUS_OP_ACOSH] = mpfr_acosh,
        [FUS_OP_ATANH] = mpfr_atanh,   [FUS_OP_ERF] = mpfr_erf,     [FUS_OP_ERFC] = mpfr_erfc,
        [FUS_OP_ERFINV] = inverse_erf, [FUS_OP_SIGMOID] = sigmoid,  [FUS_OP_CBRT] = mpfr_cbrt,
        [FUS_OP_LGAMMA] = log_gamma,   [FUS_OP_I0] = bessel_i0,
    };
    static int (*const binary[FUS_OP_COUNT])(mpfr_ptr, mpfr_srcptr, mpfr_srcptr, mpfr_rnd_t) = {
        [FUS_OP_POW] = mpfr_pow,
        [FUS_OP_ATAN2] = mpfr_atan2,
        [FUS_OP_HYPOT] = mpfr_hypot,
        [FUS_OP_LDEXP] = scale,
    };
    MPFR_DECL_INIT(x, DIGITS);
    MPFR_DECL_INIT(y, DIGITS);
    MPFR_DECL_INIT(result, DIGITS);
    mpfr_set_d(x, a, MPFR_RNDN);
    mpfr_set_d(y, b, MPFR_RNDN);
    if (binary[op])
        binary[op](result, x, y, MPFR_RNDN);
    else
        unary[op](result, x, MPFR_RNDN);
    return mpfr_get_ld(result, MPFR_RNDN);
}
