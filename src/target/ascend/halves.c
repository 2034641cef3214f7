#include "target/ascend/halves.h"

#include "target/ascend/integers.h"

static ascend_id on_words(ascend_body *body, fus_op op, ascend_id a, ascend_id b)
{
    return ascend_integer_primitive(body, op, FUS_U32, a, b);
}

/* The low half has no sign. */
static fus_dtype high_type(fus_dtype dtype)
{
    return fus_is(dtype, FUS_SIGNED) ? FUS_I32 : FUS_U32;
}

static ascend_id sign_of(ascend_body *body, ascend_id x)
{
    return ascend_with(body, x, ASCEND_SHR, 31);
}

ascend_halves ascend_constant_halves(ascend_body *body, uint64_t bits)
{
    return (ascend_halves){ascend_constant(body, FUS_I32, (uint32_t)bits),
                           ascend_constant(body, FUS_I32, bits >> 32)};
}

ascend_halves ascend_split(ascend_body *body, ascend_id x)
{
    const ascend_value value = *ascend_at(body, x);
    if (value.dtype == FUS_I32 && value.kind == ASCEND_IS_CONSTANT)
        return ascend_constant_halves(body, (uint64_t)(int32_t)value.bits);
    if (value.dtype == FUS_I32)
        return (ascend_halves){x, sign_of(body, x)};
    if (value.kind == ASCEND_IS_CONSTANT)
        return ascend_constant_halves(body, value.bits);
    return (ascend_halves){
        ascend_convert(body, x, FUS_I32, ASCEND_TO_NEAREST),
        ascend_add_value(body, (ascend_value){ASCEND_IS_COMPUTED, ASCEND_HIGH_WORDS,
                                              .dtype = FUS_I32, .args = {x}})};
}

ascend_id ascend_join(ascend_body *body, ascend_halves x)
{
    /* Widening gives the low half a sign, which the high one makes up for. */
    ascend_id high = on_words(body, FUS_OP_SUB, x.high, sign_of(body, x.low));
    high =
        ascend_with(body, ascend_convert(body, high, FUS_I64, ASCEND_TO_NEAREST), ASCEND_SHL, 32);
    return ascend_binary(body, ASCEND_ADD, high,
                         ascend_convert(body, x.low, FUS_I64, ASCEND_TO_NEAREST));
}

ascend_id ascend_saturate(ascend_body *body, ascend_halves x)
{
    const ascend_id end = ascend_with(body, sign_of(body, x.high), ASCEND_XOR, INT32_MAX);
    return ascend_choose(body, on_words(body, FUS_OP_EQ, x.high, sign_of(body, x.low)), x.low, end);
}

ascend_halves ascend_choose_halves(ascend_body *body, ascend_id truth, ascend_halves a,
                                   ascend_halves b)
{
    return (ascend_halves){ascend_choose(body, truth, a.low, b.low),
                           ascend_choose(body, truth, a.high, b.high)};
}

ascend_id ascend_compare_halves(ascend_body *body, fus_op op, fus_dtype dtype, ascend_halves a,
                                ascend_halves b)
{
    const ascend_id by_high = ascend_integer_primitive(body, op, high_type(dtype), a.high, b.high);
    return ascend_choose(body, on_words(body, FUS_OP_EQ, a.high, b.high),
                         on_words(body, op, a.low, b.low), by_high);
}

/* By sixteen bits, whose products and carries all fit a word. */
ascend_halves ascend_long_product(ascend_body *body, ascend_id a, ascend_id b)
{
    const ascend_id width = ascend_like(body, a, 16), mask = ascend_like(body, a, 0xFFFF);
    const ascend_id a0 = on_words(body, FUS_OP_AND, a, mask),
                    a1 = on_words(body, FUS_OP_SHR, a, width);
    const ascend_id b0 = on_words(body, FUS_OP_AND, b, mask),
                    b1 = on_words(body, FUS_OP_SHR, b, width);
    ascend_id first = on_words(body, FUS_OP_SHR, on_words(body, FUS_OP_MUL, a0, b0), width);
    first = on_words(body, FUS_OP_ADD, first, on_words(body, FUS_OP_MUL, a1, b0));
    ascend_id second = on_words(body, FUS_OP_AND, first, mask);
    second = on_words(body, FUS_OP_ADD, second, on_words(body, FUS_OP_MUL, a0, b1));
    ascend_id high = on_words(body, FUS_OP_MUL, a1, b1);
    high = on_words(body, FUS_OP_ADD, high, on_words(body, FUS_OP_SHR, first, width));
    high = on_words(body, FUS_OP_ADD, high, on_words(body, FUS_OP_SHR, second, width));
    return (ascend_halves){on_words(body, FUS_OP_MUL, a, b), high};
}

