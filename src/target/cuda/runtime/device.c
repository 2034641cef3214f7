#include "target/cuda/runtime/device.h"

#include <stdatomic.h>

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

static fus_status make_pool(const fus_device *device, uint64_t kept_bytes, fus_cu_pool *pool,
                            fus_error *error)
{
    const fus_cu_pool_properties properties = {.allocation_type = FUS_CU_MEM_ALLOCATION_TYPE_PINNED,
                                               .location_type = FUS_CU_MEM_LOCATION_TYPE_DEVICE,
                                               .device = device->ordinal};
    if (!*pool)
        FUS_TRY(FUS_DRIVER(error, cuMemPoolCreate, pool, &properties));
    return FUS_DRIVER(error, cuMemPoolSetAttribute, *pool, FUS_CU_MEMPOOL_ATTR_RELEASE_THRESHOLD,
                      &kept_bytes);
}

static fus_status make_stream(fus_cu_stream *stream, fus_error *error)
{
    return *stream ? FUS_OK : FUS_DRIVER(error, cuStreamCreate, stream, FUS_CU_STREAM_NON_BLOCKING);
}

/* The first pool keeps what it has been given, so a steady run asks the system for no memory. */
static fus_status make_resources(fus_device *device, fus_error *error)
{
    FUS_TRY(make_pool(device, UINT64_MAX, &device->pool, error));
    FUS_TRY(make_pool(device, 0, &device->weight_pool, error));
    FUS_TRY(make_stream(&device->uploads, error));
    FUS_TRY(make_stream(&device->releases, error));
    return FUS_DRIVER(error, cuEventCreate, &device->passed, FUS_CU_EVENT_DISABLE_TIMING);
}

static _Thread_local struct {
    int depth;
    unsigned callers_mode;
} entries;

static fus_status enter(const fus_device *device, fus_error *error)
{
    FUS_TRY(FUS_DRIVER(error, cuCtxPushCurrent, device->context));
    if (entries.depth++ == 0) {
        entries.callers_mode = FUS_CU_STREAM_CAPTURE_MODE_RELAXED;
        fus_driver.cuThreadExchangeStreamCaptureMode(&entries.callers_mode);
    }
    return FUS_OK;
}

static fus_status start(fus_device *device, int ordinal, fus_error *error)
{
    int handle = 0;
    device->ordinal = ordinal;
    FUS_TRY(fus_find_architecture(ordinal, &device->architecture, error));
    FUS_TRY(FUS_DRIVER(error, cuDeviceGet, &handle, ordinal));
    if (!device->context)
        FUS_TRY(FUS_DRIVER(error, cuDevicePrimaryCtxRetain, &device->context, handle));
    FUS_TRY(enter(device, error));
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
    return enter(*device, error);
}

void fus_leave_device(void)
{
    fus_cu_context left;
    if (--entries.depth == 0)
        fus_driver.cuThreadExchangeStreamCaptureMode(&entries.callers_mode);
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
