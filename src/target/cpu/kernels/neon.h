/* What vector extensions cannot say, for AArch64. portable.h specifies each name. As in x86.h,
 * instructions go by name, because <arm_neon.h> is slow to parse. */
#if !defined(FUS_KERNELS_NEON_H) && defined(FUS_ISA_NEON)
#define FUS_KERNELS_NEON_H

#ifndef FUS_EMBEDDED
#include "types.h"
#endif

#define FUS_NEON(Result, text, a, b)                    \
    __extension__({                                     \
        Result result_;                                 \
        __asm__(text : "=w"(result_) : "w"(a), "w"(b)); \
        result_;                                        \
    })
#define FUS_NEON_UNARY(name, form, a) FUS_NEON(__typeof__(a), name " %0." form ", %1." form, a, a)
#define FUS_NEON_BINARY(name, form, a, b) \
    FUS_NEON(__typeof__(a), name " %0." form ", %1." form ", %2." form, a, b)

FUS_INLINE int fus_any(fus_boolv mask)
{
    return ((fus_u64h)FUS_NEON_BINARY("umaxp", "4s", mask, mask))[0] != 0;
}

FUS_INLINE fus_i32v fus_blend(fus_boolv mask, fus_i32v a, fus_i32v b)
{
    return (mask & a) | (~mask & b);
}

/* gcc would widen a vector one lane at a time. */
FUS_INLINE fus_i32v fus_widen_lanes(const void *narrow, int lane_bytes, int is_signed, int is_float)
{
    if (lane_bytes == 1) {
        float a;
        __builtin_memcpy(&a, narrow, sizeof a);
        return is_signed ? FUS_NEON(fus_i32v, "sxtl %0.8h, %1.8b; sxtl %0.4s, %0.4h", a, a)
                         : FUS_NEON(fus_i32v, "uxtl %0.8h, %1.8b; uxtl %0.4s, %0.4h", a, a);
    }
    fus_i32h a;
    __builtin_memcpy(&a, narrow, sizeof a);
    if (lane_bytes == 2)
        return is_signed ? FUS_NEON(fus_i32v, "sxtl %0.4s, %1.4h", a, a)
                         : FUS_NEON(fus_i32v, "uxtl %0.4s, %1.4h", a, a);
    return is_float    ? FUS_NEON(fus_i32v, "fcvtl %0.2d, %1.2s", a, a)
           : is_signed ? FUS_NEON(fus_i32v, "sxtl %0.2d, %1.2s", a, a)
                       : FUS_NEON(fus_i32v, "uxtl %0.2d, %1.2s", a, a);
}

#define FUS_IS_A(Type, v) __builtin_types_compatible_p(Type, __typeof__(v))
#define FUS_WIDEN(Result, name, a)                                                     \
    __extension__({                                                                    \
        __typeof__(a) narrow_ = (a);                                                   \
        fus_i32v wide_ =                                                               \
            fus_widen_lanes(&narrow_, sizeof narrow_[0],                               \
                            FUS_IS_A(fus_i8p, narrow_) | FUS_IS_A(fus_i16p, narrow_) | \
                                FUS_IS_A(fus_i32h, narrow_),                           \
                            FUS_IS_A(fus_f32h, narrow_));                              \
        FUS_IS_A(fus_i32h, narrow_) && FUS_IS_A(fus_f64h, Result)                      \
            ? (Result) __builtin_convertvector((fus_i64h)wide_, fus_f64h)              \
            : (Result)wide_;                                                           \
    })

FUS_INLINE fus_u8p fus_pack_8(fus_i32v v)
{
    float bytes = FUS_NEON(float, "xtn %0.4h, %1.4s; xtn %0.8b, %0.8h", v, v);
    fus_u8p packed;
    __builtin_memcpy(&packed, &bytes, sizeof packed);
    return packed;
}

#define FUS_PACK_8(v) fus_pack_8((fus_i32v)(v))
#define FUS_PACK_16(v) FUS_NEON(fus_u16p, "xtn %0.4h, %1.4s", v, v)

/* fmax and fmin are the primitives themselves. They differ from x86's instructions only on zeros
 * and on a NaN in `a`, neither of which the other users of these two pass. */
#define FUS_NEON_EXTREME(which, a, b)                           \
    _Generic(a, fus_i32v                                        \
             : FUS_NEON_BINARY("s" which, "4s", a, b), fus_u32v \
             : FUS_NEON_BINARY("u" which, "4s", a, b), fus_f32v \
             : FUS_NEON_BINARY("f" which, "4s", a, b), fus_f64h \
             : FUS_NEON_BINARY("f" which, "2d", a, b))
#define FUS_GREATER(name, a, b) FUS_NEON_EXTREME("max", a, b)
#define FUS_LESSER(name, a, b) FUS_NEON_EXTREME("min", a, b)
#define FUS_FLOAT_MAX FUS_GREATER
#define FUS_FLOAT_MIN FUS_LESSER

#define FUS_NEON_ROUNDED(form, a, rounding)                           \
    ((rounding) == FUS_TO_NEAREST ? FUS_NEON_UNARY("frintn", form, a) \
     : (rounding) == FUS_DOWNWARD ? FUS_NEON_UNARY("frintm", form, a) \
     : (rounding) == FUS_UPWARD   ? FUS_NEON_UNARY("frintp", form, a) \
                                  : FUS_NEON_UNARY("frintz", form, a))

FUS_INLINE fus_f32v fus_round_f32v(fus_f32v a, fus_rounding rounding)
{
    return FUS_NEON_ROUNDED("4s", a, rounding);
}

FUS_INLINE fus_f64h fus_round_f64h(fus_f64h a, fus_rounding rounding)
{
    return FUS_NEON_ROUNDED("2d", a, rounding);
}

FUS_INLINE fus_f32v fus_sqrt_f32v(fus_f32v a)
{
    return FUS_NEON_UNARY("fsqrt", "4s", a);
}

FUS_INLINE fus_f64h fus_sqrt_f64h(fus_f64h a)
{
    return FUS_NEON_UNARY("fsqrt", "2d", a);
}

#define FUS_HAS_FMA 1

FUS_INLINE fus_f32v fus_multiply_add_f32(fus_f32v a, fus_f32v b, fus_f32v c)
{
    __asm__("fmla %0.4s, %1.4s, %2.4s" : "+w"(c) : "w"(a), "w"(b));
    return c;
}

FUS_INLINE fus_f64h fus_multiply_add_f64h(fus_f64h a, fus_f64h b, fus_f64h c)
{
    __asm__("fmla %0.2d, %1.2d, %2.2d" : "+w"(c) : "w"(a), "w"(b));
    return c;
}

FUS_INLINE fus_f32v fus_cast_f32_f16(fus_f16v a)
{
    return FUS_NEON(fus_f32v, "xtn %0.4h, %1.4s; fcvtl %0.4s, %0.4h", a, a);
}

FUS_INLINE fus_f16v fus_cast_f16_f32(fus_f32v a)
{
    return FUS_NEON(fus_f16v, "fcvtn %0.4h, %1.4s; uxtl %0.4s, %0.4h", a, a);
}

/* These processors notice for themselves that whole lines are being written. */
FUS_INLINE void fus_stream_register(void *p, fus_u32v v)
{
    __builtin_memcpy(p, &v, sizeof v);
}

#endif
