/* Whole files and directories. Failures leave their cause in errno. */
#pragma once

#include "base/arena.h"

#include <stdbool.h>
#include <sys/types.h>

/* Up to `limit` bytes of a regular file, and a zero after them. NULL if it cannot be read. */
const char *fus_read_up_to(fus_arena *arena, const char *path, size_t limit, size_t *size);
bool fus_write_bytes(const char *path, const void *bytes, size_t size);
bool fus_write_text(const char *path, const char *text);
/* Makes the directory and its parents, where they do not exist. */
fus_status fus_make_directories(fus_arena *arena, const char *path, mode_t mode, fus_error *error);
/* Removes a directory and all in it, as far as it can. Follows no link. */
void fus_remove_directory(const char *path);
