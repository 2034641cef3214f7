/* Contexts, runs and the plan cache, through the public API. */
#include "base/integer.h"
#include "runtime/model.h"
#include "support/system.h"

#include <fenv.h>
#include <malloc.h>
#include <string.h>

enum { MAX_ROWS = 40000 };

static float ramp[3 * MAX_ROWS];
static fus_model *model;
static fus_context *context;
static fus_error error;

static fus_builder *begin_model(void)
{
    fus_builder *builder = NULL;
    expect_ok(fus_builder_new(18, &builder, &error), &error);
    return builder;
}

static void finish_model(fus_builder *builder, const fus_options *options)
{
    fus_builder_output(builder, "y");
    expect_ok(fus_builder_finish(builder, options, &model, &error), &error);
    expect_ok(fus_context_new(model, &context, &error), &error);
}

static int free_model(void **state)
{
    (void)state;
    fus_context_free(context);
    fus_model_free(model);
    context = NULL;
    model = NULL;
    return 0;
}

/* product = a * b and y = a + b, all of shape [rows, 3]. */
static void make_arithmetic(const fus_options *options)
{
    fus_builder *builder = begin_model();
    fus_builder_input(builder, &(fus_port){"a", FUS_F32, 2, {FUS_UNKNOWN, 3}, {"rows"}, 0});
    fus_builder_input(builder, &(fus_port){"b", FUS_F32, 2, {FUS_UNKNOWN, 3}, {"rows"}, 0});
    fus_builder_node(builder, "Mul", NAMES("a", "b"), NAMES("product"));
    fus_builder_node(builder, "Add", NAMES("a", "b"), NAMES("y"));
    fus_builder_output(builder, "product");
    finish_model(builder, options);
}

/* y = op(x, operand), where the operand is a vector of int64 whose default is {1, 0}. */
static void make_indexed(const char *op)
{
    fus_builder *builder = begin_model();
    fus_builder_input(builder, &(fus_port){.name = "x", .dtype = FUS_F32, .rank = FUS_UNKNOWN});
    fus_builder_input(builder, &(fus_port){"operand", FUS_I64, 1, {2}, {NULL}, 1});
    fus_builder_constant(builder, "operand", &(fus_tensor){(int64_t[]){1, 0}, FUS_I64, 1, {2}, 0});
    fus_builder_node(builder, op, NAMES("x", "operand"), NAMES("y"));
    finish_model(builder, NULL);
}

static fus_tensor matrix(void *data, int64_t rows)
{
    return (fus_tensor){data, FUS_F32, 2, {rows, 3}, NULL};
}

static uint64_t plans_built(void)
{
    return fus_stat_total(FUS_STAT_PLANS_BUILT);
}

static void expect_arithmetic(fus_context *runner, int64_t rows)
{
    fus_error failure;
    fus_tensor inputs[] = {matrix(ramp, rows), matrix(ramp + 1, rows)}, outputs[2] = {0};
    expect_ok(fus_run(runner, inputs, outputs, &failure), &failure);
    const float *product = outputs[0].data, *sum = outputs[1].data;
    assert_int_equal(outputs[1].shape[0], rows);
    assert_int_equal(((uintptr_t)product | (uintptr_t)sum) % 64, 0);
    for (int64_t i = 0; i < 3 * rows; i++)
        if (product[i] != ramp[i] * ramp[i + 1] || sum[i] != ramp[i] + ramp[i + 1])
            fail_msg("element %d of %d rows is wrong", (int)i, (int)rows);
    fus_tensor_free(&outputs[0]);
    fus_tensor_free(&outputs[1]);
    assert_null(outputs[0].data);
}

