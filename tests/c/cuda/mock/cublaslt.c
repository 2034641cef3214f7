/* cuBLASLt, as its header describes it: matrices have contiguous columns. */
#include "parts.h"

#include <cublasLt.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { ATTRIBUTES = 16, WORKSPACE_BYTES = 1000 };

/* Any of the three kinds. */
typedef struct {
    int type, compute_type;
    int64_t rows, columns, leading;
    uint64_t attributes[ATTRIBUTES];
} descriptor;

#define AS(pointer) (*(descriptor *)(pointer))

cublasStatus_t cublasLtCreate(cublasLtHandle_t *lightHandle)
{
    static char handles[2];
    if (mock_beside_capture() != CUDA_SUCCESS)
        return CUBLAS_STATUS_NOT_INITIALIZED;
    *lightHandle = (cublasLtHandle_t)&handles[mock_device()];
    return CUBLAS_STATUS_SUCCESS;
}

const char *cublasLtGetStatusString(cublasStatus_t status)
{
    return status == CUBLAS_STATUS_INTERNAL_ERROR ? "the mock was told to fail"
                                                  : "the mock refuses";
}

static cublasStatus_t create(void *result, descriptor made)
{
    if (mock_fails())
        return CUBLAS_STATUS_INTERNAL_ERROR;
    *(void **)result = memcpy(malloc(sizeof made), &made, sizeof made);
    mock_cuda.descriptors++;
    return CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t destroy(void *gone)
{
    free(gone);
    mock_cuda.descriptors--;
    return CUBLAS_STATUS_SUCCESS;
}

/* The real library checks the sizes, in test_cuda_headers.c. */
static cublasStatus_t set(void *target, unsigned attribute, const void *value, size_t bytes)
{
    if (attribute >= ATTRIBUTES || bytes > sizeof(uint64_t))
        return CUBLAS_STATUS_INVALID_VALUE;
    memcpy(&AS(target).attributes[attribute], value, bytes);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *matLayout, cudaDataType type,
                                          uint64_t rows, uint64_t cols, int64_t ld)
{
    return create(matLayout, (descriptor){(int)type,
                                          0,
                                          (int64_t)rows,
                                          (int64_t)cols,
                                          ld,
                                          {[CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT] = 1}});
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *matmulDesc,
                                        cublasComputeType_t computeType, cudaDataType_t scaleType)
{
    return create(matmulDesc,
                  (descriptor){.type = (int)scaleType, .compute_type = (int)computeType});
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t *pref)
{
    return create(pref, (descriptor){0});
}

#define SET_AND_DESTROY(kind, attribute_type, name)                                           \
    cublasStatus_t cublasLt##kind##SetAttribute(cublasLt##kind##_t name, attribute_type attr, \
                                                const void *buf, size_t sizeInBytes)          \
    {                                                                                         \
        return set(name, attr, buf, sizeInBytes);                                             \
    }                                                                                         \
    cublasStatus_t cublasLt##kind##Destroy(cublasLt##kind##_t name)                           \
    {                                                                                         \
        return destroy(name);                                                                 \
    }
SET_AND_DESTROY(MatrixLayout, cublasLtMatrixLayoutAttribute_t, matLayout)
SET_AND_DESTROY(MatmulDesc, cublasLtMatmulDescAttributes_t, matmulDesc)
SET_AND_DESTROY(MatmulPreference, cublasLtMatmulPreferenceAttributes_t, pref)

typedef struct {
    descriptor operation, a, b, d;
    const void *a_data, *b_data;
    void *d_data, *workspace;
} product;

static bool transposes(const product *p, const descriptor *factor)
{
    return p->operation.attributes[factor == &p->a ? CUBLASLT_MATMUL_DESC_TRANSA
                                                   : CUBLASLT_MATMUL_DESC_TRANSB] == CUBLAS_OP_T;
}

static int64_t depth_of(const product *p)
{
    return transposes(p, &p->a) ? p->a.rows : p->a.columns;
}

static bool is_valid(const product *p)
{
    const descriptor *a = &p->a, *b = &p->b, *d = &p->d;
    const bool is_double = p->operation.compute_type == CUBLAS_COMPUTE_64F;
    const uint64_t batches = d->attributes[CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT];
    return a->leading >= a->rows && b->leading >= b->rows && d->leading >= d->rows &&
           a->type == b->type && d->type == p->operation.type &&
           d->type == (is_double ? CUDA_R_64F : CUDA_R_32F) &&
           is_double == (a->type == CUDA_R_64F) &&
           (p->operation.compute_type != CUBLAS_COMPUTE_32F_FAST_TF32 || a->type == CUDA_R_32F) &&
           a->attributes[CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT] == batches &&
           b->attributes[CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT] == batches &&
           d->rows == (transposes(p, a) ? a->columns : a->rows) &&
           d->columns == (transposes(p, b) ? b->rows : b->columns) &&
           depth_of(p) == (transposes(p, b) ? b->columns : b->rows);
}

