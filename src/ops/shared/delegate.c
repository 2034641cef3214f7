#include "ops/shared/delegate.h"

fus_delegate *fus_delegate_to(const fus_lowering *node, const char *op, const fus_ref *operands,
                              uint32_t count)
{
    fus_arena *arena = node->graph->arena;
    fus_delegate *delegate = FUS_NEW(arena, fus_delegate, 1);
    *delegate = (fus_delegate){node, *node, {.op = op, .domain = "", .opset = FUS_NEWEST_OPSET}};
    fus_call *call = &delegate->call;
    call->row = fus_find_operator("", op, FUS_NEWEST_OPSET);
    call->inputs = node->call->inputs;
    if (operands || count < call->inputs.count)
        call->inputs.count = count;
    if (operands)
        delegate->part.substitutes = fus_copy(arena, operands, count, sizeof *operands);
    delegate->part.call = call;
    for (uint32_t i = 0; i < node->call->attributes.count; i++)
        FUS_PUSH(arena, call->attributes, node->call->attributes.items[i]);
    fus_pass_output(delegate, 0);
    return delegate;
}

void fus_pass_attribute(fus_delegate *delegate, fus_attribute attribute)
{
    fus_call *call = &delegate->call;
    const fus_attribute *earlier = fus_find_attribute(call, attribute.name);
    if (earlier)
        call->attributes.items[earlier - call->attributes.items] = attribute;
    else
        FUS_PUSH(delegate->part.graph->arena, call->attributes, attribute);
}

void fus_pass_int(fus_delegate *delegate, const char *name, int64_t value)
{
    fus_pass_attribute(delegate, fus_ints_named(delegate->part.graph->arena, name, &value, 1));
}

void fus_pass_float(fus_delegate *delegate, const char *name, double value)
{
    const double *copy = fus_copy(delegate->part.graph->arena, &value, 1, sizeof value);
    fus_pass_attribute(delegate, (fus_attribute){name, FUS_HOLDS_FLOATS, 1, .floats = copy});
}

void fus_pass_output(fus_delegate *delegate, uint32_t slot)
{
    const fus_call *whole = delegate->whole->call;
    const fus_value_id id =
        slot < whole->outputs.count ? whole->outputs.items[slot] : (fus_value_id){0};
    FUS_PUSH(delegate->part.graph->arena, delegate->call.outputs, id);
}

fus_ref fus_lower_delegate(fus_delegate *delegate)
{
    fus_graph *graph = delegate->part.graph;
    return fus_failed(graph) ? FUS_NO_REF : delegate->call.row->lower(graph, &delegate->part);
}

fus_ref fus_lower_as(const fus_lowering *node, const char *op, const fus_ref *operands,
                     uint32_t count)
{
    return fus_lower_delegate(fus_delegate_to(node, op, operands, count));
}
