#include "support/test.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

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
    if (getenv("FUS_UPDATE_GOLDEN")) {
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
