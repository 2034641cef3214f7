/* A run is work on one stream and nothing else, so it can be captured in a graph. Even its working
 * memory is allocated and freed in the order of the stream, which keeps runs on different streams
 * apart. A tensor that kernels cannot use in place, being on the host or misaligned, is copied. */
#include "base/integer.h"
#include "base/stats.h"
#include "target/cuda/runtime/binding.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_CACHED_CALLS = 4096 };

/* One of the caller's tensors. */
typedef struct {
    const char *data; /* NULL if no kernel uses it. */
    size_t bytes;
    int device;
    fus_cu_address address; /* At which kernels find it. */
} tensor;

typedef struct {
    fus_cuda_executable *executable;
    const int64_t *sizes;
    fus_cuda_queue *queue;
    tensor *tensors; /* The inputs, then the outputs. */
    uint32_t input_count, count;

    fus_device *device;
    const fus_binding *binding;
    fus_arena arena;
    const fus_library_call **calls; /* By launch. */
    size_t scratch_bytes;
    fus_cu_address workspace, scratch;
} run;

/* Tensors */

static uint32_t count_inputs(const fus_fusion *fusion)
{
    int64_t count = 0;
    for (uint32_t b = 0; b < fusion->buffers.count; b++)
        if (fusion->buffers.items[b].storage == FUS_IN_INPUT)
            count = fus_max(count, fus_at(fusion->graph, fusion->buffers.items[b].node)->input + 1);
    return (uint32_t)count;
}

/* NULL if the buffer is not the caller's. */
static tensor *tensor_of(const run *r, const fus_fusion *fusion, uint32_t b)
{
    const fus_buffer *buffer = &fusion->buffers.items[b];
    if (buffer->storage == FUS_IN_INPUT)
        return &r->tensors[fus_at(fusion->graph, buffer->node)->input];
    return buffer->storage == FUS_IN_OUTPUT ? &r->tensors[r->input_count + buffer->output] : NULL;
}

static void list_tensors(run *r, const void *const *inputs, void *const *outputs)
{
    const fus_fusion *fusion = &r->executable->program.fusion;
    for (uint32_t b = 0; b < fusion->buffers.count; b++) {
        const fus_buffer *buffer = &fusion->buffers.items[b];
        const fus_node *node = fus_at(fusion->graph, buffer->node);
        tensor *t = tensor_of(r, fusion, b);
        if (!t)
            continue;
        const fus_shape shape = fus_shape_in(r->sizes, &node->shape);
        t->bytes = (size_t)fus_elements(&shape) * fus_dtype_size(node->dtype);
        t->data = buffer->storage == FUS_IN_OUTPUT ? outputs[buffer->output]
                                                   : (const char *)inputs[node->input] +
                                                         fus_size_in(r->sizes, node->offset) *
                                                             (int64_t)fus_dtype_size(node->dtype);
    }
}

static const char *role_of(const run *r, uint32_t i)
{
    return i < r->input_count ? "input" : "output";
}

static uint32_t number_of(const run *r, uint32_t i)
{
    return i < r->input_count ? i : i - r->input_count;
}

static fus_status choose_device(run *r, int *ordinal, fus_error *error)
{
    uint32_t first = r->count;
    for (uint32_t i = 0; i < r->count; i++) {
        tensor *t = &r->tensors[i];
        if (t->data)
            FUS_TRY(fus_find_device_of(t->data, &t->device, error));
        if (!t->data || t->device == FUS_ON_HOST)
            continue;
        first = (uint32_t)fus_min(first, i);
        *ordinal = r->tensors[first].device;
        if (t->device != *ordinal)
            return fus_fail(error, FUS_INVALID,
                            "the tensors are on different devices: %s %" PRIu32
                            " is on cuda:%d, and %s %" PRIu32 " on cuda:%d",
                            role_of(r, first), number_of(r, first), *ordinal, role_of(r, i),
                            number_of(r, i), t->device);
    }
    return first < r->count ? FUS_OK : fus_find_default_device(ordinal, error);
}

static bool has_host_tensor(const run *r, uint32_t from)
{
    for (uint32_t i = from; i < r->count; i++)
        if (r->tensors[i].data && r->tensors[i].device == FUS_ON_HOST)
            return true;
    return false;
}

