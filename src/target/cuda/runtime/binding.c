#include "target/cuda/runtime/binding.h"

#include "base/integer.h"

#include <stdlib.h>

static bool has_library(fus_cuda_library library)
{
    return (library == FUS_CUDNN ? fus_load_cudnn : fus_load_cublaslt)(NULL) == FUS_OK;
}

fus_status fus_cuda_executable_new(const fus_graph *graph, const fus_options *options,
                                   fus_cuda_executable **executable, fus_error *error)
{
    fus_cuda_executable *made = FUS_NEW(graph->arena, fus_cuda_executable, 1);
    made->graph = graph;
    made->cache_dir = options->cache_dir;
    const fus_cuda_options chosen = {options->fast,
                                     options->strict,
                                     options->modes,
                                     options->candidate,
                                     .prefers_libraries = options->of.cuda.prefers_libraries,
                                     .has_library = has_library};
    FUS_TRY(fus_cuda_compile(graph, &chosen, graph->arena, &made->program, error));
    *executable = made;
    return FUS_OK;
}

const fus_cuda_program *fus_cuda_program_of(const fus_cuda_executable *executable)
{
    return &executable->program;
}

fus_status fus_cuda_build_kernels(const fus_cuda_executable *executable, bool *is_unsaved,
                                  fus_error *error)
{
    int ordinal = 0, architecture = 0;
    FUS_TRY(fus_find_default_device(&ordinal, error));
    FUS_TRY(fus_find_architecture(ordinal, &architecture, error));
    const fus_cuda_program *program = &executable->program;
    fus_cuda_code *codes = calloc(program->sources.count + 1, sizeof *codes);
    fus_status status = codes
                            ? fus_find_cuda_code(program->sources.items, program->sources.count,
                                                 architecture, executable->cache_dir, codes, error)
                            : fus_fail(error, FUS_NO_MEMORY, "out of memory");
    for (uint32_t i = 0; status == FUS_OK && i < program->sources.count; i++)
        *is_unsaved |= codes[i].is_unsaved;
    free(codes);
    return status;
}

typedef struct {
    const fus_cuda_executable *executable;
    fus_binding *binding;
} binder;

static fus_status load_kernels(const binder *b, fus_error *error)
{
    fus_binding *binding = b->binding;
    const uint32_t count = b->executable->program.sources.count;
    fus_cuda_code *codes = FUS_NEW(&binding->arena, fus_cuda_code, count);
    binding->functions = FUS_NEW(&binding->arena, fus_cu_function, count);
    FUS_TRY(fus_find_cuda_code(b->executable->program.sources.items, count,
                               binding->device->architecture, b->executable->cache_dir, codes,
                               error));
    for (uint32_t i = 0; i < count; i++)
        FUS_TRY(fus_load_kernel(binding->device, &codes[i], &binding->functions[i], error));
    return FUS_OK;
}

/* A node's hash is the same in every plan of a model, so they share one copy of each weight. */
static fus_status hold_constants(const binder *b, fus_error *error)
{
    fus_binding *binding = b->binding;
    const fus_fusion *fusion = &b->executable->program.fusion;
    const uintptr_t model = (uintptr_t)b->executable->graph->leases->store;
    binding->constants = FUS_NEW(&binding->arena, fus_device_constant *, fusion->buffers.count);
    for (uint32_t i = 0; i < fusion->buffers.count; i++) {
        const fus_node *node = fus_at(fusion->graph, fusion->buffers.items[i].node);
        if (b->executable->program.is_used[i] &&
            fusion->buffers.items[i].storage == FUS_IN_CONSTANT)
            FUS_TRY(fus_hold_constant(binding->device,
                                      fus_hash_extend(node->hash, &model, sizeof model), node->data,
                                      (size_t)fus_node_bytes(node), &binding->constants[i], error));
        binding->has_constants |= binding->constants[i] != NULL;
    }
    return FUS_OK;
}

static fus_status make_binding(void *job, fus_error *error)
{
    FUS_TRY(load_kernels(job, error));
    return hold_constants(job, error);
}

static void free_binding(const fus_cuda_executable *executable, fus_binding *binding)
{
    for (uint32_t i = 0; binding->constants && i < executable->program.fusion.buffers.count; i++)
        if (binding->constants[i])
            fus_drop_constant(binding->device, binding->constants[i]);
    fus_arena_release(&binding->arena);
    free(binding);
}

static fus_status add_binding(fus_cuda_executable *executable, fus_device *device, fus_error *error)
{
    binder b = {executable, calloc(1, sizeof(fus_binding))};
    if (!b.binding)
        return fus_fail(error, FUS_NO_MEMORY, "out of memory");
    b.binding->device = device;
    fus_status status = fus_guarded(make_binding, &b, error);
    if (status == FUS_OK)
        executable->bindings[device->ordinal] = b.binding;
    else
        free_binding(executable, b.binding);
    return status;
}

fus_status fus_bind(fus_cuda_executable *executable, fus_device *device, fus_error *error)
{
    fus_acquire(&executable->binding);
    fus_status status =
        executable->bindings[device->ordinal] ? FUS_OK : add_binding(executable, device, error);
    fus_release(&executable->binding);
    return status;
}

void fus_cuda_executable_free(fus_cuda_executable *executable)
{
    if (!executable)
        return;
    for (int ordinal = 0; ordinal < FUS_MOST_DEVICES; ordinal++) {
        fus_binding *binding = executable->bindings[ordinal];
        if (!binding)
            continue;
        /* The driver may have shut down already, at the end of the process. */
        fus_device *device;
        const bool is_entered = fus_enter_device(ordinal, &device, NULL) == FUS_OK;
        if (is_entered)
            fus_driver.cuMemPoolTrimTo(device->pool, 0);
        free_binding(executable, binding);
        if (is_entered)
            fus_leave_device();
    }
}
