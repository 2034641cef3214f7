#include "ir/reduce.h"

#include "base/integer.h"
#include "ir/intern.h"

bool fus_is_row_reduction(const fus_graph *graph, const fus_node *reduce)
{
    const fus_shape *shape = &fus_at(graph, reduce->args[0])->shape;
    int64_t length = 1;
    for (int a = fus_next_bit(reduce->axes, 0); a < shape->rank; a++) {
        if (!fus_has_bit(reduce->axes, a) && shape->dims[a] != 1)
            return false;
        length *= shape->dims[a];
    }
    return length >= FUS_SHORTEST_ROW && length <= FUS_LONGEST_ROW;
}

/* A narrow integer has its own extremes, which are not its carrier's narrowed. */
static fus_ref identity(fus_graph *graph, fus_op combiner, fus_dtype dtype)
{
    fus_dtype wide = fus_is(dtype, FUS_FLOAT) ? fus_carrier(dtype) : dtype;
    return fus_cast(graph, fus_scalar_bits(graph, wide, fus_identity_bits(combiner, wide)), dtype);
}

fus_ref fus_reduce(fus_graph *graph, fus_op combiner, fus_ref x, fus_axes axes)
{
    const fus_node source = *fus_at(graph, x);
    fus_node node = {.op = FUS_OP_REDUCE,
                     .dtype = fus_carrier(source.dtype),
                     .shape = source.shape,
                     .args = &x,
                     .arg_count = 1,
                     .combiner = fus_combiner_for(graph, combiner, source.dtype)};
    FUS_EACH_BIT (axis, axes) {
        if (!fus_check_axis(graph, "reduce", x, axis))
            return FUS_NO_REF;
        if (source.shape.dims[axis] != 1)
            node.axes |= fus_bit(axis);
        node.shape.dims[axis] = 1;
    }
    if (fus_failed(graph))
        return FUS_NO_REF;
    if (node.axes == 0)
        return x;
    if (fus_elements(&source.shape) == 0)
        return fus_broadcast(graph, identity(graph, node.combiner, source.dtype), &node.shape);
    x = fus_widen(graph, x);
    return fus_cast(graph, fus_add_node(graph, node), source.dtype);
}
