#include "base/warden.h"

#include "base/lock.h"
#include "base/process.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

/* A program may write one more file as it dies, which fails the first removal. */
static const char script[] = "trap '' HUP INT TERM; read -r _; kill -s TERM 0;"
                             "command -p rm -rf -- \"$1\" || command -p rm -rf -- \"$1\";"
                             "kill -s KILL 0";

static struct {
    fus_lock lock;
    LIST_HEAD(, fus_warden) list;
} posted;

/* A child that held a lifeline would keep the warden waiting after its parent had gone. */
static void cut_lifelines(void)
{
    for (const fus_warden *warden = LIST_FIRST(&posted.list); warden;
         warden = LIST_NEXT(warden, link))
        close(warden->lifeline);
    LIST_INIT(&posted.list);
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, cut_lifelines);
}

/* Returns an errno, or 0. */
static int start(fus_warden *warden, const char *directory)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return errno;
    fus_process shell = {.path = "/bin/sh",
                         .arguments =
                             (const char *[]){"sh", "-c", script, "fusile-warden", directory, NULL},
                         .environment = (const char *[]){NULL},
                         .input = &ends[0],
                         .log = "/dev/null",
                         .group = FUS_NEW_GROUP};
    fus_start_process(&shell);
    close(ends[0]);
    if (shell.start_error) {
        close(ends[1]);
        return shell.start_error;
    }
    *warden = (fus_warden){shell.id, .lifeline = ends[1]};
    LIST_INSERT_HEAD(&posted.list, warden, link);
    return 0;
}

fus_status fus_post_warden(fus_warden *warden, const char *directory, fus_error *error)
{
    fus_acquire(&posted.lock);
    const int failure = start(warden, directory);
    fus_release(&posted.lock);
    return failure ? fus_fail(error, FUS_SYSTEM, "cannot start /bin/sh: %s", strerror(failure))
                   : FUS_OK;
}

void fus_dismiss_warden(fus_warden *warden)
{
    if (!warden->group)
        return;
    kill(-warden->group, SIGKILL);
    fus_reap_process(warden->group);
    fus_acquire(&posted.lock);
    LIST_REMOVE(warden, link);
    close(warden->lifeline);
    fus_release(&posted.lock);
    warden->group = 0;
}
