/* The table behind kernels/rare.h. An f32 function is SLEEF's where that is right over the whole
 * range. Its fmod, sinh, cosh, asinh, acosh and log1p are not, at the top; these and the rest are
 * computed in f64, one element at a time. */
#include "base/special.h"
#include "target/cpu/routines/routines.h"

#include <math.h>
#include <string.h>
#ifndef FUS_WITHOUT_SLEEF
#include <sleef.h>
#endif

/* SLEEF's function for the widest register that the compiler was allowed, and that register. An
 * exported model has only libm. Without `finz`, one large lane changes the sines of all the others.
 */
#ifdef FUS_WITHOUT_SLEEF
#define SLEEF(name, accuracy) name
#define LANES_OF_vector 1
typedef float vector;
#elif defined(__AVX512F__) && defined(FUS_ISA_AVX512)
#define SLEEF(name, accuracy) Sleef_finz_##name##16##accuracy##avx512f
#define LANES_OF_vector 16
typedef __m512 vector;
#elif defined(__AVX2__) && FUS_LANES >= 8
#define SLEEF(name, accuracy) Sleef_finz_##name##8##accuracy##avx2
#define LANES_OF_vector 8
typedef __m256 vector;
#elif defined(FUS_ISA_NEON)
#define SLEEF(name, accuracy) Sleef_finz_##name##4##accuracy##advsimd
#define LANES_OF_vector 4
typedef float32x4_t vector;
#else
#define SLEEF(name, accuracy) Sleef_##name##accuracy
#define LANES_OF_vector 1
typedef float vector;
#endif

static double sigmoid(double x)
{
    double e = exp(-fabs(x));
    return (x < 0 ? e : 1) / (1 + e);
}

#define LANES_OF_fus_u32 1
#define LANES_OF_fus_u64 1
#define LANES_OF_float 1
#define LANES_OF_double 1

#define UNARY(name, T, piece, function)                                     \
    static void name##_##T(fus_##T *a)                                      \
    {                                                                       \
        piece x;                                                            \
        for (size_t lane = 0; lane < FUS_LANES; lane += LANES_OF_##piece) { \
            memcpy(&x, a + lane, sizeof x);                                 \
            x = (piece)function(x);                                         \
            memcpy(a + lane, &x, sizeof x);                                 \
        }                                                                   \
    }

#define BINARY(name, T, piece, function)                                    \
    static void name##_##T(fus_##T *a, const fus_##T *b)                    \
    {                                                                       \
        piece x, y;                                                         \
        for (size_t lane = 0; lane < FUS_LANES; lane += LANES_OF_##piece) { \
            memcpy(&x, a + lane, sizeof x);                                 \
            memcpy(&y, b + lane, sizeof y);                                 \
            x = (piece)function(x, y);                                      \
            memcpy(a + lane, &x, sizeof x);                                 \
        }                                                                   \
    }

#define ENTRY(name, T, piece, function) .name##_##T = name##_##T,

/* NOLINTNEXTLINE(performance-type-promotion-in-math-fn): the extra digits are wanted. */
FUS_RARE_FUNCTIONS(UNARY, BINARY)

const fus_math FUS_PER_ISA(fus_math) = {FUS_RARE_FUNCTIONS(ENTRY, ENTRY)};
