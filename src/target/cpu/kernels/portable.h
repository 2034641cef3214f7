/* The layer that an instruction set supplies, here in vector extensions alone, for any
 * little-endian processor. Compile with -fno-math-errno, or a square root may call libm. */
#if !defined(FUS_KERNELS_PORTABLE_H) && !defined(FUS_ISA_AVX2) && !defined(FUS_ISA_AVX512) && \
    !defined(FUS_ISA_NEON)
#define FUS_KERNELS_PORTABLE_H

#ifndef FUS_EMBEDDED
#include "types.h"
#endif

FUS_INLINE int fus_any(fus_boolv mask)
{
    return (((fus_u64h)mask)[0] | ((fus_u64h)mask)[1]) != 0;
}

FUS_INLINE fus_i32v fus_blend(fus_boolv mask, fus_i32v a, fus_i32v b)
{
    return (mask & a) | (~mask & b);
}

/* `name` is the x86 instruction that does the same. If neither operand wins, the result is b. */
#define FUS_WIDEN(Result, name, a) __builtin_convertvector(a, Result)
#define FUS_GREATER(name, a, b) FUS_BLEND((a) > (b), a, b)
#define FUS_LESSER(name, a, b) FUS_BLEND((a) < (b), a, b)
#define FUS_UNORDERED(kind, a, b) (((a) != (a)) | ((b) != (b)))

FUS_INLINE fus_f64h fus_round_f64h(fus_f64h a, fus_rounding rounding)
{
    const fus_f64h one = {1, 1};
    fus_u64h sign = (fus_u64h)a & 1ULL << 63;
    fus_f64h size = (fus_f64h)((fus_u64h)a ^ sign);
    fus_f64h whole = FUS_BLEND(size < 0x1p52, size + 0x1p52 - 0x1p52, size);
    if (rounding == FUS_TOWARD_ZERO)
        whole = FUS_BLEND(whole > size, whole - one, whole);
    whole = (fus_f64h)((fus_u64h)whole | sign);
    if (rounding == FUS_DOWNWARD)
        whole = FUS_BLEND(whole > a, whole - one, whole);
    if (rounding == FUS_UPWARD)
        whole = FUS_BLEND(whole < a, whole + one, whole);
    return (fus_f64h)((fus_u64h)whole | sign);
}

FUS_INLINE fus_f32v fus_round_f32v(fus_f32v a, fus_rounding rounding)
{
    fus_f64h low = fus_round_f64h((fus_f64h){a[0], a[1]}, rounding);
    fus_f64h high = fus_round_f64h((fus_f64h){a[2], a[3]}, rounding);
    return (fus_f32v){(float)low[0], (float)low[1], (float)high[0], (float)high[1]};
}

FUS_INLINE fus_f32v fus_sqrt_f32v(fus_f32v a)
{
    for (int lane = 0; lane < 4; lane++)
        a[lane] = __builtin_sqrtf(a[lane]);
    return a;
}

FUS_INLINE fus_f64h fus_sqrt_f64h(fus_f64h a)
{
    return (fus_f64h){__builtin_sqrt(a[0]), __builtin_sqrt(a[1])};
}

/* a * b + c by the quickest means: rounded once if FUS_HAS_FMA, else twice. */
#if defined(__FP_FAST_FMA) || defined(__ARM_FEATURE_FMA) || defined(__FMA__)
#define FUS_HAS_FMA 1

FUS_INLINE fus_f32v fus_multiply_add_f32(fus_f32v a, fus_f32v b, fus_f32v c)
{
    return (fus_f32v){__builtin_fmaf(a[0], b[0], c[0]), __builtin_fmaf(a[1], b[1], c[1]),
                      __builtin_fmaf(a[2], b[2], c[2]), __builtin_fmaf(a[3], b[3], c[3])};
}

FUS_INLINE fus_f64h fus_multiply_add_f64h(fus_f64h a, fus_f64h b, fus_f64h c)
{
    return (fus_f64h){__builtin_fma(a[0], b[0], c[0]), __builtin_fma(a[1], b[1], c[1])};
}

#else
#define FUS_HAS_FMA 0

FUS_INLINE fus_f32v fus_multiply_add_f32(fus_f32v a, fus_f32v b, fus_f32v c)
{
    return a * b + c;
}

FUS_INLINE fus_f64h fus_multiply_add_f64h(fus_f64h a, fus_f64h b, fus_f64h c)
{
    return a * b + c;
}

#endif

FUS_INLINE fus_f32v fus_cast_f32_f16(fus_f16v a)
{
    fus_i32v size = (fus_i32v)a & 0x7fff;
    fus_i32v normal = (size << 13) + ((127 - 15) << 23);
    fus_i32v subnormal = (fus_i32v)(__builtin_convertvector(size, fus_f32v) * 0x1p-24F);
    fus_i32v bits = fus_blend(size < 0x400, subnormal, normal) | ((size >= 0x7c00) & 0x7f800000);
    return (fus_f32v)((fus_u32v)bits | (a & 0x8000) << 16);
}

FUS_INLINE fus_f16v fus_cast_f16_f32(fus_f32v a)
{
    fus_u32v size = (fus_u32v)a & 0x7fffffff;
    fus_f32v magnitude = (fus_f32v)size;
    fus_u32v normal = (size - ((127 - 15) << 23) + 0xfff + (size >> 13 & 1)) >> 13;
    /* The last place of 0.5 is that of a subnormal f16, so the addition rounds. */
    fus_u32v subnormal = (fus_u32v)(magnitude + 0.5F) & 0x7ff;
    fus_u32v special = 0x7c00 | ((fus_u32v)(size > 0x7f800000) & (0x200 | (size >> 13 & 0x3ff)));
    fus_u32v finite = FUS_BLEND(magnitude < 0x1p-14F, subnormal, normal);
    return FUS_BLEND(magnitude < 0x1p16F, finite, special) | ((fus_u32v)a >> 16 & 0x8000);
}

/* An aligned store that need not pass through the caches. Other threads see it after a full fence.
 */
FUS_INLINE void fus_stream_register(void *p, fus_u32v v)
{
    __builtin_memcpy(p, &v, sizeof v);
}

#endif
