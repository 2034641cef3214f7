/* Adding nodes and constants to the program. */
#include "frontend/mlir/convert.h"

#include <string.h>

/* Names are for reports only: one operator makes several values, and a callee's repeat. */
static fus_value_id add_value(mlir_converter *converter, fus_value value)
{
    fus_program *program = converter->program;
    value.name = converter->frame.name;
    FUS_PUSH(&program->arena, program->values, value);
    return (fus_value_id){program->values.count - 1};
}

static fus_call *latest(const mlir_converter *converter)
{
    return &converter->program->nodes.items[converter->program->nodes.count - 1];
}

fus_value_id mlir_emit(mlir_converter *converter, const char *op, const fus_value_id *inputs,
                       uint32_t count)
{
    enum { ONNX_OPSET = 21 };
    fus_arena *arena = &converter->program->arena;
    const mlir_frame *frame = &converter->frame;
    const char *dot = strchr(op, '.');
    fus_call node = {
        .op = dot ? fus_format(arena, "%s", dot + 1) : op,
        .domain = dot ? fus_format(arena, "%.*s", (int)(dot - op), op) : "",
        .opset = dot ? 1 : ONNX_OPSET,
        .name = frame->name,
        .place = frame->place,
        .excerpt = frame->excerpt,
        .source_op = frame->op->definition ? frame->op->definition->name : "func.func",
        .inputs = {fus_copy(arena, inputs, count, sizeof *inputs), count, count},
    };
    fus_add_call(converter->program, &node);
    return mlir_another_output(converter);
}

fus_value_id mlir_emit_on_operands(mlir_converter *converter, const char *op, uint32_t count)
{
    fus_value_id *inputs = FUS_NEW(converter->arena, fus_value_id, count);
    for (uint32_t i = 0; i < count; i++)
        inputs[i] = mlir_operand(converter, i);
    return mlir_emit(converter, op, inputs, count);
}

fus_value_id mlir_another_output(mlir_converter *converter)
{
    fus_value_id id = add_value(converter, (fus_value){0});
    FUS_PUSH(&converter->program->arena, latest(converter)->outputs, id);
    return id;
}

void mlir_with_ints(mlir_converter *converter, const char *name, const int64_t *values, int count)
{
    fus_arena *arena = &converter->program->arena;
    FUS_PUSH(arena, latest(converter)->attributes,
             fus_ints_named(arena, name, values, (size_t)count));
}

void mlir_with_int(mlir_converter *converter, const char *name, int64_t value)
{
    mlir_with_ints(converter, name, &value, 1);
}

void mlir_with_text(mlir_converter *converter, const char *name, const char *text)
{
    fus_arena *arena = &converter->program->arena;
    FUS_PUSH(arena, latest(converter)->attributes,
             (fus_attribute){name, FUS_HOLDS_TEXT, .text = fus_format(arena, "%s", text)});
}

fus_value_id mlir_constant(mlir_converter *converter, const fus_literal *literal)
{
    return add_value(converter, (fus_value){.dtype = literal->dtype, .literal = literal});
}

/* `words` hold the elements, or the one element in its low bytes. */
static fus_value_id small_constant(mlir_converter *converter, fus_dtype dtype, fus_shape shape,
                                   const int64_t *words)
{
    fus_arena *arena = &converter->program->arena;
    fus_literal literal = {dtype, shape,
                           fus_copy(arena, words, (size_t)fus_elements(&shape), sizeof *words)};
    return mlir_constant(converter, MLIR_KEEP(arena, fus_literal, literal));
}

fus_value_id mlir_zero(mlir_converter *converter, fus_dtype dtype)
{
    return small_constant(converter, dtype, (fus_shape){0}, &(int64_t){0});
}

fus_value_id mlir_index(mlir_converter *converter, int64_t value)
{
    return small_constant(converter, FUS_I64, (fus_shape){0}, &value);
}

fus_value_id mlir_size_list(mlir_converter *converter, const int64_t *items, int count,
                            int64_t marker, uint32_t *next)
{
    bool is_static = true;
    for (int i = 0; i < count; i++)
        is_static &= items[i] != marker;
    if (is_static)
        return small_constant(converter, FUS_I64, (fus_shape){1, {count}}, items);

    fus_value_id parts[FUS_MAX_RANK];
    for (int i = 0; i < count; i++)
        parts[i] = items[i] == marker ? mlir_operand(converter, (*next)++)
                                      : mlir_index(converter, items[i]);
    fus_value_id list = mlir_emit(converter, "mlir.from_elements", parts, (uint32_t)count);
    mlir_with_int(converter, "shape", count);
    return list;
}

fus_value_id mlir_convert_to(mlir_converter *converter, fus_value_id x, fus_dtype dtype,
                             fus_type_fn cast)
{
    fus_value_id converted = MLIR_EMIT(converter, "hfusion.convert", x);
    mlir_with_int(converter, "to", dtype);
    mlir_with_int(converter, "cast", cast);
    return converted;
}

fus_value_id mlir_match(mlir_converter *converter, fus_value_id x, fus_value_id model)
{
    return MLIR_EMIT(converter, "mlir.match", x, model);
}
