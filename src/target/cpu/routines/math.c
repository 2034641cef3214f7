/* The table behind kernels/rare.h, on SLEEF for f32 and on libm for f64. */
#include "target/cpu/routines/routines.h"

#include <math.h>
#include <sleef.h>
#include <string.h>

/* SLEEF's function for the widest register that the compiler was allowed, and that register. */
#if defined(__AVX512F__) && defined(FUS_ISA_AVX512)
#define SLEEF(name, accuracy) Sleef_##name##16##accuracy##avx512f
#define PIECE_LANES_f32 16
typedef __m512 piece_f32;
#elif defined(__AVX2__) && FUS_LANES >= 8
#define SLEEF(name, accuracy) Sleef_##name##8##accuracy##avx2
#define PIECE_LANES_f32 8
typedef __m256 piece_f32;
#else
#define SLEEF(name, accuracy) Sleef_##name##accuracy
#define PIECE_LANES_f32 1
typedef float piece_f32;
#endif

static double sigmoid(double x)
{
    double e = exp(-fabs(x));
    return (x < 0 ? e : 1) / (1 + e);
}

#define PIECE_LANES_f64 1
typedef double piece_f64;

/* SLEEF's fmod is undefined for very large quotients. */
static piece_f32 remainder_of(piece_f32 a, piece_f32 b)
{
    float x[PIECE_LANES_f32], y[PIECE_LANES_f32];
    memcpy(x, &a, sizeof a);
    memcpy(y, &b, sizeof b);
    for (size_t lane = 0; lane < PIECE_LANES_f32; lane++)
        x[lane] = fmodf(x[lane], y[lane]);
    memcpy(&a, x, sizeof a);
    return a;
}

#define UNARY(name, T, function)                                           \
    static void name##_##T(fus_##T *a)                                     \
    {                                                                      \
        piece_##T x;                                                       \
        for (size_t lane = 0; lane < FUS_LANES; lane += PIECE_LANES_##T) { \
            memcpy(&x, a + lane, sizeof x);                                \
            x = function(x);                                               \
            memcpy(a + lane, &x, sizeof x);                                \
        }                                                                  \
    }

#define BINARY(name, T, function)                                          \
    static void name##_##T(fus_##T *a, const fus_##T *b)                   \
    {                                                                      \
        piece_##T x, y;                                                    \
        for (size_t lane = 0; lane < FUS_LANES; lane += PIECE_LANES_##T) { \
            memcpy(&x, a + lane, sizeof x);                                \
            memcpy(&y, b + lane, sizeof y);                                \
            x = function(x, y);                                            \
            memcpy(a + lane, &x, sizeof x);                                \
        }                                                                  \
    }

#define ENTRY(name, T, function) .name##_##T = name##_##T,

FUS_RARE_FUNCTIONS(UNARY, BINARY)

const fus_math FUS_PER_ISA(fus_math) = {FUS_RARE_FUNCTIONS(ENTRY, ENTRY)};
