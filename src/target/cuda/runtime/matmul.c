/* Matrix products through cuBLASLt. */
#include "base/integer.h"
#include "target/cuda/runtime/libraries.h"
#include "target/cuda/schedule.h"

#define CALL(function, ...)                                                                  \
    fus_library_status(fus_cublaslt.function(__VA_ARGS__), #function,                        \
                       FUS_CUBLAS_STATUS_ALLOC_FAILED, fus_cublaslt.cublasLtGetStatusString, \
                       error)
/* The library insists on each attribute's own type. */
#define SET(kind, descriptor, attribute, type, value) \
    CALL(cublasLt##kind##SetAttribute, descriptor, attribute, &(type){value}, sizeof(type))

static unsigned data_type(fus_dtype dtype)
{
    return dtype == FUS_F16    ? FUS_CUDA_R_16F
           : dtype == FUS_BF16 ? FUS_CUDA_R_16BF
           : dtype == FUS_F32  ? FUS_CUDA_R_32F
                               : FUS_CUDA_R_64F;
}

static fus_status describe_matrix(const fus_cuda_matrix *matrix, fus_dtype dtype, int64_t batches,
                                  fus_lt_layout *layout, fus_error *error)
{
    FUS_TRY(CALL(cublasLtMatrixLayoutCreate, layout, data_type(dtype), (uint64_t)matrix->rows,
                 (uint64_t)matrix->columns, matrix->column_stride));
    if (batches == 1)
        return FUS_OK;
    FUS_TRY(SET(MatrixLayout, *layout, FUS_CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, int32_t,
                (int32_t)batches));
    return SET(MatrixLayout, *layout, FUS_CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, int64_t,
               matrix->batch_stride);
}

/* What every column of every matrix is aligned to, in any run. */
static uint32_t alignment_of(const fus_cuda_matrix *matrix, fus_dtype dtype, int64_t offset)
{
    const int64_t steps = matrix->column_stride | matrix->batch_stride;
    const int64_t bits = FUS_CUDA_ALIGNMENT | offset | steps * (int64_t)fus_dtype_size(dtype);
    return (uint32_t)(bits & -bits);
}

static fus_status describe_preference(fus_library_call *self, fus_error *error)
{
    const fus_cuda_call *call = self->call;
    const fus_cuda_matmul *m = &call->matmul;
    const uint32_t of_result = alignment_of(&m->result, call->dtype, 0);
    const uint32_t settings[][2] = {
        /* Parts of a sum are added in a kernel of their own, so never by atomics. */
        {FUS_CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
         FUS_CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE},
        {FUS_CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES,
         alignment_of(&m->factors[0], call->operand_dtype, call->offsets[0])},
        {FUS_CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
         alignment_of(&m->factors[1], call->operand_dtype, call->offsets[1])},
        {FUS_CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, of_result},
        {FUS_CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, of_result},
    };
    FUS_TRY(CALL(cublasLtMatmulPreferenceCreate, &self->lt.preference));
    for (int i = 0; i < FUS_COUNT(settings); i++)
        FUS_TRY(
            SET(MatmulPreference, self->lt.preference, settings[i][0], uint32_t, settings[i][1]));
    return SET(MatmulPreference, self->lt.preference, FUS_CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
               uint64_t, FUS_MOST_LIBRARY_BYTES);
}

static fus_status set_bias(const fus_library_call *self, const void *bias, fus_error *error)
{
    return SET(MatmulDesc, self->lt.operation, FUS_CUBLASLT_MATMUL_DESC_BIAS_POINTER, const void *,
               bias);
}

static fus_status describe(fus_library_call *self, fus_error *error)
{
    static const unsigned transposes[] = {FUS_CUBLASLT_MATMUL_DESC_TRANSA,
                                          FUS_CUBLASLT_MATMUL_DESC_TRANSB};
    const fus_cuda_call *call = self->call;
    const fus_cuda_matmul *m = &call->matmul;
    const unsigned arithmetic = call->dtype == FUS_F64 ? FUS_CUBLAS_COMPUTE_64F
                                : call->allows_tf32    ? FUS_CUBLAS_COMPUTE_32F_FAST_TF32
                                                       : FUS_CUBLAS_COMPUTE_32F;
    FUS_TRY(
        CALL(cublasLtMatmulDescCreate, &self->lt.operation, arithmetic, data_type(call->dtype)));
    for (int f = 0; f < 2; f++) {
        FUS_TRY(describe_matrix(&m->factors[f], call->operand_dtype, m->batches,
                                &self->lt.factors[f], error));
        FUS_TRY(SET(MatmulDesc, self->lt.operation, transposes[f], int32_t,
                    m->factors[f].is_transposed ? FUS_CUBLAS_OP_T : FUS_CUBLAS_OP_N));
    }
    FUS_TRY(describe_matrix(&m->result, call->dtype, m->batches, &self->lt.result, error));
    if (m->has_bias) {
        FUS_TRY(SET(MatmulDesc, self->lt.operation, FUS_CUBLASLT_MATMUL_DESC_EPILOGUE, uint32_t,
                    FUS_CUBLASLT_EPILOGUE_BIAS));
        /* The heuristic reads the alignment off this. */
        FUS_TRY(set_bias(self, fus_cu_pointer(FUS_CUDA_ALIGNMENT), error));
    }
    return describe_preference(self, error);
}

/* Zeros that stand in for a bias follow the library's own memory. */
static size_t zeros_offset(const fus_library_call *self)
{
    return (size_t)fus_round_up((int64_t)self->lt.choice.workspace_bytes, FUS_LIBRARY_ALIGNMENT);
}

static size_t bias_bytes(const fus_library_call *self)
{
    return self->call->matmul.has_bias ? (size_t)self->call->matmul.result.rows * sizeof(float) : 0;
}

static fus_status choose(fus_library_call *self, fus_device *device, fus_error *error)
{
    if (!device->cublaslt)
        FUS_TRY(CALL(cublasLtCreate, &device->cublaslt));
    int count = 0;
    const unsigned result = fus_cublaslt.cublasLtMatmulAlgoGetHeuristic(
        device->cublaslt, self->lt.operation, self->lt.factors[0], self->lt.factors[1],
        self->lt.result, self->lt.result, self->lt.preference, 1, &self->lt.choice, &count);
    if (result != 0 || count == 0 || self->lt.choice.status != 0)
        return fus_fail(error, FUS_UNSUPPORTED, "cuBLASLt has no algorithm for a product");
    self->scratch_bytes = zeros_offset(self) + bias_bytes(self);
    return FUS_OK;
}

static fus_status launch(const fus_library_call *self, fus_device *device,
                         const fus_call_addresses *at, fus_error *error)
{
    static const float singles[] = {1, 0};
    static const double doubles[] = {1, 0};
    const bool is_double = self->call->dtype == FUS_F64;
    if (self->call->matmul.has_bias) {
        void *bias = at->operands[2] ? at->operands[2] : (char *)at->scratch + zeros_offset(self);
        if (!at->operands[2])
            FUS_TRY(FUS_DRIVER(error, cuMemsetD8Async, fus_cu_address_of(bias), 0, bias_bytes(self),
                               at->stream));
        FUS_TRY(set_bias(self, bias, error));
    }
    return CALL(cublasLtMatmul, device->cublaslt, self->lt.operation,
                is_double ? (const void *)&doubles[0] : &singles[0], at->operands[0],
                self->lt.factors[0], at->operands[1], self->lt.factors[1],
                is_double ? (const void *)&doubles[1] : &singles[1], at->result, self->lt.result,
                at->result, self->lt.result, &self->lt.choice.algorithm, at->scratch,
                self->lt.choice.workspace_bytes, at->stream);
}

static void release(fus_library_call *self)
{
    const fus_lt_layout layouts[] = {self->lt.factors[0], self->lt.factors[1], self->lt.result};
    for (size_t i = 0; i < 3; i++)
        if (layouts[i])
            fus_cublaslt.cublasLtMatrixLayoutDestroy(layouts[i]);
    if (self->lt.operation)
        fus_cublaslt.cublasLtMatmulDescDestroy(self->lt.operation);
    if (self->lt.preference)
        fus_cublaslt.cublasLtMatmulPreferenceDestroy(self->lt.preference);
}

const fus_library fus_matmul_library = {describe, choose, launch, release};
