/* The fma primitive, which rounds once even where the processor has no such instruction. Sums,
 * which may round either way, use fus_multiply_add_T instead. */
#ifndef FUS_KERNELS_FMA_H
#define FUS_KERNELS_FMA_H

#ifndef FUS_EMBEDDED
#include "cast.h"
#endif

FUS_INLINE fus_f64v fus_multiply_add_f64(fus_f64v a, fus_f64v b, fus_f64v c)
{
    return (fus_f64v){fus_multiply_add_f64h(a.low, b.low, c.low),
                      fus_multiply_add_f64h(a.high, b.high, c.high)};
}

#if FUS_HAS_FMA

#define fus_fma_f32 fus_multiply_add_f32
#define fus_fma_f64 fus_multiply_add_f64

#else

/* An inexact sum gets an odd last bit, so that rounding it again to f32 cannot meet a false tie. */
FUS_INLINE fus_f64h fus_add_to_odd(fus_f64h a, fus_f64h b)
{
    fus_f64h sum = a + b, b_part = sum - a;
    fus_f64h error = (a - (sum - b_part)) + (b - b_part);
    fus_i64h inexact = (fus_i64h)((error < 0) | (error > 0));
    fus_i64h overshot = inexact & (fus_i64h)((error < 0) ^ (sum < 0));
    return (fus_f64h)(((fus_i64h)sum + overshot) | (inexact & 1));
}

FUS_INLINE fus_f32v fus_fma_f32(fus_f32v a, fus_f32v b, fus_f32v c)
{
    fus_f64v product = fus_mul_f64(fus_cast_f64_f32(a), fus_cast_f64_f32(b)); /* Exact. */
    fus_f64v addend = fus_cast_f64_f32(c);
    return fus_cast_f32_f64((fus_f64v){fus_add_to_odd(product.low, addend.low),
                                       fus_add_to_odd(product.high, addend.high)});
}

__extension__ typedef __int128 fus_i128;

typedef struct {
    fus_i128 digits; /* The number is digits * 2^scale. */
    int scale;
} fus_exact;

/* x is finite and not zero. The leading digit lands on bit 61, so that products have room. */
FUS_INLINE fus_exact fus_exact_from(double x)
{
    fus_u64 bits;
    __builtin_memcpy(&bits, &x, sizeof bits);
    int exponent = (int)(bits >> 52 & 0x7ff);
    fus_i64 digits = (fus_i64)(bits << 12 >> 12) | (fus_i64)(exponent != 0) << 52;
    int shift = __builtin_clzll(digits) - 2;
    digits <<= shift;
    return (fus_exact){x < 0 ? -digits : digits, (exponent ? exponent : 1) - 1075 - shift};
}

/* The digits at a scale no smaller than x's, odd if any were lost. */
FUS_INLINE fus_i128 fus_digits_at(fus_exact x, int scale)
{
    int shift = scale - x.scale < 126 ? scale - x.scale : 126;
    return x.digits >> shift | ((x.digits & (((fus_i128)1 << shift) - 1)) != 0);
}

FUS_INLINE double fus_exact_round(fus_exact x)
{
    fus_exact size = {x.digits < 0 ? -x.digits : x.digits, x.scale};
    if (size.digits == 0)
        return 0;
    fus_u64 high = (fus_u64)(size.digits >> 64);
    int length = high ? 128 - __builtin_clzll(high) : 64 - __builtin_clzll((fus_u64)size.digits);
    int last = x.scale + length - 53 > -1074 ? x.scale + length - 53 : -1074;
    int guard = last - 2; /* Two digits below the last place decide the rounding. */
    fus_u64 digits =
        guard >= x.scale ? fus_digits_at(size, guard) : size.digits << (x.scale - guard);
    fus_u64 rounded = (digits + 1 + (digits >> 2 & 1)) >> 2;
    fus_u64 bits = last > 971 ? 0x7ffULL << 52 : ((fus_u64)(last + 1074) << 52) + rounded;
    double result;
    __builtin_memcpy(&result, &bits, sizeof result);
    return x.digits < 0 ? -result : result;
}

static inline __attribute__((unused)) double fus_exact_fma(double a, double b, double c)
{
    if (a == 0 || b == 0 || !__builtin_isfinite(a) || !__builtin_isfinite(b))
        return a * b + c;
    if (c == 0)
        return a * b;
    if (!__builtin_isfinite(c))
        return c;
    fus_exact x = fus_exact_from(a), y = fus_exact_from(b), z = fus_exact_from(c);
    fus_exact product = {x.digits * y.digits, x.scale + y.scale};
    fus_exact addend = {z.digits * (1LL << 61), z.scale - 61};
    int scale = product.scale > addend.scale ? product.scale : addend.scale;
    fus_i128 sum = fus_digits_at(product, scale) + fus_digits_at(addend, scale);
    return fus_exact_round((fus_exact){sum, scale});
}

FUS_INLINE fus_f64v fus_fma_f64(fus_f64v a, fus_f64v b, fus_f64v c)
{
    for (int lane = 0; lane < FUS_LANES / 2; lane++) {
        c.low[lane] = fus_exact_fma(a.low[lane], b.low[lane], c.low[lane]);
        c.high[lane] = fus_exact_fma(a.high[lane], b.high[lane], c.high[lane]);
    }
    return c;
}

#endif
#endif
