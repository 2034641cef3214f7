#include "base/store.h"

#include "base/pages.h"

#include <pthread.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

struct fus_store_entry {
    fus_hash key;
    int64_t lease_count;
    void *bytes;
    size_t size;
};

struct fus_store {
    pthread_mutex_t lock;
    void *tree; /* Of entries, by key. */
};

static void free_entry(fus_store_entry *entry)
{
    fus_unmap_pages(entry->bytes, entry->size);
    free(entry);
}

static int compare_entries(const void *left, const void *right)
{
    const fus_store_entry *a = left, *b = right;
    return memcmp(&a->key, &b->key, sizeof a->key);
}

fus_status fus_store_new(fus_store **store, fus_error *error)
{
    fus_store *made = malloc(sizeof *made);
    if (!made)
        return fus_fail(error, FUS_NO_MEMORY, "out of memory");
    *made = (fus_store){.lock = PTHREAD_MUTEX_INITIALIZER};
    *store = made;
    return FUS_OK;
}

void fus_store_free(fus_store *store)
{
    if (store)
        pthread_mutex_destroy(&store->lock);
    free(store);
}

/* Counts a lease on the entry with the key of `wanted`. If there is none, `wanted` becomes that
 * entry, provided that it has its bytes. Returns NULL if there still is none. */
static fus_store_entry *claim(fus_store *store, const fus_store_entry *wanted)
{
    pthread_mutex_lock(&store->lock);
    void *found = wanted->bytes ? tsearch(wanted, &store->tree, compare_entries)
                                : tfind(wanted, &store->tree, compare_entries);
    fus_store_entry *entry = found ? *(fus_store_entry **)found : NULL;
    if (entry)
        entry->lease_count++;
    pthread_mutex_unlock(&store->lock);
    return entry;
}

typedef struct {
    fus_store_filler *fill;
    void *job, *bytes;
} filling;

static fus_status call_filler(void *job, fus_error *error)
{
    const filling *call = job;
    return call->fill(call->job, call->bytes, error);
}

/* Fills outside the lock, so a filler may itself take leases. If two threads race, the entry of
 * the slower is thrown away. */
static fus_status add_entry(fus_store *store, fus_hash key, size_t size, filling call,
                            fus_store_entry **entry, fus_error *error)
{
    fus_store_entry *made = malloc(sizeof *made);
    void *bytes = made ? fus_map_pages(size) : NULL;
    if (!bytes) {
        free(made);
        return fus_fail(error, FUS_NO_MEMORY, "out of memory for %zu bytes of constants", size);
    }
    *made = (fus_store_entry){.key = key, .bytes = bytes, .size = size};
    call.bytes = made->bytes;

    fus_status status = fus_guarded(call_filler, &call, error);
    *entry = status == FUS_OK ? claim(store, made) : NULL;
    if (*entry != made)
        free_entry(made);
    FUS_TRY(status);
    return *entry ? FUS_OK : fus_fail(error, FUS_NO_MEMORY, "out of memory");
}

fus_status fus_lease(fus_leases *leases, fus_hash key, size_t size, fus_store_filler *fill,
                     void *job, const void **bytes, fus_error *error)
{
    /* The list grows first: running out of memory later would lose the lease. */
    uint32_t slot = leases->entries.count;
    FUS_PUSH(leases->arena, leases->entries, NULL);

    fus_store_entry *entry = claim(leases->store, &(fus_store_entry){.key = key});
    if (!entry && fill)
        FUS_TRY(add_entry(leases->store, key, size, (filling){fill, job, NULL}, &entry, error));
    leases->entries.items[slot] = entry;
    *bytes = entry ? entry->bytes : NULL;
    return FUS_OK;
}

void fus_return_leases(fus_leases *leases)
{
    for (uint32_t i = 0; i < leases->entries.count; i++) {
        fus_store_entry *entry = leases->entries.items[i];
        if (!entry)
            continue;
        pthread_mutex_lock(&leases->store->lock);
        if (--entry->lease_count == 0) {
            tdelete(entry, &leases->store->tree, compare_entries);
            free_entry(entry);
        }
        pthread_mutex_unlock(&leases->store->lock);
    }
    leases->entries.count = 0;
}
