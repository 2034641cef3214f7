#include "target/cuda/runtime/device.h"

#include <search.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

static fus_device devices[FUS_MOST_DEVICES];
static atomic_bool is_started[FUS_MOST_DEVICES];

fus_status fus_find_device_of(const void *pointer, int *ordinal, fus_error *error)
{
    FUS_TRY(fus_load_driver(error));
    unsigned attributes[] = {FUS_CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                             FUS_CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
    unsigned type = 0;
    unsigned result = fus_driver.cuPointerGetAttributes(2, attributes, (void *[]){&type, ordinal},
                                                        fus_cu_address_of(pointer));
    if (type != FUS_CU_MEMORYTYPE_DEVICE)
        *ordinal = FUS_ON_HOST;
    return result == FUS_CUDA_ERROR_INVALID_CONTEXT /* No context knows the address. */
               ? FUS_OK
               : fus_driver_status(result, "cuPointerGetAttributes", error);
}

fus_status fus_find_default_device(int *ordinal, fus_error *error)
{
    FUS_TRY(fus_load_driver(error));
    if (fus_driver.cuCtxGetDevice(ordinal) != 0)
        *ordinal = 0;
    return FUS_OK;
}

fus_status fus_find_architecture(int ordinal, int *architecture, fus_error *error)
{
    int handle = 0, major = 0, minor = 0;
    FUS_TRY(fus_load_driver(error));
    FUS_TRY(FUS_DRIVER(error, cuDeviceGet, &handle, ordinal));
    FUS_TRY(FUS_DRIVER(error, cuDeviceGetAttribute, &major,
                       FUS_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, handle));
    FUS_TRY(FUS_DRIVER(error, cuDeviceGetAttribute, &minor,
                       FUS_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, handle));
    *architecture = 10 * major + minor;
    return FUS_OK;
}

/* The pool keeps what it has been given, so a steady run does not ask the system for memory. */
static fus_status make_resources(fus_device *device, fus_error *error)
{
    const fus_cu_pool_properties properties = {.allocation_type = FUS_CU_MEM_ALLOCATION_TYPE_PINNED,
                                               .location_type = FUS_CU_MEM_LOCATION_TYPE_DEVICE,
                                               .device = device->ordinal};
    uint64_t kept_bytes = UINT64_MAX;
    if (!device->pool)
        FUS_TRY(FUS_DRIVER(error, cuMemPoolCreate, &device->pool, &properties));
    FUS_TRY(FUS_DRIVER(error, cuMemPoolSetAttribute, device->pool,
                       FUS_CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &kept_bytes));
    return FUS_DRIVER(error, cuStreamCreate, &device->uploads, FUS_CU_STREAM_NON_BLOCKING);
}

static fus_status start(fus_device *device, int ordinal, fus_error *error)
{
    int handle = 0;
    device->ordinal = ordinal;
    FUS_TRY(fus_find_architecture(ordinal, &device->architecture, error));
    FUS_TRY(FUS_DRIVER(error, cuDeviceGet, &handle, ordinal));
    if (!device->context)
        FUS_TRY(FUS_DRIVER(error, cuDevicePrimaryCtxRetain, &device->context, handle));
    FUS_TRY(FUS_DRIVER(error, cuCtxPushCurrent, device->context));
    fus_status status = make_resources(device, error);
    fus_leave_device();
    is_started[ordinal] = status == FUS_OK;
    return status;
}

fus_status fus_enter_device(int ordinal, fus_device **device, fus_error *error)
{
    if (ordinal >= FUS_MOST_DEVICES)
        return fus_fail(error, FUS_UNSUPPORTED, "CUDA device %d is past the limit of %d devices",
                        ordinal, FUS_MOST_DEVICES);
    *device = &devices[ordinal];
    if (!is_started[ordinal]) {
        fus_acquire(&(*device)->lock);
        fus_status status = is_started[ordinal] ? FUS_OK : start(*device, ordinal, error);
        fus_release(&(*device)->lock);
        FUS_TRY(status);
    }
    return FUS_DRIVER(error, cuCtxPushCurrent, (*device)->context);
}

void fus_leave_device(void)
{
    fus_cu_context left;
    fus_driver.cuCtxPopCurrent(&left);
}

typedef struct {
    fus_device *device;
    const fus_cuda_code *code;
    fus_cu_function *function;
} loading;

/* Modules stay loaded for good, as the CPU's libraries do. */
static fus_status load_kernel(void *job, fus_error *error)
{
    const loading *l = job;
    fus_device *device = l->device;
    const fus_hash key = fus_hash_bytes(&l->code->image, sizeof l->code->image);
    if (fus_table_get(&device->module_indices, key) == FUS_ABSENT) {
        fus_cu_module module;
        FUS_TRY(FUS_DRIVER(error, cuModuleLoadData, &module, l->code->image));
        FUS_PUSH(&device->arena, device->modules, module);
        fus_table_set(&device->arena, &device->module_indices, key, device->modules.count - 1);
    }
    return FUS_DRIVER(error, cuModuleGetFunction, l->function,
                      device->modules.items[fus_table_get(&device->module_indices, key)],
                      fus_cuda_name_of(l->code).text);
}

fus_status fus_load_kernel(fus_device *device, const fus_cuda_code *code, fus_cu_function *function,
                           fus_error *error)
{
    fus_acquire(&device->lock);
    fus_status status = fus_guarded(load_kernel, &(loading){device, code, function}, error);
    fus_release(&device->lock);
    return status;
}

static int compare_constants(const void *a, const void *b)
{
    return memcmp(&((const fus_device_constant *)a)->key, &((const fus_device_constant *)b)->key,
                  sizeof(fus_hash));
}

/* The copy is complete on return, so any stream may read it. */
static fus_status upload(fus_device *device, fus_device_constant *made, const void *data,
                         size_t bytes, fus_error *error)
{
    FUS_TRY(FUS_DRIVER(error, cuMemAlloc, &made->address, bytes));
    FUS_TRY(FUS_DRIVER(error, cuMemcpyAsync, made->address, fus_cu_address_of(data), bytes,
                       device->uploads));
    FUS_TRY(FUS_DRIVER(error, cuStreamSynchronize, device->uploads));
    return tsearch(made, &device->constants, compare_constants)
               ? FUS_OK
               : fus_fail(error, FUS_NO_MEMORY, "out of memory");
}

static void free_constant(fus_device_constant *constant)
{
    if (constant->address)
        fus_driver.cuMemFree(constant->address);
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
        free_constant(held);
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

void fus_drop_constant(fus_device *device, fus_device_constant *constant)
{
    fus_acquire(&device->lock);
    if (--constant->holders == 0) {
        tdelete(constant, &device->constants, compare_constants);
        free_constant(constant);
    }
    fus_release(&device->lock);
}
