/* One generic kernel in the place of any call that a library declines: kernels/stand_in.cuh. */
#include "base/integer.h"
#include "target/cuda/runtime/launcher.h"
#include "target/cuda/runtime/libraries.h"

#include <stdio.h>

enum { RANK = 4, TILE = 32, THREADS = 256 };

typedef struct {
    void *buffers[4];
    int64_t image[RANK], filter[RANK], result[RANK];
    int64_t image_strides[RANK], filter_strides[RANK], result_strides[RANK], filter_batch_stride;
    int64_t padding[2], steps[2], dilations[2];
} arguments;

static arguments of_convolution(const fus_cuda_convolution *c)
{
    int filter_strides[RANK];
    fus_set_dense_strides(c->filter, c->has_channels_last, filter_strides);
    arguments a = {0};
    for (int d = 0; d < RANK; d++) {
        a.image[d] = c->image[d], a.image_strides[d] = c->image_strides[d];
        a.filter[d] = c->filter[d], a.filter_strides[d] = filter_strides[d];
        a.result[d] = c->result[d], a.result_strides[d] = c->result_strides[d];
    }
    for (int s = 0; s < 2; s++)
        a.padding[s] = c->padding[s], a.steps[s] = c->steps[s], a.dilations[s] = c->dilations[s];
    return a;
}

/* The first factor is the filter, and a column of the result is a pixel. */
static arguments of_matmul(const fus_cuda_matmul *m)
{
    const fus_cuda_matrix *f = &m->factors[0], *x = &m->factors[1], *y = &m->result;
    const int64_t depth = f->is_transposed ? f->rows : f->columns;
    const int64_t f_strides[] = {1, f->column_stride}, x_strides[] = {1, x->column_stride};
    return (arguments){
        .image = {m->batches, depth, y->columns, 1},
        .filter = {y->rows, depth, 1, 1},
        .result = {m->batches, y->rows, y->columns, 1},
        .image_strides = {x->batch_stride, x_strides[x->is_transposed],
                          x_strides[!x->is_transposed]},
        .filter_strides = {f_strides[f->is_transposed], f_strides[!f->is_transposed]},
        .result_strides = {y->batch_stride, 1, y->column_stride},
        .filter_batch_stride = f->batch_stride,
        .steps = {1, 1}};
}

fus_status fus_prepare_stand_in(fus_library_call *call, fus_device *device, const char *cache_dir,
                                fus_error *error)
{
    char source[256];
    (void)snprintf(source, sizeof source,
                   "extern \"C\" __global__ void FUS_KERNEL(const fus_stand_in call)\n"
                   "{\n    fus_stand_in_for<%s, %s, %d>(call);\n}\n",
                   fus_dtype_tag(call->call->operand_dtype), fus_dtype_tag(call->call->dtype),
                   TILE);
    fus_cuda_code code = {0};
    FUS_TRY(fus_find_cuda_code((const char *[]){source}, 1, device->architecture, cache_dir, &code,
                               error));
    call->scratch_bytes = 0;
    return fus_load_kernel(device, &code, &call->stand_in, error);
}

fus_status fus_launch_stand_in(const fus_library_call *call, const fus_device *device,
                               const fus_call_addresses *at, fus_error *error)
{
    const bool convolves = call->call->library == FUS_CUDNN;
    arguments a =
        convolves ? of_convolution(&call->call->convolution) : of_matmul(&call->call->matmul);
    a.buffers[0] = at->operands[!convolves];
    a.buffers[1] = at->operands[convolves];
    a.buffers[2] = at->operands[2];
    a.buffers[3] = at->result;
    const int64_t blocks = a.result[0] * fus_ceil_div(a.result[1], TILE) *
                           fus_ceil_div(a.result[2] * a.result[3], TILE);
    const fus_kernel_launch launch = {call->stand_in, (unsigned)blocks, THREADS,
                                      .arguments = (void *)&a};
    return fus_launch_kernel(device, at->stream, &launch, error);
}
