#include "target/ascend/integers.h"

#include "reference/arithmetic.h"

#include <math.h>

static int bits_in(fus_dtype dtype)
{
    return 8 * (int)fus_dtype_size(dtype);
}

static ascend_id convert(ascend_body *body, ascend_id x, fus_dtype dtype)
{
    return ascend_convert(body, x, dtype, ASCEND_TO_NEAREST);
}

/* Forms */

fus_dtype ascend_stored_type(fus_dtype dtype)
{
    if (fus_carrier(dtype) == FUS_F32 && !fus_is_float8(dtype))
        return dtype;
    return dtype == FUS_I8 || bits_in(dtype) > 8 ? fus_dtype_of(FUS_SIGNED, fus_dtype_size(dtype))
                                                 : FUS_U8;
}

static ascend_id low_bits(ascend_body *body, ascend_id x, int count)
{
    return ascend_with(body, x, ASCEND_AND, ldexp(1, count) - 1);
}

/* The int32 that has the value of x's low bits, read as a narrower `dtype`. */
static ascend_id wrap(ascend_body *body, ascend_id x, fus_dtype dtype)
{
    int spare = 32 - bits_in(dtype);
    if (!fus_is(dtype, FUS_SIGNED))
        return low_bits(body, x, bits_in(dtype));
    return ascend_with(body, ascend_with(body, x, ASCEND_SHL, spare), ASCEND_SHR, spare);
}

static ascend_id hold_constant(ascend_body *body, uint64_t bits, fus_dtype dtype)
{
    if (dtype == FUS_BOOL)
        return ascend_real(body, bits != 0);
    return ascend_constant(body, FUS_I32, (uint32_t)fus_extend_integer(dtype, bits));
}

ascend_id ascend_hold(ascend_body *body, ascend_id stored, fus_dtype dtype, ascend_range range)
{
    const ascend_value value = *ascend_at(body, stored);
    if (fus_is(dtype, FUS_FLOAT) || bits_in(dtype) == 32 ||
        (bits_in(dtype) == 64 && !ascend_is_within(range, FUS_I32)))
        return stored;
    if (value.kind == ASCEND_IS_CONSTANT)
        return hold_constant(body, value.bits, dtype);
    if (bits_in(dtype) == 64)
        return value.op == ASCEND_CONVERT && ascend_type_of(body, value.args[0]) == FUS_I32
                   ? value.args[0]
                   : convert(body, stored, FUS_I32);

    /* Narrow integers convert only to floats. */
    ascend_id exact = convert(body, stored, bits_in(dtype) == 8 ? FUS_F16 : FUS_F32);
    if (dtype == FUS_BOOL)
        return ascend_with(body, convert(body, exact, FUS_F32), ASCEND_MIN, 1);
    ascend_id wide = convert(body, exact, FUS_I32);
    return dtype == FUS_U16 ? wrap(body, wide, dtype) : wide;
}

ascend_id ascend_put_away(ascend_body *body, ascend_id held, fus_dtype dtype)
{
    const fus_dtype stored = ascend_stored_type(dtype);
    if (ascend_type_of(body, held) == stored || bits_in(dtype) == 64)
        return convert(body, held, stored);
    if (bits_in(dtype) == 16)
        return convert(body, wrap(body, held, stored), stored);
    ascend_id byte = dtype == FUS_BOOL ? held : convert(body, low_bits(body, held, 8), FUS_F32);
    return ascend_alias(body, convert(body, convert(body, byte, FUS_F16), FUS_U8), stored);
}

/* Casts */

static ascend_id zero_for_nan(ascend_body *body, ascend_id x)
{
    return ascend_choose(body, ascend_compare(body, x, ASCEND_EQUAL, x), x, ascend_real(body, 0));
}

