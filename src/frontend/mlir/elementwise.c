/* What the elementwise operators of all dialects share. */
#include "frontend/mlir/convert.h"

enum { MOST_INPUTS = 3 };

static fus_value_id apply(mlir_converter *converter, const char *function,
                          const fus_value_id *inputs, uint32_t count)
{
    return mlir_emit(converter, fus_format(converter->arena, "hfusion.%s", function), inputs,
                     count);
}

fus_value_id mlir_dps_input(mlir_converter *converter, uint32_t index, uint32_t count)
{
    fus_value_id x = mlir_operand(converter, index);
    fus_value_id outs = mlir_operand(converter, count);
    /* A scalar stays one, so that work on it is done once. */
    return mlir_operand_type(converter, index)->shape.rank > 0 ? mlir_match(converter, x, outs) : x;
}

void mlir_convert_dps(mlir_converter *converter, const char *function, uint32_t count,
                      uint32_t first_converted)
{
    fus_dtype dtype = mlir_operand_type(converter, count)->dtype;
    int cast = mlir_enumerator(converter, "cast", "type_fn", FUS_TYPE_FN_CAST_SIGNED);
    fus_value_id inputs[MOST_INPUTS] = {0};
    for (uint32_t i = 0; i < count; i++) {
        inputs[i] = mlir_dps_input(converter, i, count);
        if (i >= first_converted && mlir_operand_type(converter, i)->dtype != dtype)
            inputs[i] = mlir_convert_to(converter, inputs[i], dtype, (fus_type_fn)cast);
    }
    fus_value_id result = function ? apply(converter, function, inputs, count) : inputs[0];
    mlir_set_result(converter, 0, mlir_match(converter, result, mlir_operand(converter, count)));
}

void mlir_convert_copy(mlir_converter *converter)
{
    mlir_convert_dps(converter, NULL, 1, 0);
}

void mlir_convert_select(mlir_converter *converter)
{
    mlir_convert_dps(converter, "select", 3, 1);
}

fus_value_id mlir_emit_pointwise(mlir_converter *converter, const char *function, uint32_t count)
{
    fus_value_id inputs[MOST_INPUTS] = {0};
    fus_value_id last = mlir_operand(converter, count - 1);
    for (uint32_t i = 0; i < count; i++) {
        inputs[i] = mlir_operand(converter, i);
        if (i + 1 < count && mlir_operand_type(converter, i)->is_tensor)
            inputs[i] = mlir_match(converter, inputs[i], last);
    }
    return apply(converter, function, inputs, count);
}

void mlir_convert_pointwise(mlir_converter *converter)
{
    const char *function = converter->frame.op->definition->variant;
    uint32_t count = (uint32_t)fus_clamp(mlir_operand_count(converter), 1, MOST_INPUTS);
    fus_value_id first = mlir_emit_pointwise(converter, function, count);
    if (converter->frame.op->results.count == 2)
        mlir_set_result(converter, 1, mlir_another_output(converter));
    mlir_set_result(converter, 0, first);
}
