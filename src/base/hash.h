/* 128-bit content hashes, wide enough to stand for the content, and a table keyed by them. */
#pragma once

#include "base/arena.h"

#include <stdbool.h>

typedef struct {
    uint64_t low, high;
} fus_hash;

fus_hash fus_hash_bytes(const void *bytes, size_t size);
fus_hash fus_hash_text(const char *text);
/* The hash of what `prefix` stands for, followed by these bytes. */
fus_hash fus_hash_extend(fus_hash prefix, const void *bytes, size_t size);

static inline bool fus_hash_equal(fus_hash a, fus_hash b)
{
    return a.low == b.low && a.high == b.high;
}

#define FUS_HASH_DIGITS 32

typedef struct {
    char text[FUS_HASH_DIGITS + 1];
} fus_digits;

/* In lower-case hexadecimal. */
fus_digits fus_hash_digits(fus_hash hash);

/* Maps hashes to indices. Starts as {0}. */
typedef struct {
    struct fus_table_slot *slots;
    uint32_t count, capacity;
} fus_table;

#define FUS_ABSENT UINT32_MAX

/* The index stored under `key`, or FUS_ABSENT. */
uint32_t fus_table_get(const fus_table *table, fus_hash key);
void fus_table_set(fus_arena *arena, fus_table *table, fus_hash key, uint32_t index);
