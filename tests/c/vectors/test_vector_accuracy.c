/* The transcendental primitives of kernels, against MPFR.
 *
 * `test_vector_accuracy STRIDE` instead sweeps the inlined ones over every STRIDE-th f32, against
 * libm in f64, and prints the largest errors. A stride of 1 takes most of an hour.
 */
#include "vectors/probes.h"

#include <fenv.h>
#include <math.h>
#include <mpfr.h>
#include <stdio.h>
#include <stdlib.h>

static const double allowed_ulps = 4;

static int mpfr_sigmoid(mpfr_t result, const mpfr_t x, mpfr_rnd_t rounding)
{
    mpfr_neg(result, x, rounding);
    mpfr_exp(result, result, rounding);
    mpfr_add_ui(result, result, 1, rounding);
    return mpfr_ui_div(result, 1, result, rounding);
}

static double sigmoid(double x)
{
    return 1 / (1 + exp(-x));
}

static const struct {
    int (*exact)(mpfr_t, const mpfr_t, mpfr_rnd_t);
    double (*quick)(double); /* For those that are inlined. */
} oracles[FUS_OP_COUNT] = {
    [FUS_OP_EXP] = {mpfr_exp, exp},
    [FUS_OP_LOG] = {mpfr_log, log},
    [FUS_OP_TANH] = {mpfr_tanh, tanh},
    [FUS_OP_ERF] = {mpfr_erf, erf},
    [FUS_OP_SIGMOID] = {mpfr_sigmoid, sigmoid},
    [FUS_OP_SIN] = {mpfr_sin, NULL},
    [FUS_OP_COS] = {mpfr_cos, NULL},
};

static long double exact_result(fus_op op, double a, double b)
{
    MPFR_DECL_INIT(x, 80);
    MPFR_DECL_INIT(y, 80);
    mpfr_set_d(x, a, MPFR_RNDN);
    mpfr_set_d(y, b, MPFR_RNDN);
    if (op == FUS_OP_POW)
        mpfr_pow(x, x, y, MPFR_RNDN);
    else
        oracles[op].exact(x, x, MPFR_RNDN);
    return mpfr_get_ld(x, MPFR_RNDN);
}

/* A NaN, an infinity, an exact zero and any sign must be just right. */
static double error_in_ulps(fus_dtype dtype, double found, long double exact)
{
    double rounded = dtype == FUS_F32 ? (float)exact : (double)exact;
    if (isnan(found) || isnan(rounded))
        return isnan(found) && isnan(rounded) ? 0 : INFINITY;
    if (!signbit(found) != !signbit(rounded))
        return INFINITY;
    if (isinf(found) || isinf(rounded) || exact == 0)
        return found == rounded ? 0 : INFINITY;
    int exponent = ilogbl(exact), least = dtype == FUS_F32 ? -126 : -1022;
    int last_place = (exponent > least ? exponent : least) - (dtype == FUS_F32 ? 23 : 52);
    return fabs((double)ldexpl(found - exact, -last_place));
}

static uint64_t sample(fus_dtype dtype, int number)
{
    static const double spans[] = {1, 6, 110};
    if (number % 4 == 3)
        return awkward_lane(dtype);
    return lane_of_float(dtype, spans[number % 4] * ldexpl((int64_t)next_random(), -63));
}

static void errors_are_within_the_bound(void **state)
{
    const fus_isa *isa = *state;
    for (const op_probe *probe = probes_of(isa)->ops; probe->op; probe++) {
        if (!fus_has_trait(probe->op, FUS_TRANSCENDENTAL))
            continue;
        fus_dtype dtype = probe->operand;
        for (int done = 0; done < (dtype == FUS_F32 ? 12000 : 3000); done += isa->lanes) {
            lanes in[3] = {0}, out;
            for (int i = 0; i < isa->lanes; i++) {
                in[0].lane[i] = sample(dtype, done / isa->lanes + i);
                in[1].lane[i] = sample(dtype, i % 2 ? 3 : 1);
            }
            probe->apply(isa->math, in, &out);
            for (int i = 0; i < isa->lanes; i++) {
                double a = float_of_lane(dtype, in[0].lane[i]),
                       b = float_of_lane(dtype, in[1].lane[i]);
                double found = float_of_lane(dtype, out.lane[i]);
                long double exact = exact_result(probe->op, a, b);
                if (error_in_ulps(dtype, found, exact) > allowed_ulps)
                    fail_msg("%s of %s %a (and %a) is %a, not %La", fus_op_info(probe->op)->name,
                             fus_dtype_tag(dtype), a, b, found, exact);
            }
        }
    }
}

