#include "target/cuda/runtime/vendor.h"

#include "base/integer.h"
#include "base/lock.h"
#include "base/packages.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

enum { OLDEST_DRIVER = 12030, OLDEST_TOOLKIT = 12, NEWEST_TOOLKIT = 13, CUDNN = 9 };

struct fus_driver fus_driver;
struct fus_nvrtc fus_nvrtc;
struct fus_cublaslt fus_cublaslt;
struct fus_cudnn fus_cudnn;

typedef struct {
    const char *title;
    const char *const *symbols; /* In the order of the table's fields. */
    void *table;
    fus_lock lock;
    atomic_bool is_ready;
} library;

#define AS_SYMBOL(result, name, suffix, ...) #name suffix,
#define LIBRARY(title, FUNCTIONS, fields)                                         \
    {                                                                             \
        title, (const char *const[]){FUNCTIONS(AS_SYMBOL) NULL}, .table = &fields \
    }
static library driver = LIBRARY("CUDA driver", FUS_DRIVER_FUNCTIONS, fus_driver);
static library nvrtc = LIBRARY("NVRTC", FUS_NVRTC_FUNCTIONS, fus_nvrtc);
static library cublaslt = LIBRARY("cuBLASLt", FUS_CUBLASLT_FUNCTIONS, fus_cublaslt);
static library cudnn = LIBRARY("cuDNN", FUS_CUDNN_FUNCTIONS, fus_cudnn);

static fus_status fill_table(const library *wanted, void *handle, fus_error *error)
{
    if (!handle)
        return fus_fail(error, FUS_SYSTEM, "the target 'cuda' finds no %s: %s", wanted->title,
                        dlerror());
    for (size_t i = 0; wanted->symbols[i]; i++) {
        void *function = dlsym(handle, wanted->symbols[i]);
        if (!function)
            return fus_fail(error, FUS_SYSTEM, "the %s is too old: it lacks %s", wanted->title,
                            wanted->symbols[i]);
        memcpy((void **)wanted->table + i, &function, sizeof function);
    }
    return FUS_OK;
}

static fus_status load_once(library *wanted, fus_status (*load)(library *, fus_error *),
                            fus_error *error)
{
    if (wanted->is_ready)
        return FUS_OK;
    fus_acquire(&wanted->lock);
    fus_status status = wanted->is_ready ? FUS_OK : load(wanted, error);
    wanted->is_ready = status == FUS_OK;
    fus_release(&wanted->lock);
    return status;
}

static fus_status fail_for_memory(const char *function, fus_error *error)
{
    return fus_fail(error, FUS_NO_MEMORY, "the CUDA device is out of memory (%s)", function);
}

fus_status fus_driver_status(unsigned result, const char *function, fus_error *error)
{
    if (result == 0)
        return FUS_OK;
    const char *text = NULL;
    fus_driver.cuGetErrorString(result, &text);
    if (result == FUS_CUDA_ERROR_OUT_OF_MEMORY)
        return fail_for_memory(function, error);
    if (result == FUS_CUDA_ERROR_NO_DEVICE)
        return fus_fail(error, FUS_SYSTEM, "the target 'cuda' finds a driver, but no CUDA device");
    return fus_fail(error, FUS_SYSTEM, "the CUDA driver's %s failed: %s (error %u)", function,
                    text ? text : "no reason is given", result);
}

fus_status fus_library_status(unsigned result, const char *function, unsigned out_of_memory,
                              const char *(*text_of)(unsigned), fus_error *error)
{
    if (result == 0)
        return FUS_OK;
    if (result == out_of_memory)
        return fail_for_memory(function, error);
    return fus_fail(error, FUS_SYSTEM, "%s failed: %s", function, text_of(result));
}

static fus_status start_driver(library *wanted, fus_error *error)
{
    FUS_TRY(fill_table(wanted, dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL), error));
    FUS_TRY(FUS_DRIVER(error, cuInit, 0));
    int version = 0;
    FUS_TRY(FUS_DRIVER(error, cuDriverGetVersion, &version));
    if (version < OLDEST_DRIVER)
        return fus_fail(error, FUS_SYSTEM, "the driver is for CUDA %d.%d; expected %d.%d or later",
                        version / 1000, version % 1000 / 10, OLDEST_DRIVER / 1000,
                        OLDEST_DRIVER % 1000 / 10);
    return FUS_OK;
}

/* The first of these versions that the process has already, such as PyTorch's own; or else that
 * one of NVIDIA's wheels has, since PyTorch would later take the system's copy for its own; or else
 * that the loader finds. */
static void *open_version(const char *name, int newest, int oldest)
{
    enum { LOADED, IN_A_WHEEL, ANYWHERE };
    for (int place = LOADED; place <= ANYWHERE; place++) {
        for (int major = newest; major >= oldest; major--) {
            char file[64];
            (void)snprintf(file, sizeof file, "%slib%s.so.%d",
                           place == IN_A_WHEEL ? "nvidia/*/lib/" : "", name, major);
            void *handle =
                place == IN_A_WHEEL
                    ? fus_open_from_packages(file)
                    : dlopen(file, RTLD_NOW | RTLD_LOCAL | (place == LOADED ? RTLD_NOLOAD : 0));
            if (handle)
                return handle;
        }
    }
    return NULL;
}

/* The newest that the driver can run. */
static void *open_from_toolkit(const char *name)
{
    int version = 1000 * NEWEST_TOOLKIT;
    if (fus_load_driver(NULL) == FUS_OK)
        fus_driver.cuDriverGetVersion(&version);
    return open_version(name, version / 1000, OLDEST_TOOLKIT);
}

static fus_status start_nvrtc(library *wanted, fus_error *error)
{
    return fill_table(wanted, open_from_toolkit("nvrtc"), error);
}

static fus_status start_cublaslt(library *wanted, fus_error *error)
{
    return fill_table(wanted, open_from_toolkit("cublasLt"), error);
}

static fus_status start_cudnn(library *wanted, fus_error *error)
{
    return fill_table(wanted, open_version("cudnn", CUDNN, CUDNN), error);
}

fus_status fus_load_driver(fus_error *error)
{
    return load_once(&driver, start_driver, error);
}

fus_status fus_load_nvrtc(fus_error *error)
{
    return load_once(&nvrtc, start_nvrtc, error);
}

fus_status fus_load_cublaslt(fus_error *error)
{
    return load_once(&cublaslt, start_cublaslt, error);
}

fus_status fus_load_cudnn(fus_error *error)
{
    return load_once(&cudnn, start_cudnn, error);
}
