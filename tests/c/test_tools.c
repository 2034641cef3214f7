/* fus_explain, fus_check and fus_export, through the public header alone. */
#include "support/system.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    fus_model *model;
    fus_context *context;
    fus_error error;
} subject;

static float values[3 * 80];
static const fus_tensor dense = {values, FUS_F32, 2, .shape = {3, 40}};
static const fus_tensor strided = {values, FUS_F32, 2, {3, 40}, (const int64_t[]){80, 2}};

/* y = softmax(x). `settings` are names and values in turn. */
static subject open_subject(const char *const *settings)
{
    for (size_t i = 0; i < sizeof values / sizeof *values; i++)
        values[i] = (float)(i * 7 % 11) / 4;
    subject s;
    fus_options *options;
    fus_builder *builder;
    expect_ok(fus_options_new(&options, &s.error), &s.error);
    for (; *settings; settings += 2)
        expect_ok(fus_options_set(options, settings[0], settings[1], &s.error), &s.error);
    expect_ok(fus_builder_new(21, &builder, &s.error), &s.error);
    fus_builder_input(builder, &(fus_port){"x", FUS_F32, 2, .shape = {FUS_UNKNOWN, 40}});
    fus_builder_node(builder, "Softmax", NAMES("x"), NAMES("y"));
    fus_builder_output(builder, "y");
    expect_ok(fus_builder_finish(builder, options, &s.model, &s.error), &s.error);
    fus_options_free(options);
    expect_ok(fus_context_new(s.model, &s.context, &s.error), &s.error);
    return s;
}

static void discard(subject *s)
{
    fus_context_free(s->context);
    fus_model_free(s->model);
}

static bool explanation_has(subject *s, unsigned flags, const char *part)
{
    char *text;
    expect_ok(fus_explain(s->context, &dense, flags, &text, &s->error), &s->error);
    const bool is_found = strstr(text, part);
    free(text);
    return is_found;
}

static void expect_passed_checks(subject *s)
{
    const fus_tensor inputs[] = {dense, strided};
    for (int i = 0; i < 2; i++) {
        int passed = 0;
        char *text;
        expect_ok(fus_check(s->context, &inputs[i], 0, &passed, &text, &s->error), &s->error);
        assert_true(passed);
        assert_non_null(strstr(text, "\npassed\n"));
        free(text);
    }
}

static void each_flag_adds_its_part(void **state)
{
    (void)state;
    static const struct {
        fus_report_flag flag;
        const char *part;
    } cases[] = {{FUS_REPORT_AS_JSON, "\"kernels\""},
                 {FUS_REPORT_AS_HTML, "</script>"},
                 {FUS_REPORT_SOURCE, "fus_exp_f32"},
                 {FUS_REPORT_MEASURED, "measured"}};
    subject s = open_subject(NAMES("target", "cpu"));
    assert_true(explanation_has(&s, 0, "Softmax \"y\""));
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        assert_false(explanation_has(&s, 0, cases[i].part));
        assert_true(explanation_has(&s, cases[i].flag, cases[i].part));
    }
    discard(&s);
}

static void the_cpu_is_checked_and_exported(void **state)
{
    (void)state;
    subject s = open_subject(NAMES("target", "cpu"));
    expect_passed_checks(&s);
    expect_ok(fus_export(s.context, &dense, NULL, 0, "new/folder", "odds", &s.error), &s.error);
    assert_int_equal(count_files("new/folder/model.*"), 3);
    discard(&s);
}

static void a_refusal_gives_and_writes_nothing(void **state)
{
    (void)state;
    subject s = open_subject(NAMES("target", "cpu"));
    fus_error *e = &s.error;
    const fus_tensor integers = {values, FUS_I32, 2, .shape = {3, 40}};
    char *text = NULL;
    int passed = -1;
    expect_failure(fus_explain(NULL, &dense, 0, &text, e), e, FUS_INVALID, "the context is NULL");
    expect_failure(fus_explain(s.context, &integers, 0, &text, e), e, FUS_INVALID, "input 'x'");
    expect_failure(fus_check(s.context, NULL, 0, &passed, &text, e), e, FUS_INVALID,
                   "the array of inputs is NULL");
    assert_int_equal(fus_check(s.context, &integers, 0, &passed, &text, NULL), FUS_INVALID);
    assert_true(!text && passed == -1);

    expect_failure(fus_export(s.context, &dense, NULL, 0, NULL, NULL, e), e, FUS_INVALID,
                   "the folder is NULL");
    expect_failure(fus_export(s.context, &dense, NULL, 0, "out", "2d", e), e, FUS_INVALID,
                   "the prefix '2d' must be");
    expect_failure(fus_export(s.context, &strided, NULL, 0, "out", NULL, e), e, FUS_INVALID,
                   "input 'x': found strides");
    assert_int_equal(count_files("out"), 0);
    discard(&s);
}

#ifdef FUS_HAS_ASCEND
static void ascend_has_the_tools_and_no_run(void **state)
{
    (void)state;
    subject s = open_subject(NAMES("target", "ascend", "chip", "950", "blocks", "3"));
    fus_error *e = &s.error;
    assert_true(explanation_has(&s, 0, "Ascend 950"));
    assert_true(explanation_has(&s, 0, "blocks: 3"));
    assert_true(explanation_has(&s, FUS_REPORT_SOURCE, "TEXP"));
    expect_passed_checks(&s);
    expect_ok(fus_export(s.context, &dense, NULL, 0, "out", NULL, e), e);
    assert_int_equal(count_files("out/samples/*.npy"), 2);

    char *text;
    fus_tensor y = {0};
    expect_failure(fus_explain(s.context, &dense, FUS_REPORT_MEASURED, &text, e), e,
                   FUS_UNSUPPORTED, "measuring each kernel is not supported");
    expect_failure(fus_prepare(s.context, &dense, &y, e), e, FUS_UNSUPPORTED, "runs no model");
    expect_failure(fus_run(s.context, &dense, &y, e), e, FUS_UNSUPPORTED, "runs no model");
    discard(&s);
}
#else
static void ascend_is_refused(void **state)
{
    (void)state;
    fus_options *options;
    fus_error error;
    expect_ok(fus_options_new(&options, &error), &error);
    expect_failure(fus_options_set(options, "target", "ascend", &error), &error, FUS_UNSUPPORTED,
                   "'ascend' is not in this build");
    fus_options_free(options);
}
#endif

int main(void)
{
    const struct CMUnitTest tests[] = {
        test_in_directory(each_flag_adds_its_part),
        test_in_directory(the_cpu_is_checked_and_exported),
        test_in_directory(a_refusal_gives_and_writes_nothing),
#ifdef FUS_HAS_ASCEND
        test_in_directory(ascend_has_the_tools_and_no_run),
#else
        test_in_directory(ascend_is_refused),
#endif
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
