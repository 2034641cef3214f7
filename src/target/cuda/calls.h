/* The contractions that go to cuBLASLt and cuDNN.
 *
 * A library picks the order of its sums by the layout that it is given. So all of this is decided
 * on the graph, before fusion, and a call is the same however the nodes around it are fused. */
#pragma once

#include "fuse/modes.h"
#include "ir/graph.h"

typedef enum { FUS_CUBLASLT, FUS_CUDNN, FUS_CUDA_LIBRARIES } fus_cuda_library;

typedef struct {
    bool fast, strict;
    fus_fusion_modes modes;
    uint32_t candidate;     /* Which schedule each kernel takes, by price: 0 but in tests. */
    bool spells_faults;     /* As an export must, which has no graph to look them up in. */
    bool prefers_libraries; /* So that tests reach them with small tensors. */
    /* Asked only when there is work for the library. NULL means that there are none. */
    bool (*has_library)(fus_cuda_library library);
} fus_cuda_options;

/* A batch of matrices whose columns are contiguous, as in BLAS. Strides are in elements. */
typedef struct {
    int64_t rows, columns; /* As it is stored. */
    int64_t column_stride, batch_stride;
    bool is_transposed; /* The product takes its transpose. */
} fus_cuda_matrix;

/* Tensors here are row-major, so the first factor is the contraction's right operand. */
typedef struct {
    int64_t batches;
    fus_cuda_matrix factors[2], result;
    /* A vector is added to each column. It is the third operand, or zero if there is none. */
    bool has_bias;
} fus_cuda_matmul;

/* The operands are the image and the filter. Extents and strides are in the order N, C, H, W. */
typedef struct {
    int image[4], filter[4], result[4];
    int image_strides[4], result_strides[4];
    bool has_channels_last; /* In the filter, which is dense. */
    int padding[2], steps[2], dilations[2];
} fus_cuda_convolution;

typedef struct {
    fus_cuda_library library;
    fus_dtype operand_dtype, dtype;
    bool allows_tf32;
    int64_t offsets[3]; /* Of the operands in their buffers, in bytes. */
    double multiply_adds;
    union {
        fus_cuda_matmul matmul;
        fus_cuda_convolution convolution;
    };
} fus_cuda_call;

/* Turns nodes of a copied graph into calls, and gives each node's, or NULL. The graph's results
 * stay within the numerical contract. A contraction that is left, and that tensor cores may take,
 * gets a term that says so. */
const fus_cuda_call *const *fus_place_cuda_calls(fus_graph *graph, const fus_cuda_options *options);

/* Of a dense tensor with these extents. */
void fus_set_dense_strides(const int extents[4], bool has_channels_last, int strides[4]);

/* As fus_size_in. Only a product has open sizes. */
void fus_cuda_call_in(const int64_t *sizes, const fus_cuda_call *open, fus_cuda_call *call);

/* Such as "cuBLASLt, 1 x 128 x 384 x 384 in float32, with a bias". */
const char *fus_describe_cuda_call(const fus_cuda_call *call, fus_arena *arena);
