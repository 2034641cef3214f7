/* Running other programs, with no shell and with a deadline. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

enum { FUS_NEW_GROUP = -1 };

typedef struct {
    const char *path;
    const char *const *arguments;   /* Ends with NULL. */
    const char *const *environment; /* Likewise. */
    const char *log;                /* A file for all that it prints. */
    const int *input;               /* A file descriptor for it to read, or NULL. */
    pid_t group; /* To join. With 0 it stays in ours, so that Ctrl-C reaches it. */

    pid_t id; /* While it runs. */

    /* How it ended: */
    int start_error; /* An errno, or 0. */
    bool has_timed_out;
    int status; /* From waitpid; 0 if the program that we are part of ignores or reaps children. */
} fus_process;

void fus_start_process(fus_process *process);
/* Waits for one that has been killed. */
void fus_reap_process(pid_t id);

/* Runs them side by side. One that outlasts `seconds`, a deferred interrupt, or the need for its
 * chore, is killed with its descendants. */
void fus_run_processes(fus_process *processes, int count, int seconds);