static bool is_copied(const tensor *t)
{
    return t->address && t->address != fus_cu_address_of(t->data);
}

/* Memory */

static fus_status allocate(const run *r, size_t bytes, fus_cu_address *address, fus_error *error)
{
    fus_cu_address made = 0;
    fus_status status =
        FUS_DRIVER(error, cuMemAllocFromPoolAsync, &made, bytes, r->device->pool, r->queue->stream);
    if (status == FUS_OK)
        *address = made;
    else
        fus_locate(error, "%zu bytes of working memory", bytes);
    return status;
}

static fus_status place_memory(run *r, fus_error *error)
{
    const size_t between = (size_t)fus_round_up(
        fus_size_in(r->sizes, r->executable->program.placement.bytes), FUS_LIBRARY_ALIGNMENT);
    if (between + r->scratch_bytes > 0)
        FUS_TRY(allocate(r, between + r->scratch_bytes, &r->workspace, error));
    r->scratch = r->workspace + between;
    for (uint32_t i = 0; i < r->count; i++) {
        tensor *t = &r->tensors[i];
        const fus_cu_address own = fus_cu_address_of(t->data);
        if (!t->data || (t->device != FUS_ON_HOST && own % FUS_CUDA_ALIGNMENT == 0)) {
            t->address = own;
            continue;
        }
        FUS_TRY(allocate(r, t->bytes, &t->address, error));
        if (i < r->input_count)
            FUS_TRY(FUS_DRIVER(error, cuMemcpyAsync, t->address, own, t->bytes, r->queue->stream));
    }
    return FUS_OK;
}

static void free_memory(const run *r)
{
    for (uint32_t i = 0; i < r->count; i++)
        if (is_copied(&r->tensors[i]))
            fus_driver.cuMemFreeAsync(r->tensors[i].address, r->queue->stream);
    if (r->workspace)
        fus_driver.cuMemFreeAsync(r->workspace, r->queue->stream);
}

static fus_cu_address address_of(const run *r, uint32_t b)
{
    const fus_cuda_program *program = &r->executable->program;
    if (b == FUS_CUDA_SCRATCH_BUFFER)
        return r->scratch;
    if (b ==
        FUS_CUDA_FAULT_BUFFER) /* With unified addressing, a device sees it at the same place. */
        return fus_cu_address_of(r->queue->fault);
    const tensor *t = tensor_of(r, &program->fusion, b);
    if (t)
        return t->address;
    return r->binding->constants[b]
               ? r->binding->constants[b]->address
               : r->workspace + (uint64_t)fus_size_in(r->sizes, program->placement.offsets[b]);
}

/* Launches */

static int64_t blocks_of(const run *r, const fus_cuda_launch *launch)
{
    if (!r->sizes || !launch->kernel)
        return launch->blocks;
    fus_kernel kernel = *launch->kernel;
    kernel.space = fus_shape_in(r->sizes, &kernel.space);
    return fus_cuda_blocks(&kernel, &launch->schedule);
}

static fus_status launch_kernel(const run *r, const fus_cuda_launch *launch, fus_error *error)
{
    uint64_t arguments[FUS_CUDA_MOST_ARGUMENTS];
    for (uint32_t b = 0; b < launch->buffers.count; b++)
        arguments[b] = address_of(r, launch->buffers.items[b]);
    memcpy(&arguments[launch->buffers.count], launch->numbers.items,
           launch->numbers.count * sizeof *arguments);
    for (uint32_t n = 0; n < launch->open_numbers.count; n++) {
        const fus_cuda_sized_number *number = &launch->open_numbers.items[n];
        arguments[launch->buffers.count + number->place] = fus_cuda_number_in(r->sizes, number);
    }
    return FUS_DRIVER(error, cuLaunchKernel, r->binding->functions[launch->source],
                      (unsigned)blocks_of(r, launch), 1, 1, (unsigned)launch->threads, 1, 1, 0,
                      r->queue->stream, (void *[]){arguments}, NULL);
}

