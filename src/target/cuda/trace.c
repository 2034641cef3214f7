#include "target/cuda/trace.h"

#include <string.h>

fus_trace fus_start_trace(fus_ref node, const fus_shape *shape)
{
    fus_trace trace = {node, fus_identity_view(shape), .space = *shape};
    for (int a = 0; a < shape->rank; a++)
        trace.dims[a] = a;
    return trace;
}

static void cut_axis(fus_trace *trace, fus_cut cut)
{
    for (int a = trace->space.rank++; a > cut.axis; a--) {
        trace->space.dims[a] = trace->space.dims[a - 1];
        trace->view.moves[a] = trace->view.moves[a - 1];
        trace->dims[a] = trace->dims[a - 1];
    }
    trace->space.dims[cut.axis] = fus_over(trace->space.dims[cut.axis], cut.inner_extent);
    trace->space.dims[cut.axis + 1] = cut.inner_extent;
    trace->view.moves[cut.axis].step =
        fus_times(trace->view.moves[cut.axis].step, cut.inner_extent);
}

static bool is_zero(const fus_node *scalar)
{
    const uint64_t zero = 0;
    return scalar->op == FUS_OP_CONST &&
           memcmp(scalar->data, &zero, fus_dtype_size(scalar->dtype)) == 0;
}

static bool is_widening(const fus_graph *graph, const fus_node *node)
{
    return node->op == FUS_OP_CAST &&
           fus_carrier(fus_at(graph, node->args[0])->dtype) == node->dtype;
}

fus_dtype fus_trace_dtype(const fus_graph *graph, fus_ref x)
{
    const fus_node *node = fus_at(graph, x);
    while (is_widening(graph, node) ||
           (node->op == FUS_OP_VIEW &&
            (node->arg_count == 1 || is_zero(fus_at(graph, node->args[1])))))
        node = fus_at(graph, node->args[0]);
    return node->dtype;
}

bool fus_follow_trace(const fus_graph *graph, fus_trace *trace)
{
    const fus_node *node = fus_at(graph, trace->source);
    const bool widens = is_widening(graph, node);
    if (trace->is_padded || !(widens || node->op == FUS_OP_VIEW))
        return false;
    fus_trace next = *trace;
    next.source = node->args[0];
    if (!widens && !fus_view_is_reshape(node->view, &node->shape)) {
        next.is_padded = node->arg_count > 1;
        if (next.is_padded && !is_zero(fus_at(graph, node->args[1])))
            return false;
        for (fus_cut cut; !fus_reshape_view(&next.view, &next.space, &node->shape, &cut);) {
            if (cut.inner_extent == 0 || next.space.rank == FUS_MAX_RANK)
                return false;
            cut_axis(&next, cut);
        }
        next.view = fus_compose_views(&next.view, node->view);
    }
    *trace = next;
    return true;
}

bool fus_trace_stride(const fus_trace *trace, int dim, int64_t *stride)
{
    const fus_affine position = fus_view_position(&trace->view);
    int64_t inner = 1;
    *stride = 0;
    for (int a = trace->space.rank; a-- > 0;) {
        if (trace->dims[a] != dim || trace->space.dims[a] == 1)
            continue;
        if (inner == 1)
            *stride = position.strides[a];
        if (!fus_matches(position.strides[a], fus_times(*stride, inner)))
            return false;
        inner = fus_times(inner, trace->space.dims[a]);
    }
    return true;
}

static bool is_stored_as(fus_cuda_matrix *matrix, int64_t rows, int64_t row_stride, int64_t columns,
                         int64_t column_stride)
{
    matrix->rows = rows;
    matrix->columns = columns;
    matrix->column_stride = columns > 1 ? column_stride : rows;
    return (rows == 1 || row_stride == 1) && !fus_below(matrix->column_stride, rows) &&
           !fus_below(INT32_MAX, matrix->column_stride) && !fus_below(INT32_MAX, columns);
}

static bool as_matrix(const fus_trace *trace, const fus_shape *shape, fus_cuda_matrix *matrix)
{
    int64_t strides[3];
    for (int d = 0; d < 3; d++)
        if (trace->is_padded || !fus_trace_stride(trace, d, &strides[d]) || strides[d] < 0)
            return false;
    matrix->batch_stride = strides[0];
    const int64_t *extents = shape->dims;
    matrix->is_transposed = !is_stored_as(matrix, extents[2], strides[2], extents[1], strides[1]);
    return !matrix->is_transposed ||
           is_stored_as(matrix, extents[1], strides[1], extents[2], strides[2]);
}

bool fus_trace_matrix(const fus_graph *graph, fus_ref operand, fus_dtype dtype,
                      fus_traced_matrix *found)
{
    const fus_shape *shape = &fus_at(graph, operand)->shape;
    fus_trace trace = fus_start_trace(operand, shape);
    bool is_found = false;
    do {
        fus_cuda_matrix matrix;
        if (fus_at(graph, trace.source)->dtype == dtype && as_matrix(&trace, shape, &matrix)) {
            int64_t origin = fus_view_position(&trace.view).origin;
            *found = (fus_traced_matrix){trace.source,
                                         fus_times(origin, (int64_t)fus_dtype_size(dtype)), matrix};
            is_found = true;
        }
    } while (fus_follow_trace(graph, &trace));
    return is_found;
}
