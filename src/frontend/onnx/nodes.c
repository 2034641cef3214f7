#include "frontend/onnx/nodes.h"

#include "frontend/onnx/bodies.h"

#include <string.h>

typedef Fus__Onnx__Graph onnx_graph;
typedef Fus__Onnx__Function onnx_function;
typedef Fus__Onnx__Node onnx_node;
typedef Fus__Onnx__Attribute onnx_attribute;

/* The numbers of AttributeProto.AttributeType. */
enum { FLOAT_KIND = 1, INT_KIND, STRING_KIND, TENSOR_KIND, GRAPH_KIND };
enum { FLOATS_KIND = GRAPH_KIND + 1, INTS_KIND, STRINGS_KIND };

typedef struct {
    fus_program *program;
    const fus_source *source;
    fus_onnx_bodies bodies;
    size_t nodes_read; /* Calls too, since functions may multiply them and add nothing. */
    fus_error *error;
} reader;

/* The model's graph, a branch, or one call of a function. */
typedef struct scope {
    struct scope *parent;          /* NULL for the model's graph. */
    const onnx_function *function; /* With `call`, only for a function. */
    const onnx_node *call;
    fus_table values;
    Fus__Onnx__Opset **opsets;
    fus_table domains; /* Positions among the opsets. */
    fus_value_id guard;
    int depth;
} scope;

/* Names */

static void import_opsets(const reader *in, scope *where, Fus__Onnx__Opset **opsets, size_t count)
{
    where->opsets = opsets;
    for (uint32_t i = 0; i < count; i++)
        fus_table_set(&in->program->arena, &where->domains,
                      fus_hash_text(fus_plain_domain(opsets[i]->domain)), i);
}

static fus_status find_opset(const reader *in, const scope *where, fus_call *node)
{
    for (; where; where = where->parent) {
        uint32_t position = fus_table_get(&where->domains, fus_hash_text(node->domain));
        if (position != FUS_ABSENT) {
            node->opset = where->opsets[position]->version;
            return FUS_OK;
        }
    }
    return fus_fail(in->error, FUS_INVALID, "the model imports no opset for domain \"%s\"",
                    *node->domain ? node->domain : "ai.onnx");
}

static fus_value_id bind_name(const reader *in, scope *where, const char *name, fus_value_id id)
{
    fus_table_set(&in->program->arena, &where->values, fus_hash_text(name), id.index);
    return id;
}

/* A branch sees the names around it. A function sees only its own. */
static fus_value_id value_named(const reader *in, scope *where, const char *name)
{
    for (; *name && where->parent; where = where->parent) {
        uint32_t index = fus_table_get(&where->values, fus_hash_text(name));
        if (index != FUS_ABSENT)
            return (fus_value_id){index};
        if (where->function)
            return bind_name(in, where, name, fus_new_value(in->program, name));
    }
    return fus_value_named(in->program, name);
}

/* Attributes */

static const onnx_attribute *find_attribute(onnx_attribute **list, size_t count, const char *name)
{
    for (size_t i = 0; i < count; i++)
        if (strcmp(list[i]->name, name) == 0)
            return list[i];
    return NULL;
}

/* Follows a reference to the attribute of a call, or else to its default. NULL if there is none. */
static const onnx_attribute *resolve(const scope *where, const onnx_attribute *attribute)
{
    if (!attribute || !*attribute->reference)
        return attribute;
    while (where && !where->function)
        where = where->parent;
    if (!where)
        return NULL;
    const char *name = attribute->reference;
    const onnx_attribute *given = resolve(
        where->parent, find_attribute(where->call->attributes, where->call->n_attributes, name));
    return given ? given
                 : find_attribute(where->function->defaults, where->function->n_defaults, name);
}

static fus_status read_literal(const reader *in, const Fus__Onnx__Tensor *tensor, const char *role,
                               const char *name, const fus_literal **result)
{
    fus_literal *literal = FUS_NEW(&in->program->arena, fus_literal, 1);
    *result = literal;
    fus_status status = fus_read_tensor(in->program, tensor, in->source->path, literal, in->error);
    if (status != FUS_OK)
        fus_locate(in->error, "%s \"%s\"", role, name);
    return status;
}

static const char *join_words(fus_arena *arena, char **words, size_t count)
{
    fus_writer text = {.arena = arena};
    for (size_t i = 0; i < count; i++)
        fus_write(&text, "%s%s", i ? " " : "", words[i]);
    return fus_text(&text);
}

