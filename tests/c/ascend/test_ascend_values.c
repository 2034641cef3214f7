/* What kernels compute on the interpreter, held to the reference: every primitive on every dtype at
 * its special values, and random graphs. */
#include "reference/arithmetic.h"
#include "reference/array.h"
#include "support/graph.h"
#include "support/random_graph.h"
#include "target/ascend/floats.h"
#include "tools/check.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>

static const ascend_chip *const chips[] = {&ascend_910b, &ascend_950};

static fus_status check_graph(const fus_graph *graph, const ascend_settings *settings,
                              const void *const *inputs, fus_check_report *report, fus_error *error)
{
    fus_options options = {.fast = settings->fast,
                           .strict = settings->strict,
                           .modes = settings->modes,
                           .of.ascend = *settings};
    fus_plan *plan;
    expect_ok(fus_options_set(&options, "target", "ascend", error), error);
    expect_ok(fus_plan_new(graph->leases->store, &options, &plan, error), error);
    fus_copy_graph(graph, &plan->graph);
    fus_status status = fus_plan_compile(plan, error);
    if (status == FUS_OK)
        status = fus_check_plan(plan, inputs, report, error);
    fus_plan_free(plan);
    return status;
}

/* Returns false if the chip lacks something. */
static bool passes(fus_graph *graph, const ascend_settings *settings, const void *const *inputs,
                   const char *subject, fus_check_report *report)
{
    fus_error error;
    fus_status status = check_graph(graph, settings, inputs, report, &error);
    if (status == FUS_UNSUPPORTED)
        return false;
    if (status != FUS_OK)
        fail_msg("%s: %s", subject, error.message);
    if (report->difference_count)
        fail_msg("%s on the %s: %s", subject, settings->chip->name, report->differences[0].text);
    return true;
}

/* Primitives */

enum { SPECIALS = 32 };

static const void *specials_of(fus_dtype dtype, fus_arena *arena)
{
    static const double floats[SPECIALS / 2] = {0,      1,       0.5,      1.5,     2.5,    255.9,
                                                1e-40,  65520,   1e5,      8388607, 0x1p31, 5e9,
                                                0x1p63, FLT_MAX, INFINITY, NAN};
    static const uint64_t integers[SPECIALS / 2] = {
        0,   1,     2,     7,        31,         32,         63,        128,
        255, 32768, 65535, 16777217, 0x7FFFFFFF, 0x80000000, 1LL << 40, INT64_MAX};
    void *data = fus_alloc(arena, SPECIALS, fus_dtype_size(dtype));
    for (int i = 0; i < SPECIALS; i++) {
        const double real = floats[i / 2];
        uint64_t bits = i % 2 ? ~integers[i / 2] : integers[i / 2];
        if (fus_is(dtype, FUS_FLOAT))
            bits = fus_encode_float(dtype, i % 2 ? -real : real);
        fus_set_element(data, dtype, i, dtype == FUS_BOOL ? bits & 1 : bits);
    }
    return data;
}

static const fus_dtype dtypes[] = {FUS_F32,  FUS_I32, FUS_U32,      FUS_BOOL,   FUS_F16,
                                   FUS_BF16, FUS_I8,  FUS_U8,       FUS_I16,    FUS_U16,
                                   FUS_I64,  FUS_U64, FUS_F8E4M3FN, FUS_F8E5M2, FUS_HIF8};

/* On every pair of special values. A cast goes to `to`. */
static bool primitive_passes(fus_graph *graph, const ascend_chip *chip, fus_op op, fus_dtype dtype,
                             fus_dtype to)
{
    restart_graph(graph);
    const fus_ref a = dense_input(graph, 0, dtype, SHAPE(SPECIALS, 1));
    const fus_ref b = dense_input(graph, 1, dtype, SHAPE(SPECIALS));
    if (op == FUS_OP_CAST)
        fus_output(graph, fus_cast(graph, b, to));
    else if (fus_op_info(op)->arity == 1)
        fus_output(graph, fus_unary(graph, op, b));
    else
        fus_output(graph, fus_binary(graph, op, a, b));
    const void *data = specials_of(dtype, graph->arena);
    const ascend_settings settings = ascend_default_settings(chip);
    return passes(graph, &settings, (const void *[]){data, data}, fus_dtype_name(dtype),
                  &(fus_check_report){0});
}

