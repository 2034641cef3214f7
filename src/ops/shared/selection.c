#include "ops/shared/selection.h"

#include "ops/shared/composite.h"

fus_ref fus_positions_where(fus_lowering *node, fus_ref mask)
{
    fus_graph *graph = node->graph;
    fus_ref ones = fus_cast(graph, mask, FUS_I64);
    const int64_t count = fus_ask_size(node, fus_sum(graph, ones, fus_bit(0)));
    if (fus_failed(graph))
        return FUS_NO_REF;
    fus_ref rank = fus_mul(graph, fus_scan(graph, FUS_OP_ADD, ones, 0), ones);
    fus_ref slots = fus_with_int(graph, rank, FUS_OP_SUB, 1); /* -1 is skipped. */
    return fus_scatter(graph, fus_filled(graph, FUS_I64, &(fus_shape){1, {count}}, 0), slots,
                       fus_iota(graph, fus_extent_of(graph, mask, 0)), 0, FUS_OP_NONE);
}
