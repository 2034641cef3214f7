#include "support/steps.h"

#include <math.h>
#include <string.h>

int run_on_each_isa(struct CMUnitTest *tests, int count)
{
    const fus_isa *isas[FUS_MAX_ISAS];
    int isa_count = fus_list_isas(isas), failures = 0;
    for (int i = 0; i < isa_count; i++) {
        print_message("On %s:\n", isas[i]->name);
        for (int t = 0; t < count; t++)
            tests[t].initial_state = (void *)isas[i];
        failures += _cmocka_run_group_tests(isas[i]->name, tests, count, NULL, NULL);
    }
    return failures;
}

long double get_number(fus_dtype carrier, const void *data, int64_t index)
{
    switch (carrier) {
    case FUS_BOOL:
        return ((const uint8_t *)data)[index] != 0;
    case FUS_I32:
        return ((const int32_t *)data)[index];
    case FUS_U32:
        return ((const uint32_t *)data)[index];
    case FUS_I64:
        return ((const int64_t *)data)[index];
    case FUS_U64:
        return ((const uint64_t *)data)[index];
    case FUS_F32:
        return ((const float *)data)[index];
    default:
        return ((const double *)data)[index];
    }
}

static uint64_t integer_bits(long double value)
{
    return value < 0 ? (uint64_t)(int64_t)value : (uint64_t)value;
}

static long double number_from_bits(fus_dtype carrier, uint64_t bits)
{
    if (carrier == FUS_I32 || carrier == FUS_I64)
        return carrier == FUS_I32 ? (int32_t)bits : (int64_t)bits;
    return carrier == FUS_U32 ? (uint32_t)bits : bits;
}

void set_number(fus_dtype carrier, void *data, int64_t index, long double value)
{
    if (carrier == FUS_F32) {
        ((float *)data)[index] = (float)value;
    } else if (carrier == FUS_F64) {
        ((double *)data)[index] = (double)value;
    } else {
        uint64_t bits = integer_bits(value);
        size_t bytes = fus_dtype_size(carrier);
        memcpy((char *)data + index * bytes, &bits, bytes);
    }
}

long double exact_operand(fus_op combiner, fus_dtype carrier)
{
    uint64_t bits = next_random();
    if (carrier == FUS_BOOL) /* Any byte but zero is true. A long row is seldom settled at once. */
        return (bits % 16 == 0) == (combiner == FUS_OP_AND) ? 0
                                                            : 1 + (long double)(bits / 16 % 255);
    if (fus_is(carrier, FUS_FLOAT) && combiner == FUS_OP_MUL)
        return (bits & 1 ? -1 : 1) * (bits / 2 % 64 ? 1 : 2);
    if (fus_is(carrier, FUS_FLOAT))
        return (long double)(bits % 127) - 63;
    bits |= combiner == FUS_OP_MUL;
    return number_from_bits(carrier, bits);
}

static uint64_t combine_bits(fus_op combiner, uint64_t a, uint64_t b)
{
    switch (combiner) {
    case FUS_OP_ADD:
        return a + b;
    case FUS_OP_MUL:
        return a * b;
    case FUS_OP_AND:
        return a & b;
    case FUS_OP_OR:
        return a | b;
    default:
        return a ^ b;
    }
}

long double combine_numbers(fus_op combiner, fus_dtype carrier, long double a, long double b)
{
    if (isnan(a) || isnan(b))
        return NAN;
    if (combiner == FUS_OP_MAX || combiner == FUS_OP_MIN)
        return (a < b || (a == b && signbit(a))) == (combiner == FUS_OP_MIN) ? a : b;
    if (fus_is(carrier, FUS_FLOAT))
        return combiner == FUS_OP_ADD ? a + b : a * b;
    return number_from_bits(carrier, combine_bits(combiner, integer_bits(a), integer_bits(b)));
}

void expect_number(long double found, long double expected)
{
    if (isnan(expected) ? !isnan(found)
                        : found != expected || !signbit(found) != !signbit(expected))
        fail_msg("found %.21Lg, expected %.21Lg", found, expected);
}

void for_each_combiner(void (*check)(const void *state, fus_op combiner, fus_dtype carrier),
                       const void *state)
{
    for (fus_op op = FUS_OP_NONE; op < FUS_OP_COUNT; op++)
        for (fus_dtype dtype = FUS_NO_DTYPE; dtype <= FUS_BF16; dtype++)
            if (fus_has_trait(op, FUS_REDUCES) && fus_dtype_name(dtype) &&
                fus_carrier(dtype) == dtype && fus_is(dtype, fus_op_info(op)->kinds))
                check(state, op, dtype);
}

double allowed_roundings(int64_t terms)
{
    return 8 + fmin(sqrt((double)terms), 256);
}
