/* A run is work on one stream and nothing else, so it can be captured in a graph. Even its working
 * memory is allocated and freed in the order of the stream, which keeps runs on different streams
 * apart. A tensor that kernels cannot use in place, being on the host or misaligned, is copied. */
#include "base/integer.h"
#include "base/stats.h"
#include "ir/home.h"
#include "target/cuda/runtime/binding.h"
#include "target/cuda/runtime/verdict.h"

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
    bool is_copied;         /* It has been allocated there. */
} tensor;

typedef struct {
    fus_cuda_executable *executable;
    const int64_t *sizes;
    fus_cuda_queue *queue;
    tensor *tensors; /* The inputs, then the outputs. */
    uint32_t input_count, count;

    fus_device *device;
    const fus_binding *binding;
    bool is_captured;     /* By the caller. */
    fus_verdict *verdict; /* NULL if there are no requirements, or the run is captured. */
    fus_arena arena;
    const fus_library_call **calls; /* By turn. */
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

/* An output that is written over an input starts with what that memory holds, and has one copy for
 * both. So outputs are placed first. */
static fus_status place_tensor(run *r, uint32_t i, fus_error *error)
{
    tensor *t = &r->tensors[i];
    const fus_cu_address own = fus_cu_address_of(t->data);
    if (t->address)
        return FUS_OK;
    if (!t->data || (t->device != FUS_ON_HOST && own % FUS_CUDA_ALIGNMENT == 0)) {
        t->address = own;
        return FUS_OK;
    }
    const bool is_input = i < r->input_count;
    const uint32_t home =
        is_input ? FUS_ABSENT : fus_home_of(r->executable->graph, i - r->input_count);
    tensor *shared = home < r->input_count ? &r->tensors[home] : t;
    const size_t bytes = t->bytes > shared->bytes ? t->bytes : shared->bytes;
    FUS_TRY(allocate(r, bytes, &t->address, error));
    t->is_copied = true;
    shared->address = t->address;
    return is_input || home != FUS_ABSENT
               ? FUS_DRIVER(error, cuMemcpyAsync, t->address, own, bytes, r->queue->stream)
               : FUS_OK;
}

static fus_status place_memory(run *r, fus_error *error)
{
    const size_t between = (size_t)fus_round_up(
        fus_size_in(r->sizes, r->executable->program.placement.bytes), FUS_LIBRARY_ALIGNMENT);
    if (between + r->scratch_bytes > 0)
        FUS_TRY(allocate(r, between + r->scratch_bytes, &r->workspace, error));
    r->scratch = r->workspace + between;
    for (uint32_t i = r->count; i-- > 0;)
        FUS_TRY(place_tensor(r, i, error));
    return FUS_OK;
}

static void free_memory(const run *r)
{
    for (uint32_t i = 0; i < r->count; i++)
        if (r->tensors[i].is_copied)
            fus_driver.cuMemFreeAsync(r->tensors[i].address, r->queue->stream);
    if (r->workspace)
        fus_driver.cuMemFreeAsync(r->workspace, r->queue->stream);
}

static fus_cu_address address_of(const run *r, uint32_t b)
{
    const fus_cuda_program *program = &r->executable->program;
    if (b == FUS_CUDA_SCRATCH_BUFFER)
        return r->scratch;
    if (b == FUS_CUDA_FAULT_BUFFER)
        return r->verdict ? fus_cu_address_of(&r->verdict->fault) : 0;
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

static fus_kernel_launch describe_kernel(run *r, const fus_cuda_launch *launch)
{
    const size_t count = launch->buffers.count + launch->numbers.count;
    uint64_t *arguments = FUS_NEW(&r->arena, uint64_t, count);
    for (uint32_t b = 0; b < launch->buffers.count; b++)
        arguments[b] = address_of(r, launch->buffers.items[b]);
    memcpy(&arguments[launch->buffers.count], launch->numbers.items,
           launch->numbers.count * sizeof *arguments);
    for (uint32_t n = 0; n < launch->open_numbers.count; n++) {
        const fus_cuda_sized_number *number = &launch->open_numbers.items[n];
        arguments[launch->buffers.count + number->place] = fus_cuda_number_in(r->sizes, number);
    }
    return (fus_kernel_launch){r->binding->functions[launch->source],
                               (unsigned)blocks_of(r, launch), (unsigned)launch->threads, arguments,
                               count};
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
    return fus_launch_call(call, r->device, &at, error);
}

/* The kernels between one call and the next go together. */
static fus_status launch_turns(run *r, uint32_t first, uint32_t end, fus_error *error)
{
    const fus_cuda_program *program = &r->executable->program;
    fus_kernel_launch *stretch = FUS_NEW(&r->arena, fus_kernel_launch, end - first);
    for (uint32_t turn = first; turn < end; turn++) {
        const fus_cuda_launch *start = fus_cuda_launch_in_turn(program, turn);
        uint32_t count = 0;
        for (; turn < end && !r->calls[turn]; turn++)
            stretch[count++] = describe_kernel(r, fus_cuda_launch_in_turn(program, turn));
        FUS_TRY(fus_replay_kernels(r->is_captured ? NULL : &r->queue->replays, start, r->device,
                                   r->queue->stream, stretch, count, error));
        if (turn < end)
            FUS_TRY(launch_call(r, fus_cuda_launch_in_turn(program, turn), r->calls[turn], error));
    }
    return FUS_OK;
}

static fus_status enqueue(void *job, fus_error *error)
{
    run *r = job;
    const fus_cuda_program *program = &r->executable->program;
    const uint32_t checks =
        program->checking_kernels + program->launches.count - program->fusion.kernels.count;
    FUS_TRY(place_memory(r, error));
    FUS_TRY(launch_turns(r, 0, checks, error));
    if (r->verdict)
        FUS_TRY(FUS_DRIVER(error, cuEventRecord, r->verdict->reached, r->queue->stream));
    FUS_TRY(launch_turns(r, checks, program->launches.count, error));
    fus_stat_add(FUS_STAT_KERNELS_RUN, program->fusion.kernels.count);
    for (uint32_t i = r->input_count; i < r->count; i++)
        if (r->tensors[i].is_copied)
            FUS_TRY(FUS_DRIVER(error, cuMemcpyAsync, fus_cu_address_of(r->tensors[i].data),
                               r->tensors[i].address, r->tensors[i].bytes, r->queue->stream));
    return FUS_OK;
}

/* Runs */

static fus_status find_calls(void *job, fus_error *error)
{
    run *r = job;
    const fus_cuda_program *program = &r->executable->program;
    r->calls = FUS_NEW(&r->arena, const fus_library_call *, program->launches.count);
    r->scratch_bytes = (size_t)fus_size_in(r->sizes, program->scratch_bytes);
    for (uint32_t turn = 0; turn < program->launches.count; turn++) {
        const fus_cuda_call *open = fus_cuda_launch_in_turn(program, turn)->call;
        if (!open)
            continue;
        fus_cuda_call call;
        fus_cuda_call_in(r->sizes, open, &call);
        FUS_TRY(fus_find_call(&r->queue->calls, &call, r->device, r->executable->cache_dir,
                              &r->calls[turn], error));
        if (r->calls[turn]->scratch_bytes > r->scratch_bytes)
            r->scratch_bytes = r->calls[turn]->scratch_bytes;
    }
    return FUS_OK;
}

/* What a run does only the first time, a stream cannot capture. Nor can it capture host memory. */
static fus_status get_ready(run *r, fus_error *error)
{
    fus_cuda_queue *queue = r->queue;
    fus_device *device = r->device;
    const bool is_first = !r->executable->bindings[device->ordinal];
    unsigned capture = 0;
    FUS_TRY(FUS_DRIVER(error, cuStreamIsCapturing, queue->stream, &capture));
    r->is_captured = capture != FUS_CU_STREAM_CAPTURE_STATUS_NONE;
    if (r->is_captured && (is_first || has_host_tensor(r, 0)))
        return fus_fail(
            error, FUS_INVALID, "a CUDA graph cannot capture %s",
            is_first ? "the first run for these shapes; run once before capturing"
                     : "a run with a tensor in host memory, or a shape that depends on data");
    queue->last_device = device;
    if (is_first)
        FUS_TRY(fus_bind(r->executable, device, error));
    r->binding = r->executable->bindings[device->ordinal];
    if (queue->calls.entries.count > MOST_CACHED_CALLS)
        fus_clear_calls(&queue->calls);
    FUS_TRY(fus_guarded(find_calls, r, error));
    return r->executable->graph->requirements.count && !r->is_captured
               ? fus_take_verdict(device, &r->verdict, error)
               : FUS_OK;
}

static fus_status finish(const run *r, fus_error *error)
{
    if (!r->queue->leaves_work || has_host_tensor(r, r->input_count))
        FUS_TRY(FUS_DRIVER(error, cuStreamSynchronize, r->queue->stream));
    else if (r->binding->has_constants && !r->is_captured)
        FUS_TRY(fus_keep_constants_for(r->device, r->queue->stream, error));
    return r->verdict ? fus_await_verdict(r->verdict, r->executable->graph, error) : FUS_OK;
}

static fus_status run_on_device(run *r, fus_error *error)
{
    fus_status status = get_ready(r, error);
    if (status == FUS_OK)
        status = fus_guarded(enqueue, r, error);
    free_memory(r);
    if (status == FUS_OK)
        status = finish(r, error);
    if (status != FUS_OK && r->binding && !r->is_captured) /* The caller may free its tensors. */
        fus_driver.cuStreamSynchronize(r->queue->stream);
    if (r->verdict)
        fus_return_verdict(r->device, r->verdict);
    return status;
}

fus_status fus_cuda_run(fus_cuda_executable *executable, const int64_t *sizes,
                        const void *const *inputs, void *const *outputs, fus_cuda_queue *queue,
                        fus_error *error)
{
    run r = {executable, sizes, queue, .input_count = count_inputs(&executable->program.fusion)};
    r.count = r.input_count + executable->graph->outputs.count;
    if (!(r.tensors = calloc(r.count + 1, sizeof *r.tensors)))
        return fus_fail(error, FUS_NO_MEMORY, "out of memory");
    list_tensors(&r, inputs, outputs);

    int ordinal = 0;
    fus_status status = choose_device(&r, &ordinal, error);
    if (status == FUS_OK)
        status = fus_enter_device(ordinal, &r.device, error);
    if (status == FUS_OK) {
        status = run_on_device(&r, error);
        fus_leave_device();
    }
    fus_arena_release(&r.arena);
    free(r.tensors);
    return status;
}

fus_status fus_cuda_wait(fus_cuda_queue *queue, fus_error *error)
{
    if (!queue->last_device)
        return FUS_OK;
    fus_device *device;
    FUS_TRY(fus_enter_device(queue->last_device->ordinal, &device, error));
    const fus_status status = FUS_DRIVER(error, cuStreamSynchronize, queue->stream);
    fus_leave_device();
    return status;
}

void fus_cuda_queue_release(fus_cuda_queue *queue)
{
    fus_clear_replays(&queue->replays);
    fus_clear_calls(&queue->calls);
    *queue = (fus_cuda_queue){0};
}

bool fus_is_on_device(const void *pointer)
{
    int ordinal = FUS_ON_HOST;
    return fus_find_device_of(pointer, &ordinal, NULL) == FUS_OK && ordinal != FUS_ON_HOST;
}
