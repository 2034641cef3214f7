#include "base/process.h"

#include "base/background.h"
#include "base/interrupt.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { POLLS_PER_SECOND = 1000 };

static int redirect(posix_spawn_file_actions_t *actions, const fus_process *process)
{
    int failure =
        process->input
            ? posix_spawn_file_actions_adddup2(actions, *process->input, STDIN_FILENO)
            : posix_spawn_file_actions_addopen(actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    if (!failure)
        failure = posix_spawn_file_actions_addopen(actions, STDOUT_FILENO, process->log,
                                                   O_WRONLY | O_CREAT, S_IRUSR | S_IWUSR);
    if (!failure)
        failure = posix_spawn_file_actions_adddup2(actions, STDOUT_FILENO, STDERR_FILENO);
    return failure;
}

/* The child gets no blocked signals, and a SIGCHLD that lets it wait for children of its own. */
void fus_start_process(fus_process *process)
{
    sigset_t signals;
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    sigemptyset(&signals);
    posix_spawnattr_setsigmask(&attributes, &signals);
    sigaddset(&signals, SIGCHLD);
    posix_spawnattr_setsigdefault(&attributes, &signals);
    posix_spawnattr_setpgroup(&attributes, process->group == FUS_NEW_GROUP ? 0 : process->group);
    posix_spawnattr_setflags(&attributes, (short)(POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF |
                                                  (process->group ? POSIX_SPAWN_SETPGROUP : 0)));

    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    process->start_error = redirect(&actions, process);
    if (!process->start_error)
        process->start_error =
            posix_spawn(&process->id, process->path, &actions, &attributes,
                        (char *const *)process->arguments, (char *const *)process->environment);
    if (process->start_error)
        process->id = 0;
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
}

static bool is_running(fus_process *process)
{
    if (process->id && waitpid(process->id, &process->status, WNOHANG) != 0)
        process->id = 0;
    return process->id != 0;
}

/* Zero if unknown. The file reads "id (name) state parent ...", and the name may hold anything. */
static pid_t parent_of(pid_t id)
{
    char text[256];
    (void)snprintf(text, sizeof text, "/proc/%d/stat", id);
    FILE *file = fopen(text, "re");
    if (!file)
        return 0;
    text[fread(text, 1, sizeof text - 1, file)] = '\0';
    (void)fclose(file);
    const char *name_end = strrchr(text, ')');
    return name_end ? (pid_t)strtol(name_end + strlen(") S"), NULL, 10) : 0;
}

/* A stopped process starts no more children and reaps none, so their numbers stay theirs. */
static void kill_with_descendants(pid_t id)
{
    kill(id, SIGSTOP);
    DIR *processes = opendir("/proc");
    if (processes) {
        for (const struct dirent *entry; (entry = readdir(processes));) {
            pid_t other = (pid_t)strtol(entry->d_name, NULL, 10);
            if (other > 0 && parent_of(other) == id)
                kill_with_descendants(other);
        }
        closedir(processes);
    }
    kill(id, SIGKILL);
}

void fus_reap_process(pid_t id)
{
    while (waitpid(id, NULL, 0) < 0 && errno == EINTR)
        continue;
}

static void abandon(fus_process *process)
{
    kill_with_descendants(process->id);
    fus_reap_process(process->id);
    process->id = 0;
    process->has_timed_out = true;
}

void fus_run_processes(fus_process *processes, int count, int seconds)
{
    for (int i = 0; i < count; i++)
        fus_start_process(&processes[i]);

    /* A library may not catch SIGCHLD, so it polls. Time spent suspended does not count. */
    const struct timespec interval = {.tv_nsec = 1000000000 / POLLS_PER_SECOND};
    long polls_left = (long)seconds * POLLS_PER_SECOND;
    for (int i = 0; i < count; i++)
        while (is_running(&processes[i]))
            if (polls_left-- > 0 && !fus_is_interrupted() && !fus_is_chore_unwanted())
                nanosleep(&interval, NULL);
            else
                abandon(&processes[i]);
}
