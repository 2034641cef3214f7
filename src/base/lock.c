#include "base/lock.h"

/* Whoever holds any lock reads this, once, and fork writes it. */
static pthread_rwlock_t fork_gate = PTHREAD_RWLOCK_INITIALIZER;
static _Thread_local int locks_held;

static void close_gate(void)
{
    pthread_rwlock_wrlock(&fork_gate);
}

static void open_gate(void)
{
    pthread_rwlock_unlock(&fork_gate);
}

/* The child's copy counts waiting threads that the child does not have. */
static void renew_gate(void)
{
    pthread_rwlock_init(&fork_gate, NULL);
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(close_gate, open_gate, renew_gate);
}

void fus_acquire(fus_lock *lock)
{
    if (locks_held++ == 0)
        pthread_rwlock_rdlock(&fork_gate);
    pthread_mutex_lock(&lock->mutex);
}

void fus_release(fus_lock *lock)
{
    pthread_mutex_unlock(&lock->mutex);
    if (--locks_held == 0)
        pthread_rwlock_unlock(&fork_gate);
}

bool fus_holds_lock(void)
{
    return locks_held > 0;
}

void fus_await(fus_lock *lock, pthread_cond_t *condition)
{
    /* NOLINTNEXTLINE(bugprone-spuriously-wake-up-functions,cert-con*): the caller loops. */
    pthread_cond_wait(condition, &lock->mutex);
}
