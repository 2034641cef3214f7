/* Primitives that are not worth inlining. Kernels link with nothing, so they reach these through a
 * table that the library passes in. A row here gives the table its slot, kernels their
 * fus_NAME_T(math, ...), and routines/math.c its implementation. */
#ifndef FUS_KERNELS_RARE_H
#define FUS_KERNELS_RARE_H

#ifndef FUS_EMBEDDED
#include "arithmetic.h"
#endif

/* clang-format off */
#define FUS_RARE_FUNCTIONS(UNARY, BINARY) /* name, dtype, source of its vector form, scalar form */ \
    BINARY(ipow,   u32, scalar,      fus_wrapping_power) \
    BINARY(ipow,   u64, scalar,      fus_wrapping_power) \
    UNARY(sin,     f32, sleef,       sinf) \
    UNARY(cos,     f32, sleef,       cosf) \
    UNARY(tan,     f32, sleef,       tanf) \
    UNARY(asin,    f32, sleef,       asinf) \
    UNARY(acos,    f32, sleef,       acosf) \
    UNARY(atan,    f32, sleef,       atanf) \
    UNARY(sinh,    f32, sleef,       sinh) \
    UNARY(cosh,    f32, sleef,       cosh) \
    UNARY(asinh,   f32, sleef,       asinh) \
    UNARY(acosh,   f32, sleef,       acosh) \
    UNARY(atanh,   f32, formula,     atanh) \
    UNARY(exp2,    f32, sleef,       exp2f) \
    UNARY(expm1,   f32, formula,     expm1) \
    UNARY(log2,    f32, sleef,       log2f) \
    UNARY(log10,   f32, sleef,       log10f) \
    UNARY(log1p,   f32, formula,     log1p) \
    UNARY(cbrt,    f32, sleef,       cbrtf) \
    UNARY(erfc,    f32, sleef_tail,  erfc) \
    UNARY(erfinv,  f32, formula,     fus_erf_inverse) \
    UNARY(lgamma,  f32, sleef_gamma, fus_log_gamma) \
    UNARY(i0,      f32, scalar,      fus_bessel_i0) \
    BINARY(pow,    f32, sleef,       pow) \
    BINARY(rem,    f32, formula,     fmod) \
    BINARY(atan2,  f32, sleef,       atan2) \
    BINARY(hypot,  f32, formula,     hypot) \
    BINARY(ldexp,  f32, scalar,      fus_scale_by_power_of_two) \
    UNARY(exp,     f64, formula,     exp) \
    UNARY(log,     f64, formula,     log) \
    UNARY(tanh,    f64, formula,     tanh) \
    UNARY(erf,     f64, formula,     erf) \
    UNARY(sigmoid, f64, formula,     sigmoid) \
    UNARY(sin,     f64, sleef,       sin) \
    UNARY(cos,     f64, sleef,       cos) \
    UNARY(tan,     f64, sleef,       tan) \
    UNARY(asin,    f64, sleef,       asin) \
    UNARY(acos,    f64, sleef,       acos) \
    UNARY(atan,    f64, sleef,       atan) \
    UNARY(sinh,    f64, sleef,       sinh) \
    UNARY(cosh,    f64, sleef,       cosh) \
    UNARY(asinh,   f64, sleef,       asinh) \
    UNARY(acosh,   f64, sleef,       acosh) \
    UNARY(atanh,   f64, formula,     atanh) \
    UNARY(exp2,    f64, sleef,       exp2) \
    UNARY(expm1,   f64, formula,     expm1) \
    UNARY(log2,    f64, sleef,       log2) \
    UNARY(log10,   f64, sleef,       log10) \
    UNARY(log1p,   f64, formula,     log1p) \
    UNARY(cbrt,    f64, sleef,       fus_cube_root) \
    UNARY(erfc,    f64, sleef_tail,  fus_erf_complement) \
    UNARY(erfinv,  f64, formula,     fus_erf_inverse) \
    UNARY(lgamma,  f64, sleef_gamma, fus_log_gamma) \
    UNARY(i0,      f64, scalar,      fus_bessel_i0) \
    BINARY(pow,    f64, sleef,       pow) \
    BINARY(rem,    f64, formula,     fmod) \
    BINARY(atan2,  f64, sleef,       atan2) \
    BINARY(hypot,  f64, formula,     hypot) \
    BINARY(ldexp,  f64, scalar,      fus_scale_by_power_of_two)
/* clang-format on */

/* Each works on FUS_LANES elements, and leaves its result in the first operand. */
#define FUS_UNARY_SLOT(name, T, source, scalar_form) void (*name##_##T)(fus_##T * a);
#define FUS_BINARY_SLOT(name, T, source, scalar_form) \
    void (*name##_##T)(fus_##T * a, const fus_##T *b);

struct fus_math {
    FUS_RARE_FUNCTIONS(FUS_UNARY_SLOT, FUS_BINARY_SLOT)
};

#define FUS_UNARY_CALL(name, T, source, scalar_form)                           \
    FUS_INLINE fus_##T##v fus_##name##_##T(const fus_math *math, fus_##T##v a) \
    {                                                                          \
        math->name##_##T((fus_##T *)&a);                                       \
        return a;                                                              \
    }

#define FUS_BINARY_CALL(name, T, source, scalar_form)                                        \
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
