/* What all routines share: addressing, and the way that one body serves many cases. */
#pragma once

#include "target/cpu/kernels/tile.h"

#include <stddef.h>

/* A function that is written once and called with constants, such as a dtype or the size of a
 * block. Each caller gets a copy in which they are folded. */
#define FUS_TEMPLATE static inline __attribute__((always_inline))
/* FUS_UNROLLED goes before a loop over registers. Emulated or sanitized, each copy of a body is
 * slow to compile, so no loop is unrolled, and a large template exists only once. */
#if defined(FUS_EMULATE) || defined(FUS_SANITIZED)
#define FUS_LARGE_TEMPLATE static __attribute__((noinline, unused))
#define FUS_UNROLLED
#define FUS_FOUR_AT_A_TIME
#elif defined(__clang__)
#define FUS_LARGE_TEMPLATE FUS_TEMPLATE
#define FUS_UNROLLED _Pragma("clang loop unroll(full)")
#define FUS_FOUR_AT_A_TIME _Pragma("unroll 4")
#else
#define FUS_LARGE_TEMPLATE FUS_TEMPLATE
#define FUS_UNROLLED _Pragma("GCC unroll 32")
#define FUS_FOUR_AT_A_TIME _Pragma("GCC unroll 4")
#endif

/* Makes the compiler forget how a pointer came about. It would otherwise keep, and spill, one
 * variable for each address that derives from it. */
#define FUS_OPAQUE(pointer) __asm__ volatile("" : "+r"(pointer))

FUS_TEMPLATE void *fus_element(const fus_operand *operand, fus_index r, fus_index c, size_t bytes)
{
    fus_index offset = operand->origin + r * operand->row + c * operand->column;
    return (char *)operand->data + offset * (fus_index)bytes;
}

/* The part of an operand that begins at (r, c). */
FUS_TEMPLATE fus_operand fus_operand_from(const fus_operand *operand, fus_index r, fus_index c)
{
    fus_operand part = *operand;
    part.origin += r * operand->row + c * operand->column;
    return part;
}
