/* TEMPORARY: until the back end lands, every plan runs on the interpreter. */
#include "target/cpu/executable.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"

fus_status fus_cpu_compile(const fus_graph *graph, const fus_cpu_options *options,
                           fus_executable **executable, fus_error *error)
{
    return FUS_UNSUPPORTED;
}

fus_function *fus_cpu_functions(fus_executable *executable, uint32_t *count)
{
    *count = 0;
    return NULL;
}

uint32_t fus_cpu_kernel_count(const fus_executable *executable)
{
    return 0;
}

size_t fus_cpu_workspace_bytes(const fus_executable *executable)
{
    return 0;
}

fus_status fus_cpu_run(const fus_executable *executable, const void *const *inputs,
                       void *const *outputs, void *workspace, fus_error *error)
{
    return fus_fail(error, FUS_INTERNAL, "there is no back end");
}
