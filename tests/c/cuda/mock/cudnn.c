/* cuDNN's forward convolution in float32, in two dimensions. */
#include "parts.h"

#include <cudnn.h>
#include <stdlib.h>
#include <string.h>

enum { WORKSPACE_BYTES = 1000 };

struct cudnnContext {
    cudaStream_t stream;
};

struct cudnnTensorStruct {
    int extents[4], strides[4];
};

struct cudnnFilterStruct {
    struct cudnnTensorStruct tensor;
};

struct cudnnConvolutionStruct {
    int padding[2], steps[2], dilations[2];
    cudnnMathType_t math;
};

cudnnStatus_t cudnnCreate(cudnnHandle_t *handle)
{
    static struct cudnnContext handles[2];
    if (mock_beside_capture() != CUDA_SUCCESS)
        return CUDNN_STATUS_NOT_INITIALIZED;
    *handle = &handles[mock_device()];
    return CUDNN_STATUS_SUCCESS;
}

const char *cudnnGetErrorString(cudnnStatus_t status)
{
    return status == CUDNN_STATUS_BAD_PARAM ? "CUDNN_STATUS_BAD_PARAM" : "the mock refuses";
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t streamId)
{
    handle->stream = streamId;
    return CUDNN_STATUS_SUCCESS;
}

#define CREATE_AND_DESTROY(kind, name)                                           \
    cudnnStatus_t cudnnCreate##kind##Descriptor(cudnn##kind##Descriptor_t *name) \
    {                                                                            \
        *name = calloc(1, sizeof **name);                                        \
        mock_cuda.descriptors++;                                                 \
        return CUDNN_STATUS_SUCCESS;                                             \
    }                                                                            \
    cudnnStatus_t cudnnDestroy##kind##Descriptor(cudnn##kind##Descriptor_t name) \
    {                                                                            \
        free(name);                                                              \
        mock_cuda.descriptors--;                                                 \
        return CUDNN_STATUS_SUCCESS;                                             \
    }
CREATE_AND_DESTROY(Tensor, tensorDesc)
CREATE_AND_DESTROY(Filter, filterDesc)
CREATE_AND_DESTROY(Convolution, convDesc)

static cudnnStatus_t status_if(bool is_valid)
{
    return is_valid ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_BAD_PARAM;
}

cudnnStatus_t cudnnSetTensorNdDescriptor(cudnnTensorDescriptor_t tensorDesc,
                                         cudnnDataType_t dataType, int nbDims, const int dimA[],
                                         const int strideA[])
{
    memcpy(tensorDesc->extents, dimA, sizeof tensorDesc->extents);
    memcpy(tensorDesc->strides, strideA, sizeof tensorDesc->strides);
    return status_if(dataType == CUDNN_DATA_FLOAT && nbDims == 4);
}

/* The extents are K, C, R and S in either format. */
cudnnStatus_t cudnnSetFilterNdDescriptor(cudnnFilterDescriptor_t filterDesc,
                                         cudnnDataType_t dataType, cudnnTensorFormat_t format,
                                         int nbDims, const int filterDimA[])
{
    const int c = filterDimA[1], r = filterDimA[2], s = filterDimA[3];
    return cudnnSetTensorNdDescriptor(&filterDesc->tensor, dataType, nbDims, filterDimA,
                                      format == CUDNN_TENSOR_NHWC
                                          ? (int[]){r * s * c, 1, s * c, c}
                                          : (int[]){c * r * s, r * s, s, 1});
}

cudnnStatus_t cudnnSetConvolutionNdDescriptor(cudnnConvolutionDescriptor_t convDesc,
                                              int arrayLength, const int padA[],
                                              const int filterStrideA[], const int dilationA[],
                                              cudnnConvolutionMode_t mode,
                                              cudnnDataType_t computeType)
{
    memcpy(convDesc->padding, padA, sizeof convDesc->padding);
    memcpy(convDesc->steps, filterStrideA, sizeof convDesc->steps);
    memcpy(convDesc->dilations, dilationA, sizeof convDesc->dilations);
    return status_if(arrayLength == 2 && mode == CUDNN_CROSS_CORRELATION &&
                     computeType == CUDNN_DATA_FLOAT);
}

