/* Memory next to a page that faults. Sanitizers do not see into generated code; this does. */
#pragma once

#include "base/arena.h"

#include <stdbool.h>

typedef struct {
    char *start;
    size_t size;
} mapping;

/* Starts as {.arena = arena}. */
typedef struct {
    fus_arena *arena;
    FUS_LIST(mapping) mappings;
} fences;

/* Bytes that begin, or else end, at such a page. They are filled with rubbish. */
void *new_fenced(fences *owner, size_t size, bool at_start);
void release_fences(fences *owner);

enum { FENCED_SLOTS = 4, FENCED_BYTES = 8 << 20 };

/* For tight loops: such bytes in a slot that is mapped once. They last until it is used again. */
void *fenced(int slot, size_t bytes, bool at_start);