/* The algorithm is the alignments that were promised, which a launch then checks. */
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(
    cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t operationDesc, cublasLtMatrixLayout_t Adesc,
    cublasLtMatrixLayout_t Bdesc, cublasLtMatrixLayout_t Cdesc, cublasLtMatrixLayout_t Ddesc,
    cublasLtMatmulPreference_t preference, int requestedAlgoCount,
    cublasLtMatmulHeuristicResult_t heuristicResultsArray[], int *returnAlgoCount)
{
    const product p = {AS(operationDesc), AS(Adesc), AS(Bdesc), .d = AS(Ddesc)};
    if (!lightHandle || !Cdesc || requestedAlgoCount < 1 || !is_valid(&p))
        mock_abort("cuBLASLt is asked about a product that makes no sense");
    const uint64_t *wanted = AS(preference).attributes;
    heuristicResultsArray[0] = (cublasLtMatmulHeuristicResult_t){
        .algo = {{wanted[CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES],
                  wanted[CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES],
                  wanted[CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES]}},
        .workspaceSize = WORKSPACE_BYTES};
    *returnAlgoCount = !mock_cuda.declines_calls;
    return mock_cuda.declines_calls ? CUBLAS_STATUS_NOT_SUPPORTED : CUBLAS_STATUS_SUCCESS;
}

static int64_t position(const descriptor *matrix, int64_t batch, int64_t row, int64_t column)
{
    return batch * (int64_t)matrix->attributes[CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET] +
           column * matrix->leading + row;
}

/* For finite numbers. */
static double element(int type, const void *data, int64_t at)
{
    if (type == CUDA_R_64F || type == CUDA_R_32F)
        return type == CUDA_R_64F ? ((const double *)data)[at] : ((const float *)data)[at];
    const uint32_t code = ((const uint16_t *)data)[at];
    const union {
        uint32_t bits;
        float value;
    } wide = {type == CUDA_R_16BF ? code << 16 : (code >> 15) << 31 | (code & 0x7fff) << 13};
    return type == CUDA_R_16BF ? wide.value : wide.value * 0x1p112;
}

static double dot(const product *p, int64_t batch, int64_t i, int64_t j)
{
    const int64_t a_step = transposes(p, &p->a) ? 1 : p->a.leading;
    const int64_t b_step = transposes(p, &p->b) ? p->b.leading : 1;
    int64_t a = transposes(p, &p->a) ? position(&p->a, batch, 0, i) : position(&p->a, batch, i, 0);
    int64_t b = transposes(p, &p->b) ? position(&p->b, batch, j, 0) : position(&p->b, batch, 0, j);
    double sum = 0;
    for (int64_t k = depth_of(p); k > 0; k--, a += a_step, b += b_step)
        sum += element(p->a.type, p->a_data, a) * element(p->b.type, p->b_data, b);
    return sum;
}

static void multiply(void *job)
{
    const product *p = job;
    const uint64_t *options = p->operation.attributes;
    const float *bias = options[CUBLASLT_MATMUL_DESC_EPILOGUE] == CUBLASLT_EPILOGUE_BIAS
                            ? mock_pointer(options[CUBLASLT_MATMUL_DESC_BIAS_POINTER])
                            : NULL;
    memset(p->workspace, 0xff, WORKSPACE_BYTES);
    for (int64_t n = 0; n < (int64_t)p->d.attributes[CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT]; n++) {
        for (int64_t cell = 0; cell < p->d.rows * p->d.columns; cell++) {
            const int64_t i = cell % p->d.rows, j = cell / p->d.rows, at = position(&p->d, n, i, j);
            if (p->d.type == CUDA_R_64F)
                ((double *)p->d_data)[at] = dot(p, n, i, j);
            else
                ((float *)p->d_data)[at] = (float)dot(p, n, i, j) + (bias ? bias[i] : 0);
        }
    }
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t computeDesc,
                              const void *alpha, const void *A, cublasLtMatrixLayout_t Adesc,
                              const void *B, cublasLtMatrixLayout_t Bdesc, const void *beta,
                              const void *C, cublasLtMatrixLayout_t Cdesc, void *D,
                              cublasLtMatrixLayout_t Ddesc, const cublasLtMatmulAlgo_t *algo,
                              void *workspace, size_t workspaceSizeInBytes, cudaStream_t stream)
{
    const product p = {AS(computeDesc), AS(Adesc), AS(Bdesc), AS(Ddesc), A, B, D, workspace};
    const uint64_t misalignment = (uintptr_t)A % algo->data[0] + (uintptr_t)B % algo->data[1] +
                                  (uintptr_t)D % algo->data[2] + (uintptr_t)workspace % 256 +
                                  p.operation.attributes[CUBLASLT_MATMUL_DESC_BIAS_POINTER] % 16;
    if (!lightHandle || misalignment || C != D || Cdesc != Ddesc ||
        workspaceSizeInBytes < WORKSPACE_BYTES || element(p.operation.type, alpha, 0) != 1 ||
        element(p.operation.type, beta, 0) != 0)
        return CUBLAS_STATUS_INVALID_VALUE;
    if (mock_fails())
        return CUBLAS_STATUS_INTERNAL_ERROR;
    mock_cuda.products++;
    mock_cuda.used_tf32 |= p.operation.compute_type == CUBLAS_COMPUTE_32F_FAST_TF32;
    return mock_enqueue(stream, multiply, &p, sizeof p) ? CUBLAS_STATUS_EXECUTION_FAILED
                                                        : CUBLAS_STATUS_SUCCESS;
}
