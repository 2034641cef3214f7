#include "ops/shared/convert.h"

#include "ops/shared/composite.h"
#include "program/held.h"

#include <float.h>
#include <math.h>

/* Signedness */

static fus_ref with_kind(fus_graph *graph, fus_ref x, fus_kind kind)
{
    fus_dtype dtype = fus_type_of(graph, x);
    if (fus_is(dtype, FUS_FLOAT))
        return x;
    fus_dtype to = fus_dtype_of(kind, fus_dtype_size(dtype));
    if (dtype != FUS_BOOL)
        return fus_bitcast(graph, x, to);
    fus_ref truth = fus_int(graph, to, kind == FUS_SIGNED ? -1 : 1);
    return fus_select(graph, x, truth, fus_int(graph, to, 0));
}

fus_ref fus_as_signed(fus_graph *graph, fus_ref x)
{
    return with_kind(graph, x, FUS_SIGNED);
}

fus_ref fus_as_unsigned(fus_graph *graph, fus_ref x)
{
    return with_kind(graph, x, FUS_UNSIGNED);
}

fus_ref fus_convert(fus_graph *graph, fus_ref x, fus_dtype dtype, fus_type_fn how)
{
    fus_dtype from = fus_type_of(graph, x);
    if (from == dtype)
        return x;
    if (how == FUS_TYPE_FN_BITCAST)
        return fus_bitcast(graph, x, dtype);
    bool is_unsigned = how == FUS_TYPE_FN_CAST_UNSIGNED;
    x = is_unsigned || fus_is(from, FUS_UNSIGNED) ? fus_as_unsigned(graph, x)
                                                  : fus_as_signed(graph, x);
    if (dtype == FUS_BOOL)
        return fus_cast(graph, fus_with(graph, fus_cast(graph, x, FUS_I32), FUS_OP_AND, 1), dtype);
    /* Only at 64 bits does the result's sign change any of its bits. */
    if (is_unsigned && dtype == FUS_I64 && fus_is(from, FUS_FLOAT))
        x = fus_cast(graph, x, FUS_U64);
    return fus_cast(graph, x, dtype);
}

/* Rounding */

static fus_ref bits_of(fus_graph *graph, fus_ref x)
{
    return fus_bitcast(graph, x, fus_dtype_of(FUS_UNSIGNED, fus_dtype_size(fus_type_of(graph, x))));
}

/* The float with those of the bits of x that `mask` has too. */
static fus_ref masked(fus_graph *graph, fus_ref x, double mask)
{
    fus_ref bits = bits_of(graph, x);
    bits = fus_and(graph, bits, bits_of(graph, fus_like(graph, x, mask)));
    return fus_bitcast(graph, bits, fus_type_of(graph, x));
}

fus_ref fus_copy_sign(fus_graph *graph, fus_ref size, fus_ref sign)
{
    fus_ref bits = bits_of(graph, fus_magnitude(graph, size));
    bits = fus_or(graph, bits, bits_of(graph, masked(graph, sign, -0.0)));
    return fus_bitcast(graph, bits, fus_type_of(graph, size));
}

/* For the two modes that no primitive has: whether x goes away from zero. */
static fus_ref rounds_outward(fus_graph *graph, fus_ref x, fus_ref truncated, fus_round_mode mode)
{
    fus_ref lost = fus_magnitude(graph, fus_sub(graph, x, truncated));
    if (mode == FUS_ROUND_MODE_ROUND)
        return fus_binary(graph, FUS_OP_LE, fus_like(graph, x, 0.5), lost);
    fus_ref half = fus_with(graph, truncated, FUS_OP_MUL, 0.5);
    fus_ref is_even = fus_equal(graph, half, fus_unary(graph, FUS_OP_TRUNC, half));
    return fus_and(graph, is_even, fus_less(graph, fus_like(graph, x, 0), lost));
}

