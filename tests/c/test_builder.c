#include "runtime/context.h"
#include "support/test.h"

#include <fusile/hfusion.h>
#include <stdlib.h>
#include <string.h>

/* A model with one input, x: float32 [rows, 3]. */
static fus_builder *start(void)
{
    fus_builder *builder;
    fus_error error;
    expect_ok(fus_builder_new(21, &builder, &error), &error);
    fus_builder_input(builder,
                      &(fus_port){"x", FUS_F32, 2, {FUS_UNKNOWN, 3}, .dim_names = {"rows"}});
    return builder;
}

static fus_model *finish(fus_builder *builder)
{
    fus_model *model;
    fus_error error;
    fus_builder_output(builder, "y");
    expect_ok(fus_builder_finish(builder, NULL, &model, &error), &error);
    return model;
}

static void expect_refusal(fus_builder *builder, fus_status status, const char *text)
{
    fus_model *model = NULL;
    fus_error error;
    fus_builder_output(builder, "y");
    expect_failure(fus_builder_finish(builder, NULL, &model, &error), &error, status, text);
    assert_null(model);
}

/* Runs on x = [[1, 2, 3]], and frees the model. */
static fus_status run(fus_model *model, fus_tensor *output, fus_error *error)
{
    fus_context *context;
    expect_ok(fus_context_new(model, &context, error), error);
    fus_tensor x = {(float[]){1, 2, 3}, FUS_F32, 2, .shape = {1, 3}};
    *output = (fus_tensor){0};
    fus_status status = fus_run(context, &x, output, error);
    fus_context_free(context);
    fus_model_free(model);
    return status;
}

static void expect_output(fus_builder *builder, const float *expected, int64_t count)
{
    fus_tensor y;
    fus_error error;
    expect_ok(run(finish(builder), &y, &error), &error);
    assert_int_equal(y.shape[y.rank - 1], count);
    assert_memory_equal(y.data, expected, (size_t)count * sizeof *expected);
    fus_tensor_free(&y);
}

static void expect_failed_run(fus_builder *builder, const char *text)
{
    fus_tensor y;
    fus_error error;
    expect_failure(run(finish(builder), &y, &error), &error, FUS_INVALID, text);
}

static void names_and_strided_constants_are_copied(void **state)
{
    (void)state;
    fus_builder *builder = start();
    char name[] = "w";
    float columns[] = {1, 10, 100, 2, 20, 200};
    fus_builder_constant(builder, name,
                         &(fus_tensor){columns, FUS_F32, 2, {3, 2}, (const int64_t[]){1, 3}});
    fus_builder_node(builder, "Gemm", NAMES("x", name), NAMES("y"));
    fus_builder_floats(builder, "alpha", (const float[]){2}, 1);
    name[0] = '?';
    memset(columns, 0, sizeof columns);
    expect_output(builder, (const float[]){642, 1284}, 2);
}

static void an_empty_slot_shifts_no_other(void **state)
{
    (void)state;
    fus_builder *builder = start();
    fus_builder_node(builder, "Clip", NAMES("x", "", "high"), NAMES("y"));
    fus_builder_node(builder, "Constant", (const char *const[]){NULL}, NAMES("high"));
    fus_builder_tensor(builder, "value", &(fus_tensor){(float[]){2}, .dtype = FUS_F32});
    expect_output(builder, (const float[]){1, 2, 2}, 3);
}

static void ports_report_declared_names_and_inferred_dtypes(void **state)
{
    (void)state;
    fus_builder *builder = start();
    fus_builder_node(builder, "Cast", NAMES("x"), NAMES("y"));
    fus_builder_ints(builder, "to", (const int64_t[]){FUS_I8}, 1);
    fus_model *model = finish(builder);
    assert_string_equal(fus_model_input(model, 0)->dim_names[0], "rows");
    assert_int_equal(fus_model_output(model, 0)->dtype, FUS_I8);
    fus_model_free(model);
}

static void the_first_mistake_is_reported(void **state)
{
    (void)state;
    fus_builder *builder = start();
    fus_builder_string(builder, "mode", "edge");
    fus_builder_node(builder, NULL, NULL, NULL);
    expect_refusal(builder, FUS_INVALID, "fus_builder_string(\"mode\"): there is no node yet");
}