/* The low 32 bits of what a cast to int64 gives. The instruction alone would saturate. */
static ascend_id float_to_word(ascend_body *body, ascend_id x, ascend_range range)
{
    x = zero_for_nan(body, x);
    if (ascend_is_within(range, FUS_I32))
        return ascend_convert(body, x, FUS_I32, ASCEND_TOWARD_ZERO);

    ascend_id size = ascend_with(body, ascend_unary(body, ASCEND_ABS, x), ASCEND_MIN, 0x1p62);
    ascend_id wraps = ascend_convert(body, ascend_with(body, size, ASCEND_MUL, 0x1p-32), FUS_I32,
                                     ASCEND_TO_NEAREST);
    ascend_id rest =
        ascend_binary(body, ASCEND_SUB, size,
                      ascend_with(body, convert(body, wraps, FUS_F32), ASCEND_MUL, 0x1p32));
    ascend_id word = ascend_convert(body, rest, FUS_I32, ASCEND_TOWARD_ZERO);
    word = ascend_choose(body, ascend_compare_with(body, rest, ASCEND_LESS, 0x1p31), word,
                         ascend_like(body, word, INT32_MIN));
    word = ascend_choose(body, ascend_compare_with(body, x, ASCEND_LESS, 0),
                         ascend_with(body, word, ASCEND_MUL, -1), word);
    return ascend_choose(body, ascend_compare_with(body, x, ASCEND_LESS, 0x1p63), word,
                         ascend_like(body, word, -1));
}

/* Each half is exact, so only their sum rounds. */
static ascend_id unsigned_to_float(ascend_body *body, ascend_id x)
{
    ascend_id high = low_bits(body, ascend_with(body, x, ASCEND_SHR, 16), 16);
    return ascend_binary(body, ASCEND_ADD,
                         ascend_with(body, convert(body, high, FUS_F32), ASCEND_MUL, 0x1p16),
                         convert(body, low_bits(body, x, 16), FUS_F32));
}

static ascend_id cast_integer(ascend_body *body, ascend_id x, fus_dtype from, fus_dtype to,
                              ascend_range range)
{
    /* Whether the held value, read as signed, is the value. */
    bool reads_right = fus_is(from, FUS_SIGNED) || ascend_is_within(range, FUS_I32);
    if (to == FUS_F32 && !reads_right)
        return from == FUS_U32 ? unsigned_to_float(body, x) : ascend_lack(body, to);
    if (to == FUS_F32)
        return convert(body, x, to);
    if (bits_in(to) < 64) {
        x = convert(body, x, FUS_I32);
        return bits_in(to) == 32 || ascend_is_within(range, to) ? x : wrap(body, x, to);
    }
    if (ascend_is_within(range, FUS_I32) && ascend_is_within(range, to))
        return x;
    x = convert(body, x, FUS_I64);
    if (reads_right || bits_in(from) == 64)
        return x;
    x = ascend_alias(body, ascend_with(body, x, ASCEND_SHL, 32), FUS_U64);
    return ascend_alias(body, ascend_with(body, x, ASCEND_SHR, 32), FUS_I64);
}

/* The byte is the exponent field of a float32, except at its two ends. */
static ascend_id decode_e8m0(ascend_body *body, ascend_id byte)
{
    const ascend_id field = ascend_hold(body, byte, FUS_U8, ascend_range_of_dtype(FUS_U8));
    const ascend_id bits =
        ascend_with(body, ascend_with(body, field, ASCEND_SHL, 23), ASCEND_MAX, 0x1p22);
    return ascend_choose(body, ascend_compare_with(body, field, ASCEND_EQUAL, UINT8_MAX),
                         ascend_real(body, NAN), ascend_alias(body, bits, FUS_F32));
}

/* An 8-bit float is held as a byte, and has its own type only as it is converted. */
static ascend_id cast_float(ascend_body *body, ascend_id x, fus_dtype from, fus_dtype to)
{
    if (from == FUS_F8E8M0)
        return decode_e8m0(body, x);
    x = ascend_convert(body, ascend_alias(body, x, from), to,
                       to == FUS_HIF8 ? ASCEND_TIES_AWAY : ASCEND_TO_NEAREST);
    return ascend_alias(body, x, ascend_stored_type(to));
}

