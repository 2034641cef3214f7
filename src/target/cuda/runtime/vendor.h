/* NVIDIA's libraries, which are loaded at run time, so that Fusile builds and runs without them.
 * tests/c/cuda/test_cuda_headers.c holds every line of this to the toolkit's own headers. */
#pragma once

#include "base/status.h"

#include <stdbool.h>

/* Handles have the toolkit's own tags. Its enumerations are `unsigned` here. */
typedef struct CUctx_st *fus_cu_context;
typedef struct CUstream_st *fus_cu_stream;
typedef struct CUmod_st *fus_cu_module;
typedef struct CUfunc_st *fus_cu_function;
typedef struct CUevent_st *fus_cu_event;
typedef struct CUgraph_st *fus_cu_graph;
typedef struct CUgraphNode_st *fus_cu_graph_node;
typedef struct CUgraphExec_st *fus_cu_runnable;
typedef struct CUmemPoolHandle_st *fus_cu_pool;
typedef unsigned long long fus_cu_address;
typedef struct _nvrtcProgram *fus_nvrtc_program;
typedef struct cublasLtContext *fus_lt_handle;
typedef struct fus_lt_opaque_operation *fus_lt_operation;
typedef struct fus_lt_opaque_layout *fus_lt_layout;
typedef struct fus_lt_opaque_preference *fus_lt_preference;
typedef struct cudnnContext *fus_dnn_handle;
typedef struct cudnnTensorStruct *fus_dnn_tensor;
typedef struct cudnnFilterStruct *fus_dnn_filter;
typedef struct cudnnConvolutionStruct *fus_dnn_convolution;

typedef struct {
    unsigned allocation_type, handle_types, location_type;
    int device;
    uint64_t zeros[9];
} fus_cu_pool_properties;

typedef struct {
    unsigned id;
    uint64_t value[8];
} fus_cu_launch_attribute;

typedef struct {
    unsigned blocks[3], threads[3], shared_bytes;
    fus_cu_stream stream;
    fus_cu_launch_attribute *attributes;
    unsigned attribute_count;
} fus_cu_launch;

typedef struct {
    fus_cu_function function;
    unsigned blocks[3], threads[3], shared_bytes;
    void **parameters;
    void *zeros[3];
} fus_cu_kernel_node;

typedef struct {
    unsigned char from_port, to_port, type, zeros[5];
} fus_cu_edge;

typedef struct {
    uint64_t data[8];
} fus_lt_algorithm;

typedef struct {
    fus_lt_algorithm algorithm;
    size_t workspace_bytes;
    unsigned status;
    float waves;
    int reserved[4];
} fus_lt_heuristic;

/* clang-format off */
#define FUS_VENDOR_CONSTANTS(X) /* The toolkit's name, which we prefix with FUS_; value */ \
    X(CUDA_ERROR_OUT_OF_MEMORY, 2) \
    X(CUDA_ERROR_NO_DEVICE, 100) \
    X(CUDA_ERROR_INVALID_CONTEXT, 201) \
    X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75) \
    X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76) \
    X(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, 2) \
    X(CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, 9) \
    X(CU_MEMORYTYPE_DEVICE, 2) \
    X(CU_MEMHOSTALLOC_DEVICEMAP, 2) \
    X(CU_MEM_ALLOCATION_TYPE_PINNED, 1) \
    X(CU_MEM_LOCATION_TYPE_DEVICE, 1) \
    X(CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, 4) \
    X(CU_STREAM_NON_BLOCKING, 1) \
    X(CU_STREAM_CAPTURE_STATUS_NONE, 0) \
    X(CU_STREAM_CAPTURE_MODE_RELAXED, 2) \
    X(CU_EVENT_DISABLE_TIMING, 2) \
    X(CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, 6) \
    X(CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC, 1) \
    X(CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC, 1) \
    X(NVRTC_ERROR_INVALID_OPTION, 5) \
    X(CUDA_R_32F, 0) \
    X(CUDA_R_64F, 1) \
    X(CUDA_R_16F, 2) \
    X(CUDA_R_16BF, 14) \
    X(CUBLAS_STATUS_ALLOC_FAILED, 3) \
    X(CUBLAS_OP_N, 0) \
    X(CUBLAS_OP_T, 1) \
    X(CUBLAS_COMPUTE_32F, 68) \
    X(CUBLAS_COMPUTE_64F, 70) \
    X(CUBLAS_COMPUTE_32F_FAST_TF32, 77) \
    X(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, 5) \
    X(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, 6) \
    X(CUBLASLT_MATMUL_DESC_TRANSA, 3) \
    X(CUBLASLT_MATMUL_DESC_TRANSB, 4) \
    X(CUBLASLT_MATMUL_DESC_EPILOGUE, 7) \
    X(CUBLASLT_MATMUL_DESC_BIAS_POINTER, 8) \
    X(CUBLASLT_EPILOGUE_BIAS, 4) \
    X(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, 1) \
    X(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, 3) \
    X(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, 5) \
    X(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, 6) \
    X(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, 7) \
    X(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, 8) \
    X(CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE, 2) \
    X(CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED, 4004) \
    X(CUDNN_DATA_FLOAT, 0) \
    X(CUDNN_TENSOR_NCHW, 0) \
    X(CUDNN_TENSOR_NHWC, 1) \
    X(CUDNN_CROSS_CORRELATION, 1) \
    X(CUDNN_DEFAULT_MATH, 0) \
    X(CUDNN_FMA_MATH, 3) \
    X(CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM, 0) \
    X(CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM, 1)