static bool may_lack(const ascend_chip *chip, fus_op op, fus_dtype dtype)
{
    static const bool lacking[FUS_OP_COUNT] = {
        [FUS_OP_CBRT] = true, [FUS_OP_ERFC] = true, [FUS_OP_ERFINV] = true, [FUS_OP_LGAMMA] = true,
        [FUS_OP_I0] = true,   [FUS_OP_IPOW] = true, [FUS_OP_PAIR] = true};
    const bool divides = (op == FUS_OP_DIV || op == FUS_OP_REM) && fus_is(dtype, FUS_INTEGER);
    return lacking[op] || (!chip->is_950 && (divides || fus_is_float8(dtype)));
}

/* The graph takes a wide integer to a narrow float by way of float64. */
static bool may_lack_cast(const ascend_chip *chip, fus_dtype from, fus_dtype to)
{
    if (fus_is(from, FUS_FLOAT) != fus_is(to, FUS_FLOAT) && (from == FUS_U64 || to == FUS_U64))
        return true;
    return (!chip->is_950 && (fus_is_float8(from) || fus_is_float8(to))) ||
           (fus_is(from, FUS_INTEGER) && fus_is(to, FUS_FLOAT) && to != FUS_F32 &&
            fus_dtype_size(from) >= 4);
}

static void primitives_are_right_at_special_values(void **state)
{
    for (int n = 0; n < FUS_COUNT(chips) * FUS_COUNT(dtypes); n++) {
        const ascend_chip *chip = chips[n % 2];
        const fus_dtype dtype = dtypes[n / 2];
        for (fus_op op = 1; fus_is_scalar_op(op); op++) {
            const fus_op_row *info = fus_op_info(op);
            if (info->arity == 3 || op == FUS_OP_CAST || op == FUS_OP_BITCAST ||
                !fus_is(dtype, info->kinds))
                continue;
            if (!primitive_passes(*state, chip, op, dtype, dtype) && !may_lack(chip, op, dtype))
                fail_msg("the %s lacks %s of %s", chip->name, info->name, fus_dtype_name(dtype));
        }
        for (int t = 0; t < FUS_COUNT(dtypes); t++)
            if (!primitive_passes(*state, chip, FUS_OP_CAST, dtype, dtypes[t]) &&
                !may_lack_cast(chip, dtype, dtypes[t]))
                fail_msg("the %s lacks a cast from %s to %s", chip->name, fus_dtype_name(dtype),
                         fus_dtype_name(dtypes[t]));
    }
}

/* Spread over all binades, over those near 1, next to 1, and next to multiples of pi / 2. */
static float sample(int64_t index, int64_t count)
{
    const double share = (double)index / (double)count, sign = index / 4 % 2 ? -1 : 1;
    const double kinds[] = {exp2(277 * share - 149), exp2(14 * share - 7),
                            1 + sin((double)index) * exp2(-12 * share),
                            floor(63000 * share) * M_PI_2};
    return (float)(sign * kinds[index % 4]);
}

/* A power's exponent takes it anywhere in the range of floats, where its error is largest. */
static float partner(fus_op op, float x, int64_t index, int64_t count)
{
    if (op == FUS_OP_POW && index % 3)
        return (float)(128 * sin((double)index) / log2((double)fabsf(x)));
    return op == FUS_OP_LDEXP ? (float)(200 * sin((double)index))
                              : sample(index * 7919 % count, count);
}

