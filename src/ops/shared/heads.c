#include "ops/shared/heads.h"

#include <inttypes.h>

fus_ref fus_split_heads(fus_lowering *node, fus_ref x, const char *attribute)
{
    fus_graph *graph = node->graph;
    const fus_shape shape = fus_shape_of(graph, x);
    if (fus_failed(graph) || shape.rank == FUS_HEADED_RANK)
        return x;
    int64_t heads = fus_int_attribute(node, attribute, 0);
    if (heads < 1 || fus_fixed(graph, shape.dims[2]) % heads != 0)
        return fus_reject(graph, FUS_INVALID,
                          "attribute \"%s\": found %" PRId64 ", expected a divisor of %" PRId64,
                          attribute, heads, shape.dims[2]);
    return fus_swap_axes(graph, fus_split_axis(graph, x, 2, heads), FUS_HEAD, FUS_TOKEN);
}

fus_ref fus_join_heads(fus_graph *graph, fus_ref x)
{
    if (fus_failed(graph))
        return FUS_NO_REF;
    x = fus_swap_axes(graph, x, FUS_HEAD, FUS_TOKEN);
    return fus_join_axes(graph, x, FUS_TOKEN, FUS_HEADED_RANK);
}

bool fus_expect_heads_to_match(fus_graph *graph, fus_projections heads)
{
    fus_shape q = fus_shape_of(graph, heads.query), k = fus_shape_of(graph, heads.key);
    fus_shape v = fus_shape_of(graph, heads.value);
    fus_fixed(graph, q.dims[FUS_HEAD]);
    fus_fixed(graph, k.dims[FUS_HEAD]);
    fus_fixed(graph, q.dims[FUS_FEATURE]);
    if (q.dims[FUS_BATCH] != k.dims[FUS_BATCH] || q.dims[FUS_FEATURE] != k.dims[FUS_FEATURE] ||
        k.dims[FUS_HEAD] == 0 || q.dims[FUS_HEAD] % k.dims[FUS_HEAD] != 0 ||
        k.dims[FUS_BATCH] != v.dims[FUS_BATCH] || k.dims[FUS_HEAD] != v.dims[FUS_HEAD] ||
        k.dims[FUS_TOKEN] != v.dims[FUS_TOKEN])
        fus_reject(graph, FUS_INVALID,
                   "found queries %s, keys %s and values %s, expected [b, g * h, m, d], "
                   "[b, h, n, d] and [b, h, n, e]",
                   fus_shape_text(graph->arena, &q), fus_shape_text(graph->arena, &k),
                   fus_shape_text(graph->arena, &v));
    return !fus_failed(graph);
}
