/* What the process keeps on each device. All work is in the device's primary context, which the
 * CUDA runtime and PyTorch use too. Everything here is thread-safe, and needs no guard. */
#pragma once

#include "base/lock.h"
#include "target/cuda/runtime/images.h"
#include "target/cuda/runtime/vendor.h"

enum { FUS_MOST_DEVICES = 64, FUS_ON_HOST = -1 };

typedef struct {
    int ordinal, architecture;
    fus_cu_context context;
    fus_cu_pool pool;      /* For the working memory of runs. */
    fus_cu_stream uploads; /* Waits for no other stream. */

    fus_lock lock; /* For all below, and for the libraries' descriptors. */
    fus_lt_handle cublaslt;
    fus_dnn_handle cudnn;
    fus_arena arena;
    fus_table module_indices; /* By the address of the image. */
    FUS_LIST(fus_cu_module) modules;
    void *constants; /* A tree, by key. */
} fus_device;

/* These three load the driver, and make no context. */

/* The device whose memory this is, or FUS_ON_HOST. */
fus_status fus_find_device_of(const void *pointer, int *ordinal, fus_error *error);
/* The device of the thread's current context, or else the first. */
fus_status fus_find_default_device(int *ordinal, fus_error *error);
fus_status fus_find_architecture(int ordinal, int *architecture, fus_error *error);

/* Makes the device's context current until fus_leave_device, which the rest need. */
fus_status fus_enter_device(int ordinal, fus_device **device, fus_error *error);
void fus_leave_device(void);

fus_status fus_load_kernel(fus_device *device, const fus_cuda_code *code, fus_cu_function *function,
                           fus_error *error);

/* A copy of some constant data, which all who give the same key share until the last lets go. */
typedef struct {
    fus_hash key;
    fus_cu_address address;
    int64_t holders;
} fus_device_constant;

fus_status fus_hold_constant(fus_device *device, fus_hash key, const void *data, size_t bytes,
                             fus_device_constant **constant, fus_error *error);
/* No work that is still to be done may read it. */
void fus_drop_constant(fus_device *device, fus_device_constant *constant);