static fus_status launch_call(const run *r, const fus_cuda_launch *launch,
                              const fus_library_call *call, fus_error *error)
{
    const uint32_t operands = launch->buffers.count - 1;
    fus_call_addresses at = {.result =
                                 fus_cu_pointer(address_of(r, launch->buffers.items[operands])),
                             .scratch = fus_cu_pointer(r->scratch),
                             .stream = r->queue->stream};
    for (uint32_t i = 0; i < operands; i++)
        at.operands[i] = fus_cu_pointer(address_of(r, launch->buffers.items[i]) +
                                        (uint64_t)call->call->offsets[i]);
    fus_device *device = r->device;
    fus_acquire(&device->lock);
    fus_status status = fus_library_for(launch->call)->launch(call, device, &at, error);
    fus_release(&device->lock);
    return status;
}

static fus_status enqueue(run *r, fus_error *error)
{
    const fus_cuda_program *program = &r->executable->program;
    FUS_TRY(place_memory(r, error));
    for (uint32_t k = 0; k < program->launches.count; k++) {
        const fus_cuda_launch *launch = &program->launches.items[k];
        FUS_TRY(launch->call ? launch_call(r, launch, r->calls[k], error)
                             : launch_kernel(r, launch, error));
    }
    fus_stat_add(FUS_STAT_KERNELS_RUN, program->fusion.kernels.count);
    for (uint32_t i = r->input_count; i < r->count; i++)
        if (is_copied(&r->tensors[i]))
            FUS_TRY(FUS_DRIVER(error, cuMemcpyAsync, fus_cu_address_of(r->tensors[i].data),
                               r->tensors[i].address, r->tensors[i].bytes, r->queue->stream));
    return FUS_OK;
}

/* Faults */

/* Reports a fault that has reached the host, and clears it. */
static fus_status take_fault(const fus_cuda_queue *queue, fus_error *error)
{
    fus_cuda_fault *fault = queue->fault;
    if (!fault || !__atomic_load_n(&fault->is_set, __ATOMIC_ACQUIRE))
        return FUS_OK;
    const fus_requirement broken = {.culprit = {fault->message.has_culprit},
                                    .before = fault->message.before,
                                    .after = fault->message.after};
    const fus_status status = fus_fail_requirement(&broken, fault->culprit, error);
    __atomic_store_n(&fault->is_set, 0, __ATOMIC_RELEASE);
    return status;
}

static fus_status wait_for_stream(const fus_cuda_queue *queue, fus_error *error)
{
    FUS_TRY(FUS_DRIVER(error, cuStreamSynchronize, queue->stream));
    return take_fault(queue, error);
}

/* Runs */

/* If a library declines a call, the run takes the executable that does without it. */
static fus_status find_calls(void *job, fus_error *error)
{
    run *r = job;
    const fus_cuda_program *program = &r->executable->program;
    r->calls = FUS_NEW(&r->arena, const fus_library_call *, program->launches.count);
    r->scratch_bytes = (size_t)fus_size_in(r->sizes, program->scratch_bytes);
    for (uint32_t k = 0; k < program->launches.count; k++) {
        if (!program->launches.items[k].call)
            continue;
        fus_cuda_call call;
        fus_cuda_call_in(r->sizes, program->launches.items[k].call, &call);
        FUS_TRY(fus_find_call(&r->queue->calls, &call, r->device, &r->calls[k], error));
        if (!r->calls[k]) {
            FUS_TRY(fus_leave_out(&r->executable, call.library, error));
            FUS_TRY(fus_bind(r->executable, r->device, error));
            return find_calls(r, error);
        }
        if (r->calls[k]->scratch_bytes > r->scratch_bytes)
            r->scratch_bytes = r->calls[k]->scratch_bytes;
    }
    return FUS_OK;
}

