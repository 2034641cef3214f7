/* Element types.
 *
 * Arithmetic exists only on the carriers: bool and the 32-bit and 64-bit types. A narrower type is
 * storage: it can be moved, selected, and cast to and from its carrier. The graph builder spells
 * narrow arithmetic as widen, compute, narrow, so each operator rounds or wraps to its own type
 * and no back end has to know.
 */
#pragma once

#include <fusile/fusile.h>
#include <stdbool.h>

/* Bits, so that a set of kinds is a mask. */
typedef enum {
    FUS_BOOLEAN = 1,
    FUS_SIGNED = 2,
    FUS_UNSIGNED = 4,
    FUS_FLOAT = 8,
    FUS_COMPLEX = 16, /* Never in a graph, which has an axis of pairs in its place. */
    FUS_CODED = 32,   /* Nor is this, whose values a graph has instead: see program/held.h. */
    FUS_INTEGER = FUS_SIGNED | FUS_UNSIGNED,
    FUS_NUMBER = FUS_INTEGER | FUS_FLOAT,
    FUS_ANY_KIND = FUS_NUMBER | FUS_BOOLEAN,
} fus_kind;

/* clang-format off */
#define FUS_DTYPES(X) /* id, tag in dumps and kernels, name, kind, bytes, carrier */ \
    X(BOOL, bool, "bool",     FUS_BOOLEAN,  1, BOOL) \
    X(I8,   i8,   "int8",     FUS_SIGNED,   1, I32)  \
    X(I16,  i16,  "int16",    FUS_SIGNED,   2, I32)  \
    X(I32,  i32,  "int32",    FUS_SIGNED,   4, I32)  \
    X(I64,  i64,  "int64",    FUS_SIGNED,   8, I64)  \
    X(U8,   u8,   "uint8",    FUS_UNSIGNED, 1, U32)  \
    X(U16,  u16,  "uint16",   FUS_UNSIGNED, 2, U32)  \
    X(U32,  u32,  "uint32",   FUS_UNSIGNED, 4, U32)  \
    X(U64,  u64,  "uint64",   FUS_UNSIGNED, 8, U64)  \
    X(F16,  f16,  "float16",  FUS_FLOAT,    2, F32)  \
    X(BF16, bf16, "bfloat16", FUS_FLOAT,    2, F32)  \
    X(F32,  f32,  "float32",  FUS_FLOAT,    4, F32)  \
    X(F64,  f64,  "float64",  FUS_FLOAT,    8, F64)  \
    X(C64,  c64,  "complex64", FUS_COMPLEX, 8, F32)  \
    X(C128, c128, "complex128", FUS_COMPLEX, 16, F64) \
    X(F8E4M3FN, e4m3, "float8_e4m3fn",  FUS_FLOAT, 1, F32) \
    X(F8E5M2,   e5m2, "float8_e5m2",    FUS_FLOAT, 1, F32) \
    X(F8E8M0,   e8m0, "float8_e8m0fnu", FUS_FLOAT, 1, F32) \
    X(HIF8,     hif8, "hifloat8",       FUS_FLOAT, 1, F32) \
    X(I2, i2, "int2",  FUS_CODED, 1, I8) \
    X(I4, i4, "int4",  FUS_CODED, 1, I8) \
    X(U2, u2, "uint2", FUS_CODED, 1, U8) \
    X(U4, u4, "uint4", FUS_CODED, 1, U8) \
    X(F4E2M1,     e2m1,   "float4_e2m1fn",   FUS_CODED, 1, F32) \
    X(F6E2M3,     e2m3,   "float6_e2m3fn",   FUS_CODED, 1, F32) \
    X(F6E3M2,     e3m2,   "float6_e3m2fn",   FUS_CODED, 1, F32) \
    X(F8E4M3FNUZ, e4m3uz, "float8_e4m3fnuz", FUS_CODED, 1, F32) \
    X(F8E5M2FNUZ, e5m2uz, "float8_e5m2fnuz", FUS_CODED, 1, F32)
/* clang-format on */

/* The first dtype above of this kind and width, or FUS_NO_DTYPE. */
fus_dtype fus_dtype_of(fus_kind kind, size_t bytes);

/* These take a dtype for which fus_dtype_name is not NULL. */
const char *fus_dtype_tag(fus_dtype dtype);
fus_kind fus_dtype_kind(fus_dtype dtype);
fus_dtype fus_carrier(fus_dtype dtype);
int fus_dtype_bits(fus_dtype dtype);

static inline bool fus_is(fus_dtype dtype, unsigned kinds)
{
    return fus_dtype_kind(dtype) & kinds;
}

static inline bool fus_is_float8(fus_dtype dtype)
{
    return fus_is(dtype, FUS_FLOAT) && fus_dtype_size(dtype) == 1;
}

typedef struct {
    int fraction_bits;   /* HiFloat8 has so many only from 2^-3 to 2^4. */
    int lowest_exponent; /* Below this power of two, values are evenly spaced. */
    double largest;
    bool has_infinity;
} fus_float_format;

/* These take a float, which may be coded. */
const fus_float_format *fus_format_of(fus_dtype dtype);

static inline double fus_largest_float(fus_dtype dtype)
{
    return fus_format_of(dtype)->largest;
}
