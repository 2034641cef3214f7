/* The tm_tensor dialect, in which torch-mlir writes what linalg cannot. Its operators take regions,
 * but torch-mlir fills each with one combiner or comparison, which is all that is read here. */
#include "frontend/mlir/recurrence.h"

#include <string.h>

/* What the region yields, if it has at least two arguments. NULL after a failure. */
static const mlir_value *yielded_value(mlir_converter *converter)
{
    const mlir_region *region = converter->frame.op->region;
    mlir_value *const *yielded = mlir_yielded(converter, region, 1);
    if (yielded && region->arguments.count < 2)
        mlir_reject(converter, FUS_INVALID, "expected a region with two arguments or more");
    return yielded && !mlir_rejected(converter) ? yielded[0] : NULL;
}

static const mlir_value *argument(const mlir_converter *converter, uint32_t index)
{
    return converter->frame.op->region->arguments.items[index];
}

static void refuse_region(mlir_converter *converter, const char *supported)
{
    mlir_reject(converter, FUS_UNSUPPORTED, "Fusile supports it only with a region that %s",
                supported);
}

static int dimension(mlir_converter *converter)
{
    return mlir_axis(converter, "dimension", mlir_operand_rank(converter, 0, 1, FUS_MAX_RANK));
}

static void convert_scan(mlir_converter *converter)
{
    const mlir_value *next = yielded_value(converter);
    const int axis = dimension(converter);
    if (!next)
        return;
    const mlir_update update = mlir_update_of(argument(converter, 0), next->producer);
    if (!update.combiner || update.term != argument(converter, 1))
        refuse_region(converter, "combines its arguments by one associative operator");
    if (!mlir_integer(converter, "inclusive", MLIR_REQUIRED))
        mlir_reject(converter, FUS_UNSUPPORTED, "Fusile supports it only if it is inclusive");
    if (mlir_rejected(converter))
        return;
    const fus_value_id scanned = MLIR_EMIT(converter, "mlir.scan", mlir_dps_input(converter, 0, 1));
    mlir_with_int(converter, "axis", axis);
    mlir_with_text(converter, "combiner", update.combiner);
    mlir_set_result(converter, 0, scanned);
    const fus_value_id last =
        MLIR_EMIT(converter, "mlir.scan_total", scanned, mlir_operand(converter, 2));
    mlir_with_int(converter, "axis", axis);
    mlir_set_result(converter, 1, last);
}

/* The region takes an update and then the element that it goes to. */
static void convert_scatter(mlir_converter *converter)
{
    const mlir_value *next = yielded_value(converter);
    if (!next)
        return;
    const mlir_update update = mlir_update_of(argument(converter, 1), next->producer);
    const mlir_value *term = update.combiner ? update.term : next;
    fus_value_id updates = mlir_operand(converter, 0);
    const bool is_outer = term && term->index < argument(converter, 0)->index;
    if (is_outer && term->type.shape.rank == 0)
        updates = mlir_match(converter, converter->known[term->index].id, updates);
    else if (term != argument(converter, 0))
        refuse_region(converter, "stores the update, or combines it by one associative operator");
    const int rank = mlir_operand_rank(converter, 2, 1, FUS_MAX_RANK);
    mlir_operand_rank(converter, 0, 1, rank + 1);
    mlir_operand_rank(converter, 1, 2, 2);
    const mlir_ints axes = mlir_axes(converter, "dimension_map", rank);
    const fus_value_id result =
        MLIR_EMIT(converter, "mlir.scatter_slices", mlir_operand(converter, 2),
                  mlir_operand(converter, 1), updates);
    mlir_with_ints(converter, "axes", axes.items, axes.count);
    if (update.combiner)
        mlir_with_text(converter, "combiner", update.combiner);
    mlir_set_result(converter, 0, result);
}

/* The positions that sort the keys, stably, so that the region holds of each and the next. */
static fus_value_id sorting_order(mlir_converter *converter, fus_value_id keys, int axis)
{
    const mlir_value *truth = yielded_value(converter);
    const mlir_op *comparison = truth ? truth->producer : NULL;
    const bool compares_keys = comparison && strncmp(comparison->name, "arith.cmp", 9) == 0 &&
                               comparison->operands.count == 2 &&
                               comparison->operands.items[0] == argument(converter, 0) &&
                               comparison->operands.items[1] == argument(converter, 1);
    const unsigned predicate = compares_keys ? mlir_predicate_of(comparison) : 0;
    if (!(predicate & MLIR_IF_GREATER) == !(predicate & MLIR_IF_LESS))
        refuse_region(converter, "compares its first two arguments");
    const fus_value_id order = MLIR_EMIT(converter, "mlir.order", keys);
    mlir_with_int(converter, "axis", axis);
    mlir_with_int(converter, "descending", (predicate & MLIR_IF_GREATER) != 0);
    mlir_with_text(converter, "combiner", predicate & MLIR_UNSIGNED ? "umax" : "max");
    return order;
}

