#include "target/cuda/calls.h"

#include "ir/build.h"
#include "target/cuda/schedule.h"
#include "target/cuda/trace.h"

#include <inttypes.h>
#include <string.h>

enum {
    /* A smaller product gains more by fusing with its neighbours than a library would give it. */
    FEWEST_IN_WINDOWS = 1 << 20,
    FEWEST_IN_F64 = 1 << 24,
    FEWEST_IN_F32 = 1 << 28,
    FEWEST_ON_TENSOR_CORES = 1 << 29,
    THICKEST_SLIVER = 8, /* A product with so few rows is bound by memory, whatever its size. */
    MOST_COPIED_BYTES = 256 << 20, /* Of a view that is stored only for a library's sake. */
    MOST_BATCHES = 65535,
};

typedef struct {
    fus_graph *graph;
    const fus_cuda_options *options;
    const fus_cuda_call **calls;
    uint32_t *user_counts; /* By node. An output counts as a user. */
    fus_ref *first_users;
} placer;

static void find_users(placer *p, const bool *is_live)
{
    const fus_graph *graph = p->graph;
    for (uint32_t n = graph->nodes.count; n-- > 1;) {
        const fus_node *node = &graph->nodes.items[n];
        for (uint32_t a = 0; is_live[n] && a < node->arg_count; a++) {
            p->user_counts[node->args[a].index]++;
            p->first_users[node->args[a].index].index = n;
        }
    }
    for (uint32_t o = 0; o < graph->outputs.count; o++)
        p->user_counts[graph->outputs.items[o].index]++;
}

static bool may_use(const placer *p, fus_cuda_library library)
{
    return p->options->has_library && p->options->has_library(library);
}

static void replace(placer *p, fus_ref ref, const fus_cuda_call *call, const fus_ref *operands,
                    uint32_t count)
{
    fus_arena *arena = p->graph->arena;
    fus_node *node = &p->graph->nodes.items[ref.index];
    node->op = FUS_OP_CALL;
    node->args = fus_copy(arena, operands, count, sizeof *operands);
    node->arg_count = count;
    node->innermost = 0; /* The call's layouts are those of row-major nodes. */
    for (uint32_t i = 0; i < count; i++)
        p->graph->nodes.items[operands[i].index].innermost = 0;
    p->calls[ref.index] = fus_copy(arena, call, 1, sizeof *call);
}

static bool find_factors(const fus_graph *graph, const fus_node *contract, fus_dtype dtype,
                         fus_cuda_call *call, fus_ref operands[2])
{
    for (int f = 0; f < 2; f++) {
        fus_traced_matrix found;
        if (!fus_trace_matrix(graph, contract->args[1 - f], dtype, &found))
            return false;
        const fus_node *source = fus_at(graph, found.source);
        if (source->op == FUS_OP_VIEW && fus_below(MOST_COPIED_BYTES, fus_node_bytes(source)))
            return false;
        operands[f] = found.source;
        call->offsets[f] = found.offset;
        call->matmul.factors[f] = found.matrix;
    }
    call->operand_dtype = dtype;
    return true;
}

/* Whether a node adds the same row to each row of a contraction. If so, gives where that is. */
static bool find_bias(const fus_graph *graph, const fus_node *contract, const fus_node *sum,
                      fus_ref product, fus_traced_matrix *bias)
{
    if (sum->op != FUS_OP_ADD)
        return false;
    fus_trace trace =
        fus_start_trace(sum->args[sum->args[0].index == product.index], &contract->shape);
    while (fus_follow_trace(graph, &trace) && !trace.is_padded &&
           fus_at(graph, trace.source)->dtype == FUS_F32) {
        int64_t row_stride, column_stride;
        *bias = (fus_traced_matrix){
            trace.source,
            .offset = fus_times(fus_view_position(&trace.view).origin, sizeof(float))};
        if (fus_trace_stride(&trace, 1, &row_stride) && row_stride == 0 &&
            fus_trace_stride(&trace, 2, &column_stride) && column_stride == 1)
            return fus_divides(FUS_CUDA_ALIGNMENT, bias->offset);
    }
    return false;
}

