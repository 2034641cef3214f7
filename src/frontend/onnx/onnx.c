#include "frontend/onnx/onnx.h"

#include "frontend/onnx/census.h"
#include "frontend/onnx/nodes.h"
#include "frontend/onnx/outline.h"
#include "program/unused.h"

#include <string.h>

typedef Fus__Onnx__Model onnx_model;
typedef Fus__Onnx__Graph onnx_graph;
typedef Fus__Onnx__Port onnx_port;

typedef struct {
    const fus_source *source;
    fus_program *program;
    onnx_model *model;
    fus_error *error;
} reader;

/* The parser copies every string and tensor into memory from here, and the program keeps those
 * copies. */
static void *allocate(void *job, size_t size)
{
    const reader *in = job;
    return fus_alloc_weights(&in->program->arena, size);
}

static void leave_to_arena(void *job, void *memory)
{
    (void)job;
    (void)memory;
}

static fus_status parse(reader *in, ProtobufCAllocator *allocator)
{
    static const char pointer_file[] = "version https://git-lfs";
    const fus_source *source = in->source;
    if (source->size >= strlen(pointer_file) &&
        memcmp(source->bytes, pointer_file, strlen(pointer_file)) == 0)
        return fus_fail(in->error, FUS_INVALID,
                        "not an ONNX model: it is a Git LFS pointer; run `git lfs pull`");

    FUS_TRY(fus_parse_onnx(source, allocator, &in->model, in->error));
    if (!in->model)
        return fus_fail(in->error, FUS_INVALID,
                        "not an ONNX model, or one that is cut short: it is not valid protobuf");
    if (!in->model->has_ir_version || !in->model->graph)
        return fus_fail(in->error, FUS_INVALID,
                        "not an ONNX model, or one that is cut short: it has no %s",
                        in->model->graph ? "IR version" : "graph");
    return FUS_OK;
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
    if (type->sequence)
        return "sequences as inputs or outputs";
    if (type->has_map)
        return "maps";
    if (type->has_option)
        return "optional values as inputs or outputs";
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

/* An input that nothing reads is left out if no caller could supply it. */
static bool is_left_out(const reader *in, const onnx_port *input, const bool *is_used)
{
    const Fus__Onnx__Type *type = input->type;
    const bool is_lacking =
        type && (container_of(type) || (type->tensor && type->tensor->dtype > 0 &&
                                        !fus_dtype_name((fus_dtype)type->tensor->dtype)));
    const uint32_t index = fus_value_named(in->program, input->name).index;
    return is_lacking && !is_used[index];
}

static fus_metadata read_metadata(fus_arena *arena, const onnx_model *model)
{
    fus_property *properties = FUS_NEW(arena, fus_property, model->n_properties);
    for (size_t i = 0; i < model->n_properties; i++)
        properties[i] = (fus_property){model->properties[i]->key, model->properties[i]->value};
    return (fus_metadata){
        model->producer_name, model->producer_version,   model->domain,  model->description,
        model->graph->name,   model->graph->description, model->version, properties,
        model->n_properties};
}

fus_status fus_read_onnx(const fus_source *source, fus_program *program, fus_error *error)
{
    reader in = {.source = source, .program = program, .error = error};
    ProtobufCAllocator allocator = {allocate, leave_to_arena, &in};
    FUS_TRY(parse(&in, &allocator));
    if (in.model->n_opsets == 0)
        return fus_fail(error, FUS_INVALID,
                        "not an ONNX model, or one that is cut short: it imports no opset");

    const onnx_graph *graph = in.model->graph;
    program->has_loose_ports = true;
    program->metadata = read_metadata(&program->arena, in.model);
    for (size_t i = 0; i < graph->n_inputs; i++)
        fus_value_named(program, graph->inputs[i]->name); /* So that is_used covers it. */
    FUS_TRY(fus_read_onnx_nodes(program, in.model, &allocator, error));
    for (size_t i = 0; i < graph->n_outputs; i++)
        FUS_TRY(read_port(&in, graph->outputs[i], false));
    const bool *is_used = fus_drop_unused_nodes(program);
    for (size_t i = 0; i < graph->n_inputs; i++)
        if (!is_left_out(&in, graph->inputs[i], is_used))
            FUS_TRY(read_port(&in, graph->inputs[i], true));
    return fus_read_used_tensors(program, is_used, source, error);
}

fus_status fus_read_onnx_tensor(const fus_source *source, fus_program *holder, const char **name,
                                fus_tensor *tensor, fus_error *error)
{
    reader in = {.source = source, .program = holder, .error = error};
    ProtobufCAllocator allocator = {allocate, leave_to_arena, &in};
    FUS_TRY(fus_check_census(&(fus_census){0}, &fus__onnx__tensor__descriptor, source->bytes,
                             source->size, error));
    const Fus__Onnx__Tensor *parsed =
        fus__onnx__tensor__unpack(&allocator, source->size, source->bytes);
    if (!parsed)
        return fus_fail(error, FUS_INVALID, "not an ONNX tensor, or one that is cut short");
    *name = parsed->name;
    return fus_read_lone_tensor(holder, parsed, source, tensor, error);
}
