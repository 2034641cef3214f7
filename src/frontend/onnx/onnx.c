#include "frontend/onnx/onnx.h"

#include "frontend/onnx/tensor.h"

#include <limits.h>
#include <string.h>
#include <sys/mman.h>

typedef Fus__Onnx__Model onnx_model;
typedef Fus__Onnx__Graph onnx_graph;
typedef Fus__Onnx__Node onnx_node;
typedef Fus__Onnx__Attribute onnx_attribute;
typedef Fus__Onnx__Port onnx_port;

/* The numbers of AttributeProto.AttributeType. */
enum { FLOAT_KIND = 1, INT_KIND, STRING_KIND, TENSOR_KIND, GRAPH_KIND, FLOATS_KIND, INTS_KIND };

typedef struct {
    const fus_source *source;
    fus_program *program;
    const onnx_model *model;
    fus_table opsets; /* By domain. */
    fus_error *error;
} reader;

/* The parser copies every string and tensor into memory from here, and the program keeps those
 * copies. Before each large one, the file's pages are let go, so that the weights are never
 * resident twice. */
static void *allocate(void *job, size_t size)
{
    enum { LARGE = 1 << 20 };
    const reader *in = job;
    if (size >= LARGE && in->source->path)
        (void)madvise((void *)in->source->bytes, in->source->size, MADV_DONTNEED);
    return fus_alloc_weights(&in->program->arena, size);
}

static void leave_to_arena(void *job, void *memory)
{
    (void)job;
    (void)memory;
}

static fus_status parse(reader *in)
{
    static const char pointer_file[] = "version https://git-lfs";
    const fus_source *source = in->source;
    if (source->size > INT_MAX)
        return fus_fail(
            in->error, FUS_UNSUPPORTED,
            "found %zu bytes, and the limit is 2 GiB: save the weights as external data",
            source->size);
    if (source->size >= strlen(pointer_file) &&
        memcmp(source->bytes, pointer_file, strlen(pointer_file)) == 0)
        return fus_fail(in->error, FUS_INVALID,
                        "not an ONNX model: it is a Git LFS pointer; run `git lfs pull`");

    ProtobufCAllocator allocator = {allocate, leave_to_arena, in};
    in->model = fus__onnx__model__unpack(&allocator, source->size, source->bytes);
    if (!in->model)
        return fus_fail(in->error, FUS_INVALID,
                        "not an ONNX model, or one that is cut short: it is not valid protobuf");
    if (!in->model->has_ir_version || !in->model->graph)
        return fus_fail(in->error, FUS_INVALID,
                        "not an ONNX model, or one that is cut short: it has no %s",
                        in->model->graph ? "IR version" : "graph");
    return FUS_OK;
}

static const char *plain_domain(const char *domain)
{
    return strcmp(domain, "ai.onnx") == 0 ? "" : domain;
}

static void index_opsets(reader *in)
{
    for (uint32_t i = 0; i < in->model->n_opsets; i++)
        fus_table_set(&in->program->arena, &in->opsets,
                      fus_hash_text(plain_domain(in->model->opsets[i]->domain)), i);
}

static fus_status read_shape(const Fus__Onnx__Shape *shape, fus_port *port, fus_error *error)
{
    if (shape->n_dims > FUS_MAX_RANK)
        return fus_fail(error, FUS_UNSUPPORTED, "found rank %zu, and the limit is %d",
                        shape->n_dims, FUS_MAX_RANK);
    port->rank = (int)shape->n_dims;
    for (int axis = 0; axis < port->rank; axis++) {
        const Fus__Onnx__Dimension *dim = shape->dims[axis];
        bool is_known = dim->has_size && dim->size >= 0; /* Some exporters write -1. */
        port->shape[axis] = is_known ? dim->size : FUS_UNKNOWN;
        port->dim_names[axis] = !is_known && *dim->name ? dim->name : NULL;
    }
    return FUS_OK;
}

static const char *container_of(const Fus__Onnx__Type *type)
{
    if (type->has_sequence)
        return "sequences";
    if (type->has_map)
        return "maps";
    if (type->has_option)
        return "optional values";
    return type->has_sparse_tensor ? "sparse tensors" : NULL;
}