/* Result, name, what the symbol adds to the name, parameters. */
#define FUS_DRIVER_FUNCTIONS(X) \
    X(unsigned, cuInit, "", unsigned) \
    X(unsigned, cuDriverGetVersion, "", int *) \
    X(unsigned, cuGetErrorString, "", unsigned, const char **) \
    X(unsigned, cuDeviceGet, "", int *, int) \
    X(unsigned, cuDeviceGetAttribute, "", int *, unsigned, int) \
    X(unsigned, cuDevicePrimaryCtxRetain, "", fus_cu_context *, int) \
    X(unsigned, cuCtxPushCurrent, "_v2", fus_cu_context) \
    X(unsigned, cuCtxPopCurrent, "_v2", fus_cu_context *) \
    X(unsigned, cuCtxGetDevice, "", int *) \
    X(unsigned, cuThreadExchangeStreamCaptureMode, "", unsigned *) \
    X(unsigned, cuStreamCreate, "", fus_cu_stream *, unsigned) \
    X(unsigned, cuStreamIsCapturing, "", fus_cu_stream, unsigned *) \
    X(unsigned, cuStreamSynchronize, "", fus_cu_stream) \
    X(unsigned, cuStreamWaitEvent, "", fus_cu_stream, fus_cu_event, unsigned) \
    X(unsigned, cuEventCreate, "", fus_cu_event *, unsigned) \
    X(unsigned, cuEventRecord, "", fus_cu_event, fus_cu_stream) \
    X(unsigned, cuEventSynchronize, "", fus_cu_event) \
    X(unsigned, cuModuleLoadData, "", fus_cu_module *, const void *) \
    X(unsigned, cuModuleGetFunction, "", fus_cu_function *, fus_cu_module, const char *) \
    X(unsigned, cuLaunchKernelEx, "", const fus_cu_launch *, fus_cu_function, void **, void **) \
    X(unsigned, cuGraphCreate, "", fus_cu_graph *, unsigned) \
    X(unsigned, cuGraphAddKernelNode, "_v2", fus_cu_graph_node *, fus_cu_graph, \
      const fus_cu_graph_node *, size_t, const fus_cu_kernel_node *) \
    X(unsigned, cuGraphAddDependencies, "_v2", fus_cu_graph, const fus_cu_graph_node *, \
      const fus_cu_graph_node *, const fus_cu_edge *, size_t) \
    X(unsigned, cuGraphInstantiate, "WithFlags", fus_cu_runnable *, fus_cu_graph, \
      unsigned long long) \
    X(unsigned, cuGraphExecKernelNodeSetParams, "_v2", fus_cu_runnable, fus_cu_graph_node, \
      const fus_cu_kernel_node *) \
    X(unsigned, cuGraphLaunch, "", fus_cu_runnable, fus_cu_stream) \
    X(unsigned, cuGraphExecDestroy, "", fus_cu_runnable) \
    X(unsigned, cuGraphDestroy, "", fus_cu_graph) \
    X(unsigned, cuPointerGetAttributes, "", unsigned, unsigned *, void **, fus_cu_address) \
    X(unsigned, cuMemHostAlloc, "", void **, size_t, unsigned) \
    X(unsigned, cuMemPoolCreate, "", fus_cu_pool *, const fus_cu_pool_properties *) \
    X(unsigned, cuMemPoolSetAttribute, "", fus_cu_pool, unsigned, void *) \
    X(unsigned, cuMemPoolTrimTo, "", fus_cu_pool, size_t) \
    X(unsigned, cuMemAllocFromPoolAsync, "", fus_cu_address *, size_t, fus_cu_pool, fus_cu_stream) \
    X(unsigned, cuMemFreeAsync, "", fus_cu_address, fus_cu_stream) \
    X(unsigned, cuMemcpyAsync, "", fus_cu_address, fus_cu_address, size_t, fus_cu_stream) \
    X(unsigned, cuMemsetD8Async, "", fus_cu_address, unsigned char, size_t, fus_cu_stream)

