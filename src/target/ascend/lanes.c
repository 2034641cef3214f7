#include "target/ascend/lanes.h"

#include "reference/arithmetic.h"
#include "target/ascend/range.h"

#include <math.h>

static uint64_t on_floats(ascend_op op, ascend_mode mode, float a, float b)
{
    switch (op) {
    case ASCEND_ADD:
        return ascend_bits_of(a + b);
    case ASCEND_SUB:
        return ascend_bits_of(a - b);
    case ASCEND_MUL:
        return ascend_bits_of(a * b);
    case ASCEND_DIV:
        return ascend_bits_of(a / b);
    case ASCEND_MAX:
        return ascend_bits_of(a < b ? b : a);
    case ASCEND_MIN:
        return ascend_bits_of(b < a ? b : a);
    case ASCEND_ABS:
        return ascend_bits_of(fabsf(a));
    case ASCEND_EXP:
        return ascend_bits_of(expf(a));
    case ASCEND_LOG:
        return ascend_bits_of(logf(a));
    case ASCEND_SQRT:
        return ascend_bits_of(sqrtf(a));
    default:
        return mode == ASCEND_EQUAL ? a == b : mode == ASCEND_LESS ? a < b : a <= b;
    }
}

/* The operands are extended to 64 bits. What the ISA leaves open comes out as rubbish. */
static uint64_t on_integers(ascend_op op, ascend_mode mode, bool is_signed, uint64_t a, uint64_t b)
{
    const uint64_t rubbish = UINT64_C(0x5A5A5A5A5A5A5A5A);
    const bool is_less = is_signed ? (int64_t)a < (int64_t)b : a < b;
    switch (op) {
    case ASCEND_ADD:
        return a + b;
    case ASCEND_SUB:
        return a - b;
    case ASCEND_MUL:
        return a * b;
    case ASCEND_DIV:
        if (b == 0 || (is_signed && b == UINT64_MAX))
            return rubbish;
        return is_signed ? (uint64_t)((int64_t)a / (int64_t)b) : a / b;
    case ASCEND_MAX:
        return is_less ? b : a;
    case ASCEND_MIN:
        return is_less ? a : b;
    case ASCEND_AND:
        return a & b;
    case ASCEND_OR:
        return a | b;
    case ASCEND_XOR:
        return a ^ b;
    case ASCEND_SHL:
        return b < 64 ? a << b : rubbish;
    case ASCEND_SHR:
        return b >= 64 ? rubbish : is_signed ? (uint64_t)((int64_t)a >> b) : a >> b;
    default:
        return mode == ASCEND_EQUAL ? a == b : is_less || (mode == ASCEND_AT_MOST && a == b);
    }
}

uint64_t ascend_on_lane(ascend_op op, ascend_mode mode, fus_dtype dtype, uint64_t a, uint64_t b)
{
    if (op == ASCEND_MOVE)
        return a;
    if (dtype == FUS_F32)
        return on_floats(op, mode, ascend_float_of(a), ascend_float_of(b));
    return on_integers(op, mode, fus_is(dtype, FUS_SIGNED),
                       fus_extend_integer(dtype, fus_wrap_integer(dtype, a)),
                       fus_extend_integer(dtype, fus_wrap_integer(dtype, b)));
}

static uint64_t float_to_integer(fus_dtype to, ascend_mode rounding, double x)
{
    x = rounding == ASCEND_DOWNWARD      ? floor(x)
        : rounding == ASCEND_UPWARD      ? ceil(x)
        : rounding == ASCEND_TOWARD_ZERO ? trunc(x)
                                         : rint(x);
    const ascend_range limits = ascend_range_of_dtype(to);
    x = fmin(fmax(x, limits.low), limits.high);
    return x >= 0x1p63 ? INT64_MAX : (uint64_t)(int64_t)x;
}

uint64_t ascend_convert_lane(fus_dtype from, fus_dtype to, ascend_mode rounding, uint64_t x)
{
    if (fus_is(from, FUS_FLOAT)) {
        double value = fus_decode_float(from, x);
        return fus_is(to, FUS_FLOAT) ? fus_encode_float(to, value)
                                     : float_to_integer(to, rounding, value);
    }
    const int64_t value = (int64_t)fus_extend_integer(from, x);
    if (fus_is(to, FUS_FLOAT))
        return fus_encode_float(to, (float)value);
    return from == FUS_I64 ? (uint64_t)value : float_to_integer(to, rounding, (double)value);
}
