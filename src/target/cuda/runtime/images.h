/* From the source of kernels to machine code, through NVRTC and the disk cache. It needs no device.
 */
#pragma once

#include "base/hash.h"

/* A kernel, in an image that lasts for good and may hold others too. */
typedef struct {
    const void *image;
    fus_hash key;
    bool is_unsaved; /* It has just been compiled, and the cache did not take it. */
} fus_cuda_code;

typedef struct {
    char text[sizeof "fus_kernel_" + FUS_HASH_DIGITS];
} fus_cuda_name;

fus_cuda_name fus_cuda_name_of(const fus_cuda_code *code);

/* Finds each source's code for an architecture, such as 80: in this process, else in the cache,
 * else by compiling. Thread-safe, and needs no guard. */
fus_status fus_find_cuda_code(const char *const *sources, uint32_t count, int architecture,
                              const char *cache_dir, fus_cuda_code *codes, fus_error *error);

/* One run of NVRTC. The caller frees `image` and `log`, whatever the outcome. */
typedef struct {
    const char *source;
    int architecture;

    char *image;
    size_t size;
    char *log; /* Has ptxas's account of each kernel's registers and spills. */
    fus_error error;
} fus_cuda_build;

fus_status fus_run_nvrtc(fus_cuda_build *build);