/* What a run does only the first time, a stream cannot capture. Nor can it capture host memory. */
static fus_status get_ready(run *r, fus_device *device, fus_error *error)
{
    fus_cuda_queue *queue = r->queue;
    const bool needs_fault = !queue->fault && r->executable->graph->requirements.count > 0;
    const bool is_first = needs_fault || !r->executable->bindings[device->ordinal];
    unsigned capture = FUS_CU_STREAM_CAPTURE_STATUS_NONE;
    if (is_first || has_host_tensor(r, 0))
        FUS_TRY(FUS_DRIVER(error, cuStreamIsCapturing, queue->stream, &capture));
    if (capture != FUS_CU_STREAM_CAPTURE_STATUS_NONE)
        return fus_fail(
            error, FUS_INVALID, "a CUDA graph cannot capture %s",
            is_first ? "the first run for these shapes; run once before capturing"
                     : "a run with a tensor in host memory, or a shape that depends on data");
    if (needs_fault) {
        void *memory = NULL;
        FUS_TRY(FUS_DRIVER(error, cuMemHostAlloc, &memory, sizeof *queue->fault,
                           FUS_CU_MEMHOSTALLOC_PORTABLE | FUS_CU_MEMHOSTALLOC_DEVICEMAP));
        queue->fault = memset(memory, 0, sizeof *queue->fault);
    }
    queue->last_device = device->ordinal;
    queue->devices |= UINT64_C(1) << device->ordinal;
    if (is_first)
        FUS_TRY(fus_bind(r->executable, device, error));
    if (queue->calls.entries.count > MOST_CACHED_CALLS)
        fus_clear_calls(&queue->calls);
    r->device = device;
    FUS_TRY(fus_guarded(find_calls, r, error));
    r->binding = r->executable->bindings[device->ordinal];
    return FUS_OK;
}

static fus_status run_on_device(run *r, fus_device *device, fus_error *error)
{
    FUS_TRY(get_ready(r, device, error));
    const fus_status status = enqueue(r, error);
    free_memory(r);
    if (r->queue->leaves_work && !has_host_tensor(r, r->input_count))
        return status;
    if (status == FUS_OK)
        return wait_for_stream(r->queue, error);
    (void)wait_for_stream(r->queue, NULL); /* The caller is about to free its tensors. */
    return status;
}

fus_status fus_cuda_run(fus_cuda_executable *executable, const int64_t *sizes,
                        const void *const *inputs, void *const *outputs, fus_cuda_queue *queue,
                        fus_error *error)
{
    /* So that a caller who never waits still hears of it. */
    if (take_fault(queue, error) != FUS_OK) {
        fus_locate(error, "in an earlier run");
        return FUS_INVALID;
    }
    run r = {executable, sizes, queue, .input_count = count_inputs(&executable->program.fusion)};
    r.count = r.input_count + executable->graph->outputs.count;
    if (!(r.tensors = calloc(r.count + 1, sizeof *r.tensors)))
        return fus_fail(error, FUS_NO_MEMORY, "out of memory");
    list_tensors(&r, inputs, outputs);

    int ordinal = 0;
    fus_device *device = NULL;
    fus_status status = choose_device(&r, &ordinal, error);
    if (status == FUS_OK)
        status = fus_enter_device(ordinal, &device, error);
    if (status == FUS_OK) {
        status = run_on_device(&r, device, error);
        fus_leave_device();
    }
    fus_arena_release(&r.arena);
    free(r.tensors);
    return status;
}

fus_status fus_cuda_wait(fus_cuda_queue *queue, fus_error *error)
{
    if (!queue->devices)
        return FUS_OK;
    fus_device *device;
    FUS_TRY(fus_enter_device(queue->last_device, &device, error));
    const fus_status status = wait_for_stream(queue, error);
    fus_leave_device();
    return status;
}

void fus_cuda_queue_release(fus_cuda_queue *queue)
{
    for (int ordinal = 0; queue->fault && ordinal < FUS_MOST_DEVICES; ordinal++) {
        fus_device *device;
        if (!(queue->devices >> ordinal & 1) || fus_enter_device(ordinal, &device, NULL) != FUS_OK)
            continue;
        fus_driver.cuCtxSynchronize();
        if (queue->devices >> ordinal == 1) /* No device is left that could write to it. */
            fus_driver.cuMemFreeHost(queue->fault);
        fus_leave_device();
    }
    fus_clear_calls(&queue->calls);
    *queue = (fus_cuda_queue){0};
}

bool fus_is_on_device(const void *pointer)
{
    int ordinal = FUS_ON_HOST;
    return fus_find_device_of(pointer, &ordinal, NULL) == FUS_OK && ordinal != FUS_ON_HOST;
}
