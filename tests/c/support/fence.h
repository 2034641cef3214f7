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
