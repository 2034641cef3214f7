/* Primitives that are not worth inlining. Kernels link with nothing, so they reach these through a
 * table that the library passes in. A row here gives the table its slot, kernels their
 * fus_NAME_T(math, ...), and routines/math.c its implementation. */
#ifndef FUS_KERNELS_RARE_H
#define FUS_KERNELS_RARE_H

#ifndef FUS_EMBEDDED
#include "arithmetic.h"
#endif

/* clang-format off */
#define FUS_RARE_FUNCTIONS(UNARY, BINARY) /* name, dtype, what one call takes, implementation */ \
    BINARY(ipow,   u32, fus_u32, fus_wrapping_power) \
    BINARY(ipow,   u64, fus_u64, fus_wrapping_power) \
    UNARY(sin,     f32, vector, SLEEF(sinf, _u10)) \
    UNARY(cos,     f32, vector, SLEEF(cosf, _u10)) \
    UNARY(tan,     f32, vector, SLEEF(tanf, _u10)) \
    UNARY(asin,    f32, vector, SLEEF(asinf, _u10)) \
    UNARY(acos,    f32, vector, SLEEF(acosf, _u10)) \
    UNARY(atan,    f32, vector, SLEEF(atanf, _u10)) \
    UNARY(sinh,    f32, float,  sinh) \
    UNARY(cosh,    f32, float,  cosh) \
    UNARY(asinh,   f32, float,  asinh) \
    UNARY(acosh,   f32, float,  acosh) \
    UNARY(atanh,   f32, vector, SLEEF(atanhf, _u10)) \
    UNARY(exp2,    f32, vector, SLEEF(exp2f, _u10)) \
    UNARY(expm1,   f32, vector, SLEEF(expm1f, _u10)) \
    UNARY(log2,    f32, vector, SLEEF(log2f, _u10)) \
    UNARY(log10,   f32, vector, SLEEF(log10f, _u10)) \
    UNARY(log1p,   f32, float,  log1p) \
    UNARY(cbrt,    f32, vector, SLEEF(cbrtf, _u10)) \
    UNARY(erfc,    f32, float,  erfc) \
    UNARY(erfinv,  f32, float,  fus_erf_inverse) \
    UNARY(lgamma,  f32, float,  fus_log_gamma) \
    UNARY(i0,      f32, float,  fus_bessel_i0) \
    BINARY(pow,    f32, vector, SLEEF(powf, _u10)) \
    BINARY(rem,    f32, float,  fmod) \
    BINARY(atan2,  f32, float,  atan2) \
    BINARY(hypot,  f32, float,  hypot) \
    BINARY(ldexp,  f32, float,  fus_scale_by_power_of_two) \
    UNARY(exp,     f64, double, exp) \
    UNARY(log,     f64, double, log) \
    UNARY(tanh,    f64, double, tanh) \
    UNARY(erf,     f64, double, erf) \
    UNARY(sigmoid, f64, double, sigmoid) \
    UNARY(sin,     f64, double, sin) \
    UNARY(cos,     f64, double, cos) \
    UNARY(tan,     f64, double, tan) \
    UNARY(asin,    f64, double, asin) \
    UNARY(acos,    f64, double, acos) \
    UNARY(atan,    f64, double, atan) \
    UNARY(sinh,    f64, double, sinh) \
    UNARY(cosh,    f64, double, cosh) \
    UNARY(asinh,   f64, double, asinh) \
    UNARY(acosh,   f64, double, acosh) \
    UNARY(atanh,   f64, double, atanh) \
    UNARY(exp2,    f64, double, exp2) \
    UNARY(expm1,   f64, double, expm1) \
    UNARY(log2,    f64, double, log2) \
    UNARY(log10,   f64, double, log10) \
    UNARY(log1p,   f64, double, log1p) \
    UNARY(cbrt,    f64, double, fus_cube_root) \
    UNARY(erfc,    f64, double, fus_erf_complement) \
    UNARY(erfinv,  f64, double, fus_erf_inverse) \
    UNARY(lgamma,  f64, double, fus_log_gamma) \
    UNARY(i0,      f64, double, fus_bessel_i0) \
    BINARY(pow,    f64, double, pow) \
    BINARY(rem,    f64, double, fmod) \
    BINARY(atan2,  f64, double, atan2) \
    BINARY(hypot,  f64, double, hypot) \
    BINARY(ldexp,  f64, double, fus_scale_by_power_of_two)
/* clang-format on */

/* Each works on FUS_LANES elements, and leaves its result in the first operand. */
#define FUS_UNARY_SLOT(name, T, piece, function) void (*name##_##T)(fus_##T * a);
#define FUS_BINARY_SLOT(name, T, piece, function) void (*name##_##T)(fus_##T * a, const fus_##T *b);

struct fus_math {
    FUS_RARE_FUNCTIONS(FUS_UNARY_SLOT, FUS_BINARY_SLOT)
};

#define FUS_UNARY_CALL(name, T, piece, function)                               \
    FUS_INLINE fus_##T##v fus_##name##_##T(const fus_math *math, fus_##T##v a) \
    {                                                                          \
        math->name##_##T((fus_##T *)&a);                                       \
        return a;                                                              \
    }

#define FUS_BINARY_CALL(name, T, piece, function)                                            \
    FUS_INLINE fus_##T##v fus_##name##_##T(const fus_math *math, fus_##T##v a, fus_##T##v b) \
    {                                                                                        \
        math->name##_##T((fus_##T *)&a, (const fus_##T *)&b);                                \
        return a;                                                                            \
    }

FUS_RARE_FUNCTIONS(FUS_UNARY_CALL, FUS_BINARY_CALL)

/* Next to a division, an integer remainder is too little work for a call. */
#define FUS_REMAINDER(T)                                                                \
    FUS_INLINE fus_##T##v fus_rem_##T(const fus_math *math, fus_##T##v a, fus_##T##v b) \
    {                                                                                   \
        (void)math;                                                                     \
        fus_##T##v quotient = fus_div_##T(a, b);                                        \
        fus_##T##v rest = fus_sub_##T(a, fus_mul_##T(quotient, b));                     \
        return fus_select_##T(fus_eq_##T(b, fus_splat_##T(0)), quotient, rest);         \
    }

FUS_REMAINDER(i32)
FUS_REMAINDER(u32)
FUS_REMAINDER(i64)
FUS_REMAINDER(u64)

#endif
