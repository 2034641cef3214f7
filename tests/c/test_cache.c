/* Building and caching functions. What a process has loaded stays loaded, so builds happen in
 * children, and each child stands for a new process. */
#include "base/disk_cache.h"
#include "base/files.h"
#include "base/integer.h"
#include "support/system.h"
#include "target/cpu/build/functions.h"

#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define CACHE "the \"caché\"/inner"
#define COMPILER "./my cc"
#define STORING(number) \
    "void FUS_STEP(const fus_tile *tile) { *(int *)tile->operands->data = " #number "; }"

enum { NOBODY = 65534 };

static const char *const sources[] = {STORING(0), STORING(1), STORING(2), STORING(3)};
static const fus_isa *isa;
static fus_options options;
static fus_error error;
static uint64_t compiled_before;

static void write_compiler(const char *commands)
{
    char script[256];
    (void)snprintf(script, sizeof script, "#!/bin/sh\n%s\n", commands);
    write_file(COMPILER, script);
    assert_int_equal(chmod(COMPILER, 0755), 0);
}

static int set_up(void **state)
{
    if (enter_new_directory(state) != 0 || fus_find_isa(NULL, &isa, NULL) != FUS_OK)
        return -1;
    compiled_before = fus_stat_total(FUS_STAT_KERNELS_COMPILED);
    options = (fus_options){.of.cpu.isa = isa, .of.cpu.cc = COMPILER, .cache_dir = CACHE};
    write_compiler("touch called.$$ 2>/dev/null; exec cc \"$@\"");
    return (int)fus_resolve_options(&options, NULL);
}

/* Finds the functions from `first` to before `end`, and checks that each does its own job. */
static fus_status find(int first, int end, int *found)
{
    fus_code_request functions[FUS_COUNT(sources)] = {0};
    for (int i = first; i < end; i++)
        functions[i].source = sources[i];
    FUS_TRY(fus_find_functions(functions + first, (uint32_t)(end - first), &options, &error));
    *found = 0;
    for (int i = first; i < end; i++) {
        int stored = -1;
        if (!functions[i].code)
            continue;
        functions[i].code(&(fus_tile){.operands = &(fus_operand){.data = &stored}});
        assert_int_equal(stored, i);
        ++*found;
    }
    return FUS_OK;
}

static void expect_found(int first, int end, int count)
{
    int found = 0;
    expect_ok(find(first, end, &found), &error);
    assert_int_equal(found, count);
}

static void expect_refusal(const char *message)
{
    int found;
    expect_failure(find(0, 1, &found), &error, FUS_SYSTEM, message);
    assert_int_equal(count_files(CACHE "/*"), 0);
}

static void expect_compiled(uint64_t count)
{
    assert_int_equal(fus_stat_total(FUS_STAT_KERNELS_COMPILED) - compiled_before, count);
}

static void get_one(void)
{
    expect_found(0, 1, 1);
}

static void compile_one(void)
{
    get_one();
    expect_compiled(1);
}

static void reuse_one(void)
{
    get_one();
    expect_compiled(0);
}

static void compile_three(void)
{
    expect_found(0, 3, 3);
    expect_compiled(3);
}

static void compile_only_the_fourth(void)
{
    expect_found(1, 4, 3);
    expect_compiled(1);
}

static void reuse_three(void)
{
    expect_found(0, 3, 3);
    expect_compiled(0);
}

static void a_later_process_compiles_only_what_is_new(void **state)
{
    (void)state;
    run_in_child(compile_three);
    size_t calls = count_files("called.*");
    assert_in_range(calls, 1, 3);
    run_in_child(reuse_three);
    assert_int_equal(count_files("called.*"), calls);
    run_in_child(compile_only_the_fourth);
    assert_int_equal(count_files(CACHE "/fusile-build-*"), 0);
}

static void get_one_on_thread(void *job, int thread)
{
    (void)job, (void)thread;
    get_one();
}

static void compile_once_on_threads(void)
{
    run_on_threads(get_one_on_thread, NULL, 4);
    expect_compiled(1);
}

static void a_process_compiles_a_function_once_even_without_a_cache(void **state)
{
    (void)state;
    *options.cache_dir = '\0';
    run_in_child(compile_once_on_threads);
}

static void find_one_of_two(void)
{
    expect_found(0, 2, 1);
    expect_compiled(0);
}

static void cached_functions_outlive_their_compiler(void **state)
{
    (void)state;
    run_in_child(compile_one);
    assert_int_equal(unlink(COMPILER), 0);
    run_in_child(find_one_of_two);
}

static void another_compiler_or_other_flags_build_anew(void **state)
{
    (void)state;
    run_in_child(compile_one);
    write_compiler("exec cc \"$@\" # upgraded");
    run_in_child(compile_one);
    (void)snprintf(options.of.cpu.cc, sizeof options.of.cpu.cc, "cc  -DUNUSED\t-g0");
    run_in_child(compile_one);
    fus_isa other = *isa;
    other.name = "other";
    options.of.cpu.isa = &other;
    run_in_child(compile_one);
}