static void a_bad_input_is_named_with_what_was_found_and_expected(void **state)
{
    (void)state;
    const int64_t far[] = {INT64_MIN, 1};
    const struct {
        fus_tensor b;
        const char *message;
    } cases[] = {
        {{0}, "input 'b': missing; expected a tensor of float32"},
        {{ramp, FUS_I64, 2, {2, 3}, NULL}, "input 'b': found dtype int64; expected float32"},
        {{ramp, (fus_dtype)99, 2, {2, 3}, NULL}, "found dtype number 99; expected float32"},
        {{ramp, FUS_F32, 1, {6}, NULL},
         "found rank 1, shape [6]; expected rank 2, shape [rows, 3]"},
        {{ramp, FUS_F32, 13, {2, 3}, NULL}, "found rank 13; expected 0 to 12"},
        {{ramp, FUS_F32, 2, {2, 4}, NULL}, "found shape [2, 4]; expected [rows, 3]"},
        {matrix(ramp, 1), "size 1 for dimension 'rows' on axis 0; expected 2, as on axis 0 of "
                          "input 'a'"},
        {matrix(ramp, -2), "found shape [-2, 3]; expected no negative size"},
        {matrix(ramp, INT64_MAX), "at most 72057594037927936 elements"},
        {{ramp, FUS_F32, 2, {2, 3}, far}, "found stride -9223372036854775808 on axis 0"},
        {matrix(NULL, 2), "input 'b': found NULL data; expected 6 elements"},
    };
    make_arithmetic(NULL);
    for (int i = 0; i < FUS_COUNT(cases); i++) {
        expect_arithmetic(context, 2); /* So that the remembered plan is tried first. */
        fus_tensor inputs[] = {matrix(ramp, 2), cases[i].b}, outputs[2] = {0};
        expect_failure(fus_run(context, inputs, outputs, &error), &error, FUS_INVALID,
                       cases[i].message);
        assert_int_equal(fus_run(context, inputs, outputs, NULL), FUS_INVALID);
        assert_true(!outputs[0].data && !outputs[1].data);
    }
}

static void the_caller_may_supply_outputs_that_match_and_overlap_nothing(void **state)
{
    (void)state;
    float memory[24] = {[6] = 1, 2, 3, 4, 5, 6};
    const int64_t flipped[] = {-3, 1}, transposed[] = {1, 2};
    const fus_tensor inputs[] = {matrix(ramp, 2), {memory + 9, FUS_F32, 2, {2, 3}, flipped}};
    fus_tensor outputs[2];
    make_arithmetic(NULL);
    expect_ok(fus_prepare(context, inputs, outputs, &error), &error);
    assert_null(outputs[0].data);
    outputs[0].data = memory;
    outputs[1].data = memory + 12;
    expect_ok(fus_run(context, inputs, outputs, &error), &error);
    const float expected[24] = {0, 5, 12, 3, 8, 15, 1, 2, 3, 4, 5, 6, 4, 6, 8, 4, 6, 8};
    assert_memory_equal(memory, expected, sizeof memory);

    const struct {
        fus_tensor y;
        const char *message;
    } cases[] = {
        {matrix(memory + 12, 1), "output 'y': found shape [1, 3]; expected [2, 3]"},
        {{memory + 12, FUS_I32, 2, {2, 3}, NULL}, "found dtype int32; expected float32"},
        {{memory + 12, FUS_F32, 2, {2, 3}, transposed}, "expected a dense, row-major tensor"},
        {matrix((char *)(memory + 12) + 1, 2), "expected it aligned to 4 bytes"},
        {matrix(memory + 1, 2), "output 'y': overlaps input 'b'"},
        {matrix(memory + 11, 2), "output 'y': overlaps input 'b'"},
        {matrix(memory, 2), "output 'y': overlaps output 'product'"},
    };
    for (int i = 0; i < FUS_COUNT(cases); i++) {
        outputs[1] = cases[i].y;
        expect_failure(fus_run(context, inputs, outputs, &error), &error, FUS_INVALID,
                       cases[i].message);
    }
}

static void a_state_hands_an_output_on_to_an_input(void **unused)
{
    (void)unused;
    make_arithmetic(NULL);
    fus_state *state = NULL;
    expect_failure(fus_state_new(model, &(fus_carried_pair){0, 2}, 1, &state, &error), &error,
                   FUS_INVALID, "there is no output 2");
    expect_ok(fus_state_new(model, &(fus_carried_pair){0, 1}, 1, &state, &error), &error);
    fus_tensor inputs[] = {matrix(ramp, 2), matrix(ramp + 1, 2)}, outputs[2] = {0}, sum;
    for (int run = 0; run < 3; run++, inputs[0].dtype = FUS_NO_DTYPE) {
        expect_ok(fus_state_run(state, inputs, outputs, &error), &error);
        assert_true(((float *)outputs[0].data)[5] == (float)((5 + 6 * run) * 6));
        assert_null(outputs[1].data);
        fus_tensor_free(&outputs[0]);
    }
    expect_ok(fus_state_read(state, 0, &sum, &error), &error);
    assert_memory_equal(sum.data, ((float[]){3, 7, 11, 15, 19, 23}), sizeof(float[6]));
    assert_true(ramp[5] == 5);
    fus_tensor_free(&sum);
    fus_state_free(state);
}

