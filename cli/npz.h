/* NumPy's .npz files: zip archives with a .npy file for each array. */
#pragma once

#include "base/arena.h"

typedef struct npz_archive npz_archive;

typedef struct {
    const char *const *names; /* Of its arrays, in order. One may occur twice. */
    size_t count;
    npz_archive *archive;
} npz_arrays;

/* Calls `use` while the archive is open. The names live in the arena. */
fus_status with_npz(fus_arena *arena, const char *path,
                    fus_status (*use)(void *job, const npz_arrays *arrays, fus_error *error),
                    void *job, fus_error *error);
/* As fus_parse_npy, into the same arena. */
fus_status read_npz_array(const npz_arrays *arrays, size_t index, fus_dtype wanted,
                          fus_tensor *tensor, fus_error *error);