#define FUS_NVRTC_FUNCTIONS(X) \
    X(unsigned, nvrtcVersion, "", int *, int *) \
    X(const char *, nvrtcGetErrorString, "", unsigned) \
    X(unsigned, nvrtcCreateProgram, "", fus_nvrtc_program *, const char *, const char *, int, \
      const char *const *, const char *const *) \
    X(unsigned, nvrtcDestroyProgram, "", fus_nvrtc_program *) \
    X(unsigned, nvrtcCompileProgram, "", fus_nvrtc_program, int, const char *const *) \
    X(unsigned, nvrtcGetProgramLogSize, "", fus_nvrtc_program, size_t *) \
    X(unsigned, nvrtcGetProgramLog, "", fus_nvrtc_program, char *) \
    X(unsigned, nvrtcGetCUBINSize, "", fus_nvrtc_program, size_t *) \
    X(unsigned, nvrtcGetCUBIN, "", fus_nvrtc_program, char *)

#define FUS_CUBLASLT_FUNCTIONS(X) \
    X(unsigned, cublasLtCreate, "", fus_lt_handle *) \
    X(const char *, cublasLtGetStatusString, "", unsigned) \
    X(unsigned, cublasLtMatrixLayoutCreate, "", fus_lt_layout *, unsigned, uint64_t, uint64_t, \
      int64_t) \
    X(unsigned, cublasLtMatrixLayoutSetAttribute, "", fus_lt_layout, unsigned, const void *, \
      size_t) \
    X(unsigned, cublasLtMatrixLayoutDestroy, "", fus_lt_layout) \
    X(unsigned, cublasLtMatmulDescCreate, "", fus_lt_operation *, unsigned, unsigned) \
    X(unsigned, cublasLtMatmulDescSetAttribute, "", fus_lt_operation, unsigned, const void *, \
      size_t) \
    X(unsigned, cublasLtMatmulDescDestroy, "", fus_lt_operation) \
    X(unsigned, cublasLtMatmulPreferenceCreate, "", fus_lt_preference *) \
    X(unsigned, cublasLtMatmulPreferenceSetAttribute, "", fus_lt_preference, unsigned, \
      const void *, size_t) \
    X(unsigned, cublasLtMatmulPreferenceDestroy, "", fus_lt_preference) \
    X(unsigned, cublasLtMatmulAlgoGetHeuristic, "", fus_lt_handle, fus_lt_operation, \
      fus_lt_layout, fus_lt_layout, fus_lt_layout, fus_lt_layout, fus_lt_preference, int, \
      fus_lt_heuristic *, int *) \
    X(unsigned, cublasLtMatmul, "", fus_lt_handle, fus_lt_operation, const void *, const void *, \
      fus_lt_layout, const void *, fus_lt_layout, const void *, const void *, fus_lt_layout, \
      void *, fus_lt_layout, const fus_lt_algorithm *, void *, size_t, fus_cu_stream)

