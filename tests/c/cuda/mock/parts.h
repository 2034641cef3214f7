/* What the parts of the mock share. */
#pragma once

#include "mock.h"

#include <cuda.h>
#include <stdint.h>

enum { MOCK_DEVICES = 2 };

/* Ends the process: Fusile did something that CUDA leaves undefined. */
_Noreturn void mock_abort(const char *what);

/* Whether this call is the one that is to fail. */
bool mock_fails(void);
/* The device of the current context, or -1. */
int mock_device(void);
int mock_architecture(int device);

/* Has a stream call `perform` on a copy of `job` when its turn comes. */
CUresult mock_enqueue(CUstream stream, void (*perform)(void *job), const void *job, size_t bytes);
bool mock_is_capturing(CUstream stream);
/* Fails, and spoils the capture, if a stream is capturing and this thread's mode is not relaxed. */
CUresult mock_beside_capture(void);
/* Lets the host at the devices' memory, or stops that. */
void mock_open_memory(bool is_open);

typedef struct {
    CUfunction function;
    unsigned blocks, threads;
    uint64_t parameter[4095];
} mock_launch;

CUresult mock_describe_launch(const CUDA_KERNEL_NODE_PARAMS *p, bool overlaps, mock_launch *launch);
void mock_run_launch(void *job);

/* What NVRTC gives in place of a cubin: this, and then a shared library. */
typedef struct {
    int64_t architecture, bytes;
} mock_image;

/* Runs a kernel of a library that was built with host.hh. */
void mock_run_grid(void *library, void (*kernel)(void *), void *arguments, unsigned blocks,
                   unsigned threads);

static inline void *mock_pointer(CUdeviceptr address)
{
    return (void *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr) */
}
