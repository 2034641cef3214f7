/* A mutex that a forked child never finds taken: fork waits until no thread holds one. */
#pragma once

#include <pthread.h>
#include <stdbool.h>

/* Starts as {0}, and needs no release. */
typedef struct {
    pthread_mutex_t mutex;
} fus_lock;

void fus_acquire(fus_lock *lock);
void fus_release(fus_lock *lock);
/* Whether this thread holds any. */
bool fus_holds_lock(void);
/* Lets go of a held lock until the condition is signalled. */
void fus_await(fus_lock *lock, pthread_cond_t *condition);
