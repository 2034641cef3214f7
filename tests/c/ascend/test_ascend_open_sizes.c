/* An export serves other sizes with the same kernels and new tiling data. Here those run on the
 * interpreter, and must give what the reference does. */
#include "base/integer.h"
#include "reference/reference.h"
#include "runtime/context.h"
#include "support/dice.h"
#include "support/fence.h"
#include "support/test.h"
#include "target/ascend/interpret.h"
#include "target/ascend/sizes.h"

enum { DEPTH = 40, COLUMNS = 50 };

typedef struct {
    fus_arena arena;
    fus_context *context, *other_context;
    int64_t given[2], others[4][2]; /* Shapes of the input. */

    const ascend_module *exported;
    ascend_sizing sizing;
    fus_tensor input; /* At the sizes at hand. */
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

static int64_t figure_at(const trial *t, uint32_t figure)
{
    const ascend_sizing *sizing = &t->sizing;
    int64_t sum = 0;
    for (int term = 0; term < sizing->term_count; term++) {
        int64_t product = sizing->coefficients[figure * (size_t)sizing->term_count + term];
        for (int z = 0, powers = term; z < sizing->count; z++, powers /= ASCEND_POWERS)
            for (int power = powers % ASCEND_POWERS; power > 0; power--)
                product *= t->input.shape[fus_next_bit(sizing->sizes[z].axes[0], 0)];
        sum += product;
    }
    return sum;
}

#define COPY_LIST(arena, list) \
    ((list).items = fus_copy(arena, (list).items, (list).count, sizeof *(list).items))

/* What the exported tiling function does. */
static ascend_module retiled(trial *t)
{
    ascend_module module = *t->exported;
    ascend_buffer *buffers = COPY_LIST(&t->arena, module.buffers);
    module.workspace_bytes = 0;
    for (uint32_t b = 0; b < module.buffers.count; b++) {
        buffers[b].elements = figure_at(t, t->sizing.first_buffer + b);
        if (buffers[b].storage == FUS_IN_WORKSPACE) {
            buffers[b].offset = fus_round_up(module.workspace_bytes, ASCEND_BUFFER_ALIGNMENT);
            module.workspace_bytes = buffers[b].offset + ascend_buffer_bytes(&buffers[b]);
        }
    }
    ascend_launch *launches = COPY_LIST(&t->arena, module.launches);
    for (uint32_t l = 0, figure = t->sizing.first_datum; l < module.launches.count; l++) {
        ascend_program *program = &launches[l].program;
        ascend_expression *expressions = COPY_LIST(&t->arena, program->expressions);
        for (uint32_t e = 0; e < program->expressions.count; e++)
            if (expressions[e].is_parameter)
                expressions[e].value = figure_at(t, figure++);
        ascend_argument *arguments = COPY_LIST(&t->arena, program->arguments);
        for (uint32_t a = 0; a < program->arguments.count; a++)
            if (arguments[a].buffer != FUS_ABSENT)
                arguments[a].elements = buffers[arguments[a].buffer].elements;
    }
    return module;
}

static fus_status compare_with_reference(trial *t, const fus_graph *graph, fus_error *error)
{
    const void *inputs[] = {t->input.data};
    const size_t bytes = (size_t)fus_node_bytes(fus_at(graph, graph->outputs.items[0]));
    void *expected = fenced(1, bytes, false), *found = fenced(2, bytes, false);
    scramble(found, bytes);
    FUS_TRY(fus_interpret(graph, inputs, &expected, &(uint64_t){0}, error));
    const ascend_module module = retiled(t);
    FUS_TRY(ascend_run(&module, inputs, &found, &t->arena, error));
    assert_memory_equal(found, expected, bytes);
    return FUS_OK;
}

static fus_status export_and_run(void *job, fus_error *error)
{
    trial *t = job;
    const fus_tensor given = new_matrix(3, t->given);
    fus_plan *plan;
    FUS_TRY(fus_context_plan(t->context, &given, &plan, error));
    t->exported = plan->executable;
    t->sizing = ascend_find_sizing(plan, &given, &t->arena);
    for (int i = 0; i < FUS_COUNT(t->others); i++) {
        t->input = new_matrix(0, t->others[i]);
        for (int z = 0; z < t->sizing.count; z++) {
            const ascend_size *size = &t->sizing.sizes[z];
            assert_in_range(t->input.shape[fus_next_bit(size->axes[0], 0)], size->low, size->high);
        }
        FUS_TRY(fus_context_plan(t->other_context, &t->input, &plan, error));
        FUS_TRY(compare_with_reference(t, &plan->graph, error));
    }
    t->exported = NULL;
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

static void expect_other_sizes_to_work(const char *chip, fus_builder *builder, trial t)
{
    fus_model *model;
    fus_error error;
    fus_options options = {0};
    expect_ok(fus_options_set(&options, "target", "ascend", &error), &error);
    expect_ok(fus_options_set(&options, "chip", chip, &error), &error);
    fus_builder_output(builder, "y");
    expect_ok(fus_builder_finish(builder, &options, &model, &error), &error);
    expect_ok(fus_context_new(model, &t.context, &error), &error);
    expect_ok(fus_context_new(model, &t.other_context, &error), &error);
    expect_ok(fus_guarded(export_and_run, &t, &error), &error);
    fus_context_free(t.context);
    fus_context_free(t.other_context);
    fus_arena_release(&t.arena);
    fus_model_free(model);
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
        (trial){.given = {21, DEPTH},
                .others = {{1, DEPTH}, {20, DEPTH}, {33, DEPTH}, {301, DEPTH}}});
}

static void a_reduction_takes_other_rows_and_lengths(void **state)
{
    fus_builder *builder = start_model(FUS_UNKNOWN);
    fus_builder_node(builder, "ReduceMax", NAMES("x"), NAMES("largest"));
    fus_builder_ints(builder, "axes", (int64_t[]){1}, 1);
    fus_builder_node(builder, "Sub", NAMES("x", "largest"), NAMES("y"));
    expect_other_sizes_to_work(
        *state, builder,
        (trial){.given = {30, 100}, .others = {{1, 100}, {30, 3}, {7, 97}, {211, 65}}});
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(a_product_takes_other_rows, "910b"),
        cmocka_unit_test_prestate(a_product_takes_other_rows, "950"),
        cmocka_unit_test_prestate(a_reduction_takes_other_rows_and_lengths, "910b"),
        cmocka_unit_test_prestate(a_reduction_takes_other_rows_and_lengths, "950"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
