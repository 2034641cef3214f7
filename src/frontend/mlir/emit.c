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
    return &converter->program->nodes.items[converter->latest];
}

static void add_node(mlir_converter *converter, const char *op, const fus_value_id *inputs,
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
        .guard = converter->scope.guard,
        .block = converter->scope.block,
    };
    converter->latest = converter->program->nodes.count;
    fus_add_call(converter->program, &node);
}

/* Instances */

static fus_hash key_of(fus_value_id x)
{
    return fus_hash_bytes(&x, sizeof x);
}

bool mlir_varies(const mlir_converter *converter, fus_value_id x)
{
    return converter->instances > 1 && fus_table_get(&converter->varying, key_of(x)) != FUS_ABSENT;
}

bool mlir_any_varies(const mlir_converter *converter, const fus_value_id *values, uint32_t count)
{
    for (uint32_t i = 0; i < count; i++)
        if (mlir_varies(converter, values[i]))
            return true;
    return false;
}

static fus_value_id add_output(mlir_converter *converter, fus_call *node, bool varies)
{
    const fus_value_id id = add_value(converter, (fus_value){0});
    FUS_PUSH(&converter->program->arena, node->outputs, id);
    if (varies)
        fus_table_set(converter->arena, &converter->varying, key_of(id), 0);
    return id;
}

fus_value_id mlir_another_output_for_all(mlir_converter *converter, bool varies)
{
    return add_output(converter, latest(converter), varies);
}

fus_value_id mlir_emit_for_all(mlir_converter *converter, const char *op,
                               const fus_value_id *inputs, uint32_t count, bool varies)
{
    add_node(converter, op, inputs, count);
    return mlir_another_output_for_all(converter, varies);
}

void mlir_with_grid(mlir_converter *converter)
{
    const uint32_t count = latest(converter)->inputs.count;
    int64_t *flags = FUS_NEW(converter->arena, int64_t, count);
    for (uint32_t i = 0; i < count; i++)
        flags[i] = mlir_varies(converter, latest(converter)->inputs.items[i]);
    mlir_with_ints(converter, "varying", flags, (int)count);
    mlir_with_ints(converter, "grid", converter->grid, FUS_COUNT(converter->grid));
}

fus_value_id mlir_spread(mlir_converter *converter, fus_value_id x)
{
    if (converter->instances == 1)
        return x;
    x = mlir_emit_for_all(converter, "mlir.spread", &x, 1, true);
    mlir_with_grid(converter);
    return x;
}

void mlir_require(mlir_converter *converter, fus_value_id holds, const char *message)
{
    mlir_emit_for_all(converter, "mlir.require", MLIR_IDS(holds, converter->scope.active), false);
    mlir_with_grid(converter);
    mlir_with_text(converter, "message", message);
}

/* Makes the latest node the whole body of an "mlir.each". It stays the latest. */
static void run_for_each_instance(mlir_converter *converter)
{
    fus_program *program = converter->program;
    const uint32_t inner = converter->latest, count = latest(converter)->inputs.count;
    fus_value_id *inputs = FUS_NEW(converter->arena, fus_value_id, 1 + count);
    inputs[0] = converter->scope.active;
    for (uint32_t i = 0; i < count; i++)
        inputs[1 + i] = latest(converter)->inputs.items[i];
    add_node(converter, "mlir.each", inputs, 1 + count);
    mlir_with_grid(converter);
    program->nodes.items[inner].block = latest(converter)->body.number =
        fus_new_value(program, "body").index;
    converter->latest = inner;
}

/* Nodes */

fus_value_id mlir_emit(mlir_converter *converter, const char *op, const fus_value_id *inputs,
                       uint32_t count)
{
    add_node(converter, op, inputs, count);
    if (converter->scope.active.index || mlir_any_varies(converter, inputs, count))
        run_for_each_instance(converter);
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
    fus_call *node = latest(converter), *each = node + 1;
    const fus_value_id id = add_output(converter, node, false);
    if (each == FUS_END(converter->program->nodes))
        return id;
    FUS_PUSH(&converter->program->arena, each->body.results, id);
    return add_output(converter, each,
                      mlir_any_varies(converter, node->inputs.items, node->inputs.count));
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

fus_value_id mlir_truth(mlir_converter *converter, bool truth)
{
    return small_constant(converter, FUS_BOOL, (fus_shape){0}, &(int64_t){truth});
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
