/* The exact primitives of kernels, against C's own arithmetic. */
#include "vectors/probes.h"

#include <inttypes.h>
#include <math.h>

static long double number_of(fus_dtype dtype, uint64_t lane)
{
    if (fus_is(dtype, FUS_FLOAT))
        return float_of_lane(dtype, lane);
    if (fus_is(dtype, FUS_SIGNED))
        return fus_dtype_size(dtype) == 8 ? (int64_t)lane : (int32_t)lane;
    return lane;
}

static uint64_t wrap(long double whole)
{
    return whole < 0 ? -(uint64_t)-whole : (uint64_t)whole;
}

static uint64_t cast_bits(fus_dtype to, fus_dtype from, long double x)
{
    if (fus_is(to, FUS_FLOAT))
        return lane_of_float(to, x);
    if (!fus_is(from, FUS_FLOAT))
        return wrap(x);
    long double least = to == FUS_U64 ? 0 : INT64_MIN,
                most = to == FUS_U64 ? UINT64_MAX : INT64_MAX;
    return isnan(x) ? 0 : wrap(fminl(fmaxl(truncl(x), least), most));
}

/* An f32 result may be rounded from f64, which has over twice its digits; but not an fma's. */
static double float_result(fus_op op, fus_dtype dtype, double a, double b, double c)
{
    bool a_is_less = a < b || (a == b && signbit(a));
    /* clang-format off */
    switch (op) {
    case FUS_OP_NEG:   return -a;
    case FUS_OP_ABS:   return fabs(a);
    case FUS_OP_SQRT:  return sqrt(a);
    case FUS_OP_FLOOR: return floor(a);
    case FUS_OP_CEIL:  return ceil(a);
    case FUS_OP_TRUNC: return trunc(a);
    case FUS_OP_RINT:  return rint(a);
    case FUS_OP_ADD:   return a + b;
    case FUS_OP_SUB:   return a - b;
    case FUS_OP_MUL:   return a * b;
    case FUS_OP_DIV:   return a / b;
    case FUS_OP_REM:   return fmod(a, b);
    case FUS_OP_MAX:   return isunordered(a, b) ? NAN : a_is_less ? b : a;
    case FUS_OP_MIN:   return isunordered(a, b) ? NAN : a_is_less ? a : b;
    default:           assert_int_equal(op, FUS_OP_FMA);
    }
    /* clang-format on */
    return dtype == FUS_F32 ? fmaf((float)a, (float)b, (float)c) : fma(a, b, c);
}

static uint64_t power(uint64_t a, uint64_t b)
{
    return b ? power(a * a, b / 2) * (b % 2 ? a : 1) : 1;
}

static uint64_t integer_result(fus_op op, fus_dtype dtype, long double x, long double y)
{
    __int128 wide_x = (__int128)x, wide_y = (__int128)y;
    uint64_t a = wide_x, b = wide_y, width = 8 * fus_dtype_size(dtype);
    /* clang-format off */
    switch (op) {
    case FUS_OP_NEG: return -a;
    case FUS_OP_ABS: return x < 0 ? -a : a;
    case FUS_OP_NOT: return ~a;
    case FUS_OP_ADD: return a + b;
    case FUS_OP_SUB: return a - b;
    case FUS_OP_MUL: return a * b;
    case FUS_OP_DIV: return wide_y ? wide_x / wide_y : -1;
    case FUS_OP_REM: return wide_y ? wide_x % wide_y : -1;
    case FUS_OP_IPOW: return power(a, b);
    case FUS_OP_MAX: return x > y ? a : b;
    case FUS_OP_MIN: return x < y ? a : b;
    case FUS_OP_AND: return a & b;
    case FUS_OP_OR:  return a | b;
    case FUS_OP_XOR: return a ^ b;
    case FUS_OP_PAIR: return a % (UINT64_C(1) << width / 2) + (b << width / 2);
    case FUS_OP_SHL: return b < width ? a << b : 0;
    default:         assert_int_equal(op, FUS_OP_SHR);
    }
    /* clang-format on */
    return wide_x >> (b < width ? b : width);
}

static uint64_t expected_bits(const op_probe *probe, uint64_t a, uint64_t b, uint64_t c)
{
    fus_dtype dtype = probe->operand;
    long double x = number_of(dtype, a), y = number_of(dtype, b), z = number_of(dtype, c);
    /* clang-format off */
    switch (probe->op) {
    case FUS_OP_SELECT:  return a ? b : c;
    case FUS_OP_BITCAST: return a;
    case FUS_OP_CAST:    return cast_bits(probe->result, dtype, x);
    case FUS_OP_EQ:      return x == y;
    case FUS_OP_LT:      return x < y;
    case FUS_OP_LE:      return x <= y;
    default:             break;
    }
    /* clang-format on */
    if (fus_is(dtype, FUS_FLOAT))
        return lane_of_float(dtype, float_result(probe->op, dtype, x, y, z));
    return integer_result(probe->op, dtype, x, y);
}

