/* Loads and stores, and the operators of other dialects when they are given memrefs. */
#include "frontend/mlir/memory.h"

#include "base/enums.h"

#include <string.h>

/* Accesses */

/* The node takes the slots that ops/mlir/memory.c lists. */
static fus_value_id emit_access(mlir_converter *converter, const mlir_view *view, bool is_store,
                                fus_value_id values, fus_value_id writers)
{
    if (converter->loops.space.index)
        mlir_reject(converter, FUS_UNSUPPORTED,
                    "Fusile does not support memrefs in the body of a linalg operator");
    enum { FIXED_SLOTS = 5 };
    const mlir_buffer *buffer = mlir_buffer_of(converter, view);
    fus_value_id inputs[FIXED_SLOTS + 2 * FUS_MAX_RANK] = {buffer->contents, values, writers,
                                                           converter->scope.active, view->offset};
    uint32_t count = FIXED_SLOTS;
    for (int axis = 0; axis < view->rank; axis++) {
        inputs[count++] = view->sizes[axis];
        inputs[count++] = view->strides[axis];
    }
    const bool is_shared_store = is_store && buffer->port;
    const fus_value_id result =
        mlir_emit_for_all(converter, is_store ? "mlir.store" : "mlir.load", inputs, count,
                          !is_shared_store && mlir_any_varies(converter, inputs, count));
    mlir_with_grid(converter);
    mlir_with_ints(converter, "bounds", view->bounds, view->rank);
    mlir_with_text(converter, "buffer", buffer->name);
    if (is_shared_store)
        mlir_with_int(converter, "is_shared", true);
    return result;
}

/* The elements in the corner of a tensor that is large enough for any instance and trip: as large
 * as `like`, if there is one. */
static fus_value_id load_padded(mlir_converter *converter, const mlir_view *view, fus_value_id like)
{
    return emit_access(converter, view, false, like, MLIR_NO_VALUE);
}

fus_value_id mlir_load(mlir_converter *converter, const mlir_view *view)
{
    const fus_value_id values = load_padded(converter, view, MLIR_NO_VALUE);
    mlir_with_int(converter, "is_exact", true);
    return values;
}

/* With `writers`, the run fails if another instance is among those of an element. */
static void write_to(mlir_converter *converter, const mlir_view *view, fus_value_id values,
                     fus_value_id writers)
{
    mlir_buffer *buffer = mlir_buffer_of(converter, view);
    buffer->contents = emit_access(converter, view, true, values, writers);
    buffer->is_written = true;
}

void mlir_store(mlir_converter *converter, const mlir_view *view, fus_value_id values)
{
    mlir_buffer *buffer = mlir_buffer_of(converter, view);
    write_to(converter, view, values, buffer->writers);
    if (buffer->writers.index)
        buffer->writers = mlir_another_output_for_all(converter, false);
}

/* Operators that store */

/* An operand, which is a scalar or has the sizes of the destination. */
static fus_value_id stored_operand(mlir_converter *converter, uint32_t index, const mlir_view *to)
{
    const mlir_known known = mlir_known_operand(converter, index);
    const mlir_type *type = mlir_operand_type(converter, index);
    const bool is_scalar = !type->is_tensor && !type->is_memref;
    const int rank = is_scalar ? 0 : mlir_operand_rank(converter, index, to->rank, to->rank);
    if (known.view && !mlir_view_operand(converter, index))
        return MLIR_NO_VALUE;
    for (int axis = 0; axis < rank; axis++) {
        const fus_value_id size =
            known.view ? known.view->sizes[axis]
                       : MLIR_EMIT(converter, "mlir.dim", known.id, mlir_index(converter, axis));
        mlir_require(converter, MLIR_EMIT(converter, "hfusion.veq", size, to->sizes[axis]),
                     fus_format(converter->arena,
                                "the sizes differ on axis %d of its source and destination", axis));
    }
    const fus_value_id values =
        known.view ? load_padded(converter, known.view, MLIR_NO_VALUE) : known.id;
    const fus_dtype dtype = mlir_buffer_of(converter, to)->dtype;
    if (type->dtype == dtype)
        return values;
    if (converter->frame.op->definition->convert == mlir_convert_assignment)
        mlir_reject(converter, FUS_INVALID, "its source and destination have other element types");
    return mlir_convert_to(
        converter, values, dtype,
        (fus_type_fn)mlir_enumerator(converter, "cast", "type_fn", FUS_TYPE_FN_CAST_SIGNED));
}

/* An exchange leaves the old elements in its source. Triton then reads them through a tensor that
 * it made of that memory beforehand. */
static void hand_back(mlir_converter *converter, const mlir_view *source, fus_value_id old)
{
    mlir_store(converter, source, old);
    const mlir_buffer *buffer = mlir_buffer_of(converter, source);
    if (!buffer->alias.tensor)
        return;
    if (memcmp(&buffer->alias.scope, &converter->scope, sizeof converter->scope) != 0)
        mlir_reject(converter, FUS_UNSUPPORTED,
                    "Fusile does not support an exchange with a tensor from another region");
    converter->known[buffer->alias.tensor->index].id = mlir_load(converter, buffer->alias.view);
}