/* A bias is the one epilogue that is exact: the library's ReLU promises nothing of NaN, and its
 * GELU is an approximation. Where the bare product is wanted too, the library adds zeros instead,
 * so that it runs the same algorithm either way. */
static bool place_with_bias(placer *p, fus_ref ref, fus_cuda_call *call, fus_ref operands[3])
{
    const fus_graph *graph = p->graph;
    const fus_node *contract = fus_at(graph, ref);
    fus_ref product = ref, sum = p->first_users[ref.index];
    const fus_node *next = fus_at(graph, sum);
    if (fus_is_reshape(next)) {
        product = sum;
        sum = p->first_users[product.index];
    }
    fus_traced_matrix bias;
    call->matmul.has_bias = call->operand_dtype == FUS_F32 && call->matmul.batches == 1 &&
                            find_bias(graph, contract, fus_at(graph, sum), product, &bias);
    if (!call->matmul.has_bias || p->user_counts[ref.index] > 1 ||
        p->user_counts[product.index] > 1)
        return false;
    operands[2] = bias.source;
    call->offsets[2] = bias.offset;
    const fus_origin *origin = contract->origin;
    replace(p, sum, call, operands, 3);
    p->graph->nodes.items[sum.index].origin = origin;
    return true;
}

static bool is_large(const placer *p, const fus_node *contract, int64_t fewest_multiply_adds)
{
    const int64_t results = fus_elements(&contract->shape);
    const int64_t depth = fus_at(p->graph, contract->args[0])->shape.dims[2];
    return (double)fus_estimate(results) * (double)fus_estimate(depth) > 0x1p52 ||
           !fus_below(fus_times(results, depth),
                      p->options->prefers_libraries ? FEWEST_IN_WINDOWS : fewest_multiply_adds);
}

/* Tensor cores do not round each sum, so `strict` has narrow operands widened first. */
static fus_op narrow_term(const placer *p, const fus_node *contract)
{
    const fus_dtype dtype = fus_trace_dtype(p->graph, contract->args[0]);
    if (p->options->strict || dtype != fus_trace_dtype(p->graph, contract->args[1]))
        return FUS_OP_NONE;
    return dtype == FUS_BF16 ? FUS_OP_MUL_BF16 : dtype == FUS_F16 ? FUS_OP_MUL_F16 : FUS_OP_NONE;
}

static void place_matmul(placer *p, fus_ref ref, fus_cuda_call call, bool has_windows)
{
    const fus_graph *graph = p->graph;
    fus_node *contract = &p->graph->nodes.items[ref.index];
    const int64_t *extents = contract->shape.dims;
    contract->combiner = narrow_term(p, contract);
    const fus_dot_row *narrow = fus_dot_info(contract->combiner);
    const int64_t fewest = has_windows                  ? FEWEST_IN_WINDOWS
                           : narrow                     ? FEWEST_ON_TENSOR_CORES
                           : contract->dtype == FUS_F32 ? FEWEST_IN_F32
                                                        : FEWEST_IN_F64;
    call.library = FUS_CUBLASLT;
    call.allows_tf32 &= !narrow;
    call.matmul =
        (fus_cuda_matmul){extents[0], .result = {extents[2], extents[1], extents[2],
                                                 fus_times(extents[1], extents[2]), false}};
    fus_ref operands[3];
    if (!fus_below(THICKEST_SLIVER, extents[1]) || !is_large(p, contract, fewest) ||
        fus_below(MOST_BATCHES, extents[0]) ||
        !find_factors(graph, contract, narrow ? narrow->left : contract->dtype, &call, operands) ||
        !may_use(p, FUS_CUBLASLT))
        return;
    if (!place_with_bias(p, ref, &call, operands))
        replace(p, ref, &call, operands, 2);
}

