/* What tells a file that was read from any other, and from itself once it has been written to. */
#pragma once

#include "base/arena.h"

#include <stdbool.h>
#include <sys/stat.h>

typedef struct {
    const char *path;
    struct stat facts; /* From before it was read. */
} fus_stamp;

typedef FUS_LIST(fus_stamp) fus_stamps;

/* Fails if what was read may be a mix of two versions. `now` is NULL to look the path up again. */
fus_status fus_check_unchanged(const fus_stamp *stamp, const struct stat *now, fus_error *error);
/* Fails if the path leads to one of the files, under whatever name. */
fus_status fus_check_unread(const fus_stamps *read, const char *path, fus_error *error);
