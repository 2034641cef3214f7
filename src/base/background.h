/* Chores: work that nobody waits for. One thread does them in turn, at low priority, and lives only
 * while there are some. A forked child drops its parent's. */
#pragma once

#include <stdbool.h>
#include <sys/queue.h>

typedef struct fus_chore {
    /* It must not read the environment, which the program may be changing. */
    void (*work)(struct fus_chore *chore);
    void (*release)(struct fus_chore *chore); /* Whether or not the work was done. */
    STAILQ_ENTRY(fus_chore) link;
} fus_chore;

/* False if there is no thread for it, in which case it stays the caller's. */
bool fus_add_chore(fus_chore *chore);
/* Whether this thread is at a chore that holds up the process's exit, and so should stop. */
bool fus_is_chore_unwanted(void);
