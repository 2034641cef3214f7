#include "base/integer.h"
#include "base/quota.h"
#include "support/test.h"
#include "target/options.h"

#include <stdlib.h>

static fus_error error;

static int clear_environment(void **state)
{
    (void)state;
    return clearenv();
}

static fus_options resolved(fus_options options)
{
    expect_ok(fus_resolve_options(&options, &error), &error);
    return options;
}

static void a_bad_value_is_named_and_changes_nothing(void **state)
{
    (void)state;
    const struct {
        const char *name, *value;
        fus_status status;
        const char *message;
    } cases[] = {
        {"threads", "0", FUS_INVALID, "option 'threads': found '0'; expected a whole number"},
        {"threads", "2x", FUS_INVALID, "found '2x'"},
        {"threads", "", FUS_INVALID, "found ''"},
        {"threads", "4294967298", FUS_INVALID, "from 1 to 1024"},
        {"fast", "maybe", FUS_INVALID, "option 'fast': found 'maybe'; expected true, false"},
#ifdef FUS_HAS_ASCEND
        {"chip", "960", FUS_INVALID, "option 'chip': found '960'; expected 910b or 950"},
#endif
        {"target", "gpu", FUS_INVALID, "found 'gpu'; expected cpu, cuda or ascend"},
        {"isa", "mmx", FUS_INVALID, "mmx"},
        {"cc", "", FUS_INVALID, "option 'cc': found 0 characters"},
        {"thread", "2", FUS_INVALID, "there is no option 'thread'; expected one of: threads"},
        {"threads", NULL, FUS_INVALID, "NULL"},
    };
    fus_options *options = NULL;
    expect_ok(fus_options_new(&options, &error), &error);
    expect_ok(fus_options_set(options, "fast", "True", &error), &error);
    expect_ok(fus_options_set(options, "threads", "3", &error), &error);
    expect_ok(fus_options_set(options, "target", "cpu", &error), &error);
    for (int i = 0; i < FUS_COUNT(cases); i++)
        expect_failure(fus_options_set(options, cases[i].name, cases[i].value, &error), &error,
                       cases[i].status, cases[i].message);
    assert_true(options->fast && options->threads == 3);
    expect_ok(fus_options_set(options, "strict", "1", &error), &error);
    expect_failure(fus_resolve_options(options, &error), &error, FUS_INVALID,
                   "'fast' and 'strict' exclude each other");
    fus_options_free(options);
}

static void an_option_beats_the_environment_which_beats_the_default(void **state)
{
    (void)state;
    setenv("FUSILE_CC", "", 1);
    fus_options options = resolved((fus_options){0});
    assert_int_equal(options.threads, fus_usable_cores());
    assert_string_equal(options.of.cpu.cc, "cc");

    setenv("FUSILE_NUM_THREADS", "5", 1);
    setenv("FUSILE_CC", "clang", 1);
    setenv("FUSILE_ISA", "generic", 1);
    options = resolved((fus_options){0});
    assert_int_equal(options.threads, 5);
    assert_string_equal(options.of.cpu.cc, "clang");
    assert_string_equal(options.of.cpu.isa->name, "generic");

    setenv("FUSILE_NUM_THREADS", "many", 1);
    options = resolved((fus_options){.threads = 7, .of.cpu.cc = "gcc"});
    assert_int_equal(options.threads, 7);
    assert_string_equal(options.of.cpu.cc, "gcc");
    expect_failure(fus_resolve_options(&(fus_options){0}, &error), &error, FUS_INVALID,
                   "FUSILE_NUM_THREADS: found 'many'");
}

static void expect_cache_dir(const char *path)
{
    fus_options options = resolved((fus_options){0});
    assert_string_equal(options.cache_dir, path);
}

static void the_cache_is_where_xdg_says(void **state)
{
    (void)state;
    expect_cache_dir("");
    setenv("HOME", "/home/a b", 1);
    setenv("XDG_CACHE_HOME", "relative", 1);
    expect_cache_dir("/home/a b/.cache/fusile");
    setenv("XDG_CACHE_HOME", "/var/cache", 1);
    expect_cache_dir("/var/cache/fusile");
    setenv("FUSILE_CACHE_DIR", "here", 1);
    expect_cache_dir("here");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(a_bad_value_is_named_and_changes_nothing, clear_environment),
        cmocka_unit_test_setup(an_option_beats_the_environment_which_beats_the_default,
                               clear_environment),
        cmocka_unit_test_setup(the_cache_is_where_xdg_says, clear_environment),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
