/* fus_cast_TO_FROM and fus_bitcast_TO_FROM, as ir/op.h defines them. The f16 casts belong to the
 * instruction set's layer. */
#ifndef FUS_KERNELS_CAST_H
#define FUS_KERNELS_CAST_H

#ifndef FUS_EMBEDDED
#include "arithmetic.h"
#endif

#define FUS_CONVERSION(name, To, From, ...)                            \
    FUS_INLINE fus_##To##v fus_##name##_##To##_##From(fus_##From##v a) \
    {                                                                  \
        return __extension__(fus_##To##v) __VA_ARGS__;                 \
    }
#define FUS_CAST(To, From, ...) FUS_CONVERSION(cast, To, From, __VA_ARGS__)
#define FUS_BITCAST(To, From, ...) FUS_CONVERSION(bitcast, To, From, __VA_ARGS__)

#define FUS_SIGN_EXTEND(a, width) (fus_i32v)((fus_u32v)(a) << (32 - (width))) >> (32 - (width))
#define FUS_SAME_BITS(Half)        \
    {                              \
        (Half) a.low, (Half)a.high \
    }
#define FUS_EACH_HALF(Half)                                                         \
    {                                                                               \
        __builtin_convertvector(a.low, Half), __builtin_convertvector(a.high, Half) \
    }
#define FUS_TO_PAIR(Half, name)                                                         \
    {                                                                                   \
        FUS_WIDEN(Half, name, FUS_LOW_HALF(a)), FUS_WIDEN(Half, name, FUS_HIGH_HALF(a)) \
    }
#define FUS_TO_F32(a)                                    \
    FUS_JOIN(__builtin_convertvector((a).low, fus_f32h), \
             __builtin_convertvector((a).high, fus_f32h))

FUS_INLINE fus_i64h fus_truncate_signed(fus_f64h a)
{
    fus_i64h above = (fus_i64h)(a >= 0x1p63), below = (fus_i64h)(a <= -0x1p63);
    fus_i64h inside = (fus_i64h)((a < 0x1p63) & (a > -0x1p63));
    fus_i64h whole = __builtin_convertvector((fus_f64h)((fus_i64h)a & inside), fus_i64h);
    return whole | (above & __INT64_MAX__) | (below & ~__INT64_MAX__);
}

FUS_INLINE fus_u64h fus_truncate_unsigned(fus_f64h a)
{
    fus_u64h inside = (fus_u64h)((a < 0x1p64) & (a > 0));
    fus_u64h whole = __builtin_convertvector((fus_f64h)((fus_u64h)a & inside), fus_u64h);
    return whole | (fus_u64h)(a >= 0x1p64);
}

FUS_INLINE fus_i32v fus_cast_i32_f32(fus_f32v a)
{
    fus_boolv outside = (fus_i32v)fus_abs_f32(a) > 0x4effffff; /* From 2^31 up, and NaN. */
    if (__builtin_expect(!fus_any(outside), 1))
        return __builtin_convertvector(a, fus_i32v);
    /* The low word of the significand, shifted into place: zero from 2^55 up, and for NaN. */
    fus_i32v bits = (fus_i32v)a;
    fus_i32v size = fus_shl_i32((bits & 0x7fffff) | 0x800000, (bits >> 23 & 0xff) - 150);
    fus_i32v wrapped = fus_blend(bits < 0, fus_neg_i32(size), size) | (a >= 0x1p63F);
    fus_i32v inside = __builtin_convertvector((fus_f32v)(bits & ~outside), fus_i32v);
    return fus_blend(outside, wrapped, inside);
}

FUS_INLINE fus_bf16v fus_cast_bf16_f32(fus_f32v a)
{
    fus_u32v bits = (fus_u32v)a, kept = bits >> 16;
    return FUS_BLEND(a != a, kept | 0x40, (bits + 0x7fff + (kept & 1)) >> 16);
}

/* clang-format off */
FUS_CAST(i32, i8,   a)
FUS_CAST(i32, i16,  a)
FUS_CAST(u32, u8,   a)
FUS_CAST(u32, u16,  a)
FUS_CAST(f32, bf16, (a << 16))
FUS_CAST(i8,  i32,  FUS_SIGN_EXTEND(a, 8))
FUS_CAST(i16, i32,  FUS_SIGN_EXTEND(a, 16))
FUS_CAST(u8,  u32,  (a & 0xff))
FUS_CAST(u16, u32,  (a & 0xffff))

FUS_CAST(u32, i32, a)
FUS_CAST(u64, i32, {(fus_u64h)fus_cast_i64_i32(a).low, (fus_u64h)fus_cast_i64_i32(a).high})
FUS_CAST(f32, i32, __builtin_convertvector(a, fus_f32v))
FUS_CAST(f64, i32, FUS_TO_PAIR(fus_f64h, "vcvtdq2pd"))

FUS_CAST(i32, i64, FUS_LOW_WORDS(a.low, a.high))
FUS_CAST(u32, i64, FUS_LOW_WORDS(a.low, a.high))
FUS_CAST(u64, i64, FUS_SAME_BITS(fus_u64h))
FUS_CAST(f32, i64, FUS_TO_F32(a))
FUS_CAST(f64, i64, FUS_EACH_HALF(fus_f64h))

FUS_CAST(i32, u32, a)
FUS_CAST(i64, u32, FUS_TO_PAIR(fus_i64h, "vpmovzxdq"))
FUS_CAST(u64, u32, FUS_TO_PAIR(fus_u64h, "vpmovzxdq"))
FUS_CAST(f32, u32, __builtin_convertvector(a, fus_f32v))
FUS_CAST(f64, u32, fus_cast_f64_i64(fus_cast_i64_u32(a)))

FUS_CAST(i32, u64, FUS_LOW_WORDS(a.low, a.high))
FUS_CAST(u32, u64, FUS_LOW_WORDS(a.low, a.high))
FUS_CAST(i64, u64, FUS_SAME_BITS(fus_i64h))
FUS_CAST(f32, u64, FUS_TO_F32(a))
FUS_CAST(f64, u64, FUS_EACH_HALF(fus_f64h))

FUS_CAST(i64, f64, {fus_truncate_signed(a.low), fus_truncate_signed(a.high)})
FUS_CAST(u64, f64, {fus_truncate_unsigned(a.low), fus_truncate_unsigned(a.high)})
FUS_CAST(i32, f64, fus_cast_i32_i64(fus_cast_i64_f64(a)))
FUS_CAST(u32, f64, fus_cast_u32_i64(fus_cast_i64_f64(a)))
FUS_CAST(f32, f64, FUS_TO_F32(a))

FUS_CAST(f64, f32, FUS_TO_PAIR(fus_f64h, "vcvtps2pd"))
FUS_CAST(u32, f32, fus_cast_i32_f32(a))
FUS_CAST(i64, f32, fus_cast_i64_f64(fus_cast_f64_f32(a)))
FUS_CAST(u64, f32, fus_cast_u64_f64(fus_cast_f64_f32(a)))

FUS_BITCAST(i8,   u8,   FUS_SIGN_EXTEND(a, 8))
FUS_BITCAST(u8,   i8,   (a & 0xff))

FUS_BITCAST(i16,  u16,  FUS_SIGN_EXTEND(a, 16))
FUS_BITCAST(i16,  f16,  FUS_SIGN_EXTEND(a, 16))
FUS_BITCAST(i16,  bf16, FUS_SIGN_EXTEND(a, 16))
FUS_BITCAST(u16,  i16,  (a & 0xffff))
FUS_BITCAST(u16,  f16,  a)
FUS_BITCAST(u16,  bf16, a)
FUS_BITCAST(f16,  i16,  (a & 0xffff))
FUS_BITCAST(f16,  u16,  a)
FUS_BITCAST(f16,  bf16, a)
FUS_BITCAST(bf16, i16,  (a & 0xffff))
FUS_BITCAST(bf16, u16,  a)
FUS_BITCAST(bf16, f16,  a)

FUS_BITCAST(i32,  u32,  a)
FUS_BITCAST(i32,  f32,  a)
FUS_BITCAST(u32,  i32,  a)
FUS_BITCAST(u32,  f32,  a)
FUS_BITCAST(f32,  i32,  a)
FUS_BITCAST(f32,  u32,  a)

FUS_BITCAST(i64,  u64,  FUS_SAME_BITS(fus_i64h))
FUS_BITCAST(i64,  f64,  FUS_SAME_BITS(fus_i64h))
FUS_BITCAST(u64,  i64,  FUS_SAME_BITS(fus_u64h))
FUS_BITCAST(u64,  f64,  FUS_SAME_BITS(fus_u64h))
FUS_BITCAST(f64,  i64,  FUS_SAME_BITS(fus_f64h))
FUS_BITCAST(f64,  u64,  FUS_SAME_BITS(fus_f64h))
/* clang-format on */

#endif