/* The first of x in that order, as many as `outs` has. */
static void set_ordered(mlir_converter *converter, uint32_t result, fus_value_id x,
                        fus_value_id order, fus_value_id outs, int axis)
{
    x = MLIR_EMIT(converter, "mlir.first_in_order", x, order, outs);
    mlir_with_int(converter, "axis", axis);
    mlir_set_result(converter, result, x);
}

static void convert_sort(mlir_converter *converter)
{
    const int axis = dimension(converter);
    const fus_value_id order = sorting_order(converter, mlir_operand(converter, 0), axis);
    for (uint32_t i = 0; i < mlir_operand_count(converter); i++)
        set_ordered(converter, i, mlir_operand(converter, i), order, mlir_operand(converter, i),
                    axis);
}

static fus_value_id joined(mlir_converter *converter, fus_value_id a, fus_value_id b, int axis)
{
    const fus_value_id both = MLIR_EMIT(converter, "Concat", a, b);
    mlir_with_int(converter, "axis", axis);
    return both;
}

static fus_value_id positions_along(mlir_converter *converter, int axis, fus_dtype dtype)
{
    const uint32_t rank = (uint32_t)mlir_operand_type(converter, 0)->shape.rank;
    fus_value_id inputs[2 + FUS_MAX_RANK] = {mlir_operand(converter, 0)};
    for (uint32_t i = 1; i < 2 + rank; i++)
        inputs[i] = mlir_index(converter, i == 2 + (uint32_t)axis);
    const fus_value_id positions = mlir_emit(converter, "mlir.arange", inputs, 2 + rank);
    return mlir_convert_to(converter, mlir_match(converter, positions, inputs[0]), dtype,
                           FUS_TYPE_FN_CAST_SIGNED);
}

/* `outs` holds the best so far, which stand before the input. */
static void convert_topk(mlir_converter *converter)
{
    const int axis = dimension(converter);
    const uint32_t outs = mlir_operand_count(converter) > 3 ? 2 : 1;
    const fus_value_id values = mlir_operand(converter, outs);
    const fus_value_id indices = mlir_operand(converter, outs + 1);
    const fus_value_id positions =
        outs == 2 ? mlir_operand(converter, 1)
                  : positions_along(converter, axis, mlir_operand_type(converter, 2)->dtype);
    const fus_value_id keys = joined(converter, values, mlir_operand(converter, 0), axis);
    const fus_value_id order = sorting_order(converter, keys, axis);
    set_ordered(converter, 0, keys, order, values, axis);
    set_ordered(converter, 1, joined(converter, indices, positions, axis), order, indices, axis);
}

static void convert_attention(mlir_converter *converter)
{
    const uint32_t inputs = mlir_operand_count(converter) > 4 ? 4 : 3;
    const int rank = mlir_operand_rank(converter, 0, 2, FUS_MAX_RANK);
    for (uint32_t i = 1; i < inputs; i++)
        mlir_operand_rank(converter, i, rank, rank);
    const fus_value_id result = mlir_emit_on_operands(converter, "mlir.attention", inputs);
    if (mlir_has_attribute(converter, "is_causal"))
        mlir_with_int(converter, "is_causal", mlir_integer(converter, "is_causal", false));
    if (mlir_has_attribute(converter, "scale"))
        mlir_reject(converter, FUS_UNSUPPORTED, "Fusile does not support its attribute \"scale\"");
    mlir_set_result(converter, 0, mlir_match(converter, result, mlir_operand(converter, inputs)));
}

/* clang-format off */
#define ALONG "dimension ( $dimension ) "
#define BODY "@ins @outs @region ?( -> @results )? =outs"

const mlir_definition mlir_tm_tensor_ops[] = {
    {"tm_tensor.scan",      ALONG "inclusive ( $inclusive ) " BODY, convert_scan},
    {"tm_tensor.scatter",   "unique_indices ( $unique_indices ) " BODY, convert_scatter},
    {"tm_tensor.sort",      ALONG BODY, convert_sort},
    {"tm_tensor.topk",      ALONG BODY, convert_topk},
    {"tm_tensor.attention", MLIR_DPS, convert_attention},
    {"tm_tensor.yield",     MLIR_YIELD},
    {0},
};
/* clang-format on */