cudnnStatus_t cudnnSetConvolutionMathType(cudnnConvolutionDescriptor_t convDesc,
                                          cudnnMathType_t mathType)
{
    convDesc->math = mathType;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetConvolutionForwardWorkspaceSize(
    cudnnHandle_t handle, cudnnTensorDescriptor_t xDesc, cudnnFilterDescriptor_t wDesc,
    cudnnConvolutionDescriptor_t convDesc, cudnnTensorDescriptor_t yDesc,
    cudnnConvolutionFwdAlgo_t algo, size_t *sizeInBytes)
{
    const int *x = xDesc->extents, *w = wDesc->tensor.extents, *y = yDesc->extents;
    bool is_valid = handle && x[0] == y[0] && x[1] == w[1] && y[1] == w[0];
    for (int s = 0; s < 2; s++) {
        const int span = (w[2 + s] - 1) * convDesc->dilations[s] + 1;
        is_valid &=
            y[2 + s] == 1 + (x[2 + s] + 2 * convDesc->padding[s] - span) / convDesc->steps[s];
    }
    if (!is_valid)
        mock_abort("cuDNN is asked about a convolution that makes no sense");
    *sizeInBytes = algo == CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM ? 0 : WORKSPACE_BYTES;
    return mock_cuda.declines_calls ? CUDNN_STATUS_NOT_SUPPORTED : CUDNN_STATUS_SUCCESS;
}

typedef struct {
    struct cudnnTensorStruct x, w, y;
    struct cudnnConvolutionStruct slides;
    const float *image, *filter;
    float *result;
    void *workspace;
    size_t workspace_bytes;
} convolution;

static int position(const struct cudnnTensorStruct *tensor, int n, int c, int h, int w)
{
    const int *strides = tensor->strides;
    return n * strides[0] + c * strides[1] + h * strides[2] + w * strides[3];
}

static float window_sum(const convolution *v, int n, int k, int p, int q)
{
    double sum = 0;
    for (int r = 0; r < v->w.extents[2]; r++) {
        for (int s = 0; s < v->w.extents[3]; s++) {
            const int h =
                p * v->slides.steps[0] + r * v->slides.dilations[0] - v->slides.padding[0];
            const int w =
                q * v->slides.steps[1] + s * v->slides.dilations[1] - v->slides.padding[1];
            const bool is_inside = h >= 0 && h < v->x.extents[2] && w >= 0 && w < v->x.extents[3];
            for (int c = 0; is_inside && c < v->w.extents[1]; c++)
                sum += (double)v->image[position(&v->x, n, c, h, w)] *
                       v->filter[position(&v->w, k, c, r, s)];
        }
    }
    return (float)sum;
}

static void convolve(void *job)
{
    const convolution *v = job;
    const int *y = v->y.extents;
    memset(v->workspace, 0xff, v->workspace_bytes);
    for (int n = 0; n < y[0]; n++)
        for (int k = 0; k < y[1]; k++)
            for (int p = 0; p < y[2]; p++)
                for (int q = 0; q < y[3]; q++)
                    v->result[position(&v->y, n, k, p, q)] = window_sum(v, n, k, p, q);
}

cudnnStatus_t cudnnConvolutionForward(cudnnHandle_t handle, const void *alpha,
                                      cudnnTensorDescriptor_t xDesc, const void *x,
                                      cudnnFilterDescriptor_t wDesc, const void *w,
                                      cudnnConvolutionDescriptor_t convDesc,
                                      cudnnConvolutionFwdAlgo_t algo, void *workSpace,
                                      size_t workSpaceSizeInBytes, const void *beta,
                                      cudnnTensorDescriptor_t yDesc, void *y)
{
    size_t needed = 0;
    cudnnGetConvolutionForwardWorkspaceSize(handle, xDesc, wDesc, convDesc, yDesc, algo, &needed);
    const convolution job = {*xDesc, wDesc->tensor, *yDesc, *convDesc, x, w, y, workSpace, needed};
    mock_cuda.used_tf32 |= convDesc->math != CUDNN_FMA_MATH;
    return status_if(*(const float *)alpha == 1 && *(const float *)beta == 0 &&
                     workSpaceSizeInBytes >= needed &&
                     ((uintptr_t)x | (uintptr_t)w | (uintptr_t)y) % 16 == 0 &&
                     mock_enqueue(handle->stream, convolve, &job, sizeof job) == CUDA_SUCCESS);
}
