/* Values that are no tensors. */
#include "ir/intern.h"

fus_ref fus_list(fus_graph *graph, fus_dtype dtype, fus_refs items)
{
    return fus_add_node(
        graph, (fus_node){FUS_OP_LIST, dtype, .args = items.items, .arg_count = items.count});
}

fus_ref fus_absent(fus_graph *graph, fus_dtype dtype)
{
    return fus_add_node(graph, (fus_node){FUS_OP_ABSENT, .dtype = dtype});
}

bool fus_expect_tensor(fus_graph *graph, fus_ref x, const char *what)
{
    if (!fus_is_tensor(graph, x))
        fus_reject(graph, FUS_INVALID, "%s: found %s, expected a tensor", what,
                   fus_at(graph, x)->op == FUS_OP_LIST ? "a sequence" : "an empty optional value");
    return !fus_failed(graph);
}
