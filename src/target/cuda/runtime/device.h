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
    fus_cu_pool pool;        /* For the working memory of runs. */
    fus_cu_pool weight_pool; /* Keeps nothing that has been freed. */
    fus_cu_stream uploads;   /* Waits for no other stream. */
    fus_cu_stream releases;  /* Waits for every run that reads weights. */

    fus_lock lock; /* For all below, and for the libraries' descriptors. */
    fus_lt_handle cublaslt;
    fus_dnn_handle cudnn;
    fus_arena arena;
    fus_table module_indices; /* By the address of the image. */
    FUS_LIST(fus_cu_module) modules;
    void *constants; /* A tree, by key. */
    fus_cu_event passed;
    struct fus_verdict *spare_verdicts;
} fus_device;

/* These three load the driver, and make no context. */

/* The device whose memory this is, or FUS_ON_HOST. */
fus_status fus_find_device_of(const void *pointer, int *ordinal, fus_error *error);
/* The device of the thread's current context, or else the first. */
fus_status fus_find_default_device(int *ordinal, fus_error *error);
fus_status fus_find_architecture(int ordinal, int *architecture, fus_error *error);

/* Makes the device's context current until fus_leave_device, which the rest need.
 * Meanwhile, what this thread does outside a capture leaves that alone. */
fus_status fus_enter_device(int ordinal, fus_device **device, fus_error *error);
void fus_leave_device(void);

fus_status fus_load_kernel(fus_device *device, const fus_cuda_code *code, fus_cu_function *function,
                           fus_error *error);
