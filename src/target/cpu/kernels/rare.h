/* Primitives that are not worth inlining. Kernels link with nothing, so they reach these through a
 * table that the library passes in. A row here gives the table its slot, kernels their
 * fus_NAME_T(math, ...), and routines/math.c its implementation. */
#ifndef FUS_KERNELS_RARE_H
#define FUS_KERNELS_RARE_H

#ifndef FUS_EMBEDDED
#include "arithmetic.h"
#endif

/* clang-format off */
#define FUS_RARE_FUNCTIONS(UNARY, BINARY) /* name, dtype, implementation */ \
    UNARY(sin,     f32, SLEEF(sinf, _u10))  \
    UNARY(cos,     f32, SLEEF(cosf, _u10))  \
    BINARY(pow,    f32, SLEEF(powf, _u10))  \
    BINARY(rem,    f32, remainder_of)       \
    UNARY(exp,     f64, exp)                \
    UNARY(log,     f64, log)                \
    UNARY(tanh,    f64, tanh)               \
    UNARY(erf,     f64, erf)                \
    UNARY(sigmoid, f64, sigmoid)            \
    UNARY(sin,     f64, sin)                \
    UNARY(cos,     f64, cos)                \
    BINARY(pow,    f64, pow)                \
    BINARY(rem,    f64, fmod)
/* clang-format on */

/* Each works on FUS_LANES elements, and leaves its result in the first operand. */
#define FUS_UNARY_SLOT(name, T, function) void (*name##_##T)(fus_##T * a);
#define FUS_BINARY_SLOT(name, T, function) void (*name##_##T)(fus_##T * a, const fus_##T *b);

struct fus_math {
    FUS_RARE_FUNCTIONS(FUS_UNARY_SLOT, FUS_BINARY_SLOT)
};

#define FUS_UNARY_CALL(name, T, function)                                      \
    FUS_INLINE fus_##T##v fus_##name##_##T(const fus_math *math, fus_##T##v a) \
    {                                                                          \
        math->name##_##T((fus_##T *)&a);                                       \
        return a;                                                              \
    }

#define FUS_BINARY_CALL(name, T, function)                                                   \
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
