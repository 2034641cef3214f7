/* The casts of 8-bit floats. Everywhere else, a kernel treats their codes as u8. */
#ifndef FUS_KERNELS_FLOAT8_H
#define FUS_KERNELS_FLOAT8_H

#ifndef FUS_EMBEDDED
#include "arithmetic.h"
#endif

enum { FUS_F32_INFINITY = 0x7f800000, FUS_F32_NAN = 0x7fc00000 };

FUS_INLINE fus_u8v fus_bitcast_u8_u8(fus_u8v a)
{
    return a;
}

/* To a sign, a biased exponent and `fraction` bits. */
FUS_INLINE fus_u8v fus_encode_float8(fus_f32v a, int fraction, int bias, int overflow, int nan)
{
    fus_u32v size = (fus_u32v)fus_abs_f32(a);
    int cut = 23 - fraction;
    fus_u32v rounded = (size + (1 << (cut - 1)) - 1 + (size >> cut & 1)) >> cut;
    fus_i32v normal = (fus_i32v)rounded - ((127 - bias) << fraction);
    /* Added to a number whose last place is the least subnormal, a subnormal rounds itself. */
    fus_i32v anchor = fus_splat_i32((128 - bias + cut) << 23);
    fus_i32v subnormal = (fus_i32v)((fus_f32v)size + (fus_f32v)anchor) - anchor;
    fus_i32v code = fus_blend(normal < 1 << fraction, subnormal, normal);
    code = fus_blend((fus_i32v)size > FUS_F32_INFINITY, fus_splat_i32(nan),
                     fus_min_i32(code, fus_splat_i32(overflow)));
    return (fus_u8v)code | ((fus_u32v)a >> 24 & 0x80);
}

FUS_INLINE fus_u8v fus_cast_e4m3_f32(fus_f32v a)
{
    return fus_encode_float8(a, 3, 7, 0x7f, 0x7f);
}

FUS_INLINE fus_u8v fus_cast_e5m2_f32(fus_f32v a)
{
    return fus_encode_float8(a, 2, 15, 0x7c, 0x7e);
}

FUS_INLINE fus_f32v fus_cast_f32_e4m3(fus_u8v a)
{
    fus_u32v nan = (fus_u32v)((a & 0x7f) == 0x7f) & 0x7e00;
    return fus_cast_f32_f16((a & 0x80) << 8 | (a & 0x7f) << 7 | nan) * 256;
}

FUS_INLINE fus_f32v fus_cast_f32_e5m2(fus_u8v a)
{
    return fus_cast_f32_f16(a << 8);
}

FUS_INLINE fus_u8v fus_cast_e8m0_f32(fus_f32v a)
{
    fus_u32v code = ((fus_u32v)a + 0x400000) >> 23 & (fus_u32v)(a >= 0x1.8p-127F);
    return (code | (fus_u32v) ~((a > 0) & (a < 0x1.8p127F))) & 0xff;
}

FUS_INLINE fus_f32v fus_cast_f32_e8m0(fus_u8v a)
{
    /* The top bit of the fraction makes 2^-127 of code 0, and NaN of code 255. */
    return (fus_f32v)(a << 23 | ((fus_u32v)((a == 0) | (a == 0xff)) & 0x400000));
}

/* HiFloat8 keeps fewer bits of fraction the further its exponent is from 0. A true lane is -1. */
FUS_INLINE fus_i32v fus_hif8_fraction(fus_i32v distance)
{
    return 3 + (distance > 3) + (distance > 7) + (distance > 15);
}

FUS_INLINE fus_u8v fus_cast_hif8_f32(fus_f32v a)
{
    fus_f32v size = fus_abs_f32(a);
    fus_i32v bits = fus_min_i32((fus_i32v)size, fus_splat_i32(FUS_F32_INFINITY));
    bits += 0x400000 >> fus_hif8_fraction(fus_abs_i32((bits >> 23) - 127));

    fus_i32v exponent = (bits >> 23) - 127, distance = fus_abs_i32(exponent);
    fus_i32v fraction = fus_hif8_fraction(distance), is_small = exponent < 0;
    fus_i32v prefix =
        fus_blend(distance < 2, 8 + (is_small & 8), 0x70 - (fraction << 5) + (is_small & 16));
    fus_i32v code = prefix + ((distance << fraction) | (bits & 0x7fffff) >> (23 - fraction));
    code = fus_blend(exponent < -15, fus_max_i32(exponent + 23, fus_splat_i32(1)), code);
    code = fus_blend(size >= 40960, fus_splat_i32(0x6f), code) | ((a < 0) & 0x80);
    return (fus_u8v)fus_blend(size >= 0x1p-23F, code, ((fus_i32v)size > FUS_F32_INFINITY) & 0x80);
}

FUS_INLINE fus_f32v fus_cast_f32_hif8(fus_u8v a)
{
    fus_i32v code = (fus_i32v)a & 0x7f, is_near_one = code < 0x20;
    fus_i32v fraction = 3 + (code >= 0x40) + (code >= 0x60);
    fus_i32v body = fus_blend(is_near_one, (code & 7) | (code >> 1 & 8), (code & 15) | 16);
    fus_i32v is_small = fus_blend(is_near_one, code >= 0x18, (code & 16) != 0);
    fus_i32v exponent = ((body >> fraction) ^ is_small) - is_small;
    fus_i32v bits = (exponent + 127) << 23 | (body << (23 - fraction) & 0x7fffff);
    bits = fus_blend(code < 8, (code + 104) << 23, bits);
    bits = fus_blend(code == 0x6f, fus_splat_i32(FUS_F32_INFINITY), bits);
    bits |= (fus_i32v)(a >> 7 << 31);
    return (fus_f32v)fus_blend(code == 0, (a == 0x80) & FUS_F32_NAN, bits);
}

#endif
