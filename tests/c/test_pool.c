#include "base/integer.h"
#include "base/pool.h"
#include "support/system.h"

#include <fenv.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { MAX_TASKS = 100, MAX_WORKERS = 8 };

typedef struct {
    int threads;
    int runs[MAX_TASKS];
    atomic_bool is_busy[MAX_WORKERS];
} census;

static void count_task(void *job, int64_t task, int worker)
{
    census *seen = job;
    assert_in_range(worker, 0, seen->threads - 1);
    assert_false(atomic_exchange(&seen->is_busy[worker], true));
    seen->runs[task]++;
    seen->is_busy[worker] = false;
}

static void expect_each_task_once(int count, int threads)
{
    census seen = {.threads = threads};
    fus_parallel(count_task, &seen, count, threads);
    for (int task = 0; task < MAX_TASKS; task++)
        assert_int_equal(seen.runs[task], task < count);
}

static void run_many_jobs(void *job, int thread)
{
    (void)job;
    for (int round = 0; round < 5000; round++)
        expect_each_task_once(round % MAX_TASKS, 1 + (round / 7 + thread) % MAX_WORKERS);
}

static void every_task_runs_once_whoever_calls(void **state)
{
    (void)state;
    run_on_threads(run_many_jobs, NULL, 1);
    run_on_threads(run_many_jobs, NULL, 4);
}

static void run_inner_job(void *job, int64_t task, int worker)
{
    (void)job, (void)worker;
    expect_each_task_once((int)task, 2);
}

static void a_task_may_start_a_job(void **state)
{
    (void)state;
    fus_parallel(run_inner_job, NULL, MAX_TASKS, 2);
}

/* Two tasks that wait for each other, so that a worker has to take one. */
typedef struct {
    atomic_int arrived;
    int64_t task;
    pid_t thread;
    sigset_t blocked;
    cpu_set_t allowed;
    int rounding;
} meeting;

static void meet(void *job, int64_t task, int worker)
{
    meeting *seen = job;
    seen->arrived++;
    expect_eventually(seen->arrived == 2);
    if (worker == 0)
        return;
    usleep(5000); /* Long enough for the caller to fall asleep. */
    seen->task = task;
    seen->thread = (pid_t)syscall(SYS_gettid);
    seen->rounding = fegetround();
    pthread_sigmask(SIG_SETMASK, NULL, &seen->blocked);
    sched_getaffinity(0, sizeof seen->allowed, &seen->allowed);
}

static meeting meet_worker(void)
{
    meeting seen = {0};
    fus_parallel(meet, &seen, 2, 2);
    assert_int_equal(seen.task, 1);
    assert_int_not_equal(seen.thread, syscall(SYS_gettid));
    return seen;
}

static bool is_asleep(pid_t thread)
{
    char text[256];
    (void)snprintf(text, sizeof text, "/proc/self/task/%d/stat", thread);
    FILE *file = fopen(text, "r");
    assert_non_null(fgets(text, sizeof text, file));
    assert_int_equal(fclose(file), 0);
    return strstr(text, "(fusile) S") != NULL;
}

static void an_idle_worker_sleeps_and_wakes_again(void **state)
{
    (void)state;
    pid_t worker = meet_worker().thread;
    expect_eventually(is_asleep(worker));
    assert_int_equal(meet_worker().thread, worker);
}

static void check_new_worker(void)
{
    fesetround(FE_UPWARD);
    meeting seen = meet_worker();
    assert_int_equal(seen.rounding, FE_TONEAREST);
    assert_true(sigismember(&seen.blocked, SIGINT) && sigismember(&seen.blocked, SIGALRM));
    sigset_t own;
    pthread_sigmask(SIG_SETMASK, NULL, &own);
    assert_false(sigismember(&own, SIGINT));
}

static void a_forked_child_starts_workers_in_a_clean_state(void **state)
{
    (void)state;
    meet_worker();
    run_in_child(check_new_worker);
}

static void check_worker_avoids_one_core(void)
{
    cpu_set_t own;
    sched_getaffinity(0, sizeof own, &own);
    meeting seen = meet_worker();
    CPU_AND(&seen.allowed, &seen.allowed, &own);
    assert_int_equal(CPU_COUNT(&seen.allowed), fus_max(CPU_COUNT(&own) - 1, 1));
}

