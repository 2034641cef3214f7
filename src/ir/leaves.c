/* Nodes without operands. */
#include "base/integer.h"
#include "ir/intern.h"

#include <inttypes.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "a scalar is the low bytes of its bits");

/* Weights up to this many bytes are known by their content, so that equal ones are one node. */
enum { LARGEST_SHARED_WEIGHT = 512 };

static bool is_dense(const fus_shape *shape, const int64_t *strides)
{
    int64_t dense[FUS_MAX_RANK];
    fus_dense_strides(shape, dense);
    for (int a = 0; strides && a < shape->rank; a++)
        if (shape->dims[a] > 1 && strides[a] != dense[a])
            return false;
    return true;
}

/* A view of the flat input that runs from the tensor's lowest element to its highest. */
static fus_ref strided_input(fus_graph *graph, fus_node input, const int64_t *strides)
{
    const fus_shape shape = input.shape;
    fus_view view = {0};
    int64_t low = 0, high = 0;
    for (int a = 0; a < shape.rank; a++) {
        int64_t reach;
        if (__builtin_mul_overflow(fus_estimate(strides[a]), fus_estimate(shape.dims[a]) - 1,
                                   &reach) ||
            reach < -FUS_MAX_ELEMENTS || reach > FUS_MAX_ELEMENTS)
            return fus_reject(graph, FUS_INVALID,
                              "stride %" PRId64 " of axis %d spans more than %" PRId64 " elements",
                              strides[a], a, FUS_MAX_ELEMENTS);
        int64_t *end = reach < 0 ? &low : &high;
        *end = fus_plus(*end, fus_reach(shape.dims[a], strides[a]));
        view.moves[a].step = strides[a];
    }
    input.shape = view.source = (fus_shape){1, {fus_plus(fus_minus(high, low), 1)}};
    input.offset = low;
    view.origin[0] = -low;
    return fus_view_of(graph, fus_add_node(graph, input), &shape, &view, FUS_NO_REF);
}

fus_ref fus_input(fus_graph *graph, uint32_t index, const fus_tensor *layout)
{
    fus_node input = {.op = FUS_OP_INPUT,
                      .dtype = layout->dtype,
                      .shape = {.rank = layout->rank},
                      .input = index};
    for (int a = 0; a < fus_min(layout->rank, FUS_MAX_RANK); a++)
        input.shape.dims[a] = layout->shape[a];
    if (!fus_check_shape(graph, &input.shape))
        return FUS_NO_REF;
    if (fus_elements(&input.shape) == 0 || is_dense(&input.shape, layout->strides))
        return fus_add_node(graph, input);
    return strided_input(graph, input, layout->strides);
}

fus_ref fus_const(fus_graph *graph, fus_dtype dtype, const fus_shape *shape, const void *data)
{
    if (!fus_check_shape(graph, shape))
        return FUS_NO_REF;
    fus_node node = {.op = FUS_OP_CONST, .dtype = dtype, .shape = *shape, .data = data};
    size_t size = (size_t)fus_node_bytes(&node);
    node.hash = fus_hash_bytes(data, size);
    fus_ref ref = fus_add_node(graph, node);
    if (size > 0 && ref.index && fus_at(graph, ref)->data == data)
        graph->nodes.items[ref.index].data = fus_copy(graph->arena, data, size, 1);
    return ref;
}

fus_ref fus_weight(fus_graph *graph, fus_dtype dtype, const fus_shape *shape, const void *data)
{
    fus_node node = {
        .op = FUS_OP_CONST, .dtype = dtype, .shape = *shape, .data = data, .is_weight = true};
    if (!fus_check_shape(graph, shape))
        return FUS_NO_REF;
    size_t size = (size_t)fus_node_bytes(&node);
    node.hash = size <= LARGEST_SHARED_WEIGHT
                    ? fus_hash_extend(fus_hash_text("weight"), data, size)
                    : fus_hash_extend(fus_hash_text("address"), &data, sizeof data);
    return fus_add_node(graph, node);
}

fus_ref fus_scalar_bits(fus_graph *graph, fus_dtype dtype, uint64_t bits)
{
    return fus_const(graph, dtype, &(fus_shape){0}, &bits);
}

fus_ref fus_float(fus_graph *graph, fus_dtype dtype, double value)
{
    /* Starting from an f32 that is exact keeps the cast short. */
    float single = (float)value;
    if (dtype == FUS_F32 || (dtype != FUS_F64 && single == value))
        return fus_cast(graph, fus_const(graph, FUS_F32, &(fus_shape){0}, &single), dtype);
    return fus_cast(graph, fus_const(graph, FUS_F64, &(fus_shape){0}, &value), dtype);
}

/* A kernel can tell any position that it is at, so an open size needs no primitive of its own. */
static fus_ref open_scalar(fus_graph *graph, int64_t size)
{
    if (size < 0)
        return fus_unary(graph, FUS_OP_NEG, open_scalar(graph, -size));
    const fus_view last = {.source = {1, {fus_plus(size, 1)}}, .origin = {size}};
    return fus_view_of(graph, fus_iota(graph, last.source.dims[0]), &(fus_shape){0}, &last,
                       FUS_NO_REF);
}

fus_ref fus_int(fus_graph *graph, fus_dtype dtype, int64_t value)
{
    const int64_t exact_in_f64 = INT64_C(1) << 53;
    if (fus_varies(value))
        return fus_cast(graph, open_scalar(graph, value), dtype);
    if (!fus_is(dtype, FUS_FLOAT))
        return fus_scalar_bits(graph, dtype, dtype == FUS_BOOL ? value != 0 : (uint64_t)value);
    if (value >= -exact_in_f64 && value <= exact_in_f64)
        return fus_float(graph, dtype, (double)value);
    return fus_cast(graph, fus_scalar_bits(graph, FUS_I64, (uint64_t)value), dtype);
}

fus_ref fus_iota(fus_graph *graph, int64_t count)
{
    return fus_add_node(graph,
                        (fus_node){.op = FUS_OP_IOTA, .dtype = FUS_I64, .shape = {1, {count}}});
}
