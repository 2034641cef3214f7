#include "support/system.h"

#include "base/files.h"

#include <glob.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

int enter_new_directory(void **state)
{
    char *path = strdup(P_tmpdir "/fusile test XXXXXX");
    *state = path;
    return path && mkdtemp(path) ? chdir(path) : -1;
}

int leave_directory(void **state)
{
    fus_remove_directory(*state);
    free(*state);
    return chdir("/");
}

void write_file(const char *path, const char *text)
{
    fus_arena arena = {0};
    const char *slash = strrchr(path, '/');
    if (slash)
        (void)fus_make_directories(&arena, fus_format(&arena, "%.*s", (int)(slash - path), path),
                                   0700, NULL);
    fus_arena_release(&arena);
    assert_true(fus_write_text(path, text));
}

size_t count_files(const char *pattern)
{
    glob_t matches;
    size_t count = glob(pattern, 0, NULL, &matches) == 0 ? matches.gl_pathc : 0;
    globfree(&matches);
    return count;
}

pid_t start_child(void (*body)(void))
{
    assert_int_equal(fflush(NULL), 0);
    pid_t child = fork();
    assert_true(child >= 0);
    if (child == 0) {
        setenv("CMOCKA_TEST_ABORT", "1", 1);
        body();
        _exit(0);
    }
    return child;
}

void expect_success_of(pid_t child)
{
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
}

void run_in_child(void (*body)(void))
{
    expect_success_of(start_child(body));
}

typedef struct {
    void (*body)(void *job, int thread);
    void *job;
    int number;
    pthread_t id;
} test_thread;

static void *run_thread(void *argument)
{
    test_thread *thread = argument;
    thread->body(thread->job, thread->number);
    return NULL;
}

void run_on_threads(void (*body)(void *job, int thread), void *job, int count)
{
    test_thread threads[16];
    assert_in_range(count, 1, sizeof threads / sizeof *threads);
    setenv("CMOCKA_TEST_ABORT", "1", 1); /* Only the main thread can jump back to the runner. */
    for (int i = 0; i < count; i++) {
        threads[i] = (test_thread){.body = body, .job = job, .number = i};
        assert_int_equal(pthread_create(&threads[i].id, NULL, run_thread, &threads[i]), 0);
    }
    for (int i = 0; i < count; i++)
        assert_int_equal(pthread_join(threads[i].id, NULL), 0);
    unsetenv("CMOCKA_TEST_ABORT");
}

void wait_a_millisecond(int waited_ms, const char *condition)
{
    if (waited_ms > 60 * 1000)
        fail_msg("still false: %s", condition);
    usleep(1000);
}
