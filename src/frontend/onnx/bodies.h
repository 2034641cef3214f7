/* The graphs that nodes stand for: a model's functions, the branches of If, and the bodies of
 * loops. */
#pragma once

#include "base/hash.h"
#include "base/status.h"
#include "onnx/schema.pb-c.h"

enum { FUS_DEEPEST_ONNX_NESTING = 64 };

typedef struct {
    const Fus__Onnx__Graph *graph; /* Of a branch; NULL if that is malformed. */
    double expansion;              /* The nodes that it stands for; 0 until known. */
} fus_onnx_body;

typedef struct {
    const Fus__Onnx__Model *model;
    fus_arena *arena;
    ProtobufCAllocator *allocator;
    fus_table functions, branches; /* Into `all`, where the functions come first. */
    FUS_LIST(fus_onnx_body) all;
    size_t parsed_nodes; /* Of the branches. */
} fus_onnx_bodies;

fus_onnx_bodies fus_index_onnx_bodies(const Fus__Onnx__Model *model, fus_arena *arena,
                                      ProtobufCAllocator *allocator);

/* "" for the default domain, under either of its names. */
const char *fus_plain_domain(const char *domain);
bool fus_is_if(const Fus__Onnx__Node *node);
bool fus_has_body(const Fus__Onnx__Node *node);
/* NULL if the node calls none of the model's functions. */
const Fus__Onnx__Function *fus_function_called(const fus_onnx_bodies *bodies,
                                               const Fus__Onnx__Node *node);
/* An attribute's graph, which is parsed only once. It is NULL if there is no well-formed one. */
fus_status fus_parse_branch(fus_onnx_bodies *bodies, const Fus__Onnx__Attribute *attribute,
                            const Fus__Onnx__Graph **graph, fus_error *error);

/* The nodes that these stand for, calls included, without building any: a few functions can
 * multiply into more than memory holds. Past the limit on nodes or nesting, it stops early. */
double fus_count_inlined(fus_onnx_bodies *bodies, Fus__Onnx__Node **nodes, size_t count, int depth);
