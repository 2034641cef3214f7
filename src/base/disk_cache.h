/* The disk cache: a directory that is private to the user, since it holds code.
 *
 *     CHECKSUM.so           a library of functions, named by the hash of its bytes
 *     KEY.fn                a symbolic link to the library that has the function with this key
 *     fusile-build-XXXXXX/  a build in progress
 *     KEY.machine           a calibration; see calibration.h
 *
 * A library arrives by rename and is checked against its name before it is loaded, so processes
 * need no lock, and whatever a crash or a bad disk leaves is merely a miss. Files with other names
 * are left alone. fus_resolve_options gives the directory.
 */
#pragma once

#include "base/hash.h"

#define FUS_CACHE_BYTES (INT64_C(64) << 20)

typedef struct {
    int64_t libraries, bytes;
} fus_cache_usage;

/* These take a directory that does not exist for an empty one, and need no guard. */
fus_status fus_cache_measure(const char *directory, fus_cache_usage *usage, fus_error *error);
fus_status fus_cache_clear(const char *directory, fus_error *error);
/* Removes abandoned builds and, if the libraries reach `limit` bytes, the least recently used. */
fus_status fus_cache_trim(const char *directory, int64_t limit, fus_error *error);

/* The rest is for the builder, and runs under a guard. */

/* Makes the directory if need be, and refuses one that another user could write to. Gives its real
 * path, or NULL if it is "" or cannot be made. */
fus_status fus_cache_open(fus_arena *arena, const char *directory, const char **cache,
                          fus_error *error);
/* The path of the intact library that has this function, or NULL. */
const char *fus_cache_find(fus_arena *arena, const char *cache, fus_hash key);
/* TMPDIR, or its default. */
const char *fus_temporary_directory(fus_arena *arena);
/* Makes a directory to build in: in the cache, if that can take one, else in `temporary`. */
fus_status fus_make_scratch(fus_arena *arena, const char *cache, const char *temporary,
                            const char **scratch, fus_error *error);
/* Moves a library into the cache and gives its new path; or leaves it, and gives NULL. */
const char *fus_cache_adopt(fus_arena *arena, const char *cache, const char *library);
/* Records that an adopted library has this function. False if it cannot. */
bool fus_cache_link(fus_arena *arena, const char *cache, fus_hash key, const char *library);
/* What to tell a user whose cache took nothing. */
const char *fus_unsaved_warning(fus_arena *arena, const char *directory);