ascend_id ascend_cast(ascend_body *body, ascend_id x, fus_dtype from, fus_dtype to,
                      ascend_range range)
{
    if (from == FUS_F64 || to == FUS_F64 || (from == FUS_F32 && to == FUS_U64))
        return ascend_lack(body, ascend_stored_type(to));
    if (!fus_is(from, FUS_FLOAT))
        return cast_integer(body, x, from, to, range);
    if (fus_is(to, FUS_FLOAT))
        return cast_float(body, x, from, to);
    if (to == FUS_I64)
        return ascend_convert(body, zero_for_nan(body, x), to, ASCEND_TOWARD_ZERO);
    return float_to_word(body, x, range);
}

/* Arithmetic */

/* Turns the order of unsigned integers into that of signed ones, and back. */
static ascend_id in_signed_order(ascend_body *body, ascend_id x, fus_dtype dtype)
{
    const fus_dtype held = ascend_type_of(body, x);
    if (fus_is(dtype, FUS_SIGNED) || bits_in(held) < bits_in(dtype))
        return x;
    return ascend_binary(body, ASCEND_ADD, x,
                         ascend_constant(body, held, UINT64_C(1) << (bits_in(held) - 1)));
}

static ascend_id as_unsigned(ascend_body *body, ascend_op op, fus_dtype dtype, ascend_id a,
                             ascend_id b)
{
    const fus_dtype held = ascend_type_of(body, a);
    if (fus_is(dtype, FUS_SIGNED))
        return ascend_binary(body, op, a, b);
    a = ascend_alias(body, a, dtype);
    return ascend_alias(body, ascend_binary(body, op, a, ascend_alias(body, b, dtype)), held);
}

static ascend_id shift(ascend_body *body, ascend_op op, fus_dtype dtype, ascend_id x,
                       ascend_id count)
{
    const fus_dtype as = op == ASCEND_SHL ? ascend_type_of(body, x) : dtype;
    const int last = bits_in(dtype) - 1;
    if (ascend_at(body, count)->kind == ASCEND_IS_CONSTANT &&
        ascend_at(body, count)->bits <= (uint64_t)last)
        return as_unsigned(body, op, as, x, count);
    ascend_id safe = ascend_with(body, ascend_with(body, count, ASCEND_MAX, 0), ASCEND_MIN, last);
    ascend_id emptied = op == ASCEND_SHR && fus_is(dtype, FUS_SIGNED)
                            ? ascend_with(body, x, ASCEND_SHR, last)
                            : ascend_like(body, x, 0);
    return ascend_choose(body, ascend_compare(body, safe, ASCEND_EQUAL, count),
                         as_unsigned(body, op, as, x, safe), emptied);
}

/* The instruction never sees a divisor of 0 or -1, whose results are the device's own. */
static ascend_id divide(ascend_body *body, fus_op op, fus_dtype dtype, ascend_id a, ascend_id b)
{
    const ascend_id one = ascend_like(body, a, 1);
    ascend_id by_zero = ascend_compare_with(body, b, ASCEND_EQUAL, 0);
    ascend_id negates = fus_is(dtype, FUS_SIGNED) ? ascend_compare_with(body, b, ASCEND_EQUAL, -1)
                                                  : ascend_real(body, 0);
    ascend_id divisor = ascend_choose(body, by_zero, one, ascend_choose(body, negates, one, b));
    ascend_id result = ascend_choose(body, negates, ascend_with(body, a, ASCEND_MUL, -1),
                                     as_unsigned(body, ASCEND_DIV, dtype, a, divisor));
    if (op == FUS_OP_REM)
        result = ascend_binary(body, ASCEND_SUB, a, ascend_binary(body, ASCEND_MUL, result, b));
    return ascend_choose(body, by_zero, ascend_like(body, a, -1), result);
}

