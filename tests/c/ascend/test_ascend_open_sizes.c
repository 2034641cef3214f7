/* An export serves other sizes with new tiling data. Here the family that its guards pick runs on
 * the interpreter, and must give what the reference does. */
#include "reference/reference.h"
#include "runtime/context.h"
#include "support/dice.h"
#include "support/fence.h"
#include "support/test.h"
#include "target/ascend/interpret.h"
#include "tools/cover.h"

#include <string.h>

enum { DEPTH = 40, COLUMNS = 50 };

typedef struct {
    int64_t given[2];
    int64_t rows[2], columns[2]; /* The first and the last that are tried. */
    uint32_t fewest_families;    /* That those must meet. */

    fus_arena arena;
    fus_model *model;
    fus_context *context;
    fus_cover cover;
} trial;

/* Small integers, whose sums are exact in any order. */
static fus_tensor new_matrix(int slot, const int64_t shape[2])
{
    const size_t count = (size_t)(shape[0] * shape[1]);
    float *data = fenced(slot, count * sizeof *data, false);
    for (size_t i = 0; i < count; i++)
        data[i] = (float)(next_random() % 201) - 100;
    return (fus_tensor){data, FUS_F32, 2, .shape = {shape[0], shape[1]}};
}

/* What the exported tiling function does. */
static const fus_family *find_family(trial *t, const fus_tensor *input, int64_t **sizes)
{
    for (uint32_t f = 0; f < t->cover.coverage.families.count; f++) {
        const fus_family *family = &t->cover.coverage.families.items[f];
        *sizes = FUS_NEW(&t->arena, int64_t, family->sizes.count);
        memcpy(*sizes, input->shape, sizeof(int64_t[2]));
        if (fus_run_size_program(family->sizes, *sizes))
            return family;
    }
    fail_msg("no family serves [%d, %d]", (int)input->shape[0], (int)input->shape[1]);
    return NULL;
}

static fus_status compare_with_reference(trial *t, const fus_tensor *input,
                                         const fus_family *family, const int64_t *sizes,
                                         fus_error *error)
{
    fus_plan *exact;
    FUS_TRY(fus_context_plan(t->context, input, &exact, error));
    const void *inputs[] = {input->data};
    const size_t bytes = (size_t)exact->outputs[0].high;
    void *expected = fenced(1, bytes, false), *found = fenced(2, bytes, false);
    scramble(found, bytes);
    FUS_TRY(fus_interpret(&exact->graph, inputs, &expected, error));
    FUS_TRY(ascend_run(family->plan->executable, sizes, inputs, &found, &t->arena, error));
    assert_memory_equal(found, expected, bytes);
    return FUS_OK;
}

/* Consecutive sizes, so each guard that fails among them is met from both sides. */
static fus_status export_and_run(void *job, fus_error *error)
{
    trial *t = job;
    const fus_tensor given = new_matrix(3, t->given);
    fus_plan *plan;
    FUS_TRY(fus_context_plan(t->context, &given, &plan, error));
    FUS_TRY(fus_cover_around(t->model, plan, &given, &(fus_sizes){0}, &t->cover, error));
    bool is_met[FUS_MOST_FAMILIES] = {0};
    uint32_t met = 0;
    for (int64_t rows = t->rows[0]; rows <= t->rows[1]; rows++) {
        for (int64_t columns = t->columns[0]; columns <= t->columns[1]; columns++) {
            const fus_tensor input = new_matrix(0, (int64_t[]){rows, columns});
            int64_t *sizes = NULL;
            const fus_family *family = find_family(t, &input, &sizes);
            FUS_TRY(compare_with_reference(t, &input, family, sizes, error));
            met += !is_met[family - t->cover.coverage.families.items];
            is_met[family - t->cover.coverage.families.items] = true;
        }
    }
    assert_true(met >= t->fewest_families);
    return FUS_OK;
}

static fus_builder *start_model(int64_t columns)
{
    fus_builder *builder;
    fus_error error;
    expect_ok(fus_builder_new(17, &builder, &error), &error);
    fus_builder_input(builder, &(fus_port){"x", FUS_F32, 2, .shape = {FUS_UNKNOWN, columns}});
    return builder;
}

static void load(const char *chip, fus_builder *builder, trial *t)
{
    fus_error error;
    fus_options options = {0};
    expect_ok(fus_options_set(&options, "target", "ascend", &error), &error);
    expect_ok(fus_options_set(&options, "chip", chip, &error), &error);
    fus_builder_output(builder, "y");
    expect_ok(fus_builder_finish(builder, &options, &t->model, &error), &error);
    expect_ok(fus_context_new(t->model, &t->context, &error), &error);
    t->cover.arena = &t->arena;
}

static void unload(trial *t)
{
    fus_context_free(t->context);
    fus_release_cover(&t->cover);
    fus_arena_release(&t->arena);
    fus_model_free(t->model);
}

static void expect_other_sizes_to_work(const char *chip, fus_builder *builder, trial t)
{
    fus_error error;
    load(chip, builder, &t);
    expect_ok(fus_guarded(export_and_run, &t, &error), &error);
    unload(&t);
}

