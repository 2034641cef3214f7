#include "support/test.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool is_switched_on(const char *variable)
{
    const char *value = getenv(variable);
    return value && strcmp(value, "1") == 0;
}

bool wants_all_tests(void)
{
    return is_switched_on("FUSILE_TEST_ALL");
}

seed_range seeds_to_run(uint64_t usual_count)
{
    const char *text = getenv("FUS_SEEDS");
    if (!text)
        return (seed_range){.last = usual_count - 1};
    char *end;
    seed_range seeds = {strtoull(text, &end, 10), .are_chosen = true};
    seeds.last = *end == '-' ? strtoull(end + 1, &end, 10) : seeds.first;
    if (end == text || *end || seeds.last < seeds.first) {
        print_error("FUS_SEEDS is \"%s\", expected FIRST-LAST or one seed\n", text);
        exit(EXIT_FAILURE);
    }
    return seeds;
}

void expect_ok(fus_status status, const fus_error *error)
{
    if (status != FUS_OK)
        fail_msg("status %d: %s", status, error->message);
}

void expect_failure(fus_status status, const fus_error *error, fus_status expected,
                    const char *text)
{
    assert_int_equal(status, expected);
    assert_int_equal(error->status, expected);
    if (!strstr(error->message, text))
        fail_msg("\"%s\" does not contain \"%s\"", error->message, text);
}

void expect_golden(const char *text, const char *name)
{
    char path[PATH_MAX];
    (void)snprintf(path, sizeof path, "%s/golden/%s", FUS_TESTS_DIR, name);
    expect_file(text, path);
}

void expect_file(const char *text, const char *path)
{
    if (is_switched_on("FUS_UPDATE_GOLDEN")) {
        FILE *file = fopen(path, "w");
        assert_non_null(file);
        assert_true(fputs(text, file) >= 0);
        assert_int_equal(fclose(file), 0);
    }
    FILE *file = fopen(path, "r");
    assert_non_null(file);
    char *golden = NULL;
    size_t capacity = 0;
    assert_true(getdelim(&golden, &capacity, '\0', file) >= 0);
    assert_int_equal(fclose(file), 0);
    assert_string_equal(text, golden);
    free(golden);
}
