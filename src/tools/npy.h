/* NumPy's .npy files, of formats 1 to 3. Both functions run under a guard. */
#pragma once

#include "base/arena.h"

#define FUS_NPY_MAGIC "\x93NUMPY"

/* The tensor is dense, in the host's byte order, and lives in the arena. A file does not tell
 * which 8-bit float it holds, so it is taken for the `wanted` one. */
fus_status fus_parse_npy(fus_arena *arena, const void *bytes, size_t size, fus_dtype wanted,
                         fus_tensor *tensor, fus_error *error);
/* What goes before the elements of a dense tensor. */
const char *fus_npy_header(fus_arena *arena, const fus_tensor *tensor, size_t *size);
