#include "base/background.h"

#include "base/lock.h"
#include "base/pool.h"

#include <stdatomic.h>
#include <time.h>
#include <unistd.h>

enum {
    NICENESS = 5, /* Gets a quarter of a busy core. At the lowest priority it would starve. */
    MILLISECONDS_AT_EXIT = 2000,
};

static struct {
    fus_lock lock;
    STAILQ_HEAD(, fus_chore) queue; /* The first stays in it while it is being done. */
    atomic_bool has_thread, is_exiting;
} chores = {.queue = STAILQ_HEAD_INITIALIZER(chores.queue)};

static _Thread_local bool does_chores;

static void drop_first(void)
{
    fus_chore *first = STAILQ_FIRST(&chores.queue);
    STAILQ_REMOVE_HEAD(&chores.queue, link);
    first->release(first);
}

static void *do_chores(void *unused)
{
    does_chores = true;
    pthread_setname_np(pthread_self(), "fusile-chores");
    (void)!nice(NICENESS); /* On Linux, of this thread and the programs that it starts. */
    fus_acquire(&chores.lock);
    for (fus_chore *chore; (chore = STAILQ_FIRST(&chores.queue)); drop_first()) {
        fus_release(&chores.lock);
        if (!chores.is_exiting)
            chore->work(chore);
        fus_acquire(&chores.lock);
    }
    chores.has_thread = false;
    fus_release(&chores.lock);
    return unused;
}

bool fus_add_chore(fus_chore *chore)
{
    pthread_t thread;
    fus_acquire(&chores.lock);
    const bool is_taken =
        !chores.is_exiting && (chores.has_thread || fus_start_thread(&thread, do_chores, NULL));
    if (is_taken) {
        chores.has_thread = true;
        STAILQ_INSERT_TAIL(&chores.queue, chore, link);
    }
    fus_release(&chores.lock);
    return is_taken;
}

bool fus_is_chore_unwanted(void)
{
    return does_chores && chores.is_exiting;
}

static void drop_parents_chores(void)
{
    while (!STAILQ_EMPTY(&chores.queue))
        drop_first();
    chores.has_thread = false;
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, drop_parents_chores);
}

/* It takes no lock and does not wait for ever, as the program may exit from anywhere. */
__attribute__((destructor)) static void stop_chores(void)
{
    chores.is_exiting = true;
    for (int i = 0; chores.has_thread && i < MILLISECONDS_AT_EXIT; i++)
        nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
}
