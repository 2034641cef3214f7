#include "ir/graph.h"

#include <inttypes.h>
#include <stdlib.h>

void fus_graph_init(fus_graph *graph, fus_arena *arena, fus_leases *leases, fus_error *error)
{
    *graph = (fus_graph){.arena = arena, .leases = leases, .error = error};
    error->status = FUS_OK;
    FUS_PUSH(arena, graph->nodes, (fus_node){.dtype = FUS_F32});
}

void fus_copy_graph(const fus_graph *graph, fus_graph *copy)
{
    copy->is_strict = graph->is_strict;
    copy->rewrites = graph->rewrites;
    copy->loop_count = graph->loop_count;
    copy->homes = graph->homes;
    copy->home_count = graph->home_count;
    for (uint32_t i = 1; i < graph->nodes.count; i++)
        FUS_PUSH(copy->arena, copy->nodes, graph->nodes.items[i]);
    for (uint32_t i = 0; i < graph->outputs.count; i++)
        FUS_PUSH(copy->arena, copy->outputs, graph->outputs.items[i]);
    for (uint32_t i = 0; i < graph->requirements.count; i++)
        FUS_PUSH(copy->arena, copy->requirements, graph->requirements.items[i]);
}

static int compare_refs(const void *a, const void *b)
{
    uint32_t first = ((const fus_ref *)a)->index, second = ((const fus_ref *)b)->index;
    return (first > second) - (first < second);
}

fus_graph *fus_extract_graph(const fus_graph *graph, fus_ref x)
{
    fus_arena *arena = graph->arena;
    fus_table places = {0}; /* By hash. Every node that is needed has an entry. */
    FUS_LIST(fus_ref) needed = {0};
    FUS_PUSH(arena, needed, x);
    for (uint32_t i = 0; i < needed.count; i++) {
        const fus_node *node = fus_at(graph, needed.items[i]);
        for (uint32_t a = 0; a < node->arg_count; a++) {
            fus_hash hash = fus_at(graph, node->args[a])->hash;
            if (fus_table_get(&places, hash) == FUS_ABSENT) {
                fus_table_set(arena, &places, hash, 0);
                FUS_PUSH(arena, needed, node->args[a]);
            }
        }
    }
    qsort(needed.items, needed.count, sizeof *needed.items, compare_refs);

    fus_graph *part = FUS_NEW(arena, fus_graph, 1);
    fus_graph_init(part, arena, graph->leases, FUS_NEW(arena, fus_error, 1));
    for (uint32_t i = 0; i < needed.count; i++) {
        fus_node node = *fus_at(graph, needed.items[i]);
        fus_ref *args = FUS_NEW(arena, fus_ref, node.arg_count);
        for (uint32_t a = 0; a < node.arg_count; a++)
            args[a].index = fus_table_get(&places, fus_at(graph, node.args[a])->hash);
        node.args = args;
        node.is_deferred = false;
        fus_table_set(arena, &places, node.hash, part->nodes.count);
        FUS_PUSH(arena, part->nodes, node);
    }
    FUS_PUSH(arena, part->outputs, (fus_ref){needed.count});
    return part;
}

bool fus_is_pinned(const fus_graph *graph, uint32_t input)
{
    for (uint32_t p = 0; p < graph->pinned_inputs.count; p++)
        if (graph->pinned_inputs.items[p] == input)
            return true;
    return false;
}

fus_status fus_fail_requirement(const fus_requirement *requirement, int64_t culprit,
                                fus_error *error)
{
    if (!requirement->culprit.index)
        return fus_fail(error, FUS_INVALID, "%s%s", requirement->before, requirement->after);
    return fus_fail(error, FUS_INVALID, "%s%" PRId64 "%s", requirement->before, culprit,
                    requirement->after);
}

const char *fus_origin_text(fus_arena *arena, const fus_origin *origin)
{
    if (!origin)
        return "the graph";
    if (origin->place)
        return fus_format(arena, "%s: %s", origin->place, origin->op);
    if (!origin->name || !*origin->name)
        return origin->op;
    return fus_format(arena, "node \"%s\" (%s)", origin->name, origin->op);
}

bool *fus_live_nodes(const fus_graph *graph, fus_arena *arena)
{
    bool *live = FUS_NEW(arena, bool, graph->nodes.count);
    for (uint32_t i = 0; i < graph->outputs.count; i++)
        live[graph->outputs.items[i].index] = true;
    for (uint32_t i = 0; i < graph->requirements.count; i++) {
        live[graph->requirements.items[i].failed.index] = true;
        live[graph->requirements.items[i].culprit.index] = true;
    }
    live[0] = false;
    for (uint32_t i = graph->nodes.count; i-- > 0;) {
        const fus_node *node = &graph->nodes.items[i];
        for (uint32_t a = 0; live[i] && a < node->arg_count; a++)
            live[node->args[a].index] = true;
    }
    return live;
}

double fus_output_bytes(const fus_graph *graph, const int64_t *sizes)
{
    double bytes = 0;
    for (uint32_t i = 0; i < graph->outputs.count; i++) {
        const fus_node *output = fus_at(graph, graph->outputs.items[i]);
        const fus_shape shape = fus_shape_in(sizes, &output->shape);
        bytes += (double)fus_elements(&shape) * (double)fus_dtype_size(output->dtype);
    }
    return bytes;
}
