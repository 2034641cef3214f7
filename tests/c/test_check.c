/* `fusile check` on a model, with real kernels. */
#include "runtime/context.h"
#include "support/system.h"
#include "target/cpu/build/emit.h"
#include "target/cpu/compile.h"
#include "tools/check.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    fus_model *model;
    fus_context *context;
    float table[3];
    int64_t indices[2];
    fus_tensor inputs[2];
    fus_check_report report;
    fus_error error;
} subject;

/* y = softmax(table[indices]), with kernels cached in the working directory. */
static void open_subject(subject *s, const char *compiler)
{
    *s = (subject){.table = {0.5F, -1, 2}, .indices = {2, 0}};
    s->inputs[0] = (fus_tensor){s->table, FUS_F32, 1, {3}, NULL};
    s->inputs[1] = (fus_tensor){s->indices, FUS_I64, 1, {2}, NULL};
    fus_options options = {0};
    expect_ok(fus_options_set(&options, "cc", compiler, &s->error), &s->error);
    expect_ok(fus_options_set(&options, "cache_dir", "cache", &s->error), &s->error);

    fus_builder *builder;
    expect_ok(fus_builder_new(20, &builder, &s->error), &s->error);
    fus_builder_input(builder, &(fus_port){"table", FUS_F32, 1, .shape = {3}});
    fus_builder_input(builder, &(fus_port){"indices", FUS_I64, 1, .shape = {2}});
    fus_builder_node(builder, "Gather", (const char *[]){"table", "indices", NULL},
                     (const char *[]){"x", NULL});
    fus_builder_node(builder, "Softmax", (const char *[]){"x", NULL}, (const char *[]){"y", NULL});
    fus_builder_output(builder, "y");
    expect_ok(fus_builder_finish(builder, &options, &s->model, &s->error), &s->error);
    expect_ok(fus_context_new(s->model, &s->context, &s->error), &s->error);
}

static void close_subject(subject *s)
{
    fus_context_free(s->context);
    fus_model_free(s->model);
}

static fus_status check_under_guard(void *job, fus_error *error)
{
    subject *s = job;
    fus_arena arena = {0};
    const fus_status status = fus_check_model(s->context, s->inputs, &arena, &s->report, error);
    fus_arena_release(&arena);
    return status;
}

static fus_status check(subject *s)
{
    return fus_guarded(check_under_guard, s, &s->error);
}

static void do_nothing(const fus_tile *tile)
{
    (void)tile;
}

static void right_kernels_pass_and_a_planted_one_does_not(void **state)
{
    (void)state;
    subject s;
    open_subject(&s, "cc");
    expect_ok(check(&s), &s.error);
    assert_true(s.report.difference_count == 0 && s.report.output_count == 1);
    assert_true(s.report.primitive_count >= 6);

    fus_plan *plan;
    expect_ok(fus_context_plan(s.context, s.inputs, &plan, &s.error), &s.error);
    const fus_cpu_executable *executable = plan->executable;
    fus_function *functions = executable->generated;
    for (uint32_t i = 0; i < executable->generated_count; i++)
        if (strstr(fus_map_source(functions[i].map, &plan->arena), "exp"))
            functions[i].code = do_nothing;
    expect_ok(check(&s), &s.error);
    assert_true(s.report.difference_count == 1 && s.report.differences[0].output == 0);
    assert_string_equal(s.report.differences[0].origin->op, "Softmax");
    int passed;
    char *text;
    expect_ok(fus_check(s.context, s.inputs, FUS_REPORT_AS_JSON, &passed, &text, &s.error),
              &s.error);
    assert_false(passed);
    assert_non_null(strstr(text, "Softmax"));
    free(text);
    close_subject(&s);
}

static void a_run_that_rightly_fails_is_a_failure(void **state)
{
    (void)state;
    subject s;
    open_subject(&s, "cc");
    s.indices[1] = 3;
    expect_failure(check(&s), &s.error, FUS_INVALID, "(Gather): index 3");
    close_subject(&s);
}

static void kernels_are_checked_without_a_compiler(void **state)
{
    (void)state;
    subject s;
    open_subject(&s, "./no-such-compiler");
    expect_ok(check(&s), &s.error);
    assert_true(s.report.difference_count == 0 && s.report.output_count == 1);
    close_subject(&s);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        test_in_directory(right_kernels_pass_and_a_planted_one_does_not),
        test_in_directory(a_run_that_rightly_fails_is_a_failure),
        test_in_directory(kernels_are_checked_without_a_compiler),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