static fus_status read_port(const reader *in, const onnx_port *from, bool is_input)
{
    fus_port port = {.name = from->name, .rank = FUS_UNKNOWN};
    const char *container = from->type ? container_of(from->type) : NULL;
    const Fus__Onnx__TensorType *tensor = from->type ? from->type->tensor : NULL;
    if (container)
        fus_lacks(in->program, "%s", container);
    else if (tensor && tensor->dtype > 0)
        port.dtype = fus_dtype_numbered(in->program, tensor->dtype);
    else if (is_input)
        return fus_fail(in->error, FUS_INVALID, "input \"%s\" has no dtype", port.name);

    fus_status status =
        tensor && tensor->shape ? read_shape(tensor->shape, &port, in->error) : FUS_OK;
    if (status != FUS_OK) {
        fus_locate(in->error, "%s \"%s\"", is_input ? "input" : "output", port.name);
        return status;
    }
    return is_input ? fus_add_input(in->program, &port, in->error)
                    : fus_add_output(in->program, &port, in->error);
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

static fus_status read_attribute(const reader *in, const onnx_attribute *from, fus_call *node)
{
    fus_arena *arena = &in->program->arena;
    fus_attribute attribute = {.name = from->name, .kind = FUS_HOLDS_OTHER};
    if (from->kind == INT_KIND)
        attribute = fus_ints_named(arena, from->name, &from->integer, 1);
    else if (from->kind == INTS_KIND)
        attribute = fus_ints_named(arena, from->name, from->integers, from->n_integers);
    else if (from->kind == FLOAT_KIND)
        attribute = fus_floats_named(arena, from->name, &from->number, 1);
    else if (from->kind == FLOATS_KIND)
        attribute = fus_floats_named(arena, from->name, from->numbers, from->n_numbers);
    else if (from->kind == STRING_KIND)
        attribute = (fus_attribute){from->name, FUS_HOLDS_TEXT, .text = from->text};
    else if (from->kind == TENSOR_KIND && from->tensor) {
        attribute.kind = FUS_HOLDS_LITERAL;
        FUS_TRY(read_literal(in, from->tensor, "attribute", from->name, &attribute.literal));
    }
    FUS_PUSH(arena, node->attributes, attribute);
    return FUS_OK;
}

static fus_status fill_node(const reader *in, const onnx_node *from, fus_call *node)
{
    fus_program *program = in->program;
    uint32_t opset = fus_table_get(&in->opsets, fus_hash_text(node->domain));
    if (!*node->op)
        return fus_fail(in->error, FUS_INVALID, "it names no operator");
    if (opset == FUS_ABSENT)
        return fus_fail(in->error, FUS_INVALID, "the model imports no opset for domain \"%s\"",
                        *node->domain ? node->domain : "ai.onnx");
    node->opset = in->model->opsets[opset]->version;

    for (size_t i = 0; i < from->n_inputs; i++)
        FUS_PUSH(&program->arena, node->inputs, fus_value_named(program, from->inputs[i]));
    for (size_t i = 0; i < from->n_outputs; i++)
        FUS_PUSH(&program->arena, node->outputs, fus_value_named(program, from->outputs[i]));
    for (size_t i = 0; i < from->n_attributes; i++)
        FUS_TRY(read_attribute(in, from->attributes[i], node));
    return FUS_OK;
}

static fus_status read_node(const reader *in, const onnx_node *from)
{
    fus_call head = {.op = from->op, .domain = plain_domain(from->domain), .name = from->name};
    fus_call *node = fus_add_call(in->program, &head);
    fus_status status = fill_node(in, from, node);
    if (status != FUS_OK)
        fus_locate_call(in->error, node);
    return status;
}

static fus_status read_graph(const reader *in, const onnx_graph *graph)
{
    if (graph->n_sparse_initializers > 0)
        fus_lacks(in->program, "sparse tensors");
    for (size_t i = 0; i < graph->n_inputs; i++)
        FUS_TRY(read_port(in, graph->inputs[i], true));
    for (size_t i = 0; i < graph->n_initializers; i++) {
        const char *name = graph->initializers[i]->name;
        const fus_literal *literal;
        FUS_TRY(read_literal(in, graph->initializers[i], "initializer", name, &literal));
        FUS_TRY(fus_add_constant(in->program, name, literal, in->error));
    }
    for (size_t i = 0; i < graph->n_nodes; i++)
        FUS_TRY(read_node(in, graph->nodes[i]));
    for (size_t i = 0; i < graph->n_outputs; i++)
        FUS_TRY(read_port(in, graph->outputs[i], false));
    return FUS_OK;
}

fus_status fus_read_onnx(const fus_source *source, fus_program *program, fus_error *error)
{
    reader in = {.source = source, .program = program, .error = error};
    FUS_TRY(parse(&in));
    if (in.model->n_opsets == 0)
        return fus_fail(error, FUS_INVALID,
                        "not an ONNX model, or one that is cut short: it imports no opset");
    index_opsets(&in);
    return read_graph(&in, in.model->graph);
}
