#include "frontend/mlir/nest.h"

#include <inttypes.h>

/* Maps */

mlir_map mlir_map_onto(fus_arena *arena, int loop_count, const mlir_ints *loops)
{
    mlir_map map = {.variable_count = (uint32_t)loop_count};
    for (int i = 0; i < loops->count; i++)
        FUS_PUSH(arena, map.results,
                 MLIR_KEEP(arena, mlir_affine, {MLIR_VARIABLE, loops->items[i]}));
    return map;
}

static mlir_ints listed(fus_axes axes)
{
    mlir_ints list = {0};
    FUS_EACH_BIT (axis, axes)
        list.items[list.count++] = axis;
    return list;
}

mlir_map mlir_projection(fus_arena *arena, int loop_count, fus_axes loops)
{
    mlir_ints list = listed(loops & (fus_bit(loop_count) - 1));
    return mlir_map_onto(arena, loop_count, &list);
}

const mlir_map *mlir_indexing_maps(mlir_converter *converter)
{
    const mlir_attribute *list = mlir_attribute_of(converter, "indexing_maps", MLIR_ARRAY, true);
    uint32_t count = mlir_operand_count(converter);
    mlir_map *maps = FUS_NEW(converter->arena, mlir_map, count);
    bool fits = list && list->entries.count == count;
    for (uint32_t i = 0; fits && i < count; i++) {
        fits = list->entries.items[i].value->kind == MLIR_MAP;
        maps[i] = list->entries.items[i].value->map;
    }
    if (!fits)
        mlir_reject(converter, FUS_INVALID,
                    "indexing_maps: expected an affine map for each of %" PRIu32 " operands",
                    count);
    return fits ? maps : NULL;
}

/* Adds scale * x to a row, which has a step for each loop and then an origin. False if x is not
 * linear, or too large. */
static bool add_linear(const mlir_affine *x, int64_t scale, int64_t *row, int loop_count)
{
    int64_t term = scale;
    switch (x->kind) {
    case MLIR_CONSTANT:
        return !__builtin_mul_overflow(scale, x->value, &term) &&
               !__builtin_add_overflow(row[loop_count], term, &row[loop_count]);
    case MLIR_VARIABLE:
        return !__builtin_add_overflow(row[x->value], term, &row[x->value]);
    case MLIR_SUM:
        return add_linear(x->left, scale, row, loop_count) &&
               add_linear(x->right, scale, row, loop_count);
    case MLIR_PRODUCT: {
        const mlir_affine *factor = x->right->kind == MLIR_CONSTANT ? x->right : x->left;
        return factor->kind == MLIR_CONSTANT &&
               !__builtin_mul_overflow(scale, factor->value, &term) &&
               add_linear(factor == x->right ? x->left : x->right, term, row, loop_count);
    }
    default:
        return false;
    }
}

/* The loop that runs along each axis, or -1. */
static mlir_ints followed_loops(const mlir_map *map)
{
    mlir_ints loops = {.count = (int)map->results.count};
    for (int axis = 0; axis < loops.count; axis++) {
        const mlir_affine *x = map->results.items[axis];
        loops.items[axis] = x->kind == MLIR_VARIABLE ? x->value : -1;
    }
    return loops;
}

/* Nests */

static void check_output(mlir_converter *converter, const mlir_map *map, const mlir_type *type)
{
    fus_axes seen = 0;
    for (uint32_t axis = 0; axis < map->results.count; axis++) {
        const mlir_affine *x = map->results.items[axis];
        bool is_unit = x->kind == MLIR_CONSTANT && x->value == 0 && type->shape.dims[axis] == 1;
        if (x->kind == MLIR_VARIABLE && !fus_has_bit(seen, (int)x->value))
            seen |= fus_bit((int)x->value);
        else if (!is_unit)
            mlir_reject(converter, FUS_UNSUPPORTED,
                        "Fusile does not support an output whose axes are not distinct loops");
    }
}

