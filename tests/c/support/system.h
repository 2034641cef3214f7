/* Directories, processes and threads for tests. */
#pragma once

#include "support/test.h"

#include <sys/types.h>

/* A test that runs in a new, empty working directory, whose path has a space in it. */
#define test_in_directory(test) \
    cmocka_unit_test_setup_teardown(test, enter_new_directory, leave_directory)

int enter_new_directory(void **state);
int leave_directory(void **state);

/* Makes the file's directories too. */
void write_file(const char *path, const char *text);
/* How many paths match a shell pattern. */
size_t count_files(const char *pattern);

/* Calls `body` in a forked child, which a failed assertion aborts. */
pid_t start_child(void (*body)(void));
void expect_success_of(pid_t child);
void run_in_child(void (*body)(void));

/* Calls `body` on several threads at once, each with its number. */
void run_on_threads(void (*body)(void *job, int thread), void *job, int count);

/* Waits until it holds. Fails only after so long that no load on the machine explains it. */
#define expect_eventually(condition)                   \
    for (int waited_ms = 0; !(condition); waited_ms++) \
    wait_a_millisecond(waited_ms, #condition)

void wait_a_millisecond(int waited_ms, const char *condition);
