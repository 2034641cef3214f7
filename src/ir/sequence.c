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