fus_ref fus_round_to_integral(fus_graph *graph, fus_ref x, fus_round_mode mode)
{
    if (mode == FUS_ROUND_MODE_RINT)
        return fus_unary(graph, FUS_OP_RINT, x);
    if (mode == FUS_ROUND_MODE_FLOOR || mode == FUS_ROUND_MODE_CEIL)
        return fus_unary(graph, mode == FUS_ROUND_MODE_FLOOR ? FUS_OP_FLOOR : FUS_OP_CEIL, x);
    fus_ref truncated = fus_unary(graph, FUS_OP_TRUNC, x);
    if (mode != FUS_ROUND_MODE_ROUND && mode != FUS_ROUND_MODE_ODD)
        return truncated;
    fus_ref outer = fus_add(graph, truncated, fus_copy_sign(graph, fus_like(graph, x, 1), x));
    return fus_select(graph, rounds_outward(graph, x, truncated, mode), outer, truncated);
}

/* `step` is a power of two, so only the rounding is inexact. */
static fus_ref round_to_multiple(fus_graph *graph, fus_ref x, fus_ref step, fus_round_mode mode)
{
    return fus_mul(graph, fus_round_to_integral(graph, fus_div(graph, x, step), mode), step);
}

/* The distance between the two floats of `dtype` that enclose x. */
static fus_ref spacing_at(fus_graph *graph, fus_ref x, fus_dtype dtype)
{
    const fus_float_format *format = fus_format_of(dtype);
    fus_ref binade = masked(graph, x, INFINITY);
    binade = fus_with(graph, binade, FUS_OP_MAX, ldexp(1, format->lowest_exponent));
    binade = fus_with(graph, binade, FUS_OP_MIN, ldexp(1, ilogb(format->largest)));
    fus_ref spacing = fus_with(graph, binade, FUS_OP_MUL, ldexp(1, -format->fraction_bits));
    if (dtype != FUS_HIF8)
        return spacing;
    /* It loses a bit at each of 2^4, 2^8 and 2^16, and at their reciprocals. */
    fus_ref distance = fus_maximum(graph, binade, fus_reciprocal(graph, binade));
    for (int exponent = 4; exponent <= 16; exponent *= 2)
        spacing = fus_select(graph, fus_with(graph, distance, FUS_OP_LT, ldexp(1, exponent)),
                             spacing, fus_add(graph, spacing, spacing));
    return spacing;
}

/* Splits a 64-bit integer into two exact f64s of one sign. The greater is an even number of steps,
 * so the lesser alone decides the rounding. */
static fus_ref round_to_f64(fus_graph *graph, fus_ref x, fus_round_mode mode)
{
    fus_ref low = fus_with(graph, x, FUS_OP_REM, 0x1p12);
    fus_ref high = fus_cast(graph, fus_sub(graph, x, low), FUS_F64);
    fus_ref step = fus_with(graph, spacing_at(graph, high, FUS_F64), FUS_OP_MAX, 1);
    return fus_add(graph, high,
                   round_to_multiple(graph, fus_cast(graph, low, FUS_F64), step, mode));
}

/* A carrier float that rounds to any narrower float just as x does. */
static fus_ref as_real(fus_graph *graph, fus_ref x)
{
    fus_dtype dtype = fus_type_of(graph, x);
    if (fus_dtype_size(dtype) < 4 || dtype == FUS_F32)
        return fus_cast(graph, x, FUS_F32);
    if (fus_dtype_size(dtype) == 4 || dtype == FUS_F64)
        return fus_cast(graph, x, FUS_F64);
    return round_to_f64(graph, x, FUS_ROUND_MODE_ODD);
}

