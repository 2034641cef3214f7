#include "reference/arithmetic.h"

#include "base/special.h"

#include <math.h>

static int width_of(fus_dtype dtype)
{
    return 8 * (int)fus_dtype_size(dtype);
}

bool fus_encodes_nan(fus_dtype dtype, uint64_t bits)
{
    return fus_is(dtype, FUS_FLOAT) && isnan(fus_decode_float(dtype, bits));
}

static uint64_t sign_bit(fus_dtype dtype)
{
    return UINT64_C(1) << (width_of(dtype) - 1);
}

uint64_t fus_extend_integer(fus_dtype dtype, uint64_t bits)
{
    return fus_is(dtype, FUS_SIGNED) ? (bits ^ sign_bit(dtype)) - sign_bit(dtype) : bits;
}

uint64_t fus_wrap_integer(fus_dtype dtype, uint64_t value)
{
    return value & (dtype == FUS_BOOL ? 1 : UINT64_MAX >> (64 - width_of(dtype)));
}

static uint64_t truncate_float(double value, fus_dtype to)
{
    if (isnan(value))
        return 0;
    if (to == FUS_U64)
        return value <= 0 ? 0 : value >= 0x1p64 ? UINT64_MAX : (uint64_t)value;
    return (uint64_t)(value <= -0x1p63 ? INT64_MIN : value >= 0x1p63 ? INT64_MAX : (int64_t)value);
}

static uint64_t cast(fus_dtype from, fus_dtype to, uint64_t bits)
{
    if (fus_is(from, FUS_FLOAT)) {
        double value = fus_decode_float(from, bits);
        return fus_is(to, FUS_FLOAT) ? fus_encode_float(to, value)
                                     : fus_wrap_integer(to, truncate_float(value, to));
    }
    uint64_t value = fus_extend_integer(from, bits);
    bool is_signed = fus_is(from, FUS_SIGNED);
    if (to == FUS_F32) /* Directly: by way of double it would round twice. */
        return fus_encode_float(to, is_signed ? (float)(int64_t)value : (float)value);
    if (to == FUS_F64)
        return fus_encode_float(to, is_signed ? (double)(int64_t)value : (double)value);
    return fus_wrap_integer(to, value);
}

/* A double has more than twice the digits of an f32, so its sum, product, quotient or root rounds
 * to the right f32. */
static double apply_to_reals(fus_op op, double a, double b)
{
    /* clang-format off */
    switch (op) {
    case FUS_OP_SQRT:    return sqrt(a);
    case FUS_OP_FLOOR:   return floor(a);
    case FUS_OP_CEIL:    return ceil(a);
    case FUS_OP_TRUNC:   return trunc(a);
    case FUS_OP_RINT:    return rint(a);
    case FUS_OP_EXP:     return exp(a);
    case FUS_OP_LOG:     return log(a);
    case FUS_OP_TANH:    return tanh(a);
    case FUS_OP_ERF:     return erf(a);
    case FUS_OP_SIGMOID: return (double)(1 / (1 + expl(-a)));
    case FUS_OP_SIN:     return sin(a);
    case FUS_OP_COS:     return cos(a);
    case FUS_OP_TAN:     return tan(a);
    case FUS_OP_ASIN:    return asin(a);
    case FUS_OP_ACOS:    return acos(a);
    case FUS_OP_ATAN:    return atan(a);
    case FUS_OP_SINH:    return sinh(a);
    case FUS_OP_COSH:    return cosh(a);
    case FUS_OP_ASINH:   return asinh(a);
    case FUS_OP_ACOSH:   return acosh(a);
    case FUS_OP_ATANH:   return atanh(a);
    case FUS_OP_EXP2:    return exp2(a);
    case FUS_OP_EXPM1:   return expm1(a);
    case FUS_OP_LOG2:    return log2(a);
    case FUS_OP_LOG10:   return log10(a);
    case FUS_OP_LOG1P:   return log1p(a);
    case FUS_OP_CBRT:    return fus_cube_root(a);
    case FUS_OP_ERFC:    return fus_erf_complement(a);
    case FUS_OP_ERFINV:  return fus_erf_inverse(a);
    case FUS_OP_LGAMMA:  return fus_log_gamma(a);
    case FUS_OP_I0:      return fus_bessel_i0(a);
    case FUS_OP_ATAN2:   return atan2(a, b);
    case FUS_OP_HYPOT:   return hypot(a, b);
    case FUS_OP_LDEXP:   return fus_scale_by_power_of_two(a, b);
    case FUS_OP_ADD:     return a + b;
    case FUS_OP_SUB:     return a - b;
    case FUS_OP_MUL:     return a * b;
    case FUS_OP_DIV:     return a / b;
    case FUS_OP_REM:     return fmod(a, b);
    case FUS_OP_POW:     return pow(a, b);
    case FUS_OP_MAX:     return isnan(a) || a > b || (a == b && signbit(b)) ? a : b;
    case FUS_OP_MIN:     return isnan(a) || a < b || (a == b && signbit(a)) ? a : b;
    default:             return NAN;
    }
    /* clang-format on */
}

