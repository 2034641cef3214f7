/* What a graph is run for: its outputs and its requirements. */
#include "base/integer.h"
#include "ir/intern.h"

void fus_output(fus_graph *graph, fus_ref x)
{
    if (!x.index)
        fus_reject(graph, FUS_INTERNAL, "an output has no value");
    if (!fus_failed(graph))
        FUS_PUSH(graph->arena, graph->outputs, x);
}

fus_ref fus_reduce_distinct(fus_graph *graph, fus_op combiner, fus_ref x)
{
    const fus_node *node = fus_at(graph, x);
    fus_shape shape = node->shape;
    for (int a = 0; node->op == FUS_OP_VIEW && a < shape.rank; a++)
        if (node->view->moves[a].step == 0)
            shape.dims[a] = 1;
    x = fus_reduce(graph, combiner, fus_stretch(graph, x, &shape), fus_bit(shape.rank) - 1);
    return fus_reshape(graph, x, &(fus_shape){0});
}

void fus_require(fus_graph *graph, fus_ref holds, fus_ref values, const char *before,
                 const char *after)
{
    if (!fus_check_dtype(graph, "require", holds, FUS_BOOL) ||
        fus_elements(&fus_at(graph, holds)->shape) == 0)
        return;
    fus_requirement requirement = {.before = before, .after = after ? after : ""};
    if (graph->origin)
        requirement.before = fus_format(graph->arena, "%s: %s",
                                        fus_origin_text(graph->arena, graph->origin), before);
    requirement.failed = fus_reduce_distinct(graph, FUS_OP_OR, fus_unary(graph, FUS_OP_NOT, holds));
    if (values.index) {
        fus_check_kind(graph, "require", fus_at(graph, values)->dtype, FUS_INTEGER);
        fus_ref lowest = fus_int(graph, FUS_I64, INT64_MIN);
        fus_ref culprits =
            fus_ternary(graph, FUS_OP_SELECT, holds, lowest, fus_cast(graph, values, FUS_I64));
        requirement.culprit = fus_reduce_distinct(graph, FUS_OP_MAX, culprits);
    }
    if (!fus_failed(graph))
        FUS_PUSH(graph->arena, graph->requirements, requirement);
}