static void check_on_one_core(void)
{
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    assert_int_equal(sched_setaffinity(0, sizeof one, &one), 0);
    assert_int_equal(fus_usable_cores(), 1);
    meeting seen = meet_worker();
    assert_true(CPU_EQUAL(&seen.allowed, &one));
    run_many_jobs(NULL, 0);
}

static void workers_keep_off_the_callers_core_and_within_its_affinity(void **state)
{
    (void)state;
    run_in_child(check_worker_avoids_one_core);
    run_in_child(check_on_one_core);
}

static void expect_limits(int64_t cores, int64_t bytes)
{
    fus_cgroup_limits limits = fus_read_cgroup_limits("membership", "mounts");
    assert_int_equal(limits.cores, cores);
    assert_int_equal(limits.bytes, bytes);
}

static void the_tightest_cgroup_v2_ancestor_counts(void **state)
{
    (void)state;
    expect_limits(INT64_MAX, INT64_MAX);
    write_file("membership", "0::/pods/a b\n");
    write_file("mounts", "1 0 8:1 / / rw - ext4 /dev/sda1 rw\n"
                         "2 1 0:2 / mount rw shared:4 - cgroup2 cgroup2 rw,nsdelegate\n");
    write_file("mount/pods/a b/cpu.max", "max 100000\n");
    write_file("mount/pods/a b/memory.max", "max\n");
    expect_limits(INT64_MAX, INT64_MAX);
    write_file("mount/pods/cpu.max", "250000 100000\n");
    write_file("mount/pods/memory.max", "4096\n");
    expect_limits(3, 4096);
    write_file("mount/cpu.max", "5000 100000\n");
    expect_limits(1, 4096);
}

static void a_cgroup_v1_container_sees_its_group_as_the_root(void **state)
{
    (void)state;
    write_file("membership", "5:memory:/docker/1\n4:cpu,cpuacct:/docker/1\n1:name=systemd:/\n");
    write_file("mounts", "2 1 0:2 /docker/1 mount/cpu,cpuacct ro - cgroup cgroup rw,cpu,cpuacct\n"
                         "3 1 0:3 /docker/1 mount/memory ro - cgroup cgroup rw,memory\n");
    write_file("mount/cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
    write_file("mount/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
    expect_limits(INT64_MAX, INT64_MAX);
    write_file("mount/cpu,cpuacct/cpu.cfs_quota_us", "400000\n");
    write_file("mount/memory/memory.limit_in_bytes", "8192\n");
    expect_limits(4, 8192);
}

static void a_cgroup_v1_hierarchy_is_found_wherever_it_is_mounted(void **state)
{
    (void)state;
    write_file("membership", "4:cpuacct,cpu:/my jobs/7\n3:cpuset:/\n");
    write_file("mounts", "2 1 0:2 /my\\040jobs cpu,cpuacct rw - cgroup cgroup rw,cpuacct,cpu\n"
                         "3 1 0:2 /my other rw - cgroup cgroup rw,cpuacct,cpu\n");
    write_file("cpu,cpuacct/7/cpu.cfs_quota_us", "150000\n");
    write_file("cpu,cpuacct/7/cpu.cfs_period_us", "50000\n");
    write_file("other/cpu.cfs_quota_us", "50000\n");
    write_file("other/cpu.cfs_period_us", "50000\n");
    expect_limits(3, INT64_MAX);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_task_runs_once_whoever_calls),
        cmocka_unit_test(a_task_may_start_a_job),
        cmocka_unit_test(an_idle_worker_sleeps_and_wakes_again),
        cmocka_unit_test(a_forked_child_starts_workers_in_a_clean_state),
        cmocka_unit_test(workers_keep_off_the_callers_core_and_within_its_affinity),
        test_in_directory(the_tightest_cgroup_v2_ancestor_counts),
        test_in_directory(a_cgroup_v1_hierarchy_is_found_wherever_it_is_mounted),
        test_in_directory(a_cgroup_v1_container_sees_its_group_as_the_root),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