/* What cuDNN takes is found for one shape, so its plans serve no family. */
static void fix_inputs(fus_graph *graph)
{
    for (uint32_t n = 1; n < graph->nodes.count; n++)
        if (graph->nodes.items[n].op == FUS_OP_INPUT)
            fus_fix_shape(graph, (fus_ref){n});
    fus_reject(graph, FUS_UNSUPPORTED, "cuDNN needs sizes that are not open");
}

static void place_call(placer *p, fus_ref ref)
{
    const fus_node *contract = fus_at(p->graph, ref);
    const int64_t results = fus_elements(&contract->shape);
    const int64_t depth = fus_at(p->graph, contract->args[0])->shape.dims[2];
    const fus_cuda_call plain = {.operand_dtype = contract->dtype,
                                 .dtype = contract->dtype,
                                 .allows_tf32 = p->options->fast && contract->dtype == FUS_F32,
                                 .multiply_adds =
                                     (double)fus_estimate(results) * (double)fus_estimate(depth)};
    if (!fus_is(contract->dtype, FUS_FLOAT))
        return;
    const bool has_windows = fus_has_windows(p->graph, contract);
    const bool may_convolve =
        has_windows && is_large(p, contract, FEWEST_IN_WINDOWS) && may_use(p, FUS_CUDNN);
    fus_cuda_call call = plain;
    call.library = FUS_CUDNN;
    fus_ref operands[2];
    if (may_convolve && fus_is_tracing())
        fix_inputs(p->graph);
    else if (may_convolve && fus_trace_convolution(p->graph, contract, &call, operands))
        replace(p, ref, &call, operands, 2);
    else
        place_matmul(p, ref, plain, has_windows);
}

const fus_cuda_call *const *fus_place_cuda_calls(fus_graph *graph, const fus_cuda_options *options)
{
    const uint32_t count = graph->nodes.count;
    placer p = {graph, options, FUS_NEW(graph->arena, const fus_cuda_call *, count),
                FUS_NEW(graph->arena, uint32_t, count), FUS_NEW(graph->arena, fus_ref, count)};
    const bool *is_live = fus_live_nodes(graph, graph->arena);
    find_users(&p, is_live);
    for (uint32_t n = 1; n < count; n++)
        if (is_live[n] && graph->nodes.items[n].op == FUS_OP_CONTRACT)
            place_call(&p, (fus_ref){n});
    return p.calls;
}

void fus_cuda_call_in(const int64_t *sizes, const fus_cuda_call *open, fus_cuda_call *call)
{
    memcpy(call, open, sizeof *call); /* Padding too, so that equal calls hash alike. */
    if (call->library != FUS_CUBLASLT)
        return;
    fus_cuda_matmul *m = &call->matmul;
    fus_cuda_matrix *matrices[] = {&m->factors[0], &m->factors[1], &m->result};
    m->batches = fus_size_in(sizes, m->batches);
    for (int i = 0; i < FUS_COUNT(matrices); i++) {
        int64_t *fields[] = {&matrices[i]->rows, &matrices[i]->columns, &matrices[i]->column_stride,
                             &matrices[i]->batch_stride, &call->offsets[i]};
        for (int f = 0; f < FUS_COUNT(fields); f++)
            *fields[f] = fus_size_in(sizes, *fields[f]);
    }
}

const char *fus_describe_cuda_call(const fus_cuda_call *call, fus_arena *arena)
{
    const char *dtype = call->allows_tf32 ? "TF32" : fus_dtype_name(call->operand_dtype);
    if (call->library == FUS_CUDNN) {
        const int *filter = call->convolution.filter;
        return fus_format(arena, "cuDNN, %d filters of %d x %d x %d in %s", filter[0], filter[1],
                          filter[2], filter[3], dtype);
    }
    const fus_cuda_matmul *m = &call->matmul;
    return fus_format(arena,
                      "cuBLASLt, %" PRId64 " x %" PRId64 " x %" PRId64 " x %" PRId64 " in %s%s",
                      m->batches, m->result.columns, m->result.rows,
                      m->factors[0].is_transposed ? m->factors[0].rows : m->factors[0].columns,
                      dtype, m->has_bias ? ", with a bias" : "");
}