static uint64_t apply_to_floats(fus_op op, fus_dtype dtype, const uint64_t operands[3])
{
    double a = fus_decode_float(dtype, operands[0]), b = fus_decode_float(dtype, operands[1]);
    switch (op) {
    case FUS_OP_NEG:
        return operands[0] ^ sign_bit(dtype);
    case FUS_OP_ABS:
        return operands[0] & ~sign_bit(dtype);
    case FUS_OP_EQ:
        return a == b;
    case FUS_OP_LT:
        return a < b;
    case FUS_OP_LE:
        return a <= b;
    case FUS_OP_FMA: {
        double c = fus_decode_float(dtype, operands[2]);
        return fus_encode_float(dtype, dtype == FUS_F32 ? fmaf((float)a, (float)b, (float)c)
                                                        : fma(a, b, c));
    }
    default:
        return fus_encode_float(dtype, apply_to_reals(op, a, b));
    }
}

static uint64_t divide(fus_op op, bool is_signed, uint64_t a, uint64_t b)
{
    if (b == 0)
        return UINT64_MAX;
    if (!is_signed)
        return op == FUS_OP_DIV ? a / b : a % b;
    if ((int64_t)b == -1)
        return op == FUS_OP_DIV ? -a : 0;
    return (uint64_t)(op == FUS_OP_DIV ? (int64_t)a / (int64_t)b : (int64_t)a % (int64_t)b);
}

/* The operands are extended to 64 bits, so a count from their own width up shifts all of them out.
 * The caller wraps the result. */
static uint64_t apply_to_integers(fus_op op, fus_dtype dtype, uint64_t a, uint64_t b)
{
    bool is_signed = fus_is(dtype, FUS_SIGNED);
    uint64_t half = UINT64_C(1) << 4 * fus_dtype_size(dtype);
    bool is_less = is_signed ? (int64_t)a < (int64_t)b : a < b;
    uint64_t signs = is_signed && (int64_t)a < 0 ? UINT64_MAX : 0;
    /* clang-format off */
    switch (op) {
    case FUS_OP_NEG: return -a;
    case FUS_OP_ABS: return signs ? -a : a;
    case FUS_OP_NOT: return ~a;
    case FUS_OP_ADD: return a + b;
    case FUS_OP_SUB: return a - b;
    case FUS_OP_MUL: return a * b;
    case FUS_OP_DIV:
    case FUS_OP_REM: return divide(op, is_signed, a, b);
    case FUS_OP_IPOW: return fus_wrapping_power(a, b);
    case FUS_OP_MAX: return is_less ? b : a;
    case FUS_OP_MIN: return is_less ? a : b;
    case FUS_OP_AND: return a & b;
    case FUS_OP_OR:  return a | b;
    case FUS_OP_XOR: return a ^ b;
    case FUS_OP_PAIR: return a % half + b * half;
    case FUS_OP_SHL: return b < 64 ? a << b : 0;
    case FUS_OP_SHR: return b < 64 ? ((a ^ signs) >> b) ^ signs : signs;
    case FUS_OP_EQ:  return a == b;
    case FUS_OP_LT:  return is_less;
    case FUS_OP_LE:  return is_less || a == b;
    default:         return 0;
    }
    /* clang-format on */
}

uint64_t fus_apply(fus_op op, fus_dtype from, fus_dtype to, const uint64_t operands[3])
{
    if (op == FUS_OP_SELECT)
        return operands[0] ? operands[1] : operands[2];
    if (op == FUS_OP_BITCAST)
        return operands[0];
    if (op == FUS_OP_CAST)
        return cast(from, to, operands[0]);
    if (fus_is(from, FUS_FLOAT))
        return apply_to_floats(op, from, operands);
    uint64_t a = fus_extend_integer(from, operands[0]), b = fus_extend_integer(from, operands[1]);
    return fus_wrap_integer(to, apply_to_integers(op, from, a, b));
}
