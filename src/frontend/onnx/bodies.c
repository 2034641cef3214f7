#include "frontend/onnx/bodies.h"

#include "frontend/onnx/census.h"
#include "program/operator.h"

#include <string.h>

const char *fus_plain_domain(const char *domain)
{
    return strcmp(domain, "ai.onnx") == 0 ? "" : domain;
}

bool fus_is_if(const Fus__Onnx__Node *node)
{
    return !*fus_plain_domain(node->domain) && strcmp(node->op, "If") == 0;
}

bool fus_has_body(const Fus__Onnx__Node *node)
{
    return !*fus_plain_domain(node->domain) &&
           fus_word_position("Loop Scan SequenceMap", node->op) >= 0;
}

static fus_hash function_key(const char *domain, const char *name, const char *overload)
{
    fus_hash key = fus_hash_extend(fus_hash_text(fus_plain_domain(domain)), name, strlen(name));
    return fus_hash_extend(key, overload, strlen(overload));
}

fus_onnx_bodies fus_index_onnx_bodies(const Fus__Onnx__Model *model, fus_arena *arena,
                                      ProtobufCAllocator *allocator)
{
    fus_onnx_bodies bodies = {model, arena, .allocator = allocator};
    for (uint32_t i = 0; i < model->n_functions; i++) {
        const Fus__Onnx__Function *function = model->functions[i];
        fus_table_set(arena, &bodies.functions,
                      function_key(function->domain, function->name, function->overload), i);
        FUS_PUSH(arena, bodies.all, (fus_onnx_body){0});
    }
    return bodies;
}

static uint32_t function_index(const fus_onnx_bodies *bodies, const Fus__Onnx__Node *node)
{
    return fus_table_get(&bodies->functions, function_key(node->domain, node->op, node->overload));
}

const Fus__Onnx__Function *fus_function_called(const fus_onnx_bodies *bodies,
                                               const Fus__Onnx__Node *node)
{
    const uint32_t index = function_index(bodies, node);
    return index == FUS_ABSENT ? NULL : bodies->model->functions[index];
}

static fus_status find_branch(fus_onnx_bodies *bodies, const Fus__Onnx__Attribute *attribute,
                              uint32_t *index, fus_error *error)
{
    const fus_hash key = fus_hash_bytes(&(uintptr_t){(uintptr_t)attribute}, sizeof(uintptr_t));
    *index = fus_table_get(&bodies->branches, key);
    if (*index != FUS_ABSENT)
        return FUS_OK;
    const ProtobufCBinaryData bytes = attribute->graph;
    FUS_TRY(fus_check_census(&(fus_census){0}, &fus__onnx__graph__descriptor, bytes.data, bytes.len,
                             error));
    const fus_onnx_body branch = {
        .graph = fus__onnx__graph__unpack(bodies->allocator, bytes.len, bytes.data)};
    bodies->parsed_nodes += branch.graph ? branch.graph->n_nodes : 0;
    *index = bodies->all.count;
    FUS_PUSH(bodies->arena, bodies->all, branch);
    fus_table_set(bodies->arena, &bodies->branches, key, *index);
    return FUS_OK;
}

fus_status fus_parse_branch(fus_onnx_bodies *bodies, const Fus__Onnx__Attribute *attribute,
                            const Fus__Onnx__Graph **graph, fus_error *error)
{
    *graph = NULL;
    if (!attribute || !attribute->has_graph)
        return FUS_OK;
    uint32_t index;
    FUS_TRY(find_branch(bodies, attribute, &index, error));
    *graph = bodies->all.items[index].graph;
    return FUS_OK;
}

static double count_body(fus_onnx_bodies *bodies, uint32_t index, Fus__Onnx__Node **nodes,
                         size_t count, int depth)
{
    if (bodies->all.items[index].expansion == 0) {
        bodies->all.items[index].expansion = 1; /* In case it calls itself. */
        const double expansion = fus_count_inlined(bodies, nodes, count, depth + 1);
        bodies->all.items[index].expansion = expansion;
    }
    return bodies->all.items[index].expansion;
}

/* A branch that cannot be parsed is left for the reader to refuse. */
static double count_branches(fus_onnx_bodies *bodies, const Fus__Onnx__Node *node, int depth)
{
    double total = 0;
    for (size_t a = 0; a < node->n_attributes && bodies->parsed_nodes <= FUS_MAX_PROGRAM_NODES;
         a++) {
        uint32_t index;
        if (!node->attributes[a]->has_graph ||
            find_branch(bodies, node->attributes[a], &index, NULL) != FUS_OK)
            continue;
        const Fus__Onnx__Graph *graph = bodies->all.items[index].graph;
        total += graph ? count_body(bodies, index, graph->nodes, graph->n_nodes, depth) : 0;
    }
    return total;
}

double fus_count_inlined(fus_onnx_bodies *bodies, Fus__Onnx__Node **nodes, size_t count, int depth)
{
    double total = (double)count;
    for (size_t i = 0; i < count && depth <= FUS_DEEPEST_ONNX_NESTING; i++) {
        const uint32_t index = function_index(bodies, nodes[i]);
        if (index != FUS_ABSENT) {
            const Fus__Onnx__Function *function = bodies->model->functions[index];
            total += count_body(bodies, index, function->nodes, function->n_nodes, depth);
        } else if (fus_is_if(nodes[i]) || fus_has_body(nodes[i])) {
            total += count_branches(bodies, nodes[i], depth);
        }
    }
    return total;
}
