/* The dumps in the architecture page are those of its model. */
#include "base/files.h"
#include "runtime/context.h"
#include "support/test.h"
#include "target/report.h"

#include <stdlib.h>
#include <string.h>

enum { ROWS = 64, COLUMNS = 1024 };

/* y = softmax(x + bias), planned alike on every host. */
static fus_model *build_model(void)
{
    fus_error error;
    fus_options options = {0};
    assert_int_equal(setenv("FUSILE_MACHINE", "typical", 1), 0);
    expect_ok(fus_options_set(&options, "isa", "generic", &error), &error);
    expect_ok(fus_options_set(&options, "threads", "2", &error), &error);

    fus_builder *builder;
    fus_model *model;
    expect_ok(fus_builder_new(21, &builder, &error), &error);
    fus_builder_input(builder,
                      &(fus_port){"x", FUS_F32, 2, {FUS_UNKNOWN, COLUMNS}, .dim_names = {"rows"}});
    fus_builder_input(builder, &(fus_port){"bias", FUS_F32, 1, .shape = {COLUMNS}});
    fus_builder_node(builder, "Add", NAMES("x", "bias"), NAMES("scores"));
    fus_builder_node(builder, "Softmax", NAMES("scores"), NAMES("y"));
    fus_builder_output(builder, "y");
    expect_ok(fus_builder_finish(builder, &options, &model, &error), &error);
    return model;
}

/* Gives the page with `text` in the block that opens with ```text NAME. */
static const char *fill_block(fus_arena *arena, const char *page, const char *name,
                              const char *text)
{
    const char *opening = fus_format(arena, "```text %s\n", name);
    const char *start = strstr(page, opening);
    assert_non_null(start);
    start += strlen(opening);
    const char *end = strstr(start, "```");
    assert_non_null(end);
    return fus_format(arena, "%.*s%s%s", (int)(start - page), page, text, end);
}

/* The comment before each step. */
static const char *headings_of(fus_arena *arena, const char *source)
{
    fus_writer headings = {.arena = arena};
    for (const char *at = source; (at = strstr(at, "/* ")); at++)
        fus_line(&headings, "%.*s", (int)strcspn(at, "\n"), at);
    return fus_text(&headings);
}

static const char *first_function_of(fus_arena *arena, const char *source)
{
    const char *start = strstr(source, "void "), *end = strstr(source, "\n}\n");
    assert_true(start && end);
    return fus_format(arena, "%.*s\n}\n", (int)(end - start), start);
}

static void the_page_shows_what_the_compiler_does(void **state)
{
    (void)state;
    static const char path[] = FUS_TESTS_DIR "/../docs/internals/architecture.md";
    static float zeros[ROWS * COLUMNS];
    const fus_tensor inputs[] = {{zeros, FUS_F32, 2, .shape = {ROWS, COLUMNS}},
                                 {zeros, FUS_F32, 1, .shape = {COLUMNS}}};
    fus_error error;
    fus_model *model = build_model();
    fus_context *context;
    fus_plan *plan;
    char *explanation;
    expect_ok(fus_context_new(model, &context, &error), &error);
    expect_ok(fus_explain(context, inputs, 0, &explanation, &error), &error);
    expect_ok(fus_context_plan(context, inputs, &plan, &error), &error);
    const fus_report report = plan->options->target->report(plan);
    assert_int_equal(report.fusion->kernels.count, 1);

    fus_arena arena = {0};
    fus_writer graph = {.arena = &arena}, kernel = {.arena = &arena};
    fus_dump_graph(&plan->graph, &graph);
    fus_dump_kernel(&report.fusion->kernels.items[0], &kernel);
    const char *page = fus_read_up_to(&arena, path, 1 << 20, &(size_t){0});
    assert_non_null(page);
    page = fill_block(&arena, page, "graph", fus_text(&graph));
    page = fill_block(&arena, page, "kernel", fus_text(&kernel));
    page = fill_block(&arena, page, "schedule", explanation);
    const char *source = report.target->kernel_source(&report, 0, &arena);
    page = fill_block(&arena, page, "steps", headings_of(&arena, source));
    page = fill_block(&arena, page, "function", first_function_of(&arena, source));
    expect_file(page, path);

    fus_arena_release(&arena);
    free(explanation);
    fus_context_free(context);
    fus_model_free(model);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_page_shows_what_the_compiler_does)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
