#include "frontend/onnx/onnx.h"

#include "frontend/onnx/census.h"
#include "frontend/onnx/nodes.h"
#include "frontend/onnx/outline.h"
#include "frontend/onnx/ports.h"

#include <string.h>

typedef Fus__Onnx__Model onnx_model;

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

    program->has_loose_ports = true;
    program->metadata = read_metadata(&program->arena, in.model);
    FUS_TRY(fus_read_onnx_nodes(program, in.model, &allocator, error));
    const bool *is_used;
    FUS_TRY(fus_read_onnx_ports(program, in.model->graph, &is_used, error));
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
