/* The affine dialect's arithmetic on indices. Its loads and stores are in memref.c. */
#include "frontend/mlir/convert.h"

fus_value_id mlir_evaluate(mlir_converter *converter, const mlir_affine *x,
                           const fus_value_id *variables)
{
    if (x->kind == MLIR_CONSTANT)
        return mlir_index(converter, x->value);
    if (x->kind == MLIR_VARIABLE)
        return variables[x->value];
    static const char *const rows[] = {[MLIR_SUM] = "hfusion.add",
                                       [MLIR_PRODUCT] = "hfusion.mul",
                                       [MLIR_MOD] = "Mod",
                                       [MLIR_FLOORDIV] = "hfusion.floordivsi",
                                       [MLIR_CEILDIV] = "hfusion.ceildivsi"};
    fus_value_id left = mlir_evaluate(converter, x->left, variables);
    return MLIR_EMIT(converter, rows[x->kind], left, mlir_evaluate(converter, x->right, variables));
}

int mlir_apply_map(mlir_converter *converter, uint32_t first, fus_value_id results[FUS_MAX_RANK])
{
    const mlir_attribute *attribute = mlir_attribute_of(converter, "map", MLIR_MAP, true);
    if (!attribute)
        return 0;
    const mlir_map *map = &attribute->map;
    if (map->results.count > FUS_MAX_RANK) {
        mlir_reject(converter, FUS_UNSUPPORTED, "its map has more than %d results", FUS_MAX_RANK);
        return 0;
    }
    fus_value_id *variables = FUS_NEW(converter->arena, fus_value_id, map->variable_count);
    for (uint32_t i = 0; i < map->variable_count; i++)
        variables[i] = mlir_index_operand(converter, first + i);
    for (uint32_t i = 0; i < map->results.count; i++)
        results[i] = mlir_evaluate(converter, map->results.items[i], variables);
    return (int)map->results.count;
}

/* The variant, if there is one, is the row that combines the map's results. */
static void convert_apply(mlir_converter *converter)
{
    const char *combiner = converter->frame.op->definition->variant;
    fus_value_id results[FUS_MAX_RANK] = {0};
    const int count = mlir_apply_map(converter, 0, results);
    if (count == 0 || (count > 1 && !combiner)) {
        mlir_reject(converter, FUS_INVALID, "its map has %d results", count);
        return;
    }
    for (int i = 1; i < count; i++)
        results[0] = MLIR_EMIT(converter, combiner, results[0], results[i]);
    mlir_set_result(converter, 0, results[0]);
}

#define APPLIED "$map ( %* ) ?( [ %* ] )? =index"

const mlir_definition mlir_affine_ops[] = {
    {"affine.apply", APPLIED, convert_apply, .role = MLIR_COPIED},
    {"affine.min", APPLIED, convert_apply, "hfusion.min", .role = MLIR_COPIED},
    {"affine.max", APPLIED, convert_apply, "hfusion.max", .role = MLIR_COPIED},
    {0},
};