static fus_status read_attribute(const reader *in, const char *name, const onnx_attribute *from,
                                 fus_call *node)
{
    fus_arena *arena = &in->program->arena;
    fus_attribute attribute = {.name = name, .kind = FUS_HOLDS_OTHER};
    if (from->kind == INT_KIND)
        attribute = fus_ints_named(arena, name, &from->integer, 1);
    else if (from->kind == INTS_KIND)
        attribute = fus_ints_named(arena, name, from->integers, from->n_integers);
    else if (from->kind == FLOAT_KIND)
        attribute = fus_floats_named(arena, name, &from->number, 1);
    else if (from->kind == FLOATS_KIND)
        attribute = fus_floats_named(arena, name, from->numbers, from->n_numbers);
    else if (from->kind == STRING_KIND)
        attribute = (fus_attribute){name, FUS_HOLDS_TEXT, .text = from->text};
    else if (from->kind == STRINGS_KIND)
        attribute = (fus_attribute){name, FUS_HOLDS_TEXT,
                                    .text = join_words(arena, from->texts, from->n_texts)};
    else if (from->kind == TENSOR_KIND && from->tensor) {
        attribute.kind = FUS_HOLDS_LITERAL;
        FUS_TRY(read_literal(in, from->tensor, "attribute", name, &attribute.literal));
    }
    FUS_PUSH(arena, node->attributes, attribute);
    return FUS_OK;
}

/* Nodes */

static fus_status read_nodes(reader *in, scope *where, onnx_node **nodes, size_t count);

static fus_status read_operator(const reader *in, scope *where, const onnx_node *from,
                                fus_call *node)
{
    fus_arena *arena = &in->program->arena;
    for (size_t i = 0; i < from->n_inputs; i++)
        FUS_PUSH(arena, node->inputs, value_named(in, where, from->inputs[i]));
    for (size_t i = 0; i < from->n_outputs; i++)
        FUS_PUSH(arena, node->outputs, value_named(in, where, from->outputs[i]));
    for (size_t i = 0; i < from->n_attributes; i++) {
        const onnx_attribute *attribute = resolve(where, from->attributes[i]);
        if (attribute)
            FUS_TRY(read_attribute(in, from->attributes[i]->name, attribute, node));
    }
    fus_add_call(in->program, node);
    return FUS_OK;
}

static fus_status read_call(reader *in, scope *where, const onnx_node *call,
                            const onnx_function *function)
{
    if (call->n_inputs > function->n_inputs || call->n_outputs > function->n_outputs)
        return fus_fail(in->error, FUS_INVALID,
                        "found %zu inputs and %zu outputs, but the function has %zu and %zu",
                        call->n_inputs, call->n_outputs, function->n_inputs, function->n_outputs);
    scope body = {where, function, call, .guard = where->guard, .depth = where->depth + 1};
    import_opsets(in, &body, function->opsets, function->n_opsets);
    for (size_t i = 0; i < function->n_inputs; i++)
        bind_name(in, &body, function->inputs[i],
                  value_named(in, where, i < call->n_inputs ? call->inputs[i] : ""));
    for (size_t i = 0; i < call->n_outputs; i++)
        if (*call->outputs[i])
            bind_name(in, &body, function->outputs[i], value_named(in, where, call->outputs[i]));
    return read_nodes(in, &body, function->nodes, function->n_nodes);
}

static fus_status read_graph(reader *in, scope *where, const onnx_graph *graph)
{
    if (graph->n_sparse_initializers > 0)
        fus_lacks(in->program, "sparse tensors");
    for (size_t i = 0; i < graph->n_initializers; i++) {
        const char *name = graph->initializers[i]->name;
        const fus_literal *literal;
        FUS_TRY(read_literal(in, graph->initializers[i], "initializer", name, &literal));
        FUS_TRY(fus_set_constant(in->program, value_named(in, where, name), literal, in->error));
    }
    return read_nodes(in, where, graph->nodes, graph->n_nodes);
}

/* Branches */

/* result = operands[0] ? operands[1] : operands[2], as a node like `head`. */
static void add_choice(const reader *in, const fus_call *head, fus_value_id result,
                       const fus_value_id operands[3])
{
    fus_call *node = fus_add_call(in->program, head);
    for (int i = 0; i < 3; i++)
        FUS_PUSH(&in->program->arena, node->inputs, operands[i]);
    FUS_PUSH(&in->program->arena, node->outputs, result);
}

static fus_value_id truth_value(const reader *in, bool truth)
{
    static const bool truths[] = {false, true};
    static const fus_literal literals[] = {{.dtype = FUS_BOOL, .data = &truths[0]},
                                           {.dtype = FUS_BOOL, .data = &truths[1]}};
    fus_value_id id = fus_new_value(in->program, truth ? "true" : "false");
    (void)fus_set_constant(in->program, id, &literals[truth], in->error); /* It is new. */
    return id;
}

