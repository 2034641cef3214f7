/* The disk cache: a directory that is private to the user, since it holds code.
 *
 *     CHECKSUM.so     a library of functions, named by the hash of its bytes
 *     KEY.fn          a symbolic link to the library that has the function with this key
 *     fusile-XXXXXX/  a build in progress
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
/* Removes abandoned builds and, if the libraries exceed `limit` bytes, the least recently used. */
fus_status fus_cache_trim(const char *directory, int64_t limit, fus_error *error);
