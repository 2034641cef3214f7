/* A skeleton is the fixed text of an export: files, some of which have blanks to fill in. All of
 * this runs under a guard. */
#pragma once

#include "base/folder.h"

typedef struct {
    const char *name, *value;
} fus_blank;

/* Each file of `skeleton` is a form feed, its name on a line, and its text. One whose name ends in
 * ".in" loses that, and `blanks` has each name that it leaves open. */
void fus_add_skeleton(fus_folder *export, const char *skeleton, const fus_blank *blanks);

/* Whether public names may start with it, and the same in capitals. */
fus_status fus_check_prefix(const char *prefix, fus_error *error);
const char *fus_capitals(fus_arena *arena, const char *prefix);
