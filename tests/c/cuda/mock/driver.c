/* Devices, contexts, modules and launches. One thread at a time may use them. */
#include "parts.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { MOST_CONTEXTS = 8, MOST_MODULES = 4096 };

struct CUctx_st {
    int device;
};

struct CUfunc_st {
    struct CUmod_st *module;
    void (*entry)(void *);
    size_t parameter_bytes;
    struct CUfunc_st *next;
};

struct CUmod_st {
    int device;
    void *library;
    struct CUfunc_st *functions;
};

struct mock_cuda mock_cuda;
static bool is_initialized;
static struct CUctx_st contexts[MOCK_DEVICES] = {{0}, {1}};
static struct CUmod_st modules[MOST_MODULES];
static _Thread_local CUcontext pushed[MOST_CONTEXTS];
static _Thread_local int pushed_count;

void mock_abort(const char *what)
{
    (void)fprintf(stderr, "mock CUDA: %s\n", what);
    abort();
}

bool mock_fails(void)
{
    return mock_cuda.calls_to_fail > 0 && --mock_cuda.calls_to_fail == 0;
}

int mock_device(void)
{
    return pushed_count ? pushed[pushed_count - 1]->device : -1;
}

int mock_architecture(int device)
{
    return 80 + 10 * device;
}

static int setting(const char *name, int otherwise)
{
    const char *text = getenv(name);
    return text ? (int)strtol(text, NULL, 10) : otherwise;
}

CUresult cuInit(unsigned Flags)
{
    is_initialized = Flags == 0 && setting("MOCK_CUDA_DEVICES", MOCK_DEVICES) > 0;
    return is_initialized ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuDriverGetVersion(int *driverVersion)
{
    *driverVersion = setting("MOCK_CUDA_VERSION", 13000);
    return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char **pStr)
{
    *pStr = error == CUDA_ERROR_UNKNOWN ? "the mock was told to fail" : "the mock refuses";
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
    *device = ordinal;
    return !is_initialized                          ? CUDA_ERROR_NOT_INITIALIZED
           : ordinal < 0 || ordinal >= MOCK_DEVICES ? CUDA_ERROR_INVALID_DEVICE
                                                    : CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *pi, CUdevice_attribute attrib, CUdevice dev)
{
    const bool is_major = attrib == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR;
    *pi = is_major ? mock_architecture(dev) / 10 : mock_architecture(dev) % 10;
    return is_major || attrib == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR
               ? CUDA_SUCCESS
               : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *pctx, CUdevice dev)
{
    *pctx = &contexts[dev];
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext ctx)
{
    if (pushed_count == MOST_CONTEXTS)
        mock_abort("contexts are pushed and not popped");
    pushed[pushed_count++] = ctx;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *pctx)
{
    if (pushed_count == 0)
        mock_abort("a context is popped that was not pushed");
    *pctx = pushed[--pushed_count];
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device)
{
    *device = mock_device();
    return pushed_count ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}

/* Modules */

CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
    mock_image header;
    memcpy(&header, image, sizeof header);
    if (mock_beside_capture() != CUDA_SUCCESS || mock_cuda.modules == MOST_MODULES || mock_fails())
        return CUDA_ERROR_UNKNOWN;
    if (header.architecture != mock_architecture(mock_device()))
        return CUDA_ERROR_NO_BINARY_FOR_GPU;
    /* The loader knows a library by its path, so each has a name of its own. */
    char path[] = P_tmpdir "/mock-cuda-XXXXXX";
    const int file = mkstemp(path);
    const bool is_written =
        write(file, (const char *)image + sizeof header, (size_t)header.bytes) == header.bytes;
    close(file);
    void *library = is_written ? dlopen(path, RTLD_NOW | RTLD_LOCAL) : NULL;
    unlink(path);
    if (!library)
        mock_abort(is_written ? dlerror() : "cannot write a module");
    *module = &modules[mock_cuda.modules++];
    **module = (struct CUmod_st){mock_device(), library, NULL};
    return CUDA_SUCCESS;
}

static void *find_symbol(CUmodule module, const char *name, const char *suffix)
{
    char symbol[200];
    (void)snprintf(symbol, sizeof symbol, "%s_%s", name, suffix);
    return dlsym(module->library, symbol);
}

CUresult cuModuleGetFunction(CUfunction *hfunc, CUmodule hmod, const char *name)
{
    const unsigned long *bytes = find_symbol(hmod, name, "bytes");
    if (!bytes || mock_fails())
        return bytes ? CUDA_ERROR_UNKNOWN : CUDA_ERROR_NOT_FOUND;
    *hfunc = malloc(sizeof **hfunc);
    **hfunc = (struct CUfunc_st){hmod, (void (*)(void *))find_symbol(hmod, name, "entry"), *bytes,
                                 hmod->functions};
    hmod->functions = *hfunc;
    return CUDA_SUCCESS;
}

/* Launches */

void mock_run_launch(void *job)
{
    mock_launch *l = job;
    mock_run_grid(l->function->module->library, l->function->entry, l->parameter, l->blocks,
                  l->threads);
}

CUresult mock_describe_launch(const CUDA_KERNEL_NODE_PARAMS *p, bool overlaps, mock_launch *launch)
{
    if (p->func->module->device != mock_device())
        return CUDA_ERROR_INVALID_HANDLE;
    if (p->gridDimX - 1 >= INT32_MAX || p->blockDimX - 1 >= 1024 || p->sharedMemBytes || p->extra ||
        p->gridDimY * p->gridDimZ * p->blockDimY * p->blockDimZ != 1 || p->kern || p->ctx ||
        (overlaps && mock_architecture(mock_device()) < 90))
        return CUDA_ERROR_INVALID_VALUE;
    if (mock_fails())
        return CUDA_ERROR_UNKNOWN;
    *launch = (mock_launch){p->func, p->gridDimX, .threads = p->blockDimX};
    memcpy(launch->parameter, p->kernelParams[0], p->func->parameter_bytes);
    return CUDA_SUCCESS;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction f, void **kernelParams,
                          void **extra)
{
    const CUDA_KERNEL_NODE_PARAMS node = {f,
                                          config->gridDimX,
                                          config->gridDimY,
                                          config->gridDimZ,
                                          config->blockDimX,
                                          config->blockDimY,
                                          config->blockDimZ,
                                          config->sharedMemBytes,
                                          kernelParams,
                                          .extra = extra};
    mock_launch job;
    const CUresult result = mock_describe_launch(&node, config->numAttrs > 0, &job);
    mock_cuda.launches += result == CUDA_SUCCESS;
    return result ? result : mock_enqueue(config->hStream, mock_run_launch, &job, sizeof job);
}
