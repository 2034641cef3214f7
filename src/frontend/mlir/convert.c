/* Converting operators and regions, and reading an operator's operands. */
#include "frontend/mlir/convert.h"

#include "frontend/mlir/memory.h"

#include <inttypes.h>

void mlir_reject(mlir_converter *converter, fus_status status, const char *format, ...)
{
    fus_error cause;
    va_list args;
    va_start(args, format);
    fus_vdescribe(&cause, status, format, args);
    va_end(args);
    const mlir_op *op = converter->frame.op;
    mlir_fail_at(converter->in, op->at, status, "%s: %s", op->name, cause.message);
}

static void check_all_used(mlir_converter *converter)
{
    const mlir_frame *frame = &converter->frame;
    if (frame->operands_used < frame->op->operands.count)
        mlir_reject(converter, FUS_INVALID, "found %" PRIu32 " operands, expected %" PRIu32,
                    frame->op->operands.count, frame->operands_used);
    if (frame->results_set < frame->op->results.count)
        mlir_reject(converter, FUS_INVALID, "found %" PRIu32 " results, expected %" PRIu32,
                    frame->op->results.count, frame->results_set);
}

static const char *name_of_result(const mlir_op *op)
{
    return op->results.count > 0 ? op->results.items[0]->name : "";
}

mlir_frame mlir_enter_op(mlir_converter *converter, const mlir_op *op)
{
    fus_arena *arena = &converter->program->arena;
    mlir_frame outer = converter->frame;
    const char *name = name_of_result(op);
    /* A report names the nest, and not the operators of its body. */
    converter->frame = (mlir_frame){
        op, converter->loops.space.index || !*name ? outer.name : fus_format(arena, "%s", name),
        mlir_place(converter->in, op->at, arena), mlir_excerpt(converter->in, op->at, arena)};
    if (++converter->converted > MLIR_MAX_OPS ||
        converter->program->nodes.count > FUS_MAX_PROGRAM_NODES)
        mlir_reject(converter, FUS_UNSUPPORTED,
                    "with calls inlined, there are more than %d operators, which is the limit",
                    MLIR_MAX_OPS);
    return outer;
}

void mlir_leave_op(mlir_converter *converter, mlir_frame outer)
{
    const mlir_op *op = converter->frame.op;
    const char *name = name_of_result(op);
    check_all_used(converter);
    bool has_target = !*name && op->operands.count > 0;
    mlir_keep_hints(converter, &op->attributes, has_target ? op->operands.items[0]->name : name);
    converter->frame = outer;
}

static void convert_op(mlir_converter *converter, const mlir_op *op)
{
    const mlir_frame outer = mlir_enter_op(converter, op);
    if (!op->definition->convert)
        mlir_reject(converter, FUS_INVALID, "it must be the last operator of its region");
    else if (mlir_has_memref(&op->operands) || mlir_has_memref(&op->results))
        mlir_convert_on_memory(converter);
    else
        op->definition->convert(converter);
    mlir_leave_op(converter, outer);
}

void mlir_bind_arguments(mlir_converter *converter, const mlir_region *region,
                         const mlir_known *values, uint32_t count)
{
    if (region->arguments.count != count)
        mlir_reject(converter, FUS_INVALID, "its body has %" PRIu32 " arguments, expected %" PRIu32,
                    region->arguments.count, count);
    for (uint32_t i = 0; i < count && !mlir_rejected(converter); i++)
        converter->known[region->arguments.items[i]->index] = values[i];
}

mlir_value *const *mlir_yielded(mlir_converter *converter, const mlir_region *region,
                                uint32_t count)
{
    static mlir_value *const none[1];
    const mlir_op *last =
        region && region->ops.count > 0 ? region->ops.items[region->ops.count - 1] : NULL;
    if (!last || last->definition->convert)
        mlir_reject(converter, FUS_INVALID, "its body does not end with a return or a yield");
    else if (last->operands.count != count)
        mlir_fail_at(converter->in, last->at, FUS_INVALID,
                     "%s: found %" PRIu32 " values, expected %" PRIu32, last->name,
                     last->operands.count, count);
    if (!last || mlir_rejected(converter))
        return NULL;
    return count > 0 ? last->operands.items : none;
}

void mlir_convert_region(mlir_converter *converter, const mlir_region *region, mlir_loops loops)
{
    mlir_loops outer = converter->loops;
    converter->loops = loops;
    for (uint32_t i = 0; i + 1 < region->ops.count && !mlir_rejected(converter); i++)
        convert_op(converter, region->ops.items[i]);
    converter->loops = outer;
}

