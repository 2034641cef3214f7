/* fus_cast<To>(x), as ir/op.h defines it. */

enum : u32 { FUS_F32_INFINITY = 0x7f800000, FUS_F32_NAN = 0x7fc00000 };

/* To a sign, a biased exponent and Fraction bits, rounding to even. */
template <int Width, int Fraction> FUS_INLINE u32 fus_encode_float(f32 x, u32 overflow, u32 nan)
{
    const int bias = (1 << (Width - Fraction - 2)) - 1, cut = 23 - Fraction;
    const u32 size = fus_bitcast<u32>(fus_abs(x));
    const u32 rounded = (size + (1 << (cut - 1)) - 1 + (size >> cut & 1)) >> cut;
    const i32 normal = (i32)rounded - ((127 - bias) << Fraction);
    /* Added to a number whose last place is the least subnormal, a subnormal rounds itself. */
    const u32 anchor = (128 - bias + cut) << 23;
    const u32 subnormal = fus_bitcast<u32>(fus_add(fus_abs(x), fus_bitcast<f32>(anchor))) - anchor;
    const u32 code = fus_min(normal < 1 << Fraction ? subnormal : (u32)normal, overflow);
    return (size > FUS_F32_INFINITY ? nan : code) | fus_bitcast<u32>(x) >> 31 << (Width - 1);
}

FUS_INLINE f32 fus_decode_half(u16 code)
{
#ifdef __CUDA_ARCH__
    f32 x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(code));
    return x;
#else
    const u32 size = (code & 0x7fffU) << 13;
    const f32 x = size >= 0x7c00U << 13 ? fus_bitcast<f32>(size | FUS_F32_INFINITY)
                                        : fus_bitcast<f32>(size) * fus_constant<f32>(239U << 23);
    return code >> 15 ? -x : x;
#endif
}

/* The instruction that converts a pair is several times as quick as that for one number. */
FUS_INLINE u16 fus_encode_half(f32 x)
{
#if __CUDA_ARCH__ >= 800
    u32 pair;
    asm("cvt.rn.f16x2.f32 %0, 0f00000000, %1;" : "=r"(pair) : "f"(x));
    return pair;
#else
    return fus_encode_float<16, 10>(x, 0x7c00, 0x7e00);
#endif
}

FUS_INLINE u16 fus_encode_brain_float(f32 x)
{
#if __CUDA_ARCH__ >= 800
    u32 pair;
    asm("cvt.rn.bf16x2.f32 %0, 0f00000000, %1;" : "=r"(pair) : "f"(x));
    return pair;
#else
    const u32 bits = fus_bitcast<u32>(x);
    return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
#endif
}

FUS_INLINE u8 fus_encode_e8m0(f32 x)
{
    const u32 bits = fus_bitcast<u32>(x);
    if (bits == 0 || bits >= 0x7f400000) /* Not above zero, or from 1.5 * 2^127 up. */
        return 0xff;
    return bits < 0x600000 ? 0 : (bits + 0x400000) >> 23;
}

/* HiFloat8 keeps fewer bits of fraction the further its exponent is from 0. */
FUS_INLINE int fus_hif8_fraction(u32 bits)
{
    const int distance = fus_abs((int)(bits >> 23) - 127);
    return 3 - (distance > 3) - (distance > 7) - (distance > 15);
}

FUS_OUTLINED u8 fus_encode_hif8(f32 x)
{
    const u32 size = fus_bitcast<u32>(fus_abs(x)), sign = x < 0 ? 0x80 : 0;
    if (x != x || size < (127U - 23) << 23)
        return x != x ? 0x80 : 0;
    if (fus_abs(x) >= 40960)
        return sign | 0x6f;
    const u32 bits = size + (0x400000 >> fus_hif8_fraction(size));
    const int exponent = (int)(bits >> 23) - 127, fraction = fus_hif8_fraction(bits);
    if (exponent < -15)
        return sign | fus_max(exponent + 23, 1);
    const int distance = fus_abs(exponent), is_small = exponent < 0;
    const int prefix = distance < 2 ? 8 + 8 * is_small : 0x70 - 32 * fraction + 16 * is_small;
    return sign | (prefix + (distance << fraction | (bits & 0x7fffff) >> (23 - fraction)));
}