static void expect_third_sum(const int64_t *strides, int64_t rows, float sum, uint64_t new_plans)
{
    uint64_t before = plans_built();
    fus_tensor inputs[] = {matrix(ramp, rows), {ramp, FUS_F32, 2, {rows, 3}, strides}};
    fus_tensor outputs[2] = {0};
    expect_ok(fus_run(context, inputs, outputs, &error), &error);
    assert_true(((float *)outputs[1].data)[2] == sum);
    assert_int_equal(plans_built() - before, new_plans);
    fus_tensor_free(&outputs[0]);
    fus_tensor_free(&outputs[1]);
}

static void only_strides_that_matter_make_a_new_plan(void **state)
{
    (void)state;
    make_arithmetic(NULL);
    expect_third_sum(NULL, 2, 4, 1);
    expect_third_sum((int64_t[]){3, 1}, 2, 4, 0);
    expect_third_sum((int64_t[]){1, 2}, 2, 6, 1);
    expect_third_sum(NULL, 2, 4, 0);
    expect_third_sum((int64_t[]){77, 1}, 1, 4, 1);
    expect_third_sum(NULL, 1, 4, 0);
}

static void expect_expanded(fus_tensor shape, int64_t rows, int64_t columns, uint64_t new_plans)
{
    uint64_t before = plans_built();
    fus_tensor inputs[] = {{ramp, FUS_F32, 0, {0}, NULL}, shape}, y;
    expect_ok(fus_prepare(context, inputs, &y, &error), &error);
    assert_true(y.rank == 2 && y.shape[0] == rows && y.shape[1] == columns);
    assert_int_equal(plans_built() - before, new_plans);
}

static void values_that_decide_a_shape_select_the_plan(void **state)
{
    (void)state;
    int64_t sizes[] = {2, 3, 4};
    const fus_tensor dense = {sizes, FUS_I64, 1, {2}, NULL};
    const fus_tensor sparse = {sizes, FUS_I64, 1, {2}, (int64_t[]){2}};
    make_indexed("Expand");
    expect_expanded(dense, 2, 3, 1);
    expect_expanded(sparse, 2, 4, 1);
    sizes[1] = 5;
    expect_expanded(sparse, 2, 4, 0);
    expect_expanded(dense, 2, 5, 1);
    sizes[1] = 3;
    expect_expanded(dense, 2, 3, 0);
    expect_expanded((fus_tensor){0}, 1, 0, 1);
}

static void an_output_beyond_memory_is_refused_before_it_is_allocated(void **state)
{
    (void)state;
    make_indexed("Expand");
    fus_tensor inputs[] = {{ramp, FUS_F32, 0, {0}, NULL},
                           {(int64_t[]){1 << 24, 1 << 24}, FUS_I64, 1, {2}, NULL}};
    fus_tensor y = {0};
    expect_failure(fus_run(context, inputs, &y, &error), &error, FUS_NO_MEMORY,
                   "the outputs and working memory would take 1125");
}

static void a_failed_run_hands_out_nothing_and_spoils_nothing(void **state)
{
    (void)state;
    int64_t indices[] = {0, 7};
    fus_tensor inputs[] = {matrix(ramp, 2), {indices, FUS_I64, 1, {2}, NULL}}, y = {0};
    make_indexed("Gather");
    expect_failure(fus_run(context, inputs, &y, &error), &error, FUS_INVALID, "7");
    assert_true(!y.data && y.dtype == FUS_NO_DTYPE);
    indices[1] = 1;
    expect_ok(fus_run(context, inputs, &y, &error), &error);
    assert_memory_equal(y.data, ramp, 6 * sizeof(float));
    fus_tensor_free(&y);
}

static void prepare_shapes(int64_t first, int64_t end)
{
    for (int64_t rows = first; rows < end; rows++) {
        fus_tensor inputs[] = {matrix(ramp, rows), matrix(ramp, rows)}, outputs[2];
        expect_ok(fus_prepare(context, inputs, outputs, &error), &error);
    }
}

/* Each has a plan of its own, since none has another's pinned values. */
static void reshape_to(fus_context *runner, int64_t rows)
{
    const fus_tensor inputs[] = {matrix(ramp, rows), {(int64_t[]){3, rows}, FUS_I64, 1, {2}, NULL}};
    expect_ok(fus_prepare(runner, inputs, &(fus_tensor){0}, &error), &error);
}

