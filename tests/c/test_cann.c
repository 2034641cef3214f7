/* What only the C API reaches of CANN's operators. The Python tests have their arithmetic. */
#include "support/test.h"

static fus_builder *one_node(const char *op, const char *const *inputs)
{
    fus_builder *builder;
    fus_error error;
    expect_ok(fus_builder_new(21, &builder, &error), &error);
    fus_builder_node(builder, op, inputs, NAMES("y"));
    return builder;
}

/* Runs a node whose inputs all have the dtype of the first, and any shape. */
static fus_status run(const char *op, const char *const *names, const fus_tensor *inputs,
                      fus_tensor *output, fus_error *error)
{
    fus_builder *builder = one_node(op, names);
    for (; *names; names++)
        fus_builder_input(builder, &(fus_port){*names, inputs->dtype, .rank = FUS_UNKNOWN});
    fus_builder_output(builder, "y");
    fus_model *model;
    fus_context *context;
    expect_ok(fus_builder_finish(builder, NULL, &model, error), error);
    expect_ok(fus_context_new(model, &context, error), error);
    fus_status status = fus_run(context, inputs, output, error);
    fus_context_free(context);
    fus_model_free(model);
    return status;
}

static fus_status add(fus_tensor x1, fus_tensor x2, fus_tensor *y, fus_error *error)
{
    return run("cann.AddV2", NAMES("x1", "x2"), (fus_tensor[]){x1, x2}, y, error);
}

static void expect_redirect_to_fail(fus_tensor x, fus_tensor y, const char *text)
{
    fus_error error;
    expect_failure(run("cann.TensorRedirect", NAMES("x"), &x, &y, &error), &error, FUS_INVALID,
                   text);
}

static void complex_numbers_are_added_in_place(void **state)
{
    (void)state;
    _Alignas(8) float x1[] = {1, 2, 0, 0, 5, 6}, x2[] = {3, -5}, y[4];
    const int64_t every_other[] = {2};
    fus_error error;
    expect_ok(add((fus_tensor){x1, FUS_C64, 1, {2}, every_other},
                  (fus_tensor){x2, FUS_C64, .rank = 0}, &(fus_tensor){y, FUS_C64, 1, .shape = {2}},
                  &error),
              &error);
    assert_memory_equal(y, ((float[]){4, -3, 8, 1}), sizeof y);
}

static void an_empty_sum_reads_nothing(void **state)
{
    (void)state;
    const fus_tensor empty = {NULL, FUS_I16, 3, .shape = {INT64_C(1) << 40, INT64_C(1) << 40, 0}};
    fus_tensor y = {0};
    fus_error error;
    expect_ok(add(empty, empty, &y, &error), &error);
    assert_memory_equal(y.shape, empty.shape, 3 * sizeof *y.shape);
    fus_tensor_free(&y);
}

static void a_run_refuses_mixed_dtypes_and_negative_sizes(void **state)
{
    (void)state;
    float data[1] = {0};
    const fus_tensor one = {data, FUS_F32, 1, .shape = {1}};
    fus_tensor y = {0};
    fus_error error;
    expect_failure(add(one, (fus_tensor){data, FUS_F16, 1, .shape = {1}}, &y, &error), &error,
                   FUS_INVALID, "input 'x2': found dtype float16; expected float32");
    expect_failure(add(one, (fus_tensor){data, FUS_F32, 1, .shape = {-1}}, &y, &error), &error,
                   FUS_INVALID, "input 'x2': found shape [-1]; expected no negative size");
}

static void a_redirect_checks_the_output_that_it_is_given(void **state)
{
    (void)state;
    int32_t from[7] = {0}, to[6];
    const fus_tensor x = {from, FUS_I32, 2, .shape = {2, 3}};
    expect_redirect_to_fail(x, (fus_tensor){to, FUS_U32, 1, .shape = {6}},
                            "found dtype uint32; expected int32");
    expect_redirect_to_fail(x, (fus_tensor){to, FUS_I32, 1, .shape = {6}},
                            "found shape [6]; expected [2, 3]");
    expect_redirect_to_fail(x, (fus_tensor){from + 1, FUS_I32, 2, .shape = {2, 3}},
                            "overlaps input 'x'");
}