static void for_each_file(const char *pattern, void (*act)(const char *path))
{
    glob_t matches;
    assert_int_equal(glob(pattern, 0, NULL, &matches), 0);
    for (size_t i = 0; i < matches.gl_pathc; i++)
        act(matches.gl_pathv[i]);
    globfree(&matches);
}

static void cut_short(const char *path)
{
    assert_int_equal(truncate(path, 1000), 0);
}

/* The loader would not notice this one. */
static void change_a_padding_byte(const char *path)
{
    int file = open(path, O_WRONLY);
    assert_int_equal(pwrite(file, "x", 1, 3000), 1);
    close(file);
}

static void open_to_all(const char *path)
{
    assert_int_equal(chmod(path, 0777), 0);
}

static void replace_by_text(const char *path)
{
    assert_int_equal(unlink(path), 0);
    write_file(path, "junk");
}

static void a_damaged_entry_is_rebuilt(void **state)
{
    (void)state;
    void (*const faults[])(const char *) = {cut_short, change_a_padding_byte, open_to_all};
    run_in_child(compile_one);
    for (int i = 0; i < FUS_COUNT(faults); i++) {
        for_each_file(CACHE "/*.so", faults[i]);
        run_in_child(compile_one);
    }
    for_each_file(CACHE "/*.fn", replace_by_text);
    run_in_child(compile_one);
    run_in_child(reuse_one);
}

static void a_cache_that_others_can_write_is_refused(void **state)
{
    (void)state;
    run_in_child(compile_one);
    struct stat status;
    assert_int_equal(stat(CACHE, &status), 0);
    assert_int_equal(status.st_mode & ALLPERMS, 0700);
    expect_ok(fus_cache_clear(CACHE, &error), &error);
    assert_int_equal(chmod(CACHE, 0770), 0);
    expect_refusal("other users can write to the cache '" CACHE "' (mode 770)");
    if (geteuid() == 0) {
        assert_int_equal(chmod(CACHE, 0700) | chown(CACHE, NOBODY, NOBODY), 0);
        expect_refusal("belongs to another user (65534)");
    }
    assert_int_equal(rmdir(CACHE), 0);
    write_file(CACHE, "");
    expect_refusal("is not a directory");
}

static void use_read_only_cache(void)
{
    if (geteuid() == 0)
        assert_int_equal(setuid(NOBODY), 0);
    expect_found(0, 2, 2);
    expect_compiled(1);
}

static void a_read_only_cache_is_read(void **state)
{
    (void)state;
    run_in_child(compile_one);
    assert_int_equal(chmod(".", 0755) | chmod(CACHE "/..", 0755) | chmod(CACHE, 0555), 0);
    run_in_child(use_read_only_cache);
    assert_int_equal(count_files(CACHE "/*.so"), 1);
    assert_int_equal(chmod(CACHE, 0700), 0);
}

static void build_with_no_room(void)
{
    (void)signal(SIGXFSZ, SIG_IGN);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){100, 100}), 0);
    expect_refusal("batch0.c': File too large");
}

static void a_failed_write_is_reported_and_leaves_nothing(void **state)
{
    (void)state;
    run_in_child(build_with_no_room);
}

static void sixteen_processes_fill_one_cache(void **state)
{
    (void)state;
    pid_t children[16];
    for (int i = 0; i < FUS_COUNT(children); i++)
        children[i] = start_child(get_one);
    for (int i = 0; i < FUS_COUNT(children); i++)
        expect_success_of(children[i]);
    run_in_child(reuse_one);
}

static void make_old(const char *path)
{
    assert_int_equal(utimensat(AT_FDCWD, path, (struct timespec[]){{1, 0}, {1, 0}}, 0), 0);
}

static void a_killed_build_is_harmless_and_swept_up(void **state)
{
    (void)state;
    write_compiler("cc \"$@\"; if mkdir killed; then kill -9 $PPID; fi");
    int status;
    assert_true(waitpid(start_child(get_one), &status, 0) > 0 && WIFSIGNALED(status));
    assert_int_equal(count_files(CACHE "/fusile-build-*/*.so"), 1);
    for_each_file(CACHE "/fusile-build-*", make_old);
    run_in_child(compile_one);
    assert_int_equal(count_files(CACHE "/fusile-build-*"), 0);
}

static void trimming_drops_the_least_recently_used_and_only_our_files(void **state)
{
    (void)state;
    fus_cache_usage usage;
    expect_ok(fus_cache_measure(CACHE, &usage, &error), &error);
    assert_int_equal(usage.libraries, 0);
    run_in_child(compile_one);
    run_in_child(reuse_one);
    for_each_file(CACHE "/*.so", make_old);
    const char *unused = CACHE "/0123456789abcdef0123456789abcdef.so";
    write_file(unused, "");
    assert_int_equal(truncate(unused, FUS_CACHE_BYTES / 2), 0);
    assert_int_equal(utimensat(AT_FDCWD, unused, (struct timespec[]){{2, 0}, {2, 0}}, 0), 0);
    write_file(CACHE "/notes.so", "The user's own.");

    run_in_child(reuse_one);
    expect_ok(fus_cache_trim(CACHE, FUS_CACHE_BYTES / 2, &error), &error);
    expect_ok(fus_cache_measure(CACHE, &usage, &error), &error);
    assert_int_equal(usage.libraries, 1);
    assert_in_range(usage.bytes, 1000, 1000000);
    run_in_child(reuse_one);

    expect_ok(fus_cache_clear(CACHE, &error), &error);
    assert_int_equal(count_files(CACHE "/*"), 1);
    assert_int_equal(count_files(CACHE "/notes.so"), 1);
}

