#include "base/json.h"
#include "base/text.h"
#include "support/test.h"

#include <math.h>

static void commas_separate_values_at_every_depth(void **state)
{
    (void)state;
    fus_arena arena = {0};
    fus_writer writer = {.arena = &arena};
    fus_json json = {.writer = &writer};
    fus_json_open_object(&json, NULL);
    fus_json_ints(&json, "none", NULL, 0);
    fus_json_ints(&json, "shape", (int64_t[]){2, INT64_MIN}, 2);
    fus_json_open_array(&json, "mixed");
    fus_json_open_object(&json, NULL);
    fus_json_close_object(&json);
    fus_json_bool(&json, NULL, true);
    fus_json_string(&json, NULL, NULL);
    fus_json_number(&json, NULL, 0.25);
    fus_json_number(&json, NULL, -INFINITY);
    fus_json_number(&json, NULL, NAN);
    fus_json_close_array(&json);
    fus_json_close_object(&json);
    assert_string_equal(fus_text(&writer), "{\"none\": [], \"shape\": [2, -9223372036854775808], "
                                           "\"mixed\": [{}, true, null, 0.25, null, null]}");
    fus_arena_release(&arena);
}

static void any_bytes_make_a_safe_string(void **state)
{
    (void)state;
    static const struct {
        const char *bytes, *expected;
    } cases[] = {
        {"a\"\\\n\t", "\"a\\\"\\\\\\n\\u0009\""},
        {"</script>&", "\"\\u003c/script\\u003e\\u0026\""},
        {"\xc3\xa9\xf0\x9f\x99\x82", "\"\xc3\xa9\xf0\x9f\x99\x82\""},
        {"\xe2\x80\xa8\xc2\x9b", "\"\\u2028\\u009b\""},
        {"\xff\x80", "\"\\ufffd\\ufffd\""},
        {"\xe2\x82", "\"\\ufffd\\ufffd\""},                       /* Cut short. */
        {"\xc0\xbc", "\"\\ufffd\\ufffd\""},                       /* Overlong. */
        {"\xed\xa0\x80", "\"\\ufffd\\ufffd\\ufffd\""},            /* A surrogate. */
        {"\xf4\x90\x80\x80", "\"\\ufffd\\ufffd\\ufffd\\ufffd\""}, /* Past U+10FFFF. */
    };
    fus_arena arena = {0};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        fus_writer writer = {.arena = &arena};
        fus_json_string(&(fus_json){.writer = &writer}, NULL, cases[i].bytes);
        assert_string_equal(fus_text(&writer), cases[i].expected);
    }
    fus_arena_release(&arena);
}

static void control_characters_are_spelt_out(void **state)
{
    (void)state;
    fus_arena arena = {0};
    assert_string_equal(fus_printable(&arena, "\x1b[2J\xc2\x9b\xff\xc3\xa9\r\n", "\n"),
                        "\\x1b[2J\\xc2\\x9b\\xff\xc3\xa9\\x0d\n");
    fus_arena_release(&arena);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(commas_separate_values_at_every_depth),
        cmocka_unit_test(any_bytes_make_a_safe_string),
        cmocka_unit_test(control_characters_are_spelt_out),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
