/* cmocka, with the headers that it needs, and assertions on statuses. */
#pragma once

#include "base/status.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

/* A list of values for fus_builder_node. */
#define NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})

/* Whether FUSILE_TEST_ALL=1 asks for the long forms of tests. */
bool wants_all_tests(void);

typedef struct {
    uint64_t first, last;
    bool are_chosen;
} seed_range;

/* Those of FUS_SEEDS, or else the first `usual_count`. A malformed range ends the program. */
seed_range seeds_to_run(uint64_t usual_count);

void expect_ok(fus_status status, const fus_error *error);
/* The call failed with this status, and its message contains `text`. */
void expect_failure(fus_status status, const fus_error *error, fus_status expected,
                    const char *text);
/* Compares with a file. FUS_UPDATE_GOLDEN=1 rewrites the file, for review as a diff. */
void expect_file(const char *text, const char *path);
/* The same, with tests/golden/NAME. */
void expect_golden(const char *text, const char *name);
