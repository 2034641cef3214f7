/* Convolutions through cuDNN. */
#include "base/integer.h"
#include "target/cuda/runtime/libraries.h"

enum { RANK = 4, SPATIAL_RANK = 2 };

#define CALL(function, ...)                                                      \
    fus_library_status(fus_cudnn.function(__VA_ARGS__), #function,               \
                       FUS_CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED, \
                       fus_cudnn.cudnnGetErrorString, error)

static fus_status describe_tensor(const int *extents, const int *strides, fus_dnn_tensor *tensor,
                                  fus_error *error)
{
    FUS_TRY(CALL(cudnnCreateTensorDescriptor, tensor));
    return CALL(cudnnSetTensorNdDescriptor, *tensor, FUS_CUDNN_DATA_FLOAT, RANK, extents, strides);
}

static fus_status describe(fus_library_call *self, fus_error *error)
{
    const fus_cuda_convolution *c = &self->call->convolution;
    FUS_TRY(describe_tensor(c->image, c->image_strides, &self->dnn.image, error));
    FUS_TRY(describe_tensor(c->result, c->result_strides, &self->dnn.result, error));
    FUS_TRY(CALL(cudnnCreateFilterDescriptor, &self->dnn.filter));
    FUS_TRY(CALL(cudnnSetFilterNdDescriptor, self->dnn.filter, FUS_CUDNN_DATA_FLOAT,
                 c->has_channels_last ? FUS_CUDNN_TENSOR_NHWC : FUS_CUDNN_TENSOR_NCHW, RANK,
                 c->filter));
    FUS_TRY(CALL(cudnnCreateConvolutionDescriptor, &self->dnn.convolution));
    FUS_TRY(CALL(cudnnSetConvolutionNdDescriptor, self->dnn.convolution, SPATIAL_RANK, c->padding,
                 c->steps, c->dilations, FUS_CUDNN_CROSS_CORRELATION, FUS_CUDNN_DATA_FLOAT));
    /* cuDNN's default is TF32. */
    return CALL(cudnnSetConvolutionMathType, self->dnn.convolution,
                self->call->allows_tf32 ? FUS_CUDNN_DEFAULT_MATH : FUS_CUDNN_FMA_MATH);
}

/* These two are plain, repeatable sums of products. Winograd and FFT would not keep the bound. */
static fus_status choose(fus_library_call *self, fus_device *device, fus_error *error)
{
    static const unsigned algorithms[] = {FUS_CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM,
                                          FUS_CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM};
    if (!device->cudnn)
        FUS_TRY(CALL(cudnnCreate, &device->cudnn));
    for (int i = 0; i < FUS_COUNT(algorithms); i++) {
        self->dnn.algorithm = algorithms[i];
        const unsigned result = fus_cudnn.cudnnGetConvolutionForwardWorkspaceSize(
            device->cudnn, self->dnn.image, self->dnn.filter, self->dnn.convolution,
            self->dnn.result, algorithms[i], &self->scratch_bytes);
        if (result == 0 && self->scratch_bytes <= FUS_MOST_LIBRARY_BYTES)
            return FUS_OK;
    }
    return fus_fail(error, FUS_UNSUPPORTED, "cuDNN has no algorithm for a convolution");
}

static fus_status launch(const fus_library_call *self, fus_device *device,
                         const fus_call_addresses *at, fus_error *error)
{
    static const float one = 1, zero = 0;
    FUS_TRY(CALL(cudnnSetStream, device->cudnn, at->stream));
    return CALL(cudnnConvolutionForward, device->cudnn, &one, self->dnn.image, at->operands[0],
                self->dnn.filter, at->operands[1], self->dnn.convolution, self->dnn.algorithm,
                at->scratch, self->scratch_bytes, &zero, self->dnn.result, at->result);
}

static void release(fus_library_call *self)
{
    if (self->dnn.image)
        fus_cudnn.cudnnDestroyTensorDescriptor(self->dnn.image);
    if (self->dnn.result)
        fus_cudnn.cudnnDestroyTensorDescriptor(self->dnn.result);
    if (self->dnn.filter)
        fus_cudnn.cudnnDestroyFilterDescriptor(self->dnn.filter);
    if (self->dnn.convolution)
        fus_cudnn.cudnnDestroyConvolutionDescriptor(self->dnn.convolution);
}

const fus_library fus_convolution_library = {describe, choose, launch, release};
