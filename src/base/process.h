/* Running other programs, with no shell and with a deadline. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

typedef struct {
    const char *path;
    const char *const *arguments;   /* Ends with NULL. */
    const char *const *environment; /* Likewise. */
    const char *log;                /* A file for all that it prints. */

    pid_t id; /* While it runs. */

    /* How it ended: */
    int start_error; /* An errno, or 0. */
    bool has_timed_out;
    int status; /* From waitpid; 0 if the program that we are part of ignores or reaps children. */
} fus_process;

/* Runs them side by side. One that outlasts `seconds`, or a deferred interrupt, is killed with its
 * descendants. */
void fus_run_processes(fus_process *processes, int count, int seconds);