/* Reads one branch of an If, and finds the values of its results. */
static fus_status read_branch(reader *in, scope *branch, const onnx_node *from, const char *name,
                              fus_value_id *results)
{
    const onnx_attribute *attribute = find_attribute(from->attributes, from->n_attributes, name);
    const onnx_graph *graph;
    FUS_TRY(fus_parse_branch(&in->bodies, attribute, &graph, in->error));
    if (!graph || graph->n_inputs > 0 || graph->n_outputs != from->n_outputs)
        return fus_fail(in->error, FUS_INVALID,
                        "attribute \"%s\": expected a graph with no inputs and %zu output%s", name,
                        from->n_outputs, from->n_outputs == 1 ? "" : "s");

    for (size_t i = 0; i < graph->n_initializers; i++) {
        const char *own = graph->initializers[i]->name;
        bind_name(in, branch, own, fus_new_value(in->program, own));
    }
    for (size_t n = 0; n < graph->n_nodes; n++)
        for (size_t i = 0; i < graph->nodes[n]->n_outputs; i++) {
            const char *own = graph->nodes[n]->outputs[i];
            bind_name(in, branch, own, fus_new_value(in->program, own));
        }
    for (size_t i = 0; i < graph->n_outputs; i++)
        results[i] = value_named(in, branch, graph->outputs[i]->name);
    return read_graph(in, branch, graph);
}

static fus_status read_if(reader *in, scope *where, const onnx_node *from, const fus_call *head)
{
    if (from->n_inputs != 1)
        return fus_fail(in->error, FUS_INVALID, "found %zu inputs, expected 1", from->n_inputs);
    static const char *const names[] = {"then_branch", "else_branch"};
    const fus_value_id condition = value_named(in, where, from->inputs[0]);
    fus_value_id *results[2];
    for (int side = 0; side < 2; side++) {
        scope branch = {where, .depth = where->depth + 1};
        branch.guard = fus_new_value(in->program, names[side]);
        fus_value_id if_true = truth_value(in, side == 0), if_false = truth_value(in, side != 0);
        add_choice(in, head, branch.guard, (fus_value_id[]){condition, if_true, if_false});
        results[side] = FUS_NEW(&in->program->arena, fus_value_id, from->n_outputs);
        FUS_TRY(read_branch(in, &branch, from, names[side], results[side]));
    }
    for (size_t i = 0; i < from->n_outputs; i++)
        if (*from->outputs[i])
            add_choice(in, head, value_named(in, where, from->outputs[i]),
                       (fus_value_id[]){condition, results[0][i], results[1][i]});
    return FUS_OK;
}

static fus_status read_node(reader *in, scope *where, const onnx_node *from, fus_call *node)
{
    if (!*node->op)
        return fus_fail(in->error, FUS_INVALID, "it names no operator");
    const onnx_function *function = fus_function_called(&in->bodies, from);
    if (function)
        return read_call(in, where, from, function);
    FUS_TRY(find_opset(in, where, node));
    if (fus_is_if(from))
        return read_if(in, where, from, node);
    return read_operator(in, where, from, node);
}

static fus_status read_nodes(reader *in, scope *where, onnx_node **nodes, size_t count)
{
    double foreseen =
        (double)in->nodes_read + fus_count_inlined(&in->bodies, nodes, count, where->depth);
    in->nodes_read += count;
    if (foreseen > FUS_MAX_PROGRAM_NODES)
        return fus_fail(in->error, FUS_UNSUPPORTED,
                        "functions and branches bring the model past the limit of %d nodes",
                        FUS_MAX_PROGRAM_NODES);
    if (where->depth > FUS_DEEPEST_ONNX_NESTING)
        return fus_fail(in->error, FUS_UNSUPPORTED,
                        "functions and branches nest deeper than the limit of %d",
                        FUS_DEEPEST_ONNX_NESTING);
    for (size_t i = 0; i < count; i++) {
        const onnx_node *from = nodes[i];
        fus_call node = {
            .op = from->op, .domain = fus_plain_domain(from->domain), .name = from->name};
        node.guard = where->guard;
        node.position = in->program->nodes.count;
        fus_status status = read_node(in, where, from, &node);
        if (status == FUS_OK)
            continue;
        /* A whole chain of places could crowd the cause out of the message. */
        if (where->depth < 2)
            fus_locate_call(in->error, &node);
        return status;
    }
    return FUS_OK;
}

fus_status fus_read_onnx_nodes(fus_program *program, const Fus__Onnx__Model *model,
                               const fus_source *source, ProtobufCAllocator *allocator,
                               fus_error *error)
{
    reader in = {program, source, fus_index_onnx_bodies(model, &program->arena, allocator),
                 .error = error};
    scope top = {0};
    import_opsets(&in, &top, model->opsets, model->n_opsets);
    return read_graph(&in, &top, model->graph);
}
