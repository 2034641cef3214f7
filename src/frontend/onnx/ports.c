#include "frontend/onnx/ports.h"

#include "program/unused.h"

typedef struct {
    const char *name;
    const Fus__Onnx__TensorType *tensor; /* NULL if it is not stated. */
    bool is_sequence, is_optional;
    const char *lacking; /* What it is, if Fusile has no such thing. */
} declaration;

static declaration read_declaration(const Fus__Onnx__Port *port)
{
    declaration it = {.name = port->name};
    const Fus__Onnx__Type *type = port->type;
    if (!type)
        return it;
    const Fus__Onnx__HeldType *held = type->option ? type->option->held : NULL;
    const Fus__Onnx__SequenceType *sequence = held ? held->sequence : type->sequence;
    it.is_optional = type->option;
    it.is_sequence = sequence;
    it.tensor = held ? held->tensor : type->tensor;
    if (sequence)
        it.tensor = sequence->item ? sequence->item->tensor : NULL;
    if (type->has_map || type->has_sparse_tensor)
        it.lacking = type->has_map ? "maps" : "sparse tensors";
    else if ((it.is_sequence || it.is_optional) && !it.tensor)
        it.lacking = "sequences and optional values that hold other things than tensors";
    return it;
}

static bool is_container(const declaration *it)
{
    return (it->is_sequence || it->is_optional) && !it->lacking;
}

static const char *elements_name(fus_arena *arena, const declaration *it)
{
    return fus_format(arena, "%s:elements", it->name);
}

static const char *layout_name(fus_arena *arena, const declaration *it)
{
    const char *kind = !it->is_optional  ? "sequence"
                       : it->is_sequence ? "optional_sequence"
                                         : "optional";
    return fus_format(arena, "%s:%s", it->name, kind);
}

/* The node between a container and its two ports. */
static void add_conversion(fus_program *program, const declaration *it, bool is_input)
{
    fus_arena *arena = &program->arena;
    const char *names[] = {it->name, elements_name(arena, it), layout_name(arena, it)};
    fus_call node = {is_input ? "OpenContainer" : "CloseContainer", "fusile", 1, .name = it->name};
    for (int v = 0; v < FUS_COUNT(names); v++) {
        if ((v > 0) == is_input)
            FUS_PUSH(arena, node.inputs, fus_value_named(program, names[v]));
        else
            FUS_PUSH(arena, node.outputs, fus_value_named(program, names[v]));
    }
    FUS_PUSH(arena, node.attributes,
             fus_ints_named(arena, "sequence", &(int64_t){it->is_sequence}, 1));
    FUS_PUSH(arena, node.attributes,
             fus_ints_named(arena, "optional", &(int64_t){it->is_optional}, 1));
    fus_add_call(program, &node);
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

static fus_status add_ports(fus_program *program, const declaration *it, bool is_input,
                            fus_error *error)
{
    fus_port port = {.name = it->name, .rank = FUS_UNKNOWN};
    if (it->lacking)
        fus_lacks(program, "%s", it->lacking);
    else if (it->tensor && it->tensor->dtype > 0)
        port.dtype = fus_dtype_numbered(program, it->tensor->dtype);
    else if (is_input)
        return fus_fail(error, FUS_INVALID, "input \"%s\" has no dtype", port.name);

    if (is_container(it)) {
        port =
            (fus_port){elements_name(&program->arena, it), port.dtype, 1, .shape = {FUS_UNKNOWN}};
        FUS_TRY((is_input ? fus_add_input : fus_add_output)(program, &port, error));
        port.name = layout_name(&program->arena, it);
        port.dtype = FUS_I64;
    } else if (it->tensor && it->tensor->shape) {
        const fus_status status = read_shape(it->tensor->shape, &port, error);
        if (status != FUS_OK) {
            fus_locate(error, "%s \"%s\"", is_input ? "input" : "output", port.name);
            return status;
        }
    }
    return (is_input ? fus_add_input : fus_add_output)(program, &port, error);
}

static bool can_be_supplied(const declaration *it)
{
    return !it->lacking &&
           (!it->tensor || it->tensor->dtype <= 0 || fus_dtype_name((fus_dtype)it->tensor->dtype));
}

fus_status fus_read_onnx_ports(fus_program *program, const Fus__Onnx__Graph *graph,
                               const bool **is_used, fus_error *error)
{
    for (size_t i = 0; i < graph->n_inputs; i++) {
        const declaration it = read_declaration(graph->inputs[i]);
        fus_value_named(program, it.name); /* So that is_used covers it. */
        if (is_container(&it))
            add_conversion(program, &it, true);
    }
    for (size_t i = 0; i < graph->n_outputs; i++) {
        const declaration it = read_declaration(graph->outputs[i]);
        if (is_container(&it))
            add_conversion(program, &it, false);
        FUS_TRY(add_ports(program, &it, false, error));
    }
    *is_used = fus_drop_unused_nodes(program);
    for (size_t i = 0; i < graph->n_inputs; i++) {
        const declaration it = read_declaration(graph->inputs[i]);
        if (can_be_supplied(&it) || (*is_used)[fus_value_named(program, it.name).index])
            FUS_TRY(add_ports(program, &it, true, error));
    }
    return FUS_OK;
}
