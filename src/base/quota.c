#include "base/quota.h"

#include "base/integer.h"

#include <limits.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysinfo.h>

/* The number in a field of the file's first line. Zero if there is none, or it is "max". */
static int64_t read_number(const char *directory, const char *name, int field)
{
    char text[PATH_MAX];
    if (snprintf(text, sizeof text, "%s/%s", directory, name) >= (int)sizeof text)
        return 0;
    FILE *file = fopen(text, "re");
    if (!file)
        return 0;
    char *at = fgets(text, sizeof text, file);
    (void)fclose(file);
    int64_t number = 0;
    for (int i = 0; at && i <= field; i++)
        number = strtoll(at, &at, 10);
    return number;
}

static void apply_cpu_quota(fus_cgroup_limits *limits, int64_t quota, int64_t period)
{
    if (quota > 0 && period > 0)
        limits->cores = fus_min(limits->cores, fus_ceil_div(quota, period));
}

static void apply_memory_limit(fus_cgroup_limits *limits, int64_t bytes)
{
    if (bytes > 0)
        limits->bytes = fus_min(limits->bytes, bytes);
}

static void apply_group(fus_cgroup_limits *limits, const char *group)
{
    apply_cpu_quota(limits, read_number(group, "cpu.max", 0), read_number(group, "cpu.max", 1));
    apply_cpu_quota(limits, read_number(group, "cpu.cfs_quota_us", 0),
                    read_number(group, "cpu.cfs_period_us", 0));
    apply_memory_limit(limits, read_number(group, "memory.max", 0));
    apply_memory_limit(limits, read_number(group, "memory.limit_in_bytes", 0));
}

/* A line is "id:controllers:path". Version 1 mounts each hierarchy under its controllers' names,
 * and version 2 lists none. A container sees its own group as the root, where the walk ends. */
static void apply_hierarchy(fus_cgroup_limits *limits, char *line, const char *mount)
{
    (void)strsep(&line, ":");
    const char *controllers = strsep(&line, ":");
    const char *path = strsep(&line, "\n");
    char group[PATH_MAX];
    if (!path ||
        snprintf(group, sizeof group, "%s/%s%s/", mount, controllers, path) >= (int)sizeof group)
        return;
    for (char *end; (end = strrchr(group, '/')) > group + strlen(mount);) {
        *end = '\0';
        apply_group(limits, group);
    }
}

fus_cgroup_limits fus_read_cgroup_limits(const char *membership, const char *mount)
{
    fus_cgroup_limits limits = {INT64_MAX, INT64_MAX};
    FILE *file = fopen(membership, "re");
    if (!file)
        return limits;
    for (char line[PATH_MAX]; fgets(line, sizeof line, file);)
        apply_hierarchy(&limits, line, mount);
    (void)fclose(file);
    return limits;
}

/* Read once. Threads that race to it store the same numbers. */
static fus_cgroup_limits own_limits(void)
{
    static _Atomic int64_t cores, bytes;
    if (bytes == 0) {
        fus_cgroup_limits limits = fus_read_cgroup_limits("/proc/self/cgroup", "/sys/fs/cgroup");
        cores = limits.cores;
        bytes = limits.bytes;
    }
    return (fus_cgroup_limits){cores, bytes};
}

int fus_usable_cores(void)
{
    cpu_set_t allowed;
    bool is_known = sched_getaffinity(0, sizeof allowed, &allowed) == 0;
    return (int)fus_min(is_known ? CPU_COUNT(&allowed) : get_nprocs(), own_limits().cores);
}

int64_t fus_usable_memory(void)
{
    struct sysinfo machine;
    if (sysinfo(&machine) != 0)
        return own_limits().bytes;
    int64_t bytes = (int64_t)(machine.totalram + machine.totalswap) * machine.mem_unit;
    return fus_min(bytes, own_limits().bytes);
}

fus_status fus_check_fit(const char *what, double bytes, fus_error *error)
{
    double usable = (double)fus_usable_memory();
    if (bytes <= usable)
        return FUS_OK;
    return fus_fail(error, FUS_NO_MEMORY, "%s would take %.3f GB; this process may use %.3f GB",
                    what, bytes / 1e9, usable / 1e9);
}
