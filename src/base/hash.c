#include "base/hash.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

fus_hash fus_hash_bytes(const void *bytes, size_t size)
{
    XXH128_hash_t hash = XXH3_128bits(bytes, size);
    return (fus_hash){hash.low64, hash.high64};
}

fus_hash fus_hash_text(const char *text)
{
    return fus_hash_bytes(text, strlen(text));
}

fus_hash fus_hash_extend(fus_hash prefix, const void *bytes, size_t size)
{
    const fus_hash pair[] = {prefix, fus_hash_bytes(bytes, size)};
    return fus_hash_bytes(pair, sizeof pair);
}

fus_digits fus_hash_digits(fus_hash hash)
{
    fus_digits digits;
    (void)snprintf(digits.text, sizeof digits.text, "%016" PRIx64 "%016" PRIx64, hash.high,
                   hash.low);
    return digits;
}

struct fus_table_slot {
    fus_hash key;
    uint32_t index;
    bool is_used;
};

/* The slot that holds `key`, or the free one where it belongs. */
static struct fus_table_slot *probe(const fus_table *table, fus_hash key)
{
    for (uint64_t at = key.low;; at++) {
        struct fus_table_slot *slot = &table->slots[at & (table->capacity - 1)];
        if (!slot->is_used || fus_hash_equal(slot->key, key))
            return slot;
    }
}

uint32_t fus_table_get(const fus_table *table, fus_hash key)
{
    if (table->count == 0)
        return FUS_ABSENT;
    const struct fus_table_slot *slot = probe(table, key);
    return slot->is_used ? slot->index : FUS_ABSENT;
}

static void grow(fus_arena *arena, fus_table *table)
{
    fus_table larger = {.count = table->count, .capacity = table->count ? 2 * table->capacity : 16};
    larger.slots = FUS_NEW(arena, struct fus_table_slot, larger.capacity);
    for (uint32_t i = 0; i < table->capacity; i++)
        if (table->slots[i].is_used)
            *probe(&larger, table->slots[i].key) = table->slots[i];
    *table = larger;
}

void fus_table_set(fus_arena *arena, fus_table *table, fus_hash key, uint32_t index)
{
    if (2 * table->count >= table->capacity)
        grow(arena, table);
    struct fus_table_slot *slot = probe(table, key);
    table->count += !slot->is_used;
    *slot = (struct fus_table_slot){key, index, true};
}