static void the_least_recently_used_plan_goes_first(void **state)
{
    (void)state;
    make_indexed("Reshape");
    fus_context *holder = NULL;
    expect_ok(fus_context_new(model, &holder, &error), &error);
    reshape_to(holder, 1);
    reshape_to(context, 2);
    const int64_t more_than_fit = FUS_PLAN_CACHE_BYTES / (int64_t)model->plans.newest->bytes * 2;
    for (int64_t rows = 4; rows < more_than_fit; rows++) {
        reshape_to(context, rows);
        reshape_to(context, 3);
    }
    uint64_t before = plans_built();
    reshape_to(holder, 1); /* The cache has dropped it, but the context has not. */
    reshape_to(context, more_than_fit - 1);
    reshape_to(context, 3);
    assert_int_equal(plans_built(), before);
    reshape_to(context, 2);
    assert_int_equal(plans_built(), before + 1);
    fus_context_free(holder);
}

static void memory_is_flat_over_many_shapes(void **state)
{
    (void)state;
    make_arithmetic(NULL);
    prepare_shapes(1000, 1200);
    size_t settled = mallinfo2().uordblks;
    prepare_shapes(1200, 11200);
    assert_in_range(mallinfo2().uordblks, 0, settled + 100000);
}

static void run_shapes(void *job, int thread)
{
    (void)job;
    fus_context *own = NULL;
    assert_int_equal(fus_context_new(model, &own, NULL), FUS_OK);
    for (int round = 0; round < 200; round++)
        expect_arithmetic(own, round % 50 ? round * (thread + 1) % 97 : MAX_ROWS - 1 - thread);
    fus_context_free(own);
}

static void run_old_and_new_shape(void)
{
    expect_arithmetic(context, 2);
    expect_arithmetic(context, MAX_ROWS / 2);
}

static void run_shapes_or_fork(void *job, int thread)
{
    if (thread > 0)
        run_shapes(job, thread);
    else
        for (int round = 0; round < 5; round++)
            run_in_child(run_old_and_new_shape);
}

static void threads_share_a_model_while_one_forks(void **state)
{
    (void)state;
    make_arithmetic(&(fus_options){.threads = 2});
    expect_arithmetic(context, 2);
    /* Clang 14's sanitizer leaves its allocator locked in a child if another thread was in it. */
#ifdef FUS_SANITIZED
    run_on_threads(run_shapes, NULL, 8);
    run_shapes_or_fork(NULL, 0);
#else
    run_on_threads(run_shapes_or_fork, NULL, 9);
#endif
}

static void the_callers_rounding_mode_is_ignored_and_kept(void **state)
{
    (void)state;
    float one[] = {1, 1, 1}, tiny[] = {1e-30F, 1e-30F, 1e-30F}, product[3], sum[3];
    fus_tensor inputs[] = {matrix(one, 1), matrix(tiny, 1)};
    fus_tensor outputs[] = {matrix(product, 1), matrix(sum, 1)};
    make_arithmetic(NULL);
    fesetround(FE_UPWARD);
    fus_status status = fus_run(context, inputs, outputs, &error);
    assert_int_equal(fegetround(), FE_UPWARD);
    fesetround(FE_TONEAREST);
    expect_ok(status, &error);
    assert_memory_equal(sum, one, sizeof sum);
}

static void a_model_needs_no_compiler(void **state)
{
    (void)state;
    make_arithmetic(&(fus_options){.of.cpu.cc = "no-such-compiler", .cache_dir = "cache"});
    uint64_t before = fus_stat_total(FUS_STAT_INTERPRETED_OPS);
    expect_arithmetic(context, 5);
    assert_int_equal(fus_stat_total(FUS_STAT_INTERPRETED_OPS), before + 1);
    assert_null(fus_model_warning(model));
    free_model(NULL);
}

#define model_test(test) cmocka_unit_test_teardown(test, free_model)

int main(void)
{
    for (int i = 0; i < FUS_COUNT(ramp); i++)
        ramp[i] = (float)i;
    const struct CMUnitTest tests[] = {
        model_test(a_bad_input_is_named_with_what_was_found_and_expected),
        model_test(the_caller_may_supply_outputs_that_match_and_overlap_nothing),
        model_test(a_state_hands_an_output_on_to_an_input),
        model_test(only_strides_that_matter_make_a_new_plan),
        model_test(values_that_decide_a_shape_select_the_plan),
        model_test(an_output_beyond_memory_is_refused_before_it_is_allocated),
        model_test(a_failed_run_hands_out_nothing_and_spoils_nothing),
        model_test(the_least_recently_used_plan_goes_first),
        model_test(memory_is_flat_over_many_shapes),
        model_test(threads_share_a_model_while_one_forks),
        model_test(the_callers_rounding_mode_is_ignored_and_kept),
        test_in_directory(a_model_needs_no_compiler),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