static void a_failing_compiler_is_quoted(void **state)
{
    (void)state;
    write_compiler("echo 'out of registers' >&2; exit 3");
    expect_refusal("the C compiler './my cc' failed with status 3:\nout of registers");
    write_compiler("kill -9 $$");
    expect_refusal("was killed by signal 9");
    write_compiler("true");
    expect_refusal("wrote no library");
    write_file(COMPILER, "not a program");
    expect_refusal("could not be started: Exec format error");
    write_compiler("for last; do :; done; echo junk > \"$last\"");
    expect_refusal("cannot load what the C compiler './my cc' built");
}

static void a_hanging_compiler_is_killed_with_its_children(void **state)
{
    (void)state;
    int lifeline[2];
    assert_int_equal(pipe(lifeline), 0);
    write_compiler("echo thinking; sleep 1000; true");
    options.of.cpu.compile_seconds = 1;
    expect_refusal("did not finish in 1 s");
    close(lifeline[1]);
    char byte;
    assert_int_equal(read(lifeline[0], &byte, 1), 0); /* No process holds the other end. */
    close(lifeline[0]);
}

static void compile_until_interrupted(void)
{
    (void)signal(SIGINT, SIG_DFL);
    get_one();
}

static void an_interrupt_ends_the_build_and_leaves_nothing(void **state)
{
    (void)state;
    int lifeline[2], status;
    assert_int_equal(pipe(lifeline), 0);
    write_compiler("mktemp > made; kill -INT $PPID; sleep 1000; true");
    assert_true(waitpid(start_child(compile_until_interrupted), &status, 0) > 0);
    assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGINT);
    close(lifeline[1]);
    assert_int_equal(read(lifeline[0], &status, 1), 0);
    close(lifeline[0]);
    assert_int_equal(count_files(CACHE "/*"), 0);
    write_compiler("test -s made && ! test -e \"$(cat made)\" && exec cc \"$@\"");
    run_in_child(compile_one);
}

static void compile_ignoring_interrupts(void)
{
    (void)signal(SIGINT, SIG_IGN);
    compile_one();
}

static void an_ignored_interrupt_stops_nothing(void **state)
{
    (void)state;
    write_compiler("kill -INT $PPID; exec cc \"$@\"");
    run_in_child(compile_ignoring_interrupts);
}

/* The first thread's compiler waits until the second thread has its function. */
static void overtake(void *job, int thread)
{
    (void)job;
    if (thread == 1)
        expect_eventually(count_files("first") == 1);
    expect_found(thread, thread + 1, 1);
    write_file("overtaken", "");
}

static void compile_side_by_side(void)
{
    run_on_threads(overtake, NULL, 2);
}

static void a_slow_compiler_holds_up_no_other_function(void **state)
{
    (void)state;
    write_compiler("mkdir first && until test -e overtaken; do sleep 0.01; done; exec cc \"$@\"");
    run_in_child(compile_side_by_side);
}

static void compile_ignoring_children(void)
{
    (void)signal(SIGCHLD, SIG_IGN);
    compile_one();
}

static void the_program_may_ignore_its_children(void **state)
{
    (void)state;
    run_in_child(compile_ignoring_children);
}

#define cache_test(test) cmocka_unit_test_setup_teardown(test, set_up, leave_directory)

int main(void)
{
    umask(S_IWOTH); /* As on systems that give each user a group. */
    const struct CMUnitTest tests[] = {
        cache_test(a_later_process_compiles_only_what_is_new),
        cache_test(a_process_compiles_a_function_once_even_without_a_cache),
        cache_test(cached_functions_outlive_their_compiler),
        cache_test(another_compiler_or_other_flags_build_anew),
        cache_test(a_damaged_entry_is_rebuilt),
        cache_test(a_cache_that_others_can_write_is_refused),
        cache_test(a_read_only_cache_is_read),
        cache_test(a_failed_write_is_reported_and_leaves_nothing),
        cache_test(sixteen_processes_fill_one_cache),
        cache_test(a_killed_build_is_harmless_and_swept_up),
        cache_test(trimming_drops_the_least_recently_used_and_only_our_files),
        cache_test(a_failing_compiler_is_quoted),
        cache_test(a_hanging_compiler_is_killed_with_its_children),
        cache_test(an_interrupt_ends_the_build_and_leaves_nothing),
        cache_test(an_ignored_interrupt_stops_nothing),
        cache_test(a_slow_compiler_holds_up_no_other_function),
        cache_test(the_program_may_ignore_its_children),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
