/* Output files, which appear whole or not at all. All of this runs under a guard. */
#pragma once

#include "base/arena.h"

typedef struct {
    const char *path;
    struct {
        const void *bytes;
        size_t size;
    } parts[2];
} output_file;

/* No file is replaced until all have been written. */
fus_status write_files(fus_arena *arena, const output_file *files, size_t count, fus_error *error);

/* The name as one visible component of a path. Different names give different results, provided
 * that their `serial` numbers differ. */
const char *safe_file_name(fus_arena *arena, const char *name, size_t serial);
