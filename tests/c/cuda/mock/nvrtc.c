/* Builds the source for the host, under the sanitizers if the mock is. */
#include "parts.h"

#include <nvrtc.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

struct _nvrtcProgram {
    char source[64], library[64]; /* Paths. */
    int architecture;
};

nvrtcResult nvrtcVersion(int *major, int *minor)
{
    /* No real NVRTC has this version, so no real device is ever given the mock's images. */
    *major = 13;
    *minor = -1;
#ifdef FUS_SANITIZED
    *minor = -2;
#endif
    return NVRTC_SUCCESS;
}

const char *nvrtcGetErrorString(nvrtcResult result)
{
    return result == NVRTC_ERROR_COMPILATION ? "NVRTC_ERROR_COMPILATION" : "another error";
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram *prog, const char *src, const char *name,
                               int numHeaders, const char *const *headers,
                               const char *const *includeNames)
{
    static const char naming[] = "#define FUS_KERNEL ";
    if (!name || numHeaders || headers || includeNames)
        return NVRTC_ERROR_INVALID_INPUT;
    nvrtcProgram made = *prog = calloc(1, sizeof **prog);
    *made = (struct _nvrtcProgram){.source = P_tmpdir "/mock-nvrtc-XXXXXX"};
    FILE *file = fdopen(mkstemp(made->source), "w");
    if (!file)
        mock_abort("cannot write a source");
    (void)snprintf(made->library, sizeof made->library, "%.50s.so", made->source);
    (void)fputs(src, file);
    for (const char *at = src; (at = strstr(at, naming));) {
        at += strlen(naming);
        (void)fprintf(file, "MOCK_ENTRY(%.*s)\n", (int)strcspn(at, "\n"), at);
    }
    return fclose(file) == 0 ? NVRTC_SUCCESS : NVRTC_ERROR_INTERNAL_ERROR;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram *prog)
{
    unlink((*prog)->source);
    unlink((*prog)->library);
    free(*prog);
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram prog, int numOptions, const char *const *options)
{
    static const char choosing[] = "--gpu-architecture=sm_";
    static char harness[] = MOCK_DIR "/host.hh";
    for (int i = 0; i < numOptions; i++)
        if (strncmp(options[i], choosing, strlen(choosing)) == 0)
            prog->architecture = (int)strtol(options[i] + strlen(choosing), NULL, 10);
    __atomic_add_fetch(&mock_cuda.compilations, 1, __ATOMIC_RELAXED);
    /* clang-format off */
    char *const command[] = {
#ifdef FUS_SANITIZED
        "clang++", "-fsanitize=address,alignment,shift,signed-integer-overflow,float-cast-overflow",
        "-fsanitize-trap=all", "-fno-sanitize-address-use-after-scope",
#else
        "c++",
#endif
        "-D__CUDACC_RTC__", "-std=c++17", "-ffp-contract=off", "-fno-strict-aliasing", "-fno-exceptions", "-pipe",
        "-shared", "-fPIC", "-nostdlib", "-include", harness, "-x", "c++", prog->source,
        "-o", prog->library, "-lm", NULL};
    /* clang-format on */
    pid_t child;
    int status = 1;
    if (posix_spawnp(&child, command[0], NULL, NULL, command, environ) == 0)
        waitpid(child, &status, 0);
    return status == 0 ? NVRTC_SUCCESS : NVRTC_ERROR_COMPILATION;
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram prog, size_t *logSizeRet)
{
    *logSizeRet = 1;
    return prog ? NVRTC_SUCCESS : NVRTC_ERROR_INVALID_PROGRAM;
}

nvrtcResult nvrtcGetProgramLog(nvrtcProgram prog, char *log)
{
    *log = '\0';
    return prog ? NVRTC_SUCCESS : NVRTC_ERROR_INVALID_PROGRAM;
}

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram prog, size_t *cubinSizeRet)
{
    struct stat status;
    if (stat(prog->library, &status) != 0)
        return NVRTC_ERROR_INVALID_PROGRAM;
    *cubinSizeRet = sizeof(mock_image) + (size_t)status.st_size;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram prog, char *cubin)
{
    size_t size = 0;
    FILE *file =
        nvrtcGetCUBINSize(prog, &size) == NVRTC_SUCCESS ? fopen(prog->library, "rb") : NULL;
    if (!file)
        return NVRTC_ERROR_INVALID_PROGRAM;
    mock_image header = {prog->architecture, 0};
    header.bytes = (int64_t)fread(cubin + sizeof header, 1, size - sizeof header, file);
    memcpy(cubin, &header, sizeof header);
    return fclose(file) == 0 ? NVRTC_SUCCESS : NVRTC_ERROR_INTERNAL_ERROR;
}
