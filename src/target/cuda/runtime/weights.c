#include "target/cuda/runtime/weights.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

static int compare_constants(const void *a, const void *b)
{
    return memcmp(&((const fus_device_constant *)a)->key, &((const fus_device_constant *)b)->key,
                  sizeof(fus_hash));
}

/* The copy is complete on return, so any stream may read it. */
static fus_status upload(fus_device *device, fus_device_constant *made, const void *data,
                         size_t bytes, fus_error *error)
{
    fus_cu_address address = 0;
    FUS_TRY(FUS_DRIVER(error, cuMemAllocFromPoolAsync, &address, bytes, device->weight_pool,
                       device->uploads));
    made->address = address;
    FUS_TRY(FUS_DRIVER(error, cuMemcpyAsync, made->address, fus_cu_address_of(data), bytes,
                       device->uploads));
    FUS_TRY(FUS_DRIVER(error, cuStreamSynchronize, device->uploads));
    return tsearch(made, &device->constants, compare_constants)
               ? FUS_OK
               : fus_fail(error, FUS_NO_MEMORY, "out of memory");
}

static void free_constant(fus_device_constant *constant, fus_cu_stream stream)
{
    if (constant->address)
        fus_driver.cuMemFreeAsync(constant->address, stream);
    free(constant);
}

static fus_status hold(fus_device *device, fus_hash key, const void *data, size_t bytes,
                       fus_device_constant **constant, fus_error *error)
{
    fus_device_constant **found =
        tfind(&(fus_device_constant){.key = key}, &device->constants, compare_constants);
    fus_device_constant *held = found ? *found : calloc(1, sizeof *held);
    if (!held)
        return fus_fail(error, FUS_NO_MEMORY, "out of memory");
    held->key = key;
    fus_status status = found ? FUS_OK : upload(device, held, data, bytes, error);
    if (status != FUS_OK) {
        free_constant(held, device->uploads);
        fus_locate(error, "%zu bytes of weights", bytes);
        return status;
    }
    held->holders++;
    *constant = held;
    return FUS_OK;
}

fus_status fus_hold_constant(fus_device *device, fus_hash key, const void *data, size_t bytes,
                             fus_device_constant **constant, fus_error *error)
{
    fus_acquire(&device->lock);
    fus_status status = hold(device, key, data, bytes, constant, error);
    fus_release(&device->lock);
    return status;
}

fus_status fus_keep_constants_for(fus_device *device, fus_cu_stream stream, fus_error *error)
{
    fus_acquire(&device->lock);
    fus_status status = FUS_DRIVER(error, cuEventRecord, device->passed, stream);
    if (status == FUS_OK)
        status = FUS_DRIVER(error, cuStreamWaitEvent, device->releases, device->passed, 0);
    fus_release(&device->lock);
    return status;
}

void fus_drop_constant(fus_device *device, fus_device_constant *constant)
{
    fus_acquire(&device->lock);
    if (--constant->holders == 0) {
        tdelete(constant, &device->constants, compare_constants);
        free_constant(constant, device->releases);
    }
    fus_release(&device->lock);
}