static void expect_four_ulps(fus_graph *graph, fus_op op, const ascend_settings *settings,
                             float largest)
{
    const int64_t count = wants_all_tests() ? 1 << 18 : 1 << 12;
    restart_graph(graph);
    float *x = FUS_NEW(graph->arena, float, count), *y = FUS_NEW(graph->arena, float, count);
    for (int64_t e = 0; e < count; e++) {
        x[e] = fmaxf(fminf(sample(e, count), largest), -largest);
        y[e] = partner(op, x[e], e, count);
    }
    const fus_ref a = dense_input(graph, 0, FUS_F32, SHAPE(count)),
                  b = dense_input(graph, 1, FUS_F32, SHAPE(count));
    fus_output(graph,
               fus_op_info(op)->arity == 1 ? fus_unary(graph, op, a) : fus_binary(graph, op, a, b));
    fus_check_report report = {0};
    assert_true(passes(graph, settings, (const void *[]){x, y}, "expansion", &report));
    print_message("%s: %.0f ULP\n", fus_op_info(op)->name, report.worst_ulps);
}

static void expansions_are_within_four_ulps(void **state)
{
    for (fus_op op = 1; fus_is_scalar_op(op); op++) {
        ascend_settings settings = ascend_default_settings(chips[op % 2]);
        if ((op == FUS_OP_REM || fus_has_trait(op, FUS_TRANSCENDENTAL)) &&
            !may_lack(settings.chip, op, FUS_F32))
            expect_four_ulps(*state, op, &settings, FLT_MAX);
        settings.fast = true;
        if (op == FUS_OP_SIN || op == FUS_OP_COS)
            expect_four_ulps(*state, op, &settings, nextafterf(ASCEND_QUICK_ANGLES_END, 0));
    }
}

/* The check itself */

static void the_check_finds_a_lost_nan(void **state)
{
    fus_graph *graph = *state;
    fus_output(graph, fus_reduce(graph, FUS_OP_MAX, dense_input(graph, 0, FUS_F32, SHAPE(3)), 1));
    const void *inputs[] = {(float[]){3, NAN, 1}};
    ascend_settings settings = ascend_default_settings(&ascend_910b);
    fus_check_report report = {0};
    assert_true(passes(graph, &settings, inputs, "max", &report));

    settings.fast = true;
    fus_error error;
    expect_ok(check_graph(graph, &settings, inputs, &report, &error), &error);
    assert_int_equal(report.difference_count, 1);
}

/* Random graphs */

/* The interpreter is slow on a large tensor. */
static bool is_left_out(const fus_graph *graph)
{
    enum { MOST_ELEMENTS = 2000 };
    for (uint32_t n = 1; n < graph->nodes.count; n++)
        if (fus_elements(&graph->nodes.items[n].shape) > MOST_ELEMENTS)
            return true;
    return false;
}

static void random_graphs_match_the_reference(void **state)
{
    const uint64_t seeds = wants_all_tests() ? 2000 : 100;
    uint64_t passed = 0;
    for (uint64_t seed = 0; seed < seeds; seed++) {
        free_graph(state);
        new_graph(state);
        fus_graph *graph = *state;
        graph->multiplier.bytes = FUS_OP_CONTRACT;
        generator maker = grow_random_graph(graph, seed);
        ascend_settings settings = ascend_default_settings(chips[seed % 2]);
        settings.strict = true;
        settings.slots = 1 + (int)(seed % 3);
        settings.blocks = (int)(seed % 5);
        settings.binds_sub_blocks = seed % 7 == 0;
        if (!is_left_out(graph))
            passed +=
                passes(graph, &settings, maker.inputs.items,
                       fus_format(graph->arena, "seed %" PRIu64, seed), &(fus_check_report){0});
        release_fences(&maker.memory);
    }
    print_message("%" PRIu64 " of %" PRIu64 " graphs are checked.\n", passed, seeds);
    assert_true(passed > 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        test_with_graph(primitives_are_right_at_special_values),
        test_with_graph(expansions_are_within_four_ulps),
        test_with_graph(the_check_finds_a_lost_nan),
        test_with_graph(random_graphs_match_the_reference),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
