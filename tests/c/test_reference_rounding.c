/* The reference's floats, and the casts that the builder composes, against MPFR. */
#include "reference/arithmetic.h"
#include "reference/array.h"
#include "support/dice.h"
#include "support/graph.h"

#include <inttypes.h>
#include <math.h>
#include <mpfr.h>

enum { SAMPLES = 4000 };

typedef struct {
    fus_dtype dtype;
    int digits, highest_exponent;
} float_format;

static const float_format formats[] = {
    {FUS_F16, 11, 15}, {FUS_BF16, 8, 127}, {FUS_F32, 24, 127}, {FUS_F64, 53, 1023}};

/* Takes a result of the format's precision into its range, without rounding twice. */
static double finish(mpfr_t x, int direction, const float_format *format)
{
    mpfr_exp_t lowest = mpfr_get_emin(), highest = mpfr_get_emax();
    mpfr_set_emin(3 - format->highest_exponent - format->digits);
    mpfr_set_emax(format->highest_exponent + 1);
    mpfr_subnormalize(x, mpfr_check_range(x, direction, MPFR_RNDN), MPFR_RNDN);
    double value = mpfr_get_d(x, MPFR_RNDN);
    mpfr_set_emin(lowest);
    mpfr_set_emax(highest);
    mpfr_clear(x);
    return value;
}

static double round_to(const float_format *format, long double value)
{
    mpfr_t x;
    mpfr_init2(x, format->digits);
    return finish(x, mpfr_set_ld(x, value, MPFR_RNDN), format);
}

static void expect_same_float(double found, double expected, const char *what, uint64_t operand)
{
    if (isnan(found) ? !isnan(expected)
                     : found != expected || !signbit(found) != !signbit(expected))
        fail_msg("%s of 0x%" PRIx64 " is %a, expected %a", what, operand, found, expected);
}

/* Codes decode to the format's numbers, rising, and there are just as many of each. */
static void every_16_bit_code_is_the_next_number_of_its_format(void **state)
{
    (void)state;
    for (int f = 0; f < 2; f++) {
        const float_format *format = &formats[f];
        uint64_t code = 0;
        for (double last = -1; !isinf(last); code++) {
            double value = fus_decode_float(format->dtype, code);
            assert_true(value > last && round_to(format, value) == value);
            assert_int_equal(fus_encode_float(format->dtype, value), code);
            assert_int_equal(fus_encode_float(format->dtype, -value), code | 0x8000);
            expect_same_float(fus_decode_float(format->dtype, code | 0x8000), -value, "sign", code);
            last = value;
        }
        assert_int_equal(code - 1, (2 * format->highest_exponent + 1) << (format->digits - 1));
        for (; code < 0x8000; code++)
            assert_true(fus_encodes_nan(format->dtype, code));
        assert_true(fus_encodes_nan(format->dtype, fus_encode_float(format->dtype, NAN)));
    }
}

/* A tie between two numbers of the format, or the nearest value of `from` on either side. */
static uint64_t near_a_tie(dice *luck, fus_dtype from, const float_format *format)
{
    uint64_t tie = roll_bits(luck) >> (63 - format->digits) | UINT64_C(1) << format->digits | 1;
    bool is_negative = one_in(luck, 2);
    uint64_t bits;
    if (fus_is(from, FUS_FLOAT)) {
        int64_t reach = format->highest_exponent + format->digits;
        tie >>= one_in(luck, 4) ? roll(luck, 0, format->digits) : 0;
        double size = ldexp((double)(tie | 1), (int)roll(luck, -reach, reach) - format->digits);
        bits = fus_encode_float(from, is_negative ? -size : size);
    } else {
        bits = (is_negative ? -tie : tie) << roll(luck, 0, 63 - format->digits);
    }
    return fus_wrap_integer(from, bits + (uint64_t)roll(luck, -1, 1));
}

static long double exact_value(fus_dtype dtype, uint64_t bits)
{
    if (fus_is(dtype, FUS_FLOAT))
        return fus_decode_float(dtype, bits);
    bits = fus_extend_integer(dtype, bits);
    return fus_is(dtype, FUS_SIGNED) ? (long double)(int64_t)bits : (long double)bits;
}

static void every_cast_to_a_float_rounds_once(void **state)
{
    fus_graph *g = *state;
    dice luck = {1};
    for (fus_dtype from = FUS_F32; from <= FUS_BF16; from++) {
        for (int f = 0; fus_is(from, FUS_NUMBER) && f < FUS_COUNT(formats); f++) {
            void *data = FUS_NEW(g->arena, uint64_t, SAMPLES);
            for (int i = 0; i < SAMPLES; i++)
                fus_set_element(data, from, i,
                                i % 4 ? near_a_tie(&luck, from, &formats[f])
                                      : roll_element(&luck, from, true));
            fus_ref x = fus_weight(g, from, SHAPE(SAMPLES), data);
            fus_ref y = fus_cast(g, x, formats[f].dtype);
            for (int i = 0; i < SAMPLES; i++)
                expect_same_float(fus_decode_float(formats[f].dtype, bits_at(g, y, i)),
                                  round_to(&formats[f], exact_value(from, bits_at(g, x, i))),
                                  fus_dtype_name(from), bits_at(g, x, i));
        }
    }
}

