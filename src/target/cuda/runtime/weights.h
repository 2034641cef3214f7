/* A model's constants on a device. They are freed in the order of a stream that follows every run
 * that reads them, so nobody waits for that, and a capture in progress is not disturbed. All of
 * this is thread-safe, and needs the device to be entered. */
#pragma once

#include "target/cuda/runtime/device.h"

/* A copy of some constant data, which all who give the same key share until the last lets go. */
typedef struct {
    fus_hash key;
    fus_cu_address address;
    int64_t holders;
} fus_device_constant;

fus_status fus_hold_constant(fus_device *device, fus_hash key, const void *data, size_t bytes,
                             fus_device_constant **constant, fus_error *error);
/* Says that the work on this stream so far may read constants. */
fus_status fus_keep_constants_for(fus_device *device, fus_cu_stream stream, fus_error *error);
void fus_drop_constant(fus_device *device, fus_device_constant *constant);
