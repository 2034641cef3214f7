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
