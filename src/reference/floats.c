/* The value of each float's bits, and the bits of each value. */
#include "base/integer.h"
#include "reference/arithmetic.h"

#include <float.h>
#include <math.h>

typedef union {
    uint64_t bits;
    float single;
    double wide;
} element;

/* Of an exponent that a normal double may have. Several times as quick as ldexp. */
static double power_of_two(int64_t exponent)
{
    return (element){(uint64_t)(exponent + DBL_MAX_EXP - 1) << (DBL_MANT_DIG - 1)}.wide;
}

/* Narrow floats that are a sign, a biased exponent and a fraction */

typedef struct {
    uint64_t sign;
    int64_t overflow, nan; /* The first magnitude that is not finite, and the usual NaN. */
} special_codes;

static special_codes specials_of(fus_dtype dtype)
{
    static const special_codes codes[] = {[FUS_F16] = {0x8000, 0x7c00, 0x7e00},
                                          [FUS_BF16] = {0x8000, 0x7f80, 0x7fc0},
                                          [FUS_F8E4M3FN] = {0x80, 0x7f, 0x7f},
                                          [FUS_F8E5M2] = {0x80, 0x7c, 0x7e}};
    return codes[dtype];
}

static double decode_magnitude(const fus_float_format *format, int64_t magnitude)
{
    int64_t binade = fus_max((magnitude >> format->fraction_bits) - 1, 0);
    int64_t units = magnitude - (binade << format->fraction_bits);
    return (double)units * power_of_two(binade + format->lowest_exponent - format->fraction_bits);
}

static double decode_narrow(fus_dtype dtype, uint64_t bits)
{
    const fus_float_format *format = fus_format_of(dtype);
    const special_codes special = specials_of(dtype);
    int64_t magnitude = (int64_t)(bits & (special.sign - 1));
    double value = decode_magnitude(format, magnitude);
    if (magnitude >= special.overflow)
        value = magnitude == special.overflow && format->has_infinity ? INFINITY : NAN;
    return bits & special.sign ? -value : value;
}

static uint64_t encode_narrow(fus_dtype dtype, double value)
{
    const fus_float_format *format = fus_format_of(dtype);
    const special_codes special = specials_of(dtype);
    int64_t magnitude = isnan(value) ? special.nan : special.overflow;
    if (isfinite(value)) {
        /* Count units in the last place. One that rounds up to the next binade carries into it. */
        int exponent = (int)fus_max(ilogb(value), format->lowest_exponent);
        int64_t units = llrint(fabs(value) * power_of_two(format->fraction_bits - exponent));
        int64_t binade = exponent - format->lowest_exponent;
        magnitude = fus_min((binade << format->fraction_bits) + units, special.overflow);
    }
    return (uint64_t)magnitude | (signbit(value) ? special.sign : 0);
}

/* E8M0: an exponent alone */

enum { E8M0_BIAS = 127, E8M0_NAN = 0xff };

static double decode_e8m0(uint64_t bits)
{
    return bits == E8M0_NAN ? NAN : ldexp(1, (int)bits - E8M0_BIAS);
}

static uint64_t encode_e8m0(double value)
{
    if (value <= 0 || !isfinite(value))
        return E8M0_NAN;
    int exponent = ilogb(value);
    exponent += ldexp(value, -exponent) >= 1.5;
    return (uint64_t)fus_min(fus_max(exponent + E8M0_BIAS, 0), E8M0_NAN);
}

/* HiFloat8: runs of codes, in each of which the exponent steps away from 0 */

enum { HIF8_SIGN = 0x80, HIF8_NAN = 0x80, HIF8_INFINITY = 0x6f };

static const struct hif8_run {
    int first_code, fraction_bits, first_exponent, step, binades;
} hif8_runs[] = {
    {0x01, 0, -22, 1, 7}, {0x08, 3, 0, 1, 1},   {0x10, 3, 1, 1, 1}, {0x18, 3, -1, -1, 1},
    {0x20, 3, 2, 1, 2},   {0x30, 3, -2, -1, 2}, {0x40, 2, 4, 1, 4}, {0x50, 2, -4, -1, 4},
    {0x60, 1, 8, 1, 8},   {0x70, 1, -8, -1, 8},
};

static double decode_hif8(uint64_t bits)
{
    int code = (int)(bits % HIF8_SIGN);
    if (code == 0)
        return bits == HIF8_NAN ? NAN : 0;
    const struct hif8_run *run = &hif8_runs[FUS_COUNT(hif8_runs) - 1];
    while (run->first_code > code)
        run--;
    int steps = 1 << run->fraction_bits, offset = code - run->first_code;
    int exponent = run->first_exponent + offset / steps * run->step;
    double value = ldexp(steps + offset % steps, exponent - run->fraction_bits);
    return copysign(code == HIF8_INFINITY ? INFINITY : value, bits & HIF8_SIGN ? -1 : 1);
}

/* `size` is between the least and the greatest finite value, or rounds to the greatest. */
static int nearest_hif8(double size)
{
    int exponent = ilogb(size);
    for (const struct hif8_run *run = hif8_runs;; run++) {
        int binade = (exponent - run->first_exponent) * run->step;
        if (binade < 0 || binade >= run->binades)
            continue;
        int steps = 1 << run->fraction_bits;
        int fraction = (int)lround(ldexp(size, run->fraction_bits - exponent)) - steps;
        return fraction == steps ? nearest_hif8(ldexp(2, exponent))
                                 : run->first_code + binade * steps + fraction;
    }
}

static uint64_t encode_hif8(double value)
{
    if (isnan(value))
        return HIF8_NAN;
    double size = fabs(value);
    if (size < 0x1p-23)
        return 0;
    int code = size >= 0x1.4p15 ? HIF8_INFINITY : nearest_hif8(fmax(size, 0x1p-22));
    return (uint64_t)code | (value < 0 ? HIF8_SIGN : 0);
}

double fus_decode_coded(fus_dtype dtype, uint64_t bits)
{
    const int64_t top = 1 << (fus_dtype_bits(dtype) - 1), code = (int64_t)bits & (2 * top - 1);
    if (fus_carrier(dtype) != FUS_F32)
        return (double)(fus_carrier(dtype) == FUS_I8 ? (code ^ top) - top : code);
    const double size = decode_magnitude(fus_format_of(dtype), code % top);
    return code == 0x80 ? NAN : code & top ? -size : size; /* Those of 8 bits have NaN for -0. */
}

double fus_decode_float(fus_dtype dtype, uint64_t bits)
{
    switch (dtype) {
    case FUS_F32:
        return (element){bits}.single;
    case FUS_F64:
        return (element){bits}.wide;
    case FUS_F8E8M0:
        return decode_e8m0(bits);
    case FUS_HIF8:
        return decode_hif8(bits);
    default:
        return decode_narrow(dtype, bits);
    }
}

uint64_t fus_encode_float(fus_dtype dtype, double value)
{
    switch (dtype) {
    case FUS_F32:
        return (uint32_t)(element){.single = (float)value}.bits;
    case FUS_F64:
        return (element){.wide = value}.bits;
    case FUS_F8E8M0:
        return encode_e8m0(value);
    case FUS_HIF8:
        return encode_hif8(value);
    default:
        return encode_narrow(dtype, value);
    }
}
