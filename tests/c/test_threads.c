/* Eight threads on one model, from an empty cache. `scripts/test races` runs this under
 * ThreadSanitizer, which cannot follow the forks that test_run.c makes among its threads. */
#include "support/system.h"
#include "target/options.h"

enum { THREADS = 8, WIDTH = 128, MOST_ROWS = 600 };

static float ones[MOST_ROWS * WIDTH];

/* y = Softmax(x w), whose weights are packed once for all plans. */
static fus_model *make_model(void)
{
    fus_error error;
    fus_builder *builder = NULL;
    fus_model *model = NULL;
    expect_ok(fus_builder_new(18, &builder, &error), &error);
    fus_builder_input(builder, &(fus_port){"x", FUS_F32, 2, {FUS_UNKNOWN, WIDTH}, {"rows"}, 0});
    fus_builder_constant(builder, "w", &(fus_tensor){ones, FUS_F32, 2, {WIDTH, WIDTH}, NULL});
    fus_builder_node(builder, "MatMul", NAMES("x", "w"), NAMES("product"));
    fus_builder_node(builder, "Softmax", NAMES("product"), NAMES("y"));
    fus_builder_output(builder, "y");
    const fus_options options = {.threads = 3, .cache_dir = "cache"};
    expect_ok(fus_builder_finish(builder, &options, &model, &error), &error);
    return model;
}

/* More shapes than the model keeps plans for, some of them shared between threads. */
static void run_shapes(void *model, int thread)
{
    fus_error error;
    fus_context *context = NULL;
    expect_ok(fus_context_new(model, &context, &error), &error);
    for (int round = 0; round < 24; round++) {
        int64_t rows = round % 8 ? 16 + round * (thread + 1) % 97 : MOST_ROWS - thread;
        fus_tensor input = {ones, FUS_F32, 2, {rows, WIDTH}, NULL}, output = {0};
        expect_ok(fus_run(context, &input, &output, &error), &error);
        for (int64_t i = 0; i < rows * WIDTH; i++)
            if (((const float *)output.data)[i] != 1.0F / WIDTH)
                fail_msg("element %d of %d rows is wrong", (int)i, (int)rows);
        fus_tensor_free(&output);
    }
    assert_null(fus_model_warning(model));
    fus_context_free(context);
}

static void eight_threads_share_a_model(void **state)
{
    (void)state;
    for (int i = 0; i < MOST_ROWS * WIDTH; i++)
        ones[i] = 1;
    fus_model *model = make_model();
    run_on_threads(run_shapes, model, THREADS);
    fus_model_free(model);
}

int main(void)
{
    const struct CMUnitTest tests[] = {test_in_directory(eight_threads_share_a_model)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
