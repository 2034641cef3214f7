#include "base/integer.h"
#include "target/cuda/runtime/images.h"
#include "target/cuda/runtime/vendor.h"

#include <stdio.h>
#include <stdlib.h>

static fus_status describe_failure(const fus_cuda_build *build, unsigned result, fus_error *error)
{
    int major = 0, minor = 0;
    fus_nvrtc.nvrtcVersion(&major, &minor);
    if (result == FUS_NVRTC_ERROR_INVALID_OPTION)
        return fus_fail(error, FUS_UNSUPPORTED, "NVRTC %d.%d cannot compile for this device, sm_%d",
                        major, minor, build->architecture);
    return fus_fail(error, FUS_SYSTEM, "NVRTC %d.%d failed with %s\n%s", major, minor,
                    fus_nvrtc.nvrtcGetErrorString(result), build->log ? build->log : "");
}

static fus_status compile(fus_cuda_build *build, fus_nvrtc_program program, fus_error *error)
{
    char architecture[40];
    (void)snprintf(architecture, sizeof architecture, "--gpu-architecture=sm_%d",
                   build->architecture);
    const char *const flags[] = {architecture, "--std=c++17", "--ptxas-options=-v"};
    unsigned result = fus_nvrtc.nvrtcCompileProgram(program, FUS_COUNT(flags), flags);

    size_t log_size = 0;
    if (fus_nvrtc.nvrtcGetProgramLogSize(program, &log_size) == 0 &&
        (build->log = calloc(log_size + 1, 1)))
        fus_nvrtc.nvrtcGetProgramLog(program, build->log);
    if (result == 0)
        result = fus_nvrtc.nvrtcGetCUBINSize(program, &build->size);
    if (result == 0 && !(build->image = malloc(build->size)))
        return fus_fail(error, FUS_NO_MEMORY, "out of memory");
    if (result == 0)
        result = fus_nvrtc.nvrtcGetCUBIN(program, build->image);
    return result == 0 ? FUS_OK : describe_failure(build, result, error);
}

fus_status fus_run_nvrtc(fus_cuda_build *build)
{
    FUS_TRY(fus_load_nvrtc(&build->error));
    fus_nvrtc_program program;
    unsigned result =
        fus_nvrtc.nvrtcCreateProgram(&program, build->source, "fusile.cu", 0, NULL, NULL);
    if (result != 0)
        return describe_failure(build, result, &build->error);
    fus_status status = compile(build, program, &build->error);
    fus_nvrtc.nvrtcDestroyProgram(&program);
    return status;
}