/* x, in a carrier, with a value that `dtype` holds or one that overflows it. */
static fus_ref round_to_float(fus_graph *graph, fus_ref x, fus_dtype dtype, fus_round_mode mode)
{
    fus_dtype from = fus_type_of(graph, x);
    if (dtype == FUS_F64)
        return from == FUS_I64 || from == FUS_U64 ? round_to_f64(graph, x, mode) : x;
    x = as_real(graph, x);
    if (fus_type_of(graph, x) == dtype)
        return x;
    fus_ref rounded = round_to_multiple(graph, x, spacing_at(graph, x, dtype), mode);
    if (mode == FUS_ROUND_MODE_RINT || mode == FUS_ROUND_MODE_ROUND)
        return rounded;
    if (mode != FUS_ROUND_MODE_CEIL)
        rounded = fus_with(graph, rounded, FUS_OP_MIN, fus_largest_float(dtype));
    if (mode != FUS_ROUND_MODE_FLOOR)
        rounded = fus_with(graph, rounded, FUS_OP_MAX, -fus_largest_float(dtype));
    fus_ref is_infinite = fus_with(graph, fus_magnitude(graph, x), FUS_OP_EQ, INFINITY);
    return fus_select(graph, is_infinite, x, rounded);
}

fus_ref fus_round_cast(fus_graph *graph, fus_ref x, fus_dtype dtype, fus_round_mode mode,
                       bool saturates)
{
    fus_dtype from = fus_type_of(graph, x);
    bool ties_away = dtype == FUS_HIF8 || dtype == FUS_F8E8M0;
    fus_round_mode plain = ties_away ? FUS_ROUND_MODE_ROUND : FUS_ROUND_MODE_RINT;
    if (fus_is(dtype, FUS_FLOAT) && from != dtype && mode != plain)
        x = round_to_float(graph, x, dtype, mode);
    else if (fus_is(dtype, FUS_INTEGER) && fus_is(from, FUS_FLOAT))
        x = fus_round_to_integral(graph, fus_widen(graph, x), mode);
    return saturates ? fus_saturating_cast(graph, x, dtype) : fus_cast(graph, x, dtype);
}

/* Coded dtypes */

static fus_ref to_coded_integer(fus_graph *graph, fus_ref x, fus_dtype dtype)
{
    fus_ref wrapped = fus_decoded(graph, x, dtype);
    if (!fus_is(fus_type_of(graph, x), FUS_FLOAT))
        return wrapped;
    x = fus_unary(graph, FUS_OP_TRUNC, fus_widen(graph, x));
    fus_ref fits = fus_equal(graph, x, fus_cast(graph, wrapped, fus_type_of(graph, x)));
    return fus_select(graph, fits, wrapped, fus_like(graph, wrapped, 0));
}

/* Near `anchor`, wide floats are as far apart as narrow ones are near x, so adding it rounds. */
static fus_ref to_coded_float(fus_graph *graph, fus_ref x, fus_dtype dtype, bool saturates)
{
    const fus_float_format *format = fus_format_of(dtype);
    const bool is_double = fus_type_of(graph, x) == FUS_F64, has_nan = fus_dtype_bits(dtype) == 8;
    x = fus_cast(graph, x, is_double ? FUS_F64 : FUS_F32);
    fus_ref size = fus_with(graph, fus_magnitude(graph, x), FUS_OP_MIN,
                            format->largest * (saturates || !has_nan ? 1 : 2));
    fus_ref binade = masked(graph, size, INFINITY);
    binade = fus_with(graph, binade, FUS_OP_MAX, ldexp(1, format->lowest_exponent));
    const int extra_bits = (is_double ? DBL_MANT_DIG : FLT_MANT_DIG) - 1 - format->fraction_bits;
    fus_ref anchor = fus_with(graph, binade, FUS_OP_MUL, ldexp(1, extra_bits));
    size = fus_sub(graph, fus_add(graph, size, anchor), anchor);

    fus_ref rounded =
        fus_select(graph, fus_with(graph, size, FUS_OP_LE, format->largest),
                   fus_copy_sign(graph, size, x), fus_like(graph, x, has_nan ? NAN : 0));
    return has_nan ? fus_with(graph, rounded, FUS_OP_ADD, 0)
                   : rounded; /* NaN has the code of -0. */
}

fus_ref fus_round_to_coded(fus_graph *graph, fus_ref x, fus_dtype dtype, bool saturates)
{
    return fus_carrier(dtype) == FUS_F32
               ? fus_cast(graph, to_coded_float(graph, x, dtype, saturates), FUS_F32)
               : to_coded_integer(graph, x, dtype);
}
