/* Calls of cuBLASLt and cuDNN. What takes a device needs it to be entered, and its lock held. */
#pragma once

#include "target/cuda/calls.h"
#include "target/cuda/runtime/device.h"

/* Of the working memory for one call. */
enum { FUS_MOST_LIBRARY_BYTES = 32 << 20, FUS_LIBRARY_ALIGNMENT = 256 };

/* A call in its library's terms. Starts as {call}. */
typedef struct {
    const fus_cuda_call *call;
    size_t scratch_bytes;     /* That it needs, at FUS_LIBRARY_ALIGNMENT. */
    fus_cu_function stand_in; /* If the library has declined it. */
    union {
        struct {
            fus_lt_operation operation;
            fus_lt_layout factors[2], result;
            fus_lt_preference preference;
            fus_lt_heuristic choice;
        } lt;
        struct {
            fus_dnn_tensor image, result;
            fus_dnn_filter filter;
            fus_dnn_convolution convolution;
            unsigned algorithm;
        } dnn;
    };
} fus_library_call;

typedef struct {
    void *operands[3], *result; /* With the call's offsets added. */
    void *scratch;
    fus_cu_stream stream;
} fus_call_addresses;

typedef struct {
    /* Makes the descriptors, for which there need be no device. */
    fus_status (*describe)(fus_library_call *call, fus_error *error);
    /* Picks an algorithm. It gives FUS_UNSUPPORTED if the library does not take the call. */
    fus_status (*choose)(fus_library_call *call, fus_device *device, fus_error *error);
    fus_status (*launch)(const fus_library_call *call, fus_device *device,
                         const fus_call_addresses *addresses, fus_error *error);
    /* Frees whatever the first has made, even in part. */
    void (*release)(fus_library_call *call);
} fus_library;

extern const fus_library fus_matmul_library, fus_convolution_library;

static inline const fus_library *fus_library_for(const fus_cuda_call *call)
{
    return call->library == FUS_CUDNN ? &fus_convolution_library : &fus_matmul_library;
}

/* The calls that one context has got ready, for whichever plans and sizes. Starts as {0}. */
typedef struct {
    fus_arena arena;
    fus_table by_hash;
    FUS_LIST(struct fus_cached_call *) entries;
} fus_call_cache;

/* These take the lock themselves. The first describes a call of plain sizes and picks its
 * algorithm, or finds that done. It runs under a guard. */
fus_status fus_find_call(fus_call_cache *cache, const fus_cuda_call *call, fus_device *device,
                         const char *cache_dir, const fus_library_call **found, fus_error *error);
fus_status fus_launch_call(const fus_library_call *call, fus_device *device,
                           const fus_call_addresses *addresses, fus_error *error);
void fus_clear_calls(fus_call_cache *cache);

/* For a call that its library declines, or whose library cannot start on this driver. */
fus_status fus_prepare_stand_in(fus_library_call *call, fus_device *device, const char *cache_dir,
                                fus_error *error);
fus_status fus_launch_stand_in(const fus_library_call *call, const fus_device *device,
                               const fus_call_addresses *at, fus_error *error);
