/* cmocka, with the headers that it needs, and assertions on statuses. */
#pragma once

#include "base/status.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

void expect_ok(fus_status status, const fus_error *error);
/* The call failed with this status, and its message contains `text`. */
void expect_failure(fus_status status, const fus_error *error, fus_status expected,
                    const char *text);
/* Compares with a file. FUS_UPDATE_GOLDEN=1 rewrites the file, for review as a diff. */
void expect_file(const char *text, const char *path);
/* The same, with tests/golden/NAME. */
void expect_golden(const char *text, const char *name);
