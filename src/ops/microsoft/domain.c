#include "ops/microsoft/domain.h"

void fus_refuse_use_of(fus_lowering *node, const char *name)
{
    if (fus_has_operand(node, fus_slot_named(node, name)))
        fus_reject(node->graph, FUS_UNSUPPORTED, "input %s is not supported", name);
    if (fus_int_attribute(node, name, 0))
        fus_reject(node->graph, FUS_UNSUPPORTED, "attribute \"%s\": only 0 is supported", name);
}

void fus_expect_together(fus_lowering *node, uint32_t first, uint32_t second)
{
    const fus_slot_rule *slots = node->call->row->inputs;
    if (fus_has_operand(node, first) != fus_has_operand(node, second))
        fus_reject(node->graph, FUS_INVALID, "found one of inputs %s and %s, expected both or none",
                   slots[first].name, slots[second].name);
}

fus_ref fus_add_bias(fus_lowering *node, fus_ref x, uint32_t slot)
{
    fus_graph *graph = node->graph;
    if (!fus_has_operand(node, slot))
        return x;
    const int rank = fus_rank_of(graph, x);
    fus_expect_shape(node, slot, &(fus_shape){1, {rank ? fus_extent_of(graph, x, rank - 1) : 1}});
    return fus_add(graph, x, fus_wide_operand(node, slot));
}

int fus_gemm_terms_axis(const fus_call *node, int rank)
{
    return fus_find_operator("", "Gemm", FUS_NEWEST_OPSET)->terms_axis(node, rank);
}