/* An atomic whose outcome depends on the order of the instances, which must then not meet. */
static void update_alone(mlir_converter *converter, const mlir_view *to, fus_atomic_kind kind,
                         fus_value_id values)
{
    const mlir_buffer *buffer = mlir_buffer_of(converter, to);
    const fus_value_id expected =
        kind == FUS_ATOMIC_KIND_CAS ? stored_operand(converter, 0, to) : MLIR_NO_VALUE;
    if (converter->frame.op->results.count > 0)
        mlir_set_result(converter, 0, mlir_load(converter, to));
    const fus_value_id old = load_padded(converter, to, values);
    const fus_value_id updated = MLIR_EMIT(converter, "hfusion.atomic", old, values, expected);
    mlir_with_int(converter, "atomic_kind", kind);
    write_to(converter, to, updated,
             buffer->writers.index ? mlir_nobody(converter, buffer) : MLIR_NO_VALUE);
    mlir_with_int(converter, "is_atomic", true);
    if (kind == FUS_ATOMIC_KIND_XCHG && converter->frame.op->definition->variant &&
        mlir_operand_type(converter, 0)->is_memref)
        hand_back(converter, mlir_known_operand(converter, 0).view, old);
}

/* The variant is the kind of atomic, unless an attribute gives it. */
static void convert_store(mlir_converter *converter)
{
    static const char *const combiners[] = {
        [FUS_ATOMIC_KIND_ADD] = "add",   [FUS_ATOMIC_KIND_MAX] = "max",
        [FUS_ATOMIC_KIND_MIN] = "min",   [FUS_ATOMIC_KIND_AND] = "and",
        [FUS_ATOMIC_KIND_OR] = "or",     [FUS_ATOMIC_KIND_XOR] = "xor",
        [FUS_ATOMIC_KIND_UMAX] = "umax", [FUS_ATOMIC_KIND_UMIN] = "umin"};
    const mlir_op *op = converter->frame.op;
    const char *variant = op->definition->variant;
    const fus_atomic_kind kind =
        variant ? fus_enum_value(FUS_ENUM_ATOMIC_KIND, variant)
                : mlir_enumerator(converter, "atomic_kind", "atomic_kind", FUS_ATOMIC_KIND_NONE);
    const uint32_t source = kind == FUS_ATOMIC_KIND_CAS;
    if (kind == FUS_ATOMIC_KIND_XCHG && op->operands.count > 2)
        mlir_reject(converter, FUS_UNSUPPORTED, "Fusile does not support its mask on memrefs");
    const mlir_view *to = mlir_view_operand(converter, source + 1);
    const fus_value_id values = to ? stored_operand(converter, source, to) : MLIR_NO_VALUE;
    if (!to || mlir_rejected(converter))
        return;
    const bool has_result = op->results.count > 0;
    if (kind == FUS_ATOMIC_KIND_NONE) {
        mlir_store(converter, to, values);
    } else if (!combiners[kind] || (has_result && op->results.items[0]->use_count > 0)) {
        update_alone(converter, to, kind, values);
    } else {
        write_to(converter, to, values, MLIR_NO_VALUE);
        mlir_with_text(converter, "combiner", combiners[kind]);
        converter->frame.results_set = has_result;
    }
}

/* Other operators */

static uint32_t count_outs(mlir_converter *converter)
{
    const mlir_op *op = converter->frame.op;
    if (op->out_count > 0 || !strstr(op->definition->syntax, "@outs"))
        return op->out_count;
    if (!mlir_has_attribute(converter, "operandSegmentSizes"))
        return 1;
    const mlir_ints segments = mlir_integers(converter, "operandSegmentSizes");
    return (uint32_t)fus_clamp(segments.items[fus_max(segments.count - 1, 0)], 0,
                               op->operands.count);
}

/* Converts a twin of the operator, on tensors, between loads and stores. */
static void convert_by_value(mlir_converter *converter)
{
    const mlir_op *op = converter->frame.op;
    const uint32_t count = op->operands.count, first_out = count - count_outs(converter);
    mlir_op *twin = MLIR_KEEP(converter->arena, mlir_op, *op);
    twin->operands = twin->results = (mlir_values){0};
    if (first_out == count || op->results.count > 0)
        mlir_reject(converter, FUS_INVALID, "found a memref, expected a tensor");
    for (uint32_t i = 0; i < count && !mlir_rejected(converter); i++) {
        mlir_value *operand = op->operands.items[i];
        const mlir_view *view =
            operand->type.is_memref || i >= first_out ? mlir_view_operand(converter, i) : NULL;
        mlir_value tensor = {operand->name, mlir_value_type(&operand->type),
                             op->spare_values + 2 * i, .use_count = 1, .producer = twin};
        if (view) {
            converter->known[tensor.index] = (mlir_known){mlir_load(converter, view)};
            operand = MLIR_KEEP(converter->arena, mlir_value, tensor);
        }
        FUS_PUSH(converter->arena, twin->operands, operand);
        tensor.index++;
        if (i >= first_out)
            FUS_PUSH(converter->arena, twin->results,
                     MLIR_KEEP(converter->arena, mlir_value, tensor));
    }
    if (mlir_rejected(converter))
        return;
    const mlir_frame outer = mlir_enter_op(converter, twin);
    op->definition->convert(converter);
    mlir_leave_op(converter, outer);
    for (uint32_t i = first_out; i < count && !mlir_rejected(converter); i++)
        mlir_store(converter, mlir_view_operand(converter, i),
                   converter->known[twin->results.items[i - first_out]->index].id);
}

void mlir_convert_on_memory(mlir_converter *converter)
{
    const mlir_definition *definition = converter->frame.op->definition;
    if (definition->memory == MLIR_STORES)
        convert_store(converter);
    else if (definition->memory == MLIR_BY_VALUE)
        convert_by_value(converter);
    else
        definition->convert(converter);
}

void mlir_convert_assignment(mlir_converter *converter)
{
    const fus_value_id source = mlir_operand(converter, 0);
    mlir_set_result(converter, 0, mlir_match(converter, source, mlir_operand(converter, 1)));
}