FUS_OUTLINED f32 fus_decode_hif8(u32 signed_code)
{
    const u32 code = signed_code & 0x7f, sign = signed_code >> 7 << 31;
    if (code == 0 || code == 0x6f)
        return fus_constant<f32>(code ? sign | FUS_F32_INFINITY : sign ? FUS_F32_NAN : 0U);
    if (code < 8)
        return fus_bitcast<f32>(sign | (code + 104) << 23);
    const int fraction = 3 - (code >= 0x40) - (code >= 0x60);
    const u32 body = code < 0x20 ? (code & 7) | (code >> 1 & 8) : (code & 15) | 16;
    const bool is_small = code < 0x20 ? code >= 0x18 : (code & 16) != 0;
    const u32 exponent = is_small ? 127 - (body >> fraction) : 127 + (body >> fraction);
    return fus_bitcast<f32>(sign | exponent << 23 | (body << (23 - fraction) & 0x7fffff));
}

FUS_INLINE i64 fus_truncate(f64 x)
{
    const f64 limit = 9223372036854775808.0;
    return x != x ? 0 : x >= limit ? (i64)(~0ULL >> 1) : (i64)fmax(x, -limit);
}

/* The instruction clamps, and the low half of what it makes of NaN is zero. */
FUS_INLINE i32 fus_truncate_and_wrap(f32 x)
{
#ifdef __CUDA_ARCH__
    return (i32)__float2ll_rz(x);
#else
    return (i32)fus_truncate(x);
#endif
}

/* C's own conversion is right between integers, and to f32 and f64 from any number. */
template <class To, class From> FUS_INLINE To fus_cast(From x)
{
    return (To)x;
}

/* clang-format off */
#define FUS_CAST(To, From, ...) \
    template <> __device__ __forceinline__ To fus_cast<To>(From x) { return __VA_ARGS__; }

FUS_CAST(i64, f64, fus_truncate(x))
FUS_CAST(i32, f64, (i32)fus_truncate(x))
FUS_CAST(u32, f64, (u32)fus_truncate(x))
FUS_CAST(u64, f64, x >= 18446744073709551616.0 ? ~0ULL : x > 0 ? (u64)x : 0)
FUS_CAST(i64, f32, fus_truncate(x))
FUS_CAST(i32, f32, fus_truncate_and_wrap(x))
FUS_CAST(u32, f32, (u32)fus_cast<i32>(x))
FUS_CAST(u64, f32, fus_cast<u64>((f64)x))

FUS_CAST(f16,  f32, {fus_encode_half(x)})
FUS_CAST(bf16, f32, {fus_encode_brain_float(x)})
FUS_CAST(e4m3, f32, {(u8)fus_encode_float<8, 3>(x, 0x7f, 0x7f)})
FUS_CAST(e5m2, f32, {(u8)fus_encode_float<8, 2>(x, 0x7c, 0x7e)})
FUS_CAST(e8m0, f32, {fus_encode_e8m0(x)})
FUS_CAST(hif8, f32, {fus_encode_hif8(x)})

FUS_CAST(f32, f16,  fus_decode_half(x.code))
FUS_CAST(f32, bf16, fus_bitcast<f32>((u32)x.code << 16))
FUS_CAST(f32, e5m2, fus_decode_half(x.code << 8))
FUS_CAST(f32, e4m3, (x.code & 0x7f) == 0x7f ? fus_constant<f32>(FUS_F32_NAN)
                    : fus_mul(fus_decode_half((x.code & 0x80) << 8 | (x.code & 0x7f) << 7), 256.0F))
/* The top bit of the fraction makes 2^-127 of code 0, and NaN of code 255. */
FUS_CAST(f32, e8m0, fus_bitcast<f32>((u32)x.code << 23 | (x.code % 0xff ? 0 : 0x400000)))
FUS_CAST(f32, hif8, fus_decode_hif8(x.code))
/* clang-format on */
