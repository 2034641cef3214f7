/* An export: files that a target makes in memory, and that are then written to one folder.
 * All of this runs under a guard. */
#pragma once

#include "base/stamp.h"

typedef struct {
    const char *name; /* Relative, as in "src/model.c". Never a name from the model. */
    const void *bytes;
    size_t size;
} fus_folder_file;

/* Starts as {.arena = arena}. */
typedef struct {
    fus_arena *arena;
    fus_stamps read; /* The files that it was made from, which are always in the way. */
    FUS_LIST(fus_folder_file) files;
} fus_folder;

/* These copy nothing, so the name and the contents must outlive the export. */
void fus_folder_bytes(fus_folder *export, const char *name, const void *bytes, size_t size);
void fus_folder_text(fus_folder *export, const char *name, const char *text);

/* Writes the files, making folders as needed. It replaces or removes only what an earlier export
 * wrote there and nobody has changed since; if anything else is in the way, it writes nothing. */
fus_status fus_write_folder(const fus_folder *export, const char *folder, fus_error *error);
