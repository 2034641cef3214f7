/* The table behind kernels/rare.h.
 *
 * Most functions have a vector form, ours or SLEEF's, and all have a scalar one, which is right
 * everywhere. The vector form goes first. The lanes where it is in doubt, as any infinite result
 * is, then go through the scalar form. So a result never depends on the other lanes.
 */
#include "base/integer.h"
#include "base/special.h"
#include "target/cpu/routines/routines.h"

#include <float.h>
#include <math.h>
#include <string.h>
#ifndef FUS_WITHOUT_SLEEF
#include <sleef.h>
#endif

#define real fus_f32v
#define word fus_u32v
#define scalar float
#define OF(name) name##_of_f32
#define PICK(single, wide) single
#include "target/cpu/routines/formulas.h"

#define real fus_f64h
#define word fus_u64h
#define scalar double
#define OF(name) name##_of_f64
#define PICK(single, wide) wide
#include "target/cpu/routines/formulas.h"

/* SLEEF's functions for the widest register that the compiler was allowed, and that register.
 * Without `finz`, one large lane changes the sines of all the others. */
#ifdef FUS_WITHOUT_SLEEF /* An exported model has only libm. */
#elif defined(__AVX512F__) && defined(FUS_ISA_AVX512)
#define SLEEF_f32(name, accuracy) Sleef_finz_##name##f16_##accuracy##avx512f
#define SLEEF_f64(name, accuracy) Sleef_finz_##name##d8_##accuracy##avx512f
typedef __m512 sleef_f32;
typedef __m512d sleef_f64;
#elif defined(__AVX2__) && FUS_LANES >= 8
#define SLEEF_f32(name, accuracy) Sleef_finz_##name##f8_##accuracy##avx2
#define SLEEF_f64(name, accuracy) Sleef_finz_##name##d4_##accuracy##avx2
typedef __m256 sleef_f32;
typedef __m256d sleef_f64;
#elif defined(FUS_ISA_NEON)
#define SLEEF_f32(name, accuracy) Sleef_finz_##name##f4_##accuracy##advsimd
#define SLEEF_f64(name, accuracy) Sleef_finz_##name##d2_##accuracy##advsimd
typedef float32x4_t sleef_f32;
typedef float64x2_t sleef_f64;
#endif

static double sigmoid(double x)
{
    return x < 0 ? exp(x) / (1 + exp(x)) : 1 / (1 + exp(-x));
}

/* Doubts about the `results` of the operands `a`. */

#define OPERANDS(T) fus_load_##T(a, FUS_LANES)
#define SIZES(T) fus_abs_##T(fus_load_##T(results, FUS_LANES))
#define IS_INFINITE(T) fus_eq_##T(SIZES(T), fus_splat_##T(INFINITY))
#define IS_BELOW(T, v, single, wide) \
    fus_lt_##T(v, fus_splat_##T(sizeof(fus_##T) == sizeof(float) ? (single) : (wide)))
/* SLEEF may halve the least operands to a zero of the wrong sign. */
#define IS_EXTREME(T)                                                            \
    (IS_INFINITE(T) | (IS_BELOW(T, fus_abs_##T(OPERANDS(T)), FLT_MIN, DBL_MIN) & \
                       ~fus_eq_##T(OPERANDS(T), fus_splat_##T(0))))
/* To the left of zero, the error of SLEEF's lgamma is bounded only in absolute terms. */
#define IS_NEAR_ROOT(T) \
    (IS_EXTREME(T) | (IS_BELOW(T, OPERANDS(T), 0.0, 0) & IS_BELOW(T, SIZES(T), 0.5, 4)))
#define IS_TINY(T) IS_BELOW(T, SIZES(T), 0x1p-100, 0x1p-960)

/* Each of these leaves in `a` the function of `a` and `b`, which it calls x and y. */

#define BY_SCALARS(T, condition, call)             \
    for (int lane = 0; lane < FUS_LANES; lane++) { \
        const fus_##T x = a[lane], y = b[lane];    \
        (void)y;                                   \
        if (condition)                             \
            results[lane] = (fus_##T)call;         \
    }

#define BY_VECTORS(T, Register, vector_call, doubt, scalar_call)                    \
    FUS_UNROLLED                                                                    \
    for (size_t lane = 0; lane < FUS_LANES; lane += sizeof(Register) / sizeof *a) { \
        Register x, y;                                                              \
        memcpy(&x, a + lane, sizeof x);                                             \
        memcpy(&y, b + lane, sizeof y);                                             \
        x = vector_call;                                                            \
        memcpy(results + lane, &x, sizeof x);                                       \
    }                                                                               \
    const fus_boolv doubts = doubt(T);                                              \
    if (fus_any(doubts))                                                            \
    BY_SCALARS(T, doubts[lane], scalar_call)

#define REGISTER_OF_f32 fus_f32v
#define REGISTER_OF_f64 fus_f64h
#define BY_scalar(name, T, operands, call) BY_SCALARS(T, true, call)
#define BY_formula(name, T, operands, call) \
    BY_VECTORS(T, REGISTER_OF_##T, name##_of_##T operands, IS_INFINITE, call)
#ifdef SLEEF_f32
#define BY_SLEEF(accuracy, doubt, name, T, operands, call) \
    BY_VECTORS(T, sleef_##T, SLEEF_##T(name, accuracy) operands, doubt, call)
#else
#define BY_SLEEF(accuracy, doubt, ...) BY_scalar(__VA_ARGS__)
#endif
#define BY_sleef(...) BY_SLEEF(u10, IS_EXTREME, __VA_ARGS__)
#define BY_sleef_gamma(...) BY_SLEEF(u10, IS_NEAR_ROOT, __VA_ARGS__)
#define BY_sleef_tail(...) BY_SLEEF(u15, IS_TINY, __VA_ARGS__)

#define BODY(name, T, source, operands, scalar_form) \
    fus_##T results[FUS_LANES];                      \
    BY_##source(name, T, operands, scalar_form operands) memcpy(a, results, sizeof results);

#define UNARY(name, T, source, scalar_form)     \
    static void name##_##T(fus_##T *a)          \
    {                                           \
        const fus_##T *b = a;                   \
        BODY(name, T, source, (x), scalar_form) \
    }

#define BINARY(name, T, source, scalar_form)             \
    static void name##_##T(fus_##T *a, const fus_##T *b) \
    {                                                    \
        BODY(name, T, source, (x, y), scalar_form)       \
    }

#define ENTRY(name, T, source, scalar_form) .name##_##T = name##_##T,

/* NOLINTNEXTLINE(performance-type-promotion-in-math-fn): the extra digits are wanted. */
FUS_RARE_FUNCTIONS(UNARY, BINARY)

const fus_math FUS_PER_ISA(fus_math) = {FUS_RARE_FUNCTIONS(ENTRY, ENTRY)};
