#include "frontend/onnx/nodes.h"

#include "frontend/onnx/bodies.h"
#include "program/operator.h"

#include <inttypes.h>
#include <string.h>

typedef Fus__Onnx__Graph onnx_graph;
typedef Fus__Onnx__Function onnx_function;
typedef Fus__Onnx__Node onnx_node;
typedef Fus__Onnx__Attribute onnx_attribute;

/* The numbers of AttributeProto.AttributeType. */
enum { FLOAT_KIND = 1, INT_KIND, STRING_KIND, TENSOR_KIND, GRAPH_KIND };
enum {
    FLOATS_KIND = GRAPH_KIND + 1,
    INTS_KIND,
    STRINGS_KIND,
    SPARSE_TENSOR_KIND = 11,
    TYPE_KIND = 13
};

typedef struct {
    fus_program *program;
    fus_onnx_bodies bodies;
    size_t nodes_read; /* Calls too, since functions may multiply them and add nothing. */
    fus_error *error;
} reader;

/* The model's graph, a branch, a body, or one call of a function. */
typedef struct scope {
    struct scope *parent;          /* NULL for the model's graph. */
    const onnx_function *function; /* With `call`, only for a function. */
    const onnx_node *call;
    fus_table values;
    Fus__Onnx__Opset **opsets;
    fus_table domains; /* Positions among the opsets. */
    fus_value_id guard;
    uint32_t block;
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

/* Follows a reference to the attribute of a call, or else to its default. NULL if there is none.
 * Moves *where to the scope in which the attribute was written, whose names a graph in it sees. */
static const onnx_attribute *resolve(scope **where, const onnx_attribute *attribute)
{
    if (!attribute || !*attribute->reference)
        return attribute;
    scope *body = *where;
    while (body && !body->function)
        body = body->parent;
    if (!body)
        return NULL;
    const char *name = attribute->reference;
    *where = body->parent;
    const onnx_attribute *given =
        resolve(where, find_attribute(body->call->attributes, body->call->n_attributes, name));
    if (given)
        return given;
    *where = body;
    return find_attribute(body->function->defaults, body->function->n_defaults, name);
}

static const char *join_words(fus_arena *arena, char **words, size_t count)
{
    fus_writer text = {.arena = arena};
    for (size_t i = 0; i < count; i++)
        fus_write(&text, "%s%s", i ? " " : "", words[i]);
    return fus_text(&text);
}

/* Of a tensor, or of the tensors of a sequence; else 0. */
static int64_t dtype_in(const Fus__Onnx__Type *type)
{
    const Fus__Onnx__TensorType *tensor =
        type->sequence && type->sequence->item ? type->sequence->item->tensor : type->tensor;
    return tensor ? tensor->dtype : 0;
}

static fus_attribute read_attribute(fus_arena *arena, const char *name, const onnx_attribute *from)
{
    if (from->kind == TYPE_KIND && from->type)
        return fus_ints_named(arena, name, &(int64_t){dtype_in(from->type)}, 1);
    if (from->kind == INT_KIND)
        return fus_ints_named(arena, name, &from->integer, 1);
    if (from->kind == INTS_KIND)
        return fus_ints_named(arena, name, from->integers, from->n_integers);
    if (from->kind == FLOAT_KIND)
        return fus_floats_named(arena, name, &from->number, 1);
    if (from->kind == FLOATS_KIND)
        return fus_floats_named(arena, name, from->numbers, from->n_numbers);
    if (from->kind == STRING_KIND)
        return (fus_attribute){name, FUS_HOLDS_TEXT, .text = from->text};
    if (from->kind == STRINGS_KIND)
        return (fus_attribute){name, FUS_HOLDS_TEXT,
                               .text = join_words(arena, from->texts, from->n_texts)};
    const Fus__Onnx__SparseTensor *sparse =
        from->kind == SPARSE_TENSOR_KIND ? from->sparse_tensor : NULL;
    const Fus__Onnx__Tensor *tensor = sparse                      ? sparse->values
                                      : from->kind == TENSOR_KIND ? from->tensor
                                                                  : NULL;
    if (tensor)
        return (fus_attribute){name, FUS_HOLDS_LITERAL,
                               .literal = fus_promise_tensor(arena, tensor, sparse)};
    return (fus_attribute){.name = name, .kind = FUS_HOLDS_OTHER};
}

static bool is_empty(const fus_attribute *attribute)
{
    if (attribute->kind == FUS_HOLDS_TEXT)
        return !*attribute->text;
    return (attribute->kind == FUS_HOLDS_INTS || attribute->kind == FUS_HOLDS_FLOATS) &&
           attribute->count == 0;
}

/* ONNX leaves names with two underscores in front to tools, for their own notes. And exporters
 * write an empty list or string for an optional attribute that they have no value for. */
static bool says_nothing(const fus_call *node, const fus_attribute *attribute)
{
    if (strncmp(attribute->name, "__", 2) == 0)
        return true;
    if (*node->domain || !is_empty(attribute))
        return false;
    const fus_operator *row = fus_find_operator(node->domain, node->op, node->opset);
    return row && fus_word_position(row->required, attribute->name) < 0 &&
           fus_word_position(row->may_be_empty, attribute->name) < 0;
}

/* Nodes */

static fus_status read_nodes(reader *in, scope *where, onnx_node **nodes, size_t count);

static void read_operator(const reader *in, scope *where, const onnx_node *from, fus_call *node)
{
    fus_arena *arena = &in->program->arena;
    for (size_t i = 0; i < from->n_inputs; i++)
        FUS_PUSH(arena, node->inputs, value_named(in, where, from->inputs[i]));
    for (size_t i = 0; i < from->n_outputs; i++)
        FUS_PUSH(arena, node->outputs, value_named(in, where, from->outputs[i]));
    for (size_t i = 0; i < from->n_attributes; i++) {
        const onnx_attribute *given = resolve(&(scope *){where}, from->attributes[i]);
        if (!given)
            continue;
        const fus_attribute attribute = read_attribute(arena, from->attributes[i]->name, given);
        if (!says_nothing(node, &attribute))
            FUS_PUSH(arena, node->attributes, attribute);
    }
}

/* Adds a node like `head` that has these operands and one result. */
static void add_node(const reader *in, const fus_call *head, fus_value_id result,
                     const fus_value_id *operands, int count)
{
    fus_call *node = fus_add_call(in->program, head);
    for (int i = 0; i < count; i++)
        FUS_PUSH(&in->program->arena, node->inputs, operands[i]);
    FUS_PUSH(&in->program->arena, node->outputs, result);
}

/* A result that is also an input of the function, or an earlier result, is a copy of that. */
static void bind_result(const reader *in, scope *body, const char *name, fus_value_id result)
{
    const uint32_t bound = fus_table_get(&body->values, fus_hash_text(name));
    const fus_call copy = {"Identity",          "", 1, body->call->name, .guard = body->guard,
                           .block = body->block};
    if (bound == FUS_ABSENT)
        bind_name(in, body, name, result);
    else
        add_node(in, &copy, result, &(fus_value_id){bound}, 1);
}

static fus_status read_call(reader *in, scope *where, const onnx_node *call,
                            const onnx_function *function)
{
    if (call->n_inputs > function->n_inputs || call->n_outputs > function->n_outputs)
        return fus_fail(in->error, FUS_INVALID,
                        "found %zu inputs and %zu outputs, but the function has %zu and %zu",
                        call->n_inputs, call->n_outputs, function->n_inputs, function->n_outputs);
    scope body = {where,
                  function,
                  call,
                  .guard = where->guard,
                  .block = where->block,
                  .depth = where->depth + 1};
    import_opsets(in, &body, function->opsets, function->n_opsets);
    for (size_t i = 0; i < function->n_inputs; i++)
        bind_name(in, &body, function->inputs[i],
                  value_named(in, where, i < call->n_inputs ? call->inputs[i] : ""));
    for (size_t i = 0; i < call->n_outputs; i++)
        if (*call->outputs[i])
            bind_result(in, &body, function->outputs[i], value_named(in, where, call->outputs[i]));
    return read_nodes(in, &body, function->nodes, function->n_nodes);
}

/* Of two initializers with one name, the later counts. */
static void set_initializer(const reader *in, fus_value_id id, const Fus__Onnx__Tensor *tensor,
                            const Fus__Onnx__SparseTensor *sparse)
{
    if (id.index)
        in->program->values.items[id.index].literal =
            fus_promise_tensor(&in->program->arena, tensor, sparse);
}

/* The value for a name that the graph defines. In a branch, it hides any of that name outside. */
static fus_value_id define_name(const reader *in, scope *where, const char *name)
{
    return where->parent ? bind_name(in, where, name, fus_new_value(in->program, name))
                         : fus_value_named(in->program, name);
}

static void read_initializers(const reader *in, scope *where, const onnx_graph *graph)
{
    for (size_t i = 0; i < graph->n_initializers; i++) {
        const Fus__Onnx__Tensor *tensor = graph->initializers[i];
        set_initializer(in, define_name(in, where, tensor->name), tensor, NULL);
    }
    for (size_t i = 0; i < graph->n_sparse_initializers; i++) {
        const Fus__Onnx__SparseTensor *sparse = graph->sparse_initializers[i];
        if (sparse->values)
            set_initializer(in, define_name(in, where, sparse->values->name), sparse->values,
                            sparse);
    }
}

/* Branches */

static fus_value_id truth_value(const reader *in, bool truth)
{
    static const uint8_t bytes[] = {false, true};
    static const Fus__Onnx__Tensor tensors[] = {
        {.dtype = FUS_BOOL, .raw = {1, (uint8_t *)&bytes[false]}},
        {.dtype = FUS_BOOL, .raw = {1, (uint8_t *)&bytes[true]}}};
    const fus_value_id id = fus_new_value(in->program, truth ? "true" : "false");
    set_initializer(in, id, &tensors[truth], NULL);
    return id;
}

/* The graph of an attribute, or NULL. It sees the names of the scope that it was written in. */
static fus_status find_graph(reader *in, scope *inside, const onnx_node *from, const char *name,
                             const onnx_graph **graph)
{
    const onnx_attribute *attribute =
        resolve(&inside->parent, find_attribute(from->attributes, from->n_attributes, name));
    return fus_parse_branch(&in->bodies, attribute, graph, in->error);
}

/* Its first inputs are the block's arguments. Finds the values of its results. */
static fus_status read_graph(reader *in, scope *inside, const onnx_graph *graph, const char *name,
                             const fus_block *block)
{
    /* Until IR version 4, every initializer had to be listed as an input. */
    read_initializers(in, inside, graph);
    for (size_t i = 0; i < graph->n_inputs; i++) {
        const char *input = graph->inputs[i]->name;
        if (i < block->arguments.count)
            bind_name(in, inside, input, block->arguments.items[i]);
        else if (fus_table_get(&inside->values, fus_hash_text(input)) == FUS_ABSENT)
            return fus_fail(in->error, FUS_INVALID,
                            "attribute \"%s\": input \"%s\" has no initializer", name, input);
    }
    for (size_t n = 0; n < graph->n_nodes; n++)
        for (size_t i = 0; i < graph->nodes[n]->n_outputs; i++)
            define_name(in, inside, graph->nodes[n]->outputs[i]);
    for (size_t i = 0; i < graph->n_outputs; i++) {
        block->results.items[i] = value_named(in, inside, graph->outputs[i]->name);
        if (!block->results.items[i].index)
            return fus_fail(in->error, FUS_INVALID, "attribute \"%s\": output %zu has no name",
                            name, i);
    }
    return read_nodes(in, inside, graph->nodes, graph->n_nodes);
}

/* Reads one branch of an If, and finds the values of its results. */
static fus_status read_branch(reader *in, scope *branch, const onnx_node *from, const char *name,
                              fus_value_id *results)
{
    const onnx_graph *graph;
    FUS_TRY(find_graph(in, branch, from, name, &graph));
    if (!graph || graph->n_outputs != from->n_outputs)
        return fus_fail(in->error, FUS_INVALID,
                        "attribute \"%s\": expected a graph with %zu output%s", name,
                        from->n_outputs, from->n_outputs == 1 ? "" : "s");
    return read_graph(in, branch, graph, name, &(fus_block){.results.items = results});
}

/* Each result, and each guard, is a node like `head` that picks one of two values. */
static fus_status read_if(reader *in, scope *where, const onnx_node *from, const fus_call *head)
{
    if (from->n_inputs != 1)
        return fus_fail(in->error, FUS_INVALID, "found %zu inputs, expected 1", from->n_inputs);
    static const char *const names[] = {"then_branch", "else_branch"};
    const fus_value_id condition = value_named(in, where, from->inputs[0]);
    fus_value_id *results[2];
    for (int side = 0; side < 2; side++) {
        scope branch = {where, .block = where->block, .depth = where->depth + 1};
        branch.guard = fus_new_value(in->program, names[side]);
        fus_value_id if_true = truth_value(in, side == 0), if_false = truth_value(in, side != 0);
        add_node(in, head, branch.guard, (fus_value_id[]){condition, if_true, if_false}, 3);
        results[side] = FUS_NEW(&in->program->arena, fus_value_id, from->n_outputs);
        FUS_TRY(read_branch(in, &branch, from, names[side], results[side]));
    }
    for (size_t i = 0; i < from->n_outputs; i++)
        if (*from->outputs[i])
            add_node(in, head, value_named(in, where, from->outputs[i]),
                     (fus_value_id[]){condition, results[0][i], results[1][i]}, 3);
    return FUS_OK;
}

/* Bodies */

/* Stands for a Loop's number or condition, which its body may declare as a list of one. */
static fus_value_id placeholder(const reader *in, const Fus__Onnx__Port *port, fus_dtype dtype)
{
    static const int64_t zero = 0, one = 1;
    const Fus__Onnx__TensorType *type = port->type ? port->type->tensor : NULL;
    const Fus__Onnx__Tensor tensor = {.dtype = (int32_t)dtype,
                                      .n_dims = type && type->shape && type->shape->n_dims == 1,
                                      .dims = (int64_t *)&one,
                                      .raw = {fus_dtype_size(dtype), (uint8_t *)&zero}};
    const fus_value_id id = fus_new_value(in->program, port->name);
    set_initializer(in, id, fus_copy(&in->program->arena, &tensor, 1, sizeof tensor), NULL);
    return id;
}

/* The body takes an argument for each operand, but for the lengths of the first Scan. */
static fus_status read_body(reader *in, scope *where, const onnx_node *from, fus_call *node)
{
    fus_arena *arena = &in->program->arena;
    const bool is_loop = strcmp(node->op, "Loop") == 0;
    const uint32_t skipped =
        strcmp(node->op, "Scan") == 0 && node->opset == 8 && node->inputs.count;
    while (is_loop && node->inputs.count < 2)
        FUS_PUSH(arena, node->inputs, (fus_value_id){0});
    const uint32_t count = node->inputs.count - skipped;
    node->body.number = fus_new_value(in->program, "body").index;
    scope inside = {where, .block = node->body.number, .depth = where->depth + 1};
    const onnx_graph *graph;
    FUS_TRY(find_graph(in, &inside, from, "body", &graph));
    if (!graph || graph->n_inputs < count)
        return fus_fail(in->error, FUS_INVALID,
                        "attribute \"body\": expected a graph with %" PRIu32 " inputs", count);

    const fus_call copy = {"Identity",          "", 1, node->name, .guard = node->guard,
                           .block = node->block};
    for (uint32_t a = 0; a < count; a++) {
        const fus_value_id source = is_loop && a < 2
                                        ? placeholder(in, graph->inputs[a], a ? FUS_BOOL : FUS_I64)
                                        : node->inputs.items[skipped + a];
        if (!source.index)
            return fus_fail(in->error, FUS_INVALID, "input %" PRIu32 " is missing", skipped + a);
        FUS_PUSH(arena, node->body.arguments, fus_new_value(in->program, graph->inputs[a]->name));
        add_node(in, &copy, node->body.arguments.items[a], &source, 1);
    }
    node->body.results.items = FUS_NEW(arena, fus_value_id, graph->n_outputs);
    node->body.results.count = (uint32_t)graph->n_outputs;
    return read_graph(in, &inside, graph, "body", &node->body);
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
    read_operator(in, where, from, node);
    if (fus_has_body(from))
        FUS_TRY(read_body(in, where, from, node));
    fus_add_call(in->program, node);
    return FUS_OK;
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
        node.block = where->block;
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
                               ProtobufCAllocator *allocator, fus_error *error)
{
    reader in = {program, fus_index_onnx_bodies(model, &program->arena, allocator), .error = error};
    scope top = {0};
    import_opsets(&in, &top, model->opsets, model->n_opsets);
    read_initializers(&in, &top, model->graph);
    return read_nodes(&in, &top, model->graph->nodes, model->graph->n_nodes);
}
