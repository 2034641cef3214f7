/* Primitives that work through a whole axis of their operands: scan, argsort and contract. */
#include "ir/intern.h"

fus_ref fus_scan(fus_graph *graph, fus_op combiner, fus_ref x, int axis)
{
    const fus_node source = *fus_at(graph, x);
    combiner = fus_combiner_for(graph, combiner, source.dtype);
    if (!fus_check_axis(graph, "scan", x, axis))
        return FUS_NO_REF;
    if (source.shape.dims[axis] == 1)
        return x;
    fus_ref wide = fus_widen(graph, x);
    fus_node node = {.op = FUS_OP_SCAN,
                     .dtype = fus_carrier(source.dtype),
                     .shape = source.shape,
                     .args = &wide,
                     .arg_count = 1,
                     .combiner = combiner,
                     .axis = axis};
    return fus_cast(graph, fus_add_node(graph, node), source.dtype);
}

fus_ref fus_argsort(fus_graph *graph, fus_ref x)
{
    const fus_node source = *fus_at(graph, x);
    if (source.shape.rank == 0)
        return fus_reject(graph, FUS_INVALID, "argsort: a scalar has no axis to sort");
    if (source.shape.dims[source.shape.rank - 1] == 1)
        return fus_broadcast(graph, fus_int(graph, FUS_I64, 0), &source.shape);
    fus_ref keys = source.dtype == FUS_BOOL ? fus_cast(graph, x, FUS_U32) : fus_widen(graph, x);
    return fus_add_node(graph, (fus_node){.op = FUS_OP_ARGSORT,
                                          .dtype = FUS_I64,
                                          .shape = source.shape,
                                          .args = &keys,
                                          .arg_count = 1});
}

fus_ref fus_contract(fus_graph *graph, fus_ref a, fus_ref b)
{
    const fus_shape left = fus_at(graph, a)->shape, right = fus_at(graph, b)->shape;
    if (left.rank != 3 || right.rank != 3 || left.dims[0] != right.dims[0] ||
        left.dims[2] != right.dims[1])
        return fus_reject(
            graph, FUS_INVALID, "cannot multiply %s by %s: expected [B, M, K] and [B, K, N]",
            fus_shape_text(graph->arena, &left), fus_shape_text(graph->arena, &right));
    fus_dtype dtype = fus_at(graph, a)->dtype;
    if (!fus_check_kind(graph, "contract", dtype, FUS_NUMBER) ||
        !fus_check_dtype(graph, "contract", b, dtype))
        return FUS_NO_REF;

    const fus_shape shape = {3, {left.dims[0], left.dims[1], right.dims[2]}};
    if (left.dims[2] == 0)
        return fus_broadcast(graph, fus_int(graph, fus_carrier(dtype), 0), &shape);
    fus_ref args[2];
    args[0] = fus_widen(graph, a);
    args[1] = fus_widen(graph, b);
    return fus_add_node(graph, (fus_node){.op = FUS_OP_CONTRACT,
                                          .dtype = fus_carrier(dtype),
                                          .shape = shape,
                                          .args = args,
                                          .arg_count = 2});
}
