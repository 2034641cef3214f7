/* An executable, made ready on one device: kernels loaded and weights copied. */
#pragma once

#include "target/cuda/runtime/executable.h"
#include "target/cuda/runtime/weights.h"

#include <stdatomic.h>

typedef struct {
    fus_arena arena;
    fus_device *device;
    fus_cu_function *functions;      /* By source. */
    fus_device_constant **constants; /* By buffer. */
    bool has_constants;
} fus_binding;

struct fus_cuda_executable {
    const fus_graph *graph;
    const char *cache_dir;
    fus_cuda_program program;

    fus_lock binding;
    _Atomic(fus_binding *) bindings[FUS_MOST_DEVICES];
};

/* Fills in the executable's binding for a device that has been entered, if it has none. */
fus_status fus_bind(fus_cuda_executable *executable, fus_device *device, fus_error *error);