#define FUS_CUDNN_FUNCTIONS(X) \
    X(unsigned, cudnnCreate, "", fus_dnn_handle *) \
    X(const char *, cudnnGetErrorString, "", unsigned) \
    X(unsigned, cudnnSetStream, "", fus_dnn_handle, fus_cu_stream) \
    X(unsigned, cudnnCreateTensorDescriptor, "", fus_dnn_tensor *) \
    X(unsigned, cudnnSetTensorNdDescriptor, "", fus_dnn_tensor, unsigned, int, const int *, \
      const int *) \
    X(unsigned, cudnnDestroyTensorDescriptor, "", fus_dnn_tensor) \
    X(unsigned, cudnnCreateFilterDescriptor, "", fus_dnn_filter *) \
    X(unsigned, cudnnSetFilterNdDescriptor, "", fus_dnn_filter, unsigned, unsigned, int, \
      const int *) \
    X(unsigned, cudnnDestroyFilterDescriptor, "", fus_dnn_filter) \
    X(unsigned, cudnnCreateConvolutionDescriptor, "", fus_dnn_convolution *) \
    X(unsigned, cudnnSetConvolutionNdDescriptor, "", fus_dnn_convolution, int, const int *, \
      const int *, const int *, unsigned, unsigned) \
    X(unsigned, cudnnSetConvolutionMathType, "", fus_dnn_convolution, unsigned) \
    X(unsigned, cudnnDestroyConvolutionDescriptor, "", fus_dnn_convolution) \
    X(unsigned, cudnnGetConvolutionForwardWorkspaceSize, "", fus_dnn_handle, fus_dnn_tensor, \
      fus_dnn_filter, fus_dnn_convolution, fus_dnn_tensor, unsigned, size_t *) \
    X(unsigned, cudnnConvolutionForward, "", fus_dnn_handle, const void *, fus_dnn_tensor, \
      const void *, fus_dnn_filter, const void *, fus_dnn_convolution, unsigned, void *, size_t, \
      const void *, fus_dnn_tensor, void *)

#define FUS_AS_CONSTANT(name, value) FUS_##name = value,
#define FUS_AS_FIELD(result, name, suffix, ...) result (*name)(__VA_ARGS__);
enum { FUS_VENDOR_CONSTANTS(FUS_AS_CONSTANT) };

/* Each may be used once its loader below has succeeded. */
extern struct fus_driver { FUS_DRIVER_FUNCTIONS(FUS_AS_FIELD) } fus_driver;
extern struct fus_nvrtc { FUS_NVRTC_FUNCTIONS(FUS_AS_FIELD) } fus_nvrtc;
extern struct fus_cublaslt { FUS_CUBLASLT_FUNCTIONS(FUS_AS_FIELD) } fus_cublaslt;
extern struct fus_cudnn { FUS_CUDNN_FUNCTIONS(FUS_AS_FIELD) } fus_cudnn;
#undef FUS_AS_CONSTANT
#undef FUS_AS_FIELD
/* clang-format on */

/* These are thread-safe, and cost nothing after a success. The first also finds a device. */
fus_status fus_load_driver(fus_error *error);
fus_status fus_load_nvrtc(fus_error *error);
fus_status fus_load_cublaslt(fus_error *error);
fus_status fus_load_cudnn(fus_error *error);

/* Describes the driver's result, unless it is success. */
fus_status fus_driver_status(unsigned result, const char *function, fus_error *error);
/* Calls the driver, and yields a status. */
#define FUS_DRIVER(error, function, ...) \
    fus_driver_status(fus_driver.function(__VA_ARGS__), #function, error)
/* Describes a result of cuBLASLt or cuDNN, given its code for a full device and its texts. */
fus_status fus_library_status(unsigned result, const char *function, unsigned out_of_memory,
                              const char *(*text_of)(unsigned), fus_error *error);

static inline fus_cu_address fus_cu_address_of(const void *pointer)
{
    return (uintptr_t)pointer;
}

static inline void *fus_cu_pointer(fus_cu_address address)
{
    return (void *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr): the driver's type. */
}