static void bad_ports_are_refused(void **state)
{
    (void)state;
    static const struct {
        fus_port port;
        const char *text;
    } cases[] = {
        {{NULL, .dtype = FUS_F32}, "fus_builder_input: the name is NULL"},
        {{"", .dtype = FUS_F32}, "input 1 has no name"},
        {{"x", .dtype = FUS_F32}, "input \"x\" is declared twice"},
        {{"z", .dtype = (fus_dtype)8}, "the number 8 names no dtype"},
        {{"z", FUS_F32, .rank = 13}, "found rank 13"},
        {{"z", FUS_F32, 1, .shape = {-2}}, "axis 0: found -2"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        fus_builder *builder = start();
        fus_builder_input(builder, &cases[i].port);
        expect_refusal(builder, FUS_INVALID, cases[i].text);
    }
}

static void bad_tensors_are_refused(void **state)
{
    (void)state;
    const struct {
        const fus_tensor *tensor;
        const char *text;
    } cases[] = {
        {NULL, "fus_builder_constant(\"w\"): the value is NULL"},
        {&(fus_tensor){.dtype = FUS_F32}, "the data is NULL"},
        {&(fus_tensor){.dtype = FUS_NO_DTYPE}, "the number 0 names no dtype"},
        {&(fus_tensor){NULL, FUS_F32, .rank = -1}, "found rank -1"},
        {&(fus_tensor){NULL, FUS_F32, 2, .shape = {INT64_MAX, 2}}, "at most 2^56 elements"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        fus_builder *builder = start();
        fus_builder_constant(builder, "w", cases[i].tensor);
        expect_refusal(builder, FUS_INVALID, cases[i].text);
    }
}

static void bad_nodes_are_refused(void **state)
{
    (void)state;
    const struct {
        const char *op, *const *inputs, *const *outputs, *text;
    } cases[] = {
        {"Relu", NULL, NAMES("y"), "a list of names is NULL"},
        {"Relu", NAMES("z"), NAMES("y"), "node 0 (Relu): input \"z\" is not defined"},
        {"Relu", NAMES("y"), NAMES("y"), "a cycle"},
        {"Relu", NAMES("x"), NAMES("x"), "output \"x\" is already defined"},
        {"Relu", NAMES("x"), NAMES("z"), "output \"y\" is not defined"},
        {"Relu", NAMES("x", "x"), NAMES("y"), "found 2 inputs, expected at most 1"},
        {"Relu", NAMES("x"), NAMES("y", "z"), "found 2 outputs, expected at most 1"},
        {"Add", NAMES("x"), NAMES("y"), "input 1 (B) is missing"},
        {"Sum", NAMES("x", ""), NAMES("y"), "input 1 (data) is missing"},
        {"Sum", (const char *const[]){NULL}, NAMES("y"), "input 0 (data) is missing"},
        {"Concat", NAMES("x"), NAMES("y"), "attribute \"axis\" is missing"},
        {"Gather", NAMES("x", "x"), NAMES("y"), "found float32, expected int32 or int64"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        fus_builder *builder = start();
        fus_builder_node(builder, cases[i].op, cases[i].inputs, cases[i].outputs);
        expect_refusal(builder, FUS_INVALID, cases[i].text);
    }
}

static void all_that_is_lacking_is_listed_once(void **state)
{
    (void)state;
    fus_builder *builder = start();
    fus_builder_node(builder, "Mystery", NAMES("x"), NAMES("a"));
    fus_builder_node(builder, "Mystery", NAMES("a"), NAMES("b"));
    fus_builder_node(builder, "Relu", NAMES("b"), NAMES("y"));
    fus_builder_ints(builder, "slope", NULL, 0);
    expect_refusal(builder, FUS_UNSUPPORTED,
                   "Fusile does not support operator Mystery, attribute \"slope\" of Relu");
}

static void attributes_of_the_wrong_kind_are_refused(void **state)
{
    (void)state;
    fus_builder *builder = start();
    fus_builder_node(builder, "Softmax", NAMES("x"), NAMES("y"));
    fus_builder_string(builder, "axis", "last");
    expect_failed_run(builder,
                      "node 0 (Softmax): attribute \"axis\": found a string, expected int");

    builder = start();
    fus_builder_node(builder, "Softmax", NAMES("x"), NAMES("y"));
    fus_builder_ints(builder, "axis", (const int64_t[]){0, 1}, 2);
    expect_failed_run(builder, "attribute \"axis\": found 2 values, expected 1");
}

static void a_failed_start_is_harmless(void **state)
{
    (void)state;
    fus_builder *builder = NULL;
    fus_error error;
    expect_failure(fus_builder_new(0, &builder, &error), &error, FUS_INVALID, "found opset 0");
    expect_refusal(builder, FUS_INVALID, "the builder is NULL");
}

static void enums_choose_functions_of_another_domain(void **state)
{
    (void)state;
    fus_builder *builder = start();
    fus_builder_node(builder, "hfusion.elemwise_unary", NAMES("x"), NAMES("root"));
    fus_builder_ints(builder, "fun", (int64_t[]){FUS_UNARY_FN_SQRT}, 1);
    fus_builder_node(builder, "hfusion.cast", NAMES("root"), NAMES("y"));
    fus_builder_ints(builder, "to", (int64_t[]){FUS_F32}, 1);
    fus_builder_string(builder, "round_mode",
                       fus_enum_name(FUS_ENUM_ROUND_MODE, FUS_ROUND_MODE_CEIL));
    expect_output(builder, (float[]){1, 2, 2}, 3);
}

static void enums_convert_both_ways(void **state)
{
    (void)state;
    assert_string_equal(fus_enum_name(FUS_ENUM_FUSION_KIND, 2), "AnyPB");
    assert_string_equal(fus_enum_mnemonic(FUS_ENUM_FUSION_KIND, 2), "ANY_PB");
    assert_int_equal(fus_enum_value(FUS_ENUM_OUTPUT_MODE, "single-aggr"), 3);
    assert_null(fus_enum_name(FUS_ENUM_FUSION_KIND, 0));
    assert_null(fus_enum_mnemonic((fus_enum)(FUS_ENUM_EVICTION_POLICY + 1), 1));
    assert_int_equal(fus_enum_value(FUS_ENUM_ROUND_MODE, "sqrt"), -1);
    assert_int_equal(fus_enum_value(FUS_ENUM_ROUND_MODE, NULL), -1);
}

static void a_selection_gives_some_outputs_and_outlives_its_model(void **state)
{
    (void)state;
    fus_builder *builder = start();
    fus_builder_node(builder, "Neg", NAMES("x"), NAMES("negated"));
    fus_builder_node(builder, "Add", NAMES("x", "x"), NAMES("y"));
    fus_builder_output(builder, "negated");
    fus_model *whole = finish(builder), *part = NULL;
    fus_error error;
    assert_string_equal(fus_model_metadata(whole)->graph_name, "");
    expect_failure(fus_model_select(whole, (size_t[]){2}, 1, &part, &error), &error, FUS_INVALID,
                   "there is no output 2; the model has 2");
    expect_ok(fus_model_select(whole, (size_t[]){1}, 1, &part, &error), &error);
    fus_model_free(whole);

    fus_context *context;
    fus_tensor x = {(float[]){1, 2, 3}, FUS_F32, 2, {1, 3}, NULL}, y = {0};
    expect_ok(fus_context_new(part, &context, &error), &error);
    expect_ok(fus_run(context, &x, &y, &error), &error);
    assert_memory_equal(y.data, ((float[]){2, 4, 6}), sizeof(float[3]));
    fus_tensor_free(&y);
    fus_context_free(context);
    fus_model_free(part);
}

/* A plan's arena has all that planning kept: its graph, kernels and steps. */
static size_t weigh_lstm_plan(int64_t steps)
{
    enum { WIDTH = 3 };
    fus_builder *builder = start();
    const fus_tensor weights = {(float[4 * WIDTH * WIDTH]){1}, FUS_F32, 3,
                                .shape = {1, 4 * WIDTH, WIDTH}};
    fus_builder_constant(builder, "w", &weights);
    fus_builder_constant(builder, "batch", &(fus_tensor){&(int64_t){1}, FUS_I64, 1, .shape = {1}});
    fus_builder_node(builder, "Unsqueeze", NAMES("x", "batch"), NAMES("steps"));
    fus_builder_node(builder, "LSTM", NAMES("steps", "w", "w"), NAMES("y"));
    fus_model *model = finish(builder);

    fus_context *context;
    const fus_stages *stages;
    fus_error error;
    const fus_tensor x = {calloc((size_t)steps, sizeof(float[WIDTH])), FUS_F32, 2,
                          .shape = {steps, WIDTH}};
    expect_ok(fus_context_new(model, &context, &error), &error);
    expect_ok(fus_context_stages(context, &x, true, &stages, &error), &error);
    const size_t bytes = fus_last_stage(stages)->plan->arena.bytes;
    fus_context_free(context);
    fus_model_free(model);
    free(x.data);
    return bytes;
}

static void the_plan_of_an_lstm_does_not_grow_with_its_steps(void **state)
{
    (void)state;
    const size_t few = weigh_lstm_plan(10);
    assert_in_range(weigh_lstm_plan(10000), few / 2, few + few / 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(enums_choose_functions_of_another_domain),
        cmocka_unit_test(enums_convert_both_ways),
        cmocka_unit_test(a_selection_gives_some_outputs_and_outlives_its_model),
        cmocka_unit_test(names_and_strided_constants_are_copied),
        cmocka_unit_test(an_empty_slot_shifts_no_other),
        cmocka_unit_test(ports_report_declared_names_and_inferred_dtypes),
        cmocka_unit_test(the_first_mistake_is_reported),
        cmocka_unit_test(bad_ports_are_refused),
        cmocka_unit_test(bad_tensors_are_refused),
        cmocka_unit_test(bad_nodes_are_refused),
        cmocka_unit_test(all_that_is_lacking_is_listed_once),
        cmocka_unit_test(attributes_of_the_wrong_kind_are_refused),
        cmocka_unit_test(a_failed_start_is_harmless),
        cmocka_unit_test(the_plan_of_an_lstm_does_not_grow_with_its_steps),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