static double apply_f32(const fus_isa *isa, fus_op op, float x)
{
    lanes in[3] = {{{lane_of_float(FUS_F32, x)}}}, out;
    find_probe(isa, op, FUS_F32, FUS_F32)->apply(isa->math, in, &out);
    return float_of_lane(FUS_F32, out.lane[0]);
}

static void round_results_are_exact(void **state)
{
    static const struct {
        fus_op op;
        float x, result;
    } cases[] = {
        {FUS_OP_EXP, 0, 1},
        {FUS_OP_EXP, -INFINITY, 0},
        {FUS_OP_EXP, -1e9F, 0},
        {FUS_OP_EXP, -104, 0},
        {FUS_OP_EXP, -103.5F, 0x1p-149F},
        {FUS_OP_LOG, 1, 0},
        {FUS_OP_TANH, 10, 1},
        {FUS_OP_TANH, -INFINITY, -1},
        {FUS_OP_ERF, 5, 1},
        {FUS_OP_ERF, -INFINITY, -1},
        {FUS_OP_SIGMOID, 0, 0.5F},
        {FUS_OP_SIGMOID, 20, 1},
        {FUS_OP_SIGMOID, INFINITY, 1},
        {FUS_OP_SIGMOID, -INFINITY, 0},
    };
    for (int i = 0; i < FUS_COUNT(cases); i++)
        expect_number(apply_f32(*state, cases[i].op, cases[i].x), cases[i].result);
}

/* Masked softmax is full of these, and some processors take a slow path to underflow. */
static void exp_reaches_zero_without_underflow(void **state)
{
    const float masked[] = {-105, -1e4F, -1e9F, -INFINITY};
    for (int i = 0; i < FUS_COUNT(masked); i++) {
        assert_int_equal(feclearexcept(FE_UNDERFLOW), 0);
        expect_number(apply_f32(*state, FUS_OP_EXP, masked[i]), 0);
        assert_false(fetestexcept(FE_UNDERFLOW));
    }
}

static bool sweep(const fus_isa *isa, fus_op op, uint64_t stride)
{
    const op_probe *probe = find_probe(isa, op, FUS_F32, FUS_F32);
    double worst = 0, worst_at = 0;
    lanes in[3] = {0}, out;
    for (uint64_t bits = 0; bits <= UINT32_MAX;) {
        for (int i = 0; i < isa->lanes; i++, bits += stride)
            in[0].lane[i] = (uint32_t)bits;
        probe->apply(isa->math, in, &out);
        for (int i = 0; i < isa->lanes; i++) {
            double x = float_of_lane(FUS_F32, in[0].lane[i]), exact = oracles[op].quick(x);
            double found = float_of_lane(FUS_F32, out.lane[i]);
            if (found == (float)exact && found != 0)
                continue;
            double error = error_in_ulps(FUS_F32, found, exact);
            if (error > worst)
                worst = error, worst_at = x;
        }
    }
    printf("%s %s: %.3f ULP at %a\n", isa->name, fus_op_info(op)->name, worst, worst_at);
    return worst <= allowed_ulps;
}

static int sweep_all(uint64_t stride)
{
    const fus_isa *isas[FUS_MAX_ISAS];
    int count = fus_list_isas(isas), failures = 0;
    for (int i = 0; i < count; i++)
        for (fus_op op = 0; op < FUS_OP_COUNT; op++)
            failures += oracles[op].quick && !sweep(isas[i], op, stride);
    return failures;
}

int main(int argc, char **argv)
{
    uint64_t stride = argc > 1 ? strtoull(argv[1], NULL, 10) : 0;
    if (stride)
        return sweep_all(stride);
    struct CMUnitTest tests[] = {
        cmocka_unit_test(errors_are_within_the_bound),
        cmocka_unit_test(round_results_are_exact),
        cmocka_unit_test(exp_reaches_zero_without_underflow),
    };
    int failures = run_on_each_isa(tests, FUS_COUNT(tests));
    mpfr_free_cache();
    return failures;
}
