#include "base/special.h"

#include <math.h>
#include <stdbool.h>

/* Winitzki's approximation, to three digits, for x from 0.5 up. */
static double guess_erf_inverse(double x)
{
    const double a = 0.147;
    double logarithm = log((1 - x) * (1 + x));
    double middle = 2 / (M_PI * a) + logarithm / 2;
    return sqrt(sqrt(middle * middle - logarithm / a) - middle);
}

double fus_erf_inverse(double x)
{
    double size = fabs(x);
    if (size >= 1)
        return size == 1 ? copysign(INFINITY, x) : NAN;
    bool is_central = size < 0.5;
    double y = is_central ? size / M_2_SQRTPI : guess_erf_inverse(size);
    /* Each step of Halley's method triples the digits. Near 1, only erfc has them all. */
    for (int step = 0; step < 3; step++) {
        double excess = is_central ? erf(y) - size : (1 - size) - erfc(y);
        y -= excess / (M_2_SQRTPI * exp(-y * y) + y * excess);
    }
    return copysign(y, x);
}

double fus_bessel_i0(double x)
{
    const double surely_overflows = 720;
    if (fabs(x) > surely_overflows)
        return INFINITY;
    /* The terms of the power series are all positive, so nothing cancels. */
    long double quarter_square = (long double)x * x / 4, term = 1, sum = 1;
    for (int k = 1; term > sum * 0x1p-64L; k++) {
        term *= quarter_square / (k * k);
        sum += term;
    }
    return (double)sum;
}

double fus_log_gamma(double x)
{
    int sign;
    return (double)lgammal_r(x, &sign);
}

double fus_erf_complement(double x)
{
    return (double)erfcl(x);
}

double fus_cube_root(double x)
{
    return (double)cbrtl(x);
}

double fus_scale_by_power_of_two(double x, double y)
{
    const double past_any_range = 4096;
    if (!isfinite(y))
        return x * exp2(y);
    double whole = trunc(y);
    int exponent = (int)fmin(fmax(whole, -past_any_range), past_any_range);
    return whole == y ? ldexp(x, exponent) : (double)ldexpl(x * exp2l(y - whole), exponent);
}

uint64_t fus_wrapping_power(uint64_t x, uint64_t exponent)
{
    uint64_t power = 1;
    for (; exponent; exponent /= 2, x *= x)
        power *= exponent % 2 ? x : 1;
    return power;
}
