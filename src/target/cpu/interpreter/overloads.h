/* The function that kernels/ has for each primitive of ir/op.h, on each dtype that it takes. A row
 * is X(primitive, function without its fus_, result, last operand, its arguments). */
#pragma once

/* clang-format off */
#define FUS_BITWISE_COMBINERS(X, T) \
    X(AND, and_##T, T, T, a, b) X(OR, or_##T, T, T, a, b) X(XOR, xor_##T, T, T, a, b)
#define FUS_NUMERIC_COMBINERS(X, T) \
    X(ADD, add_##T, T, T, a, b) X(MUL, mul_##T, T, T, a, b) \
    X(MAX, max_##T, T, T, a, b) X(MIN, min_##T, T, T, a, b)
#define FUS_INTEGER_COMBINERS(X, T) FUS_BITWISE_COMBINERS(X, T) FUS_NUMERIC_COMBINERS(X, T)

#define FUS_OF_NUMBERS(X, T) \
    X(NEG, neg_##T, T, T, a) X(SUB, sub_##T, T, T, a, b) \
    X(DIV, div_##T, T, T, a, b) X(REM, rem_##T, T, T, math, a, b) \
    X(EQ, eq_##T, bool, T, a, b) X(LT, lt_##T, bool, T, a, b) X(LE, le_##T, bool, T, a, b)
#define FUS_OF_INTEGERS(X, T) \
    FUS_OF_NUMBERS(X, T) X(NOT, not_##T, T, T, a) \
    X(SHL, shl_##T, T, T, a, b) X(SHR, shr_##T, T, T, a, b) X(PAIR, pair_##T, T, T, a, b)
#define FUS_OF_UNSIGNED(X, T) FUS_OF_INTEGERS(X, T) X(IPOW, ipow_##T, T, T, math, a, b)
#define FUS_OF_SIGNED(X, T) FUS_OF_INTEGERS(X, T) X(ABS, abs_##T, T, T, a)
#define FUS_MATH(X, T, OP, name) X(OP, name##_##T, T, T, math, a)
#define FUS_OF_FLOATS(X, T) \
    FUS_OF_NUMBERS(X, T) X(ABS, abs_##T, T, T, a) X(SQRT, sqrt_##T, T, T, a) \
    X(FLOOR, floor_##T, T, T, a) X(CEIL, ceil_##T, T, T, a) X(TRUNC, trunc_##T, T, T, a) \
    X(RINT, rint_##T, T, T, a) X(FMA, fma_##T, T, T, a, b, c) \
    FUS_MATH(X, T, EXP, exp) FUS_MATH(X, T, LOG, log) FUS_MATH(X, T, TANH, tanh) \
    FUS_MATH(X, T, ERF, erf) FUS_MATH(X, T, SIGMOID, sigmoid) \
    FUS_MATH(X, T, SIN, sin) FUS_MATH(X, T, COS, cos) FUS_MATH(X, T, TAN, tan) \
    FUS_MATH(X, T, ASIN, asin) FUS_MATH(X, T, ACOS, acos) FUS_MATH(X, T, ATAN, atan) \
    FUS_MATH(X, T, SINH, sinh) FUS_MATH(X, T, COSH, cosh) FUS_MATH(X, T, ASINH, asinh) \
    FUS_MATH(X, T, ACOSH, acosh) FUS_MATH(X, T, ATANH, atanh) FUS_MATH(X, T, EXP2, exp2) \
    FUS_MATH(X, T, EXPM1, expm1) FUS_MATH(X, T, LOG2, log2) FUS_MATH(X, T, LOG10, log10) \
    FUS_MATH(X, T, LOG1P, log1p) FUS_MATH(X, T, CBRT, cbrt) FUS_MATH(X, T, ERFC, erfc) \
    FUS_MATH(X, T, ERFINV, erfinv) FUS_MATH(X, T, LGAMMA, lgamma) FUS_MATH(X, T, I0, i0) \
    X(POW, pow_##T, T, T, math, a, b) X(ATAN2, atan2_##T, T, T, math, a, b) \
    X(HYPOT, hypot_##T, T, T, math, a, b) X(LDEXP, ldexp_##T, T, T, math, a, b)
#define FUS_SELECTS(X, S, T) \
    X(SELECT, select_##S, S, S, condition, b, c) X(SELECT, select_##T, T, T, condition, b, c)
#define FUS_CASTS(X, S, T) X(CAST, cast_##S##_##T, S, T, a) X(CAST, cast_##T##_##S, T, S, a)
#define FUS_BITCASTS(X, S, T) \
    X(BITCAST, bitcast_##S##_##T, S, T, a) X(BITCAST, bitcast_##T##_##S, T, S, a)

/* Those of the primitives that may combine. */
#define FUS_COMBINER_OVERLOADS(X) \
    FUS_BITWISE_COMBINERS(X, bool) FUS_INTEGER_COMBINERS(X, i32) FUS_INTEGER_COMBINERS(X, i64) \
    FUS_INTEGER_COMBINERS(X, u32) FUS_INTEGER_COMBINERS(X, u64) \
    FUS_NUMERIC_COMBINERS(X, f32) FUS_NUMERIC_COMBINERS(X, f64)

#define FUS_OVERLOADS(X) \
    FUS_COMBINER_OVERLOADS(X) \
    X(NOT, not_bool, bool, bool, a) X(SELECT, select_bool, bool, bool, condition, b, c) \
    FUS_OF_SIGNED(X, i32) FUS_OF_SIGNED(X, i64) FUS_OF_UNSIGNED(X, u32) FUS_OF_UNSIGNED(X, u64) \
    FUS_OF_FLOATS(X, f32) FUS_OF_FLOATS(X, f64) \
    FUS_SELECTS(X, i8, u8) FUS_SELECTS(X, i16, u16) FUS_SELECTS(X, i32, u32) \
    FUS_SELECTS(X, i64, u64) FUS_SELECTS(X, f16, bf16) FUS_SELECTS(X, f32, f64) \
    FUS_CASTS(X, i8, i32) FUS_CASTS(X, i16, i32) FUS_CASTS(X, u8, u32) FUS_CASTS(X, u16, u32) \
    FUS_CASTS(X, f16, f32) FUS_CASTS(X, bf16, f32) \
    FUS_CASTS(X, i32, u32) FUS_CASTS(X, i32, i64) FUS_CASTS(X, i32, u64) FUS_CASTS(X, i32, f32) \
    FUS_CASTS(X, i32, f64) FUS_CASTS(X, u32, i64) FUS_CASTS(X, u32, u64) FUS_CASTS(X, u32, f32) \
    FUS_CASTS(X, u32, f64) FUS_CASTS(X, i64, u64) FUS_CASTS(X, i64, f32) FUS_CASTS(X, i64, f64) \
    FUS_CASTS(X, u64, f32) FUS_CASTS(X, u64, f64) FUS_CASTS(X, f32, f64) \
    FUS_BITCASTS(X, i8, u8) FUS_BITCASTS(X, i16, u16) FUS_BITCASTS(X, i16, f16) \
    FUS_BITCASTS(X, i16, bf16) FUS_BITCASTS(X, u16, f16) FUS_BITCASTS(X, u16, bf16) \
    FUS_BITCASTS(X, f16, bf16) FUS_BITCASTS(X, i32, u32) FUS_BITCASTS(X, i32, f32) \
    FUS_BITCASTS(X, u32, f32) FUS_BITCASTS(X, i64, u64) FUS_BITCASTS(X, i64, f64) \
    FUS_BITCASTS(X, u64, f64)

/* Their vectors are those of u8. */
#define FUS_FLOAT8_OVERLOADS(X) \
    FUS_CASTS(X, e4m3, f32) FUS_CASTS(X, e5m2, f32) FUS_CASTS(X, e8m0, f32) FUS_CASTS(X, hif8, f32)
/* clang-format on */