static ascend_halves add_or_subtract(ascend_body *body, fus_op op, ascend_halves a, ascend_halves b)
{
    const ascend_id low = on_words(body, op, a.low, b.low),
                    high = on_words(body, op, a.high, b.high);
    const ascend_id wraps = op == FUS_OP_ADD ? on_words(body, FUS_OP_LT, low, a.low)
                                             : on_words(body, FUS_OP_LT, a.low, b.low);
    const ascend_id carried = on_words(body, op, high, ascend_like(body, high, 1));
    return (ascend_halves){low, ascend_choose(body, wraps, carried, high)};
}

static ascend_halves multiply(ascend_body *body, ascend_halves a, ascend_halves b)
{
    const ascend_halves product = ascend_long_product(body, a.low, b.low);
    const ascend_id across = on_words(body, FUS_OP_ADD, on_words(body, FUS_OP_MUL, a.low, b.high),
                                      on_words(body, FUS_OP_MUL, a.high, b.low));
    return (ascend_halves){product.low, on_words(body, FUS_OP_ADD, product.high, across)};
}

/* A word's shift takes any count, and one that is negative empties it as a large one does. */
static ascend_halves shift(ascend_body *body, fus_op op, fus_dtype dtype, ascend_halves x,
                           ascend_halves by)
{
    const ascend_id most = ascend_like(body, by.low, 64);
    const ascend_id count = ascend_choose(body, ascend_compare_with(body, by.high, ASCEND_EQUAL, 0),
                                          on_words(body, FUS_OP_MIN, by.low, most), most);
    const bool goes_up = op == FUS_OP_SHL;
    const ascend_id giver = goes_up ? x.low : x.high, taker = goes_up ? x.high : x.low;
    const fus_dtype type = goes_up ? FUS_U32 : high_type(dtype);
    const ascend_id rest = on_words(body, FUS_OP_SUB, ascend_like(body, count, 32), count);
    const ascend_id near = on_words(body, FUS_OP_OR, on_words(body, op, taker, count),
                                    on_words(body, goes_up ? FUS_OP_SHR : FUS_OP_SHL, giver, rest));
    const ascend_id far =
        ascend_integer_primitive(body, op, type, giver, ascend_with(body, count, ASCEND_ADD, -32));
    const ascend_id given = ascend_integer_primitive(body, op, type, giver, count);
    const ascend_id taken =
        ascend_choose(body, ascend_compare_with(body, count, ASCEND_LESS, 32), near, far);
    return goes_up ? (ascend_halves){given, taken} : (ascend_halves){taken, given};
}

ascend_halves ascend_halved_primitive(ascend_body *body, fus_op op, fus_dtype dtype,
                                      ascend_halves a, ascend_halves b)
{
    switch (op) {
    case FUS_OP_ADD:
    case FUS_OP_SUB:
        return add_or_subtract(body, op, a, b);
    case FUS_OP_NEG:
        return add_or_subtract(body, FUS_OP_SUB, ascend_constant_halves(body, 0), a);
    case FUS_OP_ABS:
        return ascend_choose_halves(body, ascend_compare_with(body, a.high, ASCEND_LESS, 0),
                                    ascend_halved_primitive(body, FUS_OP_NEG, dtype, a, b), a);
    case FUS_OP_MUL:
        return multiply(body, a, b);
    case FUS_OP_MAX:
        return ascend_choose_halves(body, ascend_compare_halves(body, FUS_OP_LT, dtype, a, b), b,
                                    a);
    case FUS_OP_MIN:
        return ascend_choose_halves(body, ascend_compare_halves(body, FUS_OP_LT, dtype, a, b), a,
                                    b);
    case FUS_OP_NOT:
    case FUS_OP_AND:
    case FUS_OP_OR:
    case FUS_OP_XOR:
        return (ascend_halves){on_words(body, op, a.low, b.low),
                               on_words(body, op, a.high, b.high)};
    case FUS_OP_SHL:
    case FUS_OP_SHR:
        return shift(body, op, dtype, a, b);
    default:
        return (ascend_halves){ascend_lack(body, FUS_I32), ascend_lack(body, FUS_I32)};
    }
}

ascend_halves ascend_reduce_halves(ascend_body *body, fus_op combiner, fus_dtype dtype,
                                   ascend_halves x)
{
    if (combiner == FUS_OP_ADD || combiner == FUS_OP_MUL)
        return (ascend_halves){ascend_lack(body, FUS_I32), ascend_lack(body, FUS_I32)};
    const ascend_id high = ascend_reduce_integers(body, combiner, high_type(dtype), x.high);
    if (combiner == FUS_OP_MAX || combiner == FUS_OP_MIN) /* Only the winners of that go on. */
        x.low = ascend_choose(body, on_words(body, FUS_OP_EQ, x.high, high), x.low,
                              ascend_like(body, x.low, combiner == FUS_OP_MAX ? 0 : -1));
    return (ascend_halves){ascend_reduce_integers(body, combiner, FUS_U32, x.low), high};
}