static fus_builder *scale_without_bias(void)
{
    fus_builder *builder = one_node("cann.ExtendConv2D", NAMES("x", "filter", "", "", "scale0"));
    fus_builder_ints(builder, "strides", (int64_t[]){1, 1, 2, 2}, 4);
    fus_builder_ints(builder, "dtype0", (int64_t[]){1}, 1);
    return builder;
}

static void dtypes_are_inferred_without_shapes(void **state)
{
    (void)state;
    const fus_dtype inputs[] = {FUS_I8, FUS_I8, FUS_NO_DTYPE, FUS_NO_DTYPE, FUS_U64};
    fus_dtype output = FUS_NO_DTYPE;
    fus_error error;
    expect_ok(fus_infer_dtypes(scale_without_bias(), inputs, &output, &error), &error);
    assert_int_equal(output, FUS_F16);
}

static void shapes_are_inferred_without_dtypes(void **state)
{
    (void)state;
    const fus_port inputs[] = {{.rank = 4, .shape = {FUS_UNKNOWN, 3, 9, FUS_UNKNOWN}},
                               {.rank = 4, .shape = {8, 3, 3, 3}},
                               [4] = {.rank = FUS_UNKNOWN}};
    const int64_t expected[] = {FUS_UNKNOWN, 8, 4, FUS_UNKNOWN};
    fus_port output = {0};
    fus_error error;
    expect_ok(fus_infer_shapes(scale_without_bias(), inputs, &output, &error), &error);
    assert_int_equal(output.rank, 4);
    assert_memory_equal(output.shape, expected, sizeof expected);
}

static void inference_refuses_what_it_cannot_read(void **state)
{
    (void)state;
    fus_port port = {.rank = FUS_MAX_RANK + 1};
    fus_dtype dtype = FUS_NO_DTYPE;
    fus_error error;
    const char *const op = "cann.TensorRedirect", *const *x = NAMES("x");
    expect_failure(fus_infer_shapes(one_node(op, x), &port, &port, &error), &error, FUS_INVALID,
                   "input x: found rank 13");
    expect_failure(fus_infer_dtypes(one_node(op, x), &dtype, &dtype, &error), &error, FUS_INVALID,
                   "the number 0 names no dtype");
    expect_failure(fus_infer_dtypes(one_node(op, x), NULL, &dtype, &error), &error, FUS_INVALID,
                   "is NULL");
    expect_failure(fus_infer_shapes(one_node(op, NAMES("x", "z")), &port, &port, &error), &error,
                   FUS_INVALID, "found 2 inputs, expected at most 1");
    expect_failure(fus_infer_shapes(one_node("Relu", x), &port, &port, &error), &error,
                   FUS_UNSUPPORTED, "(Relu): the operator has no shape inference");
    expect_failure(fus_infer_shapes(one_node("cann.Relu", x), &port, &port, &error), &error,
                   FUS_UNSUPPORTED, "operator cann.Relu");
    fus_builder *two = one_node(op, x);
    fus_builder_node(two, op, NAMES("y"), NAMES("z"));
    expect_failure(fus_infer_shapes(two, &port, &port, &error), &error, FUS_INVALID,
                   "found 2 nodes, expected 1");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(complex_numbers_are_added_in_place),
        cmocka_unit_test(an_empty_sum_reads_nothing),
        cmocka_unit_test(a_run_refuses_mixed_dtypes_and_negative_sizes),
        cmocka_unit_test(a_redirect_checks_the_output_that_it_is_given),
        cmocka_unit_test(dtypes_are_inferred_without_shapes),
        cmocka_unit_test(shapes_are_inferred_without_dtypes),
        cmocka_unit_test(inference_refuses_what_it_cannot_read),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
