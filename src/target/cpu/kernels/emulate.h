/* With FUS_EMULATE, AVX-512 kernels run on an AVX2 host (-mavx2 -mfma -mf16c), for tests.
 *
 * x86.h is compiled unchanged. Each of its instructions is executed for real on the two halves of
 * its operands; only the mask registers are imitated.
 */
#if !defined(FUS_KERNELS_EMULATE_H) && defined(FUS_ISA_AVX512) && defined(FUS_EMULATE)
#define FUS_KERNELS_EMULATE_H

#ifndef FUS_EMBEDDED
#include "types.h"
#endif

/* Every function that takes a 512-bit vector is inlined, so none has a calling convention. */
#pragma GCC diagnostic ignored "-Wpsabi"

/* A register that holds half of `whole`. */
#define FUS_REGISTER_FOR_HALF(whole) int FUS_VECTOR(sizeof(whole) > 32 ? 32 : 16)

#define FUS_X86(Result, text, a, b, c)                                                       \
    __extension__({                                                                          \
        __typeof__(a) a_ = (a);                                                              \
        __typeof__(b) b_ = (b);                                                              \
        __typeof__(c) c_ = (c);                                                              \
        Result result_;                                                                      \
        for (int half_ = 0; half_ < 2; half_++) {                                            \
            FUS_REGISTER_FOR_HALF(a_) x_ = {0};                                              \
            FUS_REGISTER_FOR_HALF(b_) y_ = {0};                                              \
            FUS_REGISTER_FOR_HALF(c_) z_ = {0};                                              \
            FUS_REGISTER_FOR_HALF(result_) out_;                                             \
            __builtin_memcpy(&x_, (const char *)&a_ + half_ * sizeof a_ / 2, sizeof a_ / 2); \
            __builtin_memcpy(&y_, (const char *)&b_ + half_ * sizeof b_ / 2, sizeof b_ / 2); \
            __builtin_memcpy(&z_, (const char *)&c_ + half_ * sizeof c_ / 2, sizeof c_ / 2); \
            __asm__(text : "=&x"(out_) : "x"(x_), "x"(y_), "x"(z_));                         \
            __builtin_memcpy((char *)&result_ + half_ * sizeof result_ / 2, &out_,           \
                             sizeof result_ / 2);                                            \
        }                                                                                    \
        result_;                                                                             \
    })

#define FUS_X86_UNARY(Result, name, a) FUS_X86(Result, name " %1, %0", a, a, a)
#define FUS_X86_NARROWING FUS_X86_UNARY
#define FUS_X86_BINARY(name, a, b) FUS_X86(__typeof__(a), name " %2, %1, %0", a, b, b)
#define FUS_X86_FMA(kind, a, b, c) \
    FUS_X86(__typeof__(a), "vmovaps %3, %0; vfmadd231" #kind " %2, %1, %0", a, b, c)
#define FUS_X86_MASKED(name) fus_emulate_##name
#define FUS_X86_STREAM(p, v) (*(p) = (v))

typedef char fus_emulated_bytes FUS_VECTOR(64);

FUS_INLINE fus_emulated_bytes fus_emulate_loaddquqi512_mask(const void *p, fus_emulated_bytes v,
                                                            fus_u64 mask)
{
    for (int i = 0; i < 64; i++)
        if (mask >> i & 1)
            v[i] = ((const volatile char *)p)[i];
    return v;
}

FUS_INLINE void fus_emulate_storedquqi512_mask(void *p, fus_emulated_bytes v, fus_u64 mask)
{
    for (int i = 0; i < 64; i++)
        if (mask >> i & 1)
            ((volatile char *)p)[i] = v[i];
}

FUS_INLINE unsigned fus_emulate_cvtd2mask512(fus_i32v v)
{
    unsigned signs = 0;
    for (int lane = 0; lane < 16; lane++)
        signs |= (unsigned)(v[lane] < 0) << lane;
    return signs;
}

#endif