static void check_vector(const fus_isa *isa, const op_probe *probe, const lanes in[3])
{
    lanes out;
    probe->apply(isa->math, in, &out);
    bool is_copy = probe->op == FUS_OP_SELECT || probe->op == FUS_OP_BITCAST;
    for (int i = 0; i < isa->lanes; i++) {
        uint64_t a = in[0].lane[i], b = in[1].lane[i], c = in[2].lane[i], found = out.lane[i];
        uint64_t expected = lane_of_bits(probe->result, expected_bits(probe, a, b, c));
        if (!is_copy && isnan(number_of(probe->result, expected)) &&
            isnan(number_of(probe->result, found)))
            expected = lane_of_bits(probe->result, found);
        if (found != expected)
            fail_msg("%s to %s of %s %" PRIx64 ", %" PRIx64 ", %" PRIx64 " is %" PRIx64
                     ", not %" PRIx64,
                     fus_op_info(probe->op)->name, fus_dtype_tag(probe->result),
                     fus_dtype_tag(probe->operand), a, b, c, found, expected);
    }
}

static void every_primitive_exists_on_every_carrier(void **state)
{
    const fus_dtype carriers[] = {FUS_BOOL, FUS_I32, FUS_U32, FUS_I64, FUS_U64, FUS_F32, FUS_F64};
    for (fus_op op = 1; op < FUS_OP_COUNT; op++) {
        if (!fus_is_scalar_op(op) || op == FUS_OP_CAST || op == FUS_OP_BITCAST)
            continue;
        for (int i = 0; i < FUS_COUNT(carriers); i++) {
            fus_dtype result = fus_has_trait(op, FUS_COMPARES) ? FUS_BOOL : carriers[i];
            if (fus_is(carriers[i], fus_op_info(op)->kinds))
                find_probe(*state, op, result, carriers[i]);
        }
    }
}

static void primitives_are_exact_on_awkward_values(void **state)
{
    const fus_isa *isa = *state;
    for (const op_probe *probe = probes_of(isa)->ops; probe->op; probe++) {
        if (fus_has_trait(probe->op, FUS_TRANSCENDENTAL))
            continue;
        for (int done = 0; done < 10000; done += isa->lanes) {
            lanes in[3];
            for (int k = 0; k < 3; k++) {
                bool is_condition = probe->op == FUS_OP_SELECT && k == 0;
                for (int i = 0; i < isa->lanes; i++)
                    in[k].lane[i] = awkward_lane(is_condition ? FUS_BOOL : probe->operand);
            }
            check_vector(isa, probe, in);
        }
    }
}

static void casts_are_exact_on_every_narrow_value(void **state)
{
    const fus_isa *isa = *state;
    for (const op_probe *probe = probes_of(isa)->ops; probe->op; probe++) {
        size_t bytes = fus_dtype_size(probe->operand);
        if ((probe->op != FUS_OP_CAST && probe->op != FUS_OP_BITCAST) || bytes > 2)
            continue;
        for (int first = 0; first < 1 << 8 * bytes; first += isa->lanes) {
            lanes in[3] = {0};
            for (int i = 0; i < isa->lanes; i++)
                in[0].lane[i] = lane_of_bits(probe->operand, first + i);
            check_vector(isa, probe, in);
        }
    }
}

static void narrow_floats_round_at_every_tie(void **state)
{
    const fus_dtype dtypes[] = {FUS_F16, FUS_BF16};
    for (int d = 0; d < FUS_COUNT(dtypes); d++) {
        const op_probe *probe = find_probe(*state, FUS_OP_CAST, dtypes[d], FUS_F32);
        for (uint64_t bits = 0; bits < 0x7fff; bits++) {
            double tie = (float_of_lane(dtypes[d], bits) + float_of_lane(dtypes[d], bits + 1)) / 2;
            uint64_t lane = lane_of_float(FUS_F32, tie);
            const lanes in[3] = {{{lane - 1, lane, lane + 1, lane ^ 0x80000000}}};
            check_vector(*state, probe, in);
        }
    }
}

/* Lanes that are all in range take another path than lanes beside one that is not. */
static void floats_truncate_when_all_are_in_range(void **state)
{
    const lanes in[3] = {{{lane_of_float(FUS_F32, -1.5), lane_of_float(FUS_F32, 2.9),
                           lane_of_float(FUS_F32, 0x1p31 - 128), lane_of_float(FUS_F32, -0.9)}}};
    check_vector(*state, find_probe(*state, FUS_OP_CAST, FUS_I32, FUS_F32), in);
}

/* The addend cancels the product, or nearly, or meets it at any distance. */
static void fma_rounds_once(void **state)
{
    const fus_isa *isa = *state;
    for (int round = 0; round < 40000; round++) {
        fus_dtype dtype = round % 2 ? FUS_F32 : FUS_F64;
        lanes in[3];
        for (int i = 0; i < isa->lanes; i++) {
            uint64_t a = in[0].lane[i] = awkward_lane(dtype),
                     b = in[1].lane[i] = awkward_lane(dtype);
            long double product = number_of(dtype, a) * number_of(dtype, b);
            int distance = i % 2 ? 0 : (int)(next_random() % 241) - 120;
            uint64_t addend = lane_of_float(dtype, ldexpl(i % 4 ? -product : product, distance));
            in[2].lane[i] = addend ^ next_random() % 2;
        }
        check_vector(isa, find_probe(isa, FUS_OP_FMA, dtype, dtype), in);
    }
}

int main(void)
{
    struct CMUnitTest tests[] = {
        cmocka_unit_test(every_primitive_exists_on_every_carrier),
        cmocka_unit_test(primitives_are_exact_on_awkward_values),
        cmocka_unit_test(casts_are_exact_on_every_narrow_value),
        cmocka_unit_test(narrow_floats_round_at_every_tie),
        cmocka_unit_test(floats_truncate_when_all_are_in_range),
        cmocka_unit_test(fma_rounds_once),
    };
    return run_on_each_isa(tests, FUS_COUNT(tests));
}
