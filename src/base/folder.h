/* An export: files that a target makes in memory, and that are then written to one folder.
 * All of this runs under a guard. */
#pragma once

#include "base/stamp.h"

typedef struct {
    const char *name; /* Relative, as in "src/model.c". Never a name from the model. */
    const void *bytes;
    size_t size;
} fus_export_file;

/* Starts as {.arena = arena}. */
typedef struct {
    fus_arena *arena;
    fus_stamps read; /* The files that it was made from, which are always in the way. */
    FUS_LIST(fus_export_file) files;
} fus_export;

/* These copy nothing, so the name and the contents must outlive the export. */
void fus_export_bytes(fus_export *export, const char *name, const void *bytes, size_t size);
void fus_export_text(fus_export *export, const char *name, const char *text);

/* Writes the files, making folders as needed. It replaces or removes only what an earlier export
 * wrote there and nobody has changed since; if anything else is in the way, it writes nothing. */
fus_status fus_write_export(const fus_export *export, const char *folder, fus_error *error);