static int sigmoid(mpfr_t result, const mpfr_t x, mpfr_rnd_t mode)
{
    mpfr_t wide;
    mpfr_init2(wide, 200);
    mpfr_neg(wide, x, mode);
    mpfr_exp(wide, wide, mode);
    mpfr_add_ui(wide, wide, 1, mode);
    int direction = mpfr_ui_div(result, 1, wide, mode);
    mpfr_clear(wide);
    return direction;
}

typedef struct {
    fus_op op;
    int (*unary)(mpfr_ptr, mpfr_srcptr, mpfr_rnd_t);
    int (*binary)(mpfr_ptr, mpfr_srcptr, mpfr_srcptr, mpfr_rnd_t);
} oracle;

static double ask(const oracle *source, const float_format *format, const uint64_t operands[3])
{
    mpfr_t x[3], result;
    for (int a = 0; a < 3; a++) {
        mpfr_init2(x[a], 53);
        mpfr_set_d(x[a], fus_decode_float(format->dtype, operands[a]), MPFR_RNDN);
    }
    mpfr_init2(result, format->digits);
    int direction = source->unary    ? source->unary(result, x[0], MPFR_RNDN)
                    : source->binary ? source->binary(result, x[0], x[1], MPFR_RNDN)
                                     : mpfr_fma(result, x[0], x[1], x[2], MPFR_RNDN);
    for (int a = 0; a < 3; a++)
        mpfr_clear(x[a]);
    return finish(result, direction, format);
}

/* An f64 transcendental is the C library's, which may be two floats away. */
static void float_primitives_are_correctly_rounded(void **state)
{
    (void)state;
    static const oracle oracles[] = {{FUS_OP_NEG, .unary = mpfr_neg},
                                     {FUS_OP_ABS, .unary = mpfr_abs},
                                     {FUS_OP_SQRT, .unary = mpfr_sqrt},
                                     {FUS_OP_FLOOR, .unary = mpfr_rint_floor},
                                     {FUS_OP_CEIL, .unary = mpfr_rint_ceil},
                                     {FUS_OP_TRUNC, .unary = mpfr_rint_trunc},
                                     {FUS_OP_RINT, .unary = mpfr_rint},
                                     {FUS_OP_EXP, .unary = mpfr_exp},
                                     {FUS_OP_LOG, .unary = mpfr_log},
                                     {FUS_OP_TANH, .unary = mpfr_tanh},
                                     {FUS_OP_ERF, .unary = mpfr_erf},
                                     {FUS_OP_SIGMOID, .unary = sigmoid},
                                     {FUS_OP_SIN, .unary = mpfr_sin},
                                     {FUS_OP_COS, .unary = mpfr_cos},
                                     {FUS_OP_ADD, .binary = mpfr_add},
                                     {FUS_OP_SUB, .binary = mpfr_sub},
                                     {FUS_OP_MUL, .binary = mpfr_mul},
                                     {FUS_OP_DIV, .binary = mpfr_div},
                                     {FUS_OP_REM, .binary = mpfr_fmod},
                                     {FUS_OP_POW, .binary = mpfr_pow},
                                     {.op = FUS_OP_FMA}};
    dice luck = {2};
    for (int trial = 0; trial < SAMPLES * FUS_COUNT(oracles); trial++) {
        const oracle *source = &oracles[trial % FUS_COUNT(oracles)];
        const float_format *format = &formats[roll(&luck, 2, 3)];
        uint64_t operands[3];
        for (int a = 0; a < 3; a++)
            operands[a] = roll_element(&luck, format->dtype, true);
        uint64_t found = fus_apply(source->op, format->dtype, format->dtype, operands);
        double expected = ask(source, format, operands);
        bool is_libm = format->dtype == FUS_F64 && fus_has_trait(source->op, FUS_TRANSCENDENTAL);
        if (!is_libm || found - fus_encode_float(FUS_F64, expected) + 2 > 4)
            expect_same_float(fus_decode_float(format->dtype, found), expected,
                              fus_op_info(source->op)->name, operands[0]);
    }
    mpfr_free_cache();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_16_bit_code_is_the_next_number_of_its_format),
        test_with_graph(every_cast_to_a_float_rounds_once),
        cmocka_unit_test(float_primitives_are_correctly_rounded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