static const mlir_value *value_at(mlir_converter *converter, const char *side,
                                  const mlir_values *values, uint32_t index, uint32_t *reached)
{
    static const mlir_value missing = {"", {FUS_F32}};
    if (index >= values->count) {
        mlir_reject(converter, FUS_INVALID, "found %" PRIu32 " %s, expected more", values->count,
                    side);
        return &missing;
    }
    *reached = (uint32_t)fus_max(*reached, index + 1);
    return values->items[index];
}

static const mlir_value *operand_at(mlir_converter *converter, uint32_t index)
{
    mlir_frame *frame = &converter->frame;
    return value_at(converter, "operands", &frame->op->operands, index, &frame->operands_used);
}

uint32_t mlir_operand_count(const mlir_converter *converter)
{
    return converter->frame.op->operands.count;
}

mlir_known mlir_known_operand(mlir_converter *converter, uint32_t index)
{
    return converter->known[operand_at(converter, index)->index];
}

fus_value_id mlir_operand(mlir_converter *converter, uint32_t index)
{
    const mlir_value *value = operand_at(converter, index);
    if (value->type.is_memref)
        mlir_reject(converter, FUS_INVALID, "%s: found a memref, expected a value", value->name);
    return converter->known[value->index].id;
}

fus_value_id mlir_index_operand(mlir_converter *converter, uint32_t index)
{
    const mlir_value *value = operand_at(converter, index);
    mlir_expect_type(converter, value->name, &value->type, &(mlir_type){FUS_I64, .is_index = true});
    return mlir_operand(converter, index);
}

const mlir_type *mlir_operand_type(mlir_converter *converter, uint32_t index)
{
    return &operand_at(converter, index)->type;
}

const mlir_type *mlir_result_type(mlir_converter *converter, uint32_t index)
{
    return &value_at(converter, "results", &converter->frame.op->results, index, &(uint32_t){0})
                ->type;
}

int mlir_operand_rank(mlir_converter *converter, uint32_t index, int lowest, int highest)
{
    const mlir_value *value = operand_at(converter, index);
    int rank = value->type.shape.rank;
    if (rank >= lowest && rank <= highest)
        return rank;
    const char *bound = rank < lowest ? "at least " : "at most ";
    mlir_reject(converter, FUS_INVALID, "%s: found %s, expected rank %s%d", value->name,
                mlir_type_text(converter->arena, &value->type), lowest == highest ? "" : bound,
                rank < lowest ? lowest : highest);
    return (int)fus_clamp(lowest, 0, FUS_MAX_RANK);
}

void mlir_expect_type(mlir_converter *converter, const char *what, const mlir_type *found,
                      const mlir_type *expected)
{
    if (!mlir_same_type(found, expected))
        mlir_reject(converter, FUS_INVALID, "%s: found %s, expected %s", what,
                    mlir_type_text(converter->arena, found),
                    mlir_type_text(converter->arena, expected));
}

mlir_known *mlir_set_result(mlir_converter *converter, uint32_t index, fus_value_id value)
{
    mlir_frame *frame = &converter->frame;
    const mlir_value *result =
        value_at(converter, "results", &frame->op->results, index, &frame->results_set);
    mlir_known known = {value};
    if (result->type.is_memref)
        mlir_reject(converter, FUS_INVALID, "found a memref as its result, expected a value");
    if (!converter->loops.space.index) {
        known.id = MLIR_EMIT(converter, "mlir.cast", value);
        mlir_with_ints(converter, "shape", result->type.shape.dims, result->type.shape.rank);
    } else if (result->type.is_tensor) {
        mlir_reject(converter, FUS_UNSUPPORTED,
                    "Fusile does not support making a tensor in the body of a loop");
    }
    for (uint32_t i = 0; converter->loops.space.index && i < frame->op->operands.count; i++)
        known.loops |= converter->known[frame->op->operands.items[i]->index].loops;
    FUS_PUSH(converter->arena, converter->results, (mlir_result){known.id, result});
    converter->known[result->index] = known;
    return &converter->known[result->index];
}

void mlir_set_known(mlir_converter *converter, uint32_t index, mlir_known known)
{
    mlir_frame *frame = &converter->frame;
    if (!known.view) {
        mlir_set_result(converter, index, known.id)->is_empty = known.is_empty;
        return;
    }
    const mlir_value *result =
        value_at(converter, "results", &frame->op->results, index, &frame->results_set);
    converter->known[result->index] = known;
}
