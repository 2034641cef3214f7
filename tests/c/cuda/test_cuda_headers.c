/* Holds target/cuda/runtime/vendor.h to the toolkit's own headers and libraries. */
#include "base/integer.h"
#include "target/cuda/runtime/libraries.h"
#include "trial.h"

#include <cublasLt.h>
#include <cuda.h>
#include <cudnn.h>
#include <dlfcn.h>
#include <nvrtc.h>
#include <string.h>

#define SAME_CONSTANT(name, value) _Static_assert((name) == (value), #name);
FUS_VENDOR_CONSTANTS(SAME_CONSTANT)
_Static_assert(CUDA_SUCCESS == 0 && NVRTC_SUCCESS == 0, "success");
_Static_assert(CUBLAS_STATUS_SUCCESS == 0 && CUDNN_STATUS_SUCCESS == 0, "success");

#define SAME_SIZE(ours, theirs) \
    _Static_assert(sizeof(ours) == sizeof(theirs) && _Alignof(ours) == _Alignof(theirs), #ours)
#define SAME_FIELD(ours, our_field, theirs, their_field)                               \
    _Static_assert(offsetof(ours, our_field) == offsetof(theirs, their_field) &&       \
                       sizeof((ours){0}.our_field) == sizeof((theirs){0}.their_field), \
                   #our_field)
SAME_SIZE(fus_cu_pool_properties, CUmemPoolProps);
SAME_FIELD(fus_cu_pool_properties, allocation_type, CUmemPoolProps, allocType);
SAME_FIELD(fus_cu_pool_properties, handle_types, CUmemPoolProps, handleTypes);
SAME_FIELD(fus_cu_pool_properties, location_type, CUmemPoolProps, location.type);
SAME_FIELD(fus_cu_pool_properties, device, CUmemPoolProps, location.id);
SAME_SIZE(fus_cu_launch_attribute, CUlaunchAttribute);
SAME_FIELD(fus_cu_launch_attribute, value, CUlaunchAttribute, value);
SAME_SIZE(fus_cu_launch, CUlaunchConfig);
SAME_FIELD(fus_cu_launch, threads[0], CUlaunchConfig, blockDimX);
SAME_FIELD(fus_cu_launch, attribute_count, CUlaunchConfig, numAttrs);
SAME_SIZE(fus_cu_kernel_node, CUDA_KERNEL_NODE_PARAMS);
SAME_FIELD(fus_cu_kernel_node, threads[0], CUDA_KERNEL_NODE_PARAMS, blockDimX);
SAME_FIELD(fus_cu_kernel_node, parameters, CUDA_KERNEL_NODE_PARAMS, kernelParams);
SAME_SIZE(fus_cu_edge, CUgraphEdgeData);
SAME_FIELD(fus_cu_edge, type, CUgraphEdgeData, type);
SAME_SIZE(fus_lt_algorithm, cublasLtMatmulAlgo_t);
SAME_SIZE(fus_lt_heuristic, cublasLtMatmulHeuristicResult_t);
SAME_FIELD(fus_lt_heuristic, workspace_bytes, cublasLtMatmulHeuristicResult_t, workspaceSize);
SAME_FIELD(fus_lt_heuristic, status, cublasLtMatmulHeuristicResult_t, state);

/* These have no tag for ours to share. With them swapped in, the types must be the very same. */
#define fus_cu_pool_properties CUmemPoolProps
#define fus_cu_launch CUlaunchConfig
#define fus_cu_kernel_node CUDA_KERNEL_NODE_PARAMS
#define fus_cu_edge CUgraphEdgeData
#define fus_lt_algorithm cublasLtMatmulAlgo_t
#define fus_lt_heuristic cublasLtMatmulHeuristicResult_t
#define fus_lt_operation cublasLtMatmulDesc_t
#define fus_lt_layout cublasLtMatrixLayout_t
#define fus_lt_preference cublasLtMatmulPreference_t
#define SAME_TYPE(result, name, suffix, ...) \
    _Static_assert(__builtin_types_compatible_p(__typeof__(name), result(__VA_ARGS__)), #name);
FUS_DRIVER_FUNCTIONS(SAME_TYPE)
FUS_NVRTC_FUNCTIONS(SAME_TYPE)
FUS_CUBLASLT_FUNCTIONS(SAME_TYPE)
FUS_CUDNN_FUNCTIONS(SAME_TYPE)

/* A header gives a function's version by defining its name as the symbol. */
#define TEXT_OF(symbol) #symbol
#define AS_NAMES(result, name, suffix, ...) {#name suffix, TEXT_OF(name)},

static void symbols_have_the_versions_of_the_headers(void **state)
{
    (void)state;
    static const char *const names[][2] = {FUS_DRIVER_FUNCTIONS(AS_NAMES) FUS_NVRTC_FUNCTIONS(
        AS_NAMES) FUS_CUBLASLT_FUNCTIONS(AS_NAMES) FUS_CUDNN_FUNCTIONS(AS_NAMES)};
    for (int i = 0; i < FUS_COUNT(names); i++)
        assert_string_equal(names[i][0], names[i][1]);
}

static void the_toolkits_stub_of_the_driver_has_every_symbol(void **state)
{
    (void)state;
    static const char *const names[][2] = {FUS_DRIVER_FUNCTIONS(AS_NAMES)};
    void *stub = dlopen(TOOLKIT "/lib64/stubs/libcuda.so", RTLD_NOW | RTLD_LOCAL);
    if (!stub)
        skip();
    for (int i = 0; i < FUS_COUNT(names); i++)
        if (!dlsym(stub, names[i][0]))
            fail_msg("it lacks %s", names[i][0]);
    dlclose(stub);
}

/* Descriptors need no device, and the libraries check each attribute's size and range. */
static void the_real_libraries_take_our_descriptors(void **state)
{
    (void)state;
    fus_error error;
    if (fus_load_cublaslt(&error) != FUS_OK || fus_load_cudnn(&error) != FUS_OK) {
        assert_non_null(strstr(error.message, "finds no")); /* As opposed to lacking a symbol. */
        skip();
    }
    int counts[FUS_CUDA_LIBRARIES] = {0};
    for (trial run = {.chosen = cuda_cases}; run.chosen->name; run.chosen++) {
        start_trial(&run, 0);
        const fus_cuda_program *program = fus_cuda_program_of(run.plan->executable);
        for (uint32_t k = 0; k < program->launches.count; k++) {
            fus_library_call call = {.call = program->launches.items[k].call};
            if (!call.call)
                continue;
            expect_ok(fus_library_for(call.call)->describe(&call, &error), &error);
            fus_library_for(call.call)->release(&call);
            counts[call.call->library]++;
        }
        end_trial(&run);
    }
    assert_true(counts[FUS_CUBLASLT] > 0 && counts[FUS_CUDNN] > 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(symbols_have_the_versions_of_the_headers),
        cmocka_unit_test(the_toolkits_stub_of_the_driver_has_every_symbol),
        cmocka_unit_test(the_real_libraries_take_our_descriptors),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
