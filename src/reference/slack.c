#include "reference/slack.h"

#include "reference/arithmetic.h"
#include "reference/bounds.h"

#include <math.h>

#define SLACK_AFTER_SUM 0x1p-12

double *fus_slack_of_nodes(const fus_graph *graph, fus_arena *arena)
{
    double *slack = FUS_NEW(arena, double, graph->nodes.count);
    for (uint32_t n = 1; n < graph->nodes.count; n++) {
        const fus_node *node = &graph->nodes.items[n];
        slack[n] = fus_is_inexact(node) && !fus_is_scalar_op(node->op) ? SLACK_AFTER_SUM : 0;
        for (uint32_t a = 0; a < node->arg_count; a++)
            slack[n] = fmax(slack[n], slack[node->args[a].index]);
        if (slack[n] > 0 && fus_is(node->dtype, FUS_FLOAT))
            slack[n] = fmax(slack[n], ldexp(2, -fus_format_of(node->dtype)->fraction_bits));
    }
    return slack;
}

void fus_forgive(const fus_node *node, double slack, void *fused, const void *unfused)
{
    const fus_array ours = {.node = node, .data = fused}, probes = {.node = node, .data = unfused};
    const int64_t count = fus_elements(&node->shape);
    double mean = 0;
    for (int64_t i = 0; i < count; i++) {
        double value = fus_decode_float(node->dtype, fus_get_element(&probes, i));
        mean += isfinite(value) ? fabs(value) / (double)count : 0;
    }
    for (int64_t i = 0; i < count; i++) {
        const uint64_t bits = fus_get_element(&probes, i);
        const double expected = fus_decode_float(node->dtype, bits);
        const double found = fus_decode_float(node->dtype, fus_get_element(&ours, i));
        if (isfinite(expected) && fabs(found - expected) <= slack * (fabs(expected) + mean))
            fus_set_element(fused, node->dtype, i, bits);
    }
}
