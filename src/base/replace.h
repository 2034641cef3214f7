/* Output files, which appear whole or not at all. */
#pragma once

#include "base/stamp.h"

typedef struct {
    const char *path;
    struct {
        const void *bytes;
        size_t size;
    } parts[2];
} fus_output_file;

/* No file is replaced until all have been written, and then they are replaced in order, and keep
 * their permissions. If one is among those that were `read`, nothing is written. Runs under a
 * guard.
 */
fus_status fus_replace_files(fus_arena *arena, const fus_output_file *files, size_t count,
                             const fus_stamps *read, fus_error *error);
