#include "ops/microsoft/attend.h"

#include <inttypes.h>
#include <math.h>

fus_projections fus_split_projections(fus_lowering *node, fus_ref x, const int64_t widths[3],
                                      const char *key_heads)
{
    fus_graph *graph = node->graph;
    const int64_t found = fus_fixed(graph, fus_extent_of(graph, x, 2));
    if (found != widths[0] + widths[1] + widths[2])
        fus_reject(graph, FUS_INVALID,
                   "found %" PRId64 " features, expected %" PRId64 " of queries, %" PRId64
                   " of keys and %" PRId64 " of values",
                   found, widths[0], widths[1], widths[2]);
    fus_ref parts[3];
    for (int64_t i = 0, start = 0; i < 3; start += widths[i++])
        parts[i] = fus_split_heads(node, fus_slice(graph, x, 2, start, 1, widths[i]),
                                   i == 0 ? "num_heads" : key_heads);
    return (fus_projections){parts[0], parts[1], parts[2]};
}

double fus_scale_of_scores(fus_lowering *node, fus_ref query)
{
    const double scale = fus_float_attribute(node, "scale", 0);
    fus_graph *graph = node->graph;
    return scale != 0
               ? scale
               : 1 / sqrt((double)fus_fixed(graph, fus_extent_of(graph, query, FUS_FEATURE)));
}

fus_ref fus_attend(fus_lowering *node, fus_projections heads, fus_ref bias, fus_ref is_visible)
{
    enum { SCORES = 3, AS_MASKED = 2 };
    fus_graph *graph = node->graph;
    fus_ref mask = bias.index ? bias : is_visible;
    if (bias.index && is_visible.index)
        mask = fus_select(graph, is_visible, bias, fus_like(graph, bias, -INFINITY));
    fus_delegate *attention =
        fus_delegate_to(node, "Attention", FUS_OPERANDS(heads.query, heads.key, heads.value, mask));
    fus_pass_float(attention, "scale", fus_scale_of_scores(node, heads.query));
    fus_pass_int(attention, "qk_matmul_output_mode", AS_MASKED);
    for (uint32_t slot = 1; slot <= SCORES; slot++)
        fus_pass_output(attention, slot == SCORES ? slot : FUS_ABSENT);
    return fus_join_heads(graph, fus_lower_delegate(attention));
}