static ascend_id logic(ascend_body *body, fus_op op, ascend_id a, ascend_id b)
{
    const ascend_id yes = ascend_real(body, 1), no = ascend_real(body, 0);
    switch (op) {
    case FUS_OP_NOT:
        return ascend_choose(body, a, no, yes);
    case FUS_OP_AND:
        return ascend_binary(body, ASCEND_MUL, a, b);
    case FUS_OP_OR:
        return ascend_binary(body, ASCEND_MAX, a, b);
    default:
        return ascend_choose(body, ascend_compare(body, a, ASCEND_EQUAL, b), no, yes);
    }
}

static const ascend_op instructions[FUS_OP_COUNT] = {
    [FUS_OP_ADD] = ASCEND_ADD, [FUS_OP_SUB] = ASCEND_SUB, [FUS_OP_MUL] = ASCEND_MUL,
    [FUS_OP_AND] = ASCEND_AND, [FUS_OP_OR] = ASCEND_OR,   [FUS_OP_XOR] = ASCEND_XOR,
    [FUS_OP_MAX] = ASCEND_MAX, [FUS_OP_MIN] = ASCEND_MIN, [FUS_OP_SHL] = ASCEND_SHL,
    [FUS_OP_SHR] = ASCEND_SHR};

ascend_id ascend_integer_primitive(ascend_body *body, fus_op op, fus_dtype dtype, ascend_id a,
                                   ascend_id b)
{
    if (dtype == FUS_BOOL)
        return logic(body, op, a, b);
    switch (op) {
    case FUS_OP_NEG:
        return ascend_with(body, a, ASCEND_MUL, -1);
    case FUS_OP_ABS:
        return ascend_binary(body, ASCEND_MAX, a, ascend_with(body, a, ASCEND_MUL, -1));
    case FUS_OP_NOT:
        return ascend_binary(body, ASCEND_SUB, ascend_like(body, a, -1), a);
    case FUS_OP_EQ:
        return ascend_compare(body, a, ASCEND_EQUAL, b);
    case FUS_OP_LT:
    case FUS_OP_LE:
        a = in_signed_order(body, a, dtype);
        return ascend_compare(body, a, op == FUS_OP_LT ? ASCEND_LESS : ASCEND_AT_MOST,
                              in_signed_order(body, b, dtype));
    case FUS_OP_MAX:
    case FUS_OP_MIN:
        a = in_signed_order(body, a, dtype);
        return in_signed_order(
            body, ascend_binary(body, instructions[op], a, in_signed_order(body, b, dtype)), dtype);
    case FUS_OP_SHL:
    case FUS_OP_SHR:
        return shift(body, instructions[op], dtype, a, b);
    case FUS_OP_DIV:
    case FUS_OP_REM:
        return divide(body, op, dtype, a, b);
    default:
        return instructions[op] ? ascend_binary(body, instructions[op], a, b)
                                : ascend_lack(body, ascend_type_of(body, a));
    }
}

ascend_id ascend_reduce_integers(ascend_body *body, fus_op combiner, fus_dtype dtype, ascend_id x)
{
    if (dtype == FUS_BOOL && combiner == FUS_OP_XOR) {
        ascend_id count = ascend_reduce(body, ASCEND_ADD, convert(body, x, FUS_I32));
        return convert(body, low_bits(body, count, 1), FUS_F32);
    }
    if (dtype == FUS_BOOL)
        return ascend_reduce(body, combiner == FUS_OP_OR ? ASCEND_MAX : ASCEND_MIN, x);
    if (combiner != FUS_OP_MAX && combiner != FUS_OP_MIN)
        return ascend_reduce(body, instructions[combiner], x);
    return in_signed_order(
        body, ascend_reduce(body, instructions[combiner], in_signed_order(body, x, dtype)), dtype);
}
