/* How much of the machine this process may use. */
#pragma once

#include "base/status.h"

#include <stdint.h>

/* The cores that this process may use, given its affinity and its cgroup's quota. */
int fus_usable_cores(void);
/* Bytes of memory and swap, or the cgroup's limit if that is less. */
int64_t fus_usable_memory(void);
/* Fails if `what` takes more. Linux grants memory that it lacks, and then kills the process. */
fus_status fus_check_fit(const char *what, double bytes, fus_error *error);

/* INT64_MAX stands for no limit. */
typedef struct {
    int64_t cores, bytes;
} fus_cgroup_limits;

/* The tightest limits on a process's cgroups, of version 1 or 2, and on their ancestors.
 * The files are like /proc/self/cgroup and /proc/self/mountinfo. */
fus_cgroup_limits fus_read_cgroup_limits(const char *membership, const char *mounts);
