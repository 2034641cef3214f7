/* A stand-in for the CUDA driver, NVRTC, cuBLASLt and cuDNN, written against their own headers.
 *
 * Its NVRTC builds kernels for the host, and its driver runs them there thread by thread. It is as
 * strict and as lazy as CUDA may be: work waits in its stream until someone waits for it, calls
 * need the right context, and under AddressSanitizer the host cannot touch a device's memory. There
 * are two devices, of architectures 80 and 90; MOCK_CUDA_DEVICES and MOCK_CUDA_VERSION change what
 * the driver reports. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* What a test may set, and what it may read. */
extern struct mock_cuda {
    size_t most_bytes;   /* That devices can hold, unless it is 0. */
    int calls_to_fail;   /* Counts calls down, and fails the one that brings it to 0. */
    bool declines_calls; /* The libraries have no algorithm for anything. */

    size_t bytes, allocations, descriptors, graphs;                            /* Held now. */
    size_t modules, compilations, launches, replays, patches, products, waits; /* So far. */
    bool used_tf32;
} mock_cuda;

/* On a device, the first would end its context. */
extern int mock_failed_assertions;
