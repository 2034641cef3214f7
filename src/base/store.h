/* Data derived from a model's weights (folded, packed), made once and shared by all its plans.
 * An entry lives for as long as some plan holds a lease on it. Thread-safe. */
#pragma once

#include "base/hash.h"

typedef struct fus_store fus_store;
typedef struct fus_store_entry fus_store_entry;

/* The entries that one plan uses. Starts as {.store = store, .arena = arena}. */
typedef struct {
    fus_store *store;
    fus_arena *arena;
    FUS_LIST(fus_store_entry *) entries;
} fus_leases;

fus_status fus_store_new(fus_store **store, fus_error *error);
/* Every lease must have been returned. */
void fus_store_free(fus_store *store);

/* Writes an entry's bytes, which start zeroed. It runs under a guard, and may use arenas. */
typedef fus_status fus_store_filler(void *job, void *bytes, fus_error *error);

/* Leases the entry for `key`, calling `fill` if there is none yet. The bytes are aligned to 64.
 * Without a `fill`, they are NULL if there is none. */
fus_status fus_lease(fus_leases *leases, fus_hash key, size_t size, fus_store_filler *fill,
                     void *job, const void **bytes, fus_error *error);
void fus_return_leases(fus_leases *leases);