static void a_product_takes_other_rows(void **state)
{
    fus_builder *builder = start_model(DEPTH);
    const fus_tensor weights = new_matrix(0, (int64_t[]){DEPTH, COLUMNS});
    fus_builder_constant(builder, "w", &weights);
    fus_builder_node(builder, "MatMul", NAMES("x", "w"), NAMES("product"));
    fus_builder_node(builder, "Abs", NAMES("product"), NAMES("y"));
    expect_other_sizes_to_work(
        *state, builder,
        (trial){{21, DEPTH}, .rows = {1, 40}, {DEPTH, DEPTH}, .fewest_families = 2});
}

static void a_reduction_takes_other_rows_and_lengths(void **state)
{
    fus_builder *builder = start_model(FUS_UNKNOWN);
    fus_builder_node(builder, "ReduceMax", NAMES("x"), NAMES("largest"));
    fus_builder_ints(builder, "axes", (int64_t[]){1}, 1);
    fus_builder_node(builder, "Sub", NAMES("x", "largest"), NAMES("y"));
    expect_other_sizes_to_work(*state, builder,
                               (trial){{5, 38}, .rows = {1, 2}, {1, 44}, .fewest_families = 4});
}

/* The padding takes a copy with margins, and the concat a launch for each part. */
static void padding_and_joining_take_other_sizes(void **state)
{
    fus_builder *builder = start_model(FUS_UNKNOWN);
    fus_builder_constant(builder, "pads",
                         &(fus_tensor){(int64_t[]){1, 2, 0, 1}, FUS_I64, 1, .shape = {4}});
    fus_builder_node(builder, "Pad", NAMES("x", "pads"), NAMES("padded"));
    fus_builder_node(builder, "Neg", NAMES("padded"), NAMES("negated"));
    fus_builder_node(builder, "Concat", NAMES("padded", "negated"), NAMES("y"));
    fus_builder_ints(builder, "axis", (int64_t[]){1}, 1);
    expect_other_sizes_to_work(*state, builder,
                               (trial){{6, 9}, .rows = {1, 4}, {1, 12}, .fewest_families = 4});
}

/* The rows of x are those of an image, so the last band may or may not reach the padding. */
static void a_convolution_takes_other_heights(void **state)
{
    enum { CHANNELS = 3, WIDTH = 7, OUTPUTS = 5 };
    fus_builder *builder = start_model(WIDTH * CHANNELS);
    const fus_tensor taps = new_matrix(0, (int64_t[]){OUTPUTS * CHANNELS, 9});
    fus_builder_constant(builder, "w",
                         &(fus_tensor){taps.data, FUS_F32, 4, .shape = {OUTPUTS, CHANNELS, 3, 3}});
    fus_builder_constant(
        builder, "to",
        &(fus_tensor){(int64_t[]){1, -1, WIDTH, CHANNELS}, FUS_I64, 1, .shape = {4}});
    fus_builder_node(builder, "Reshape", NAMES("x", "to"), NAMES("pixels"));
    fus_builder_node(builder, "Transpose", NAMES("pixels"), NAMES("image"));
    fus_builder_ints(builder, "perm", (int64_t[]){0, 3, 1, 2}, 4);
    fus_builder_node(builder, "Conv", NAMES("image", "w"), NAMES("y"));
    fus_builder_ints(builder, "pads", (int64_t[]){1, 1, 1, 1}, 4);
    fus_builder_ints(builder, "strides", (int64_t[]){2, 1}, 2);
    const int64_t columns = (int64_t)WIDTH * CHANNELS;
    expect_other_sizes_to_work(
        *state, builder,
        (trial){{10, columns}, .rows = {1, 20}, {columns, columns}, .fewest_families = 2});
}

/* The kernels were made for one value of `axes`, which the host does not see. */
static void an_input_that_decides_a_shape_must_keep_its_values(void **state)
{
    fus_builder *builder = start_model(4);
    fus_builder_input(builder, &(fus_port){"axes", FUS_I64, 1, .shape = {1}});
    fus_builder_node(builder, "ReduceSum", NAMES("x", "axes"), NAMES("y"));
    trial t = {0};
    load(*state, builder, &t);

    int64_t axis = 1;
    float sums[4];
    const fus_tensor given[] = {new_matrix(0, (int64_t[]){4, 4}),
                                {&axis, FUS_I64, 1, .shape = {1}}};
    const void *inputs[] = {given[0].data, &axis};
    void *outputs[] = {sums};
    fus_plan *plan;
    fus_error error;
    expect_ok(fus_context_plan(t.context, given, &plan, &error), &error);
    expect_ok(ascend_run(plan->executable, plan->sizes, inputs, outputs, &t.arena, &error), &error);
    axis = 0;
    assert_int_equal(ascend_run(plan->executable, plan->sizes, inputs, outputs, &t.arena, &error),
                     FUS_INVALID);
    assert_non_null(strstr(error.message, "input 'axes' decides a shape"));
    unload(&t);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(a_product_takes_other_rows, "910b"),
        cmocka_unit_test_prestate(a_product_takes_other_rows, "950"),
        cmocka_unit_test_prestate(a_reduction_takes_other_rows_and_lengths, "910b"),
        cmocka_unit_test_prestate(a_reduction_takes_other_rows_and_lengths, "950"),
        cmocka_unit_test_prestate(padding_and_joining_take_other_sizes, "910b"),
        cmocka_unit_test_prestate(a_convolution_takes_other_heights, "910b"),
        cmocka_unit_test_prestate(an_input_that_decides_a_shape_must_keep_its_values, "910b"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