mlir_nest mlir_open_nest(mlir_converter *converter, const mlir_map *maps)
{
    uint32_t count = mlir_operand_count(converter);
    uint32_t outputs = converter->frame.op->results.count;
    if (outputs == 0 || outputs > count)
        mlir_reject(converter, FUS_INVALID, "expected one result for each operand of outs");
    else if (maps && maps[0].variable_count > FUS_MAX_RANK)
        mlir_reject(converter, FUS_UNSUPPORTED, "found more than %d loops, which is the limit",
                    FUS_MAX_RANK);
    if (!maps || mlir_rejected(converter))
        return (mlir_nest){0};

    mlir_nest nest = {{.count = (int)maps[0].variable_count}, maps, count - outputs, outputs};
    FUS_LIST(int64_t) loops = {0};
    fus_axes sized = 0;
    for (uint32_t i = 0; i < count; i++) {
        if (maps[i].variable_count != maps[0].variable_count)
            mlir_reject(converter, FUS_INVALID, "its maps have different numbers of loops");
        mlir_operand_rank(converter, i, (int)maps[i].results.count, (int)maps[i].results.count);
        if (mlir_rejected(converter))
            return nest;
        if (i >= nest.input_count)
            check_output(converter, &maps[i], mlir_operand_type(converter, i));
        mlir_ints followed = followed_loops(&maps[i]);
        for (int axis = 0; axis < followed.count; axis++)
            FUS_PUSH(converter->arena, loops, followed.items[axis]);
        sized |= mlir_axis_set(&followed);
    }
    if (sized != fus_bit(nest.loops.count) - 1)
        mlir_reject(converter, FUS_INVALID, "no operand gives loop %d its size",
                    fus_next_bit(~sized, 0));
    nest.loops.space = mlir_emit_on_operands(converter, "mlir.space", count);
    mlir_with_int(converter, "count", nest.loops.count);
    mlir_with_ints(converter, "loops", loops.items, (int)loops.count);
    return nest;
}

fus_value_id mlir_at_step(mlir_converter *converter, mlir_loops loops, fus_value_id x)
{
    if (!loops.stepped)
        return x;
    x = MLIR_EMIT(converter, "mlir.step", loops.space, x);
    mlir_with_axes(converter, loops.stepped);
    mlir_with_int(converter, "step", loops.step);
    return x;
}

mlir_known mlir_loop_index(mlir_converter *converter, mlir_loops loops, int loop)
{
    mlir_known index = {MLIR_EMIT(converter, "mlir.index", loops.space), .loops = fus_bit(loop)};
    mlir_with_int(converter, "loop", loop);
    index.id = mlir_at_step(converter, loops, index.id);
    return index;
}

static mlir_known read_by_index(mlir_converter *converter, const mlir_nest *nest, uint32_t operand)
{
    const mlir_map *map = &nest->maps[operand];
    fus_value_id inputs[1 + FUS_MAX_RANK] = {mlir_operand(converter, operand)};
    fus_value_id indices[FUS_MAX_RANK];
    for (int loop = 0; loop < nest->loops.count; loop++)
        indices[loop] = mlir_loop_index(converter, nest->loops, loop).id;
    for (uint32_t axis = 0; axis < map->results.count; axis++)
        inputs[1 + axis] = mlir_evaluate(converter, map->results.items[axis], indices);
    return (mlir_known){mlir_emit(converter, "mlir.extract", inputs, 1 + map->results.count),
                        .loops = fus_bit(nest->loops.count) - 1};
}

mlir_known mlir_read(mlir_converter *converter, const mlir_nest *nest, uint32_t operand)
{
    const mlir_map *map = &nest->maps[operand];
    int width = nest->loops.count + 1;
    int64_t rows[FUS_MAX_RANK * (FUS_MAX_RANK + 1)] = {0};
    mlir_known element = mlir_known_operand(converter, operand);
    for (int axis = 0; axis < (int)map->results.count; axis++) {
        int64_t *row = rows + axis * width;
        if (!add_linear(map->results.items[axis], 1, row, nest->loops.count))
            return read_by_index(converter, nest, operand);
        for (int loop = 0; loop < nest->loops.count; loop++)
            element.loops |= row[loop] ? fus_bit(loop) : 0;
    }
    if (map->results.count > 0) {
        element.id = MLIR_EMIT(converter, "mlir.read", nest->loops.space, element.id);
        mlir_with_ints(converter, "map", rows, (int)map->results.count * width);
    }
    return element;
}

fus_axes mlir_reduced_loops(const mlir_nest *nest, uint32_t output)
{
    mlir_ints followed = followed_loops(&nest->maps[nest->input_count + output]);
    return (fus_bit(nest->loops.count) - 1) & ~mlir_axis_set(&followed);
}

void mlir_with_axes(mlir_converter *converter, fus_axes axes)
{
    mlir_ints list = listed(axes);
    mlir_with_ints(converter, "axes", list.items, list.count);
}

fus_value_id mlir_fold(mlir_converter *converter, const mlir_nest *nest, uint32_t output,
                       mlir_folding fold)
{
    fus_value_id total =
        MLIR_EMIT(converter, "mlir.fold", nest->loops.space, fold.terms, fold.start, fold.factor);
    mlir_with_axes(converter, mlir_reduced_loops(nest, output));
    mlir_with_text(converter, "combiner", fold.combiner);
    return total;
}

void mlir_write(mlir_converter *converter, const mlir_nest *nest, uint32_t output, fus_value_id x)
{
    mlir_ints loops = followed_loops(&nest->maps[nest->input_count + output]);
    fus_value_id tensor = MLIR_EMIT(converter, "mlir.write", nest->loops.space, x);
    mlir_with_ints(converter, "loops", loops.items, loops.count);
    mlir_set_result(converter, output, tensor);
}
