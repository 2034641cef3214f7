/* A warden cleans up after a process that is killed, or leaves by _exit, while programs work for it
 * in a temporary directory. It is a shell that waits for its pipe to close, and then kills its own
 * process group and removes the directory. Ctrl-C does not reach the programs in that group. */
#pragma once

#include "base/status.h"

#include <sys/queue.h>
#include <sys/types.h>

typedef struct fus_warden {
    pid_t group; /* For the programs to join. 0 if it is not posted. */
    int lifeline;
    LIST_ENTRY(fus_warden) link;
} fus_warden;

fus_status fus_post_warden(fus_warden *warden, const char *directory, fus_error *error);
/* Kills all of its group, if it is posted, and leaves the directory to the caller. */
void fus_dismiss_warden(fus_warden *warden);
