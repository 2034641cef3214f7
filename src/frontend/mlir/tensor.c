/* The tensor dialect. */
#include "frontend/mlir/memory.h"
#include "frontend/mlir/nest.h"

#include <string.h>

/* Making tensors */

/* x in the result's shape, whose open sizes are the operands from `first` on. */
static fus_value_id splat(mlir_converter *converter, fus_value_id x, uint32_t first)
{
    const fus_shape *shape = &mlir_result_type(converter, 0)->shape;
    return MLIR_EMIT(converter, "mlir.splat", x,
                     mlir_size_list(converter, shape->dims, shape->rank, FUS_UNKNOWN, &first));
}

static fus_value_id result_zero(mlir_converter *converter)
{
    return mlir_zero(converter, mlir_result_type(converter, 0)->dtype);
}

static void convert_empty(mlir_converter *converter)
{
    mlir_set_result(converter, 0, splat(converter, result_zero(converter), 0))->is_empty = true;
}

static void convert_splat(mlir_converter *converter)
{
    mlir_set_result(converter, 0, splat(converter, mlir_operand(converter, 0), 1));
}

static void convert_from_elements(mlir_converter *converter)
{
    const fus_shape *shape = &mlir_result_type(converter, 0)->shape;
    uint32_t count = mlir_operand_count(converter);
    fus_value_id elements = count > 0
                                ? mlir_emit_on_operands(converter, "mlir.from_elements", count)
                                : splat(converter, result_zero(converter), 0);
    if (count > 0)
        mlir_with_ints(converter, "shape", shape->dims, shape->rank);
    mlir_set_result(converter, 0, elements);
}

/* What the operator's region yields at each position of `space`. */
static fus_value_id convert_generator(mlir_converter *converter, fus_value_id space, int rank)
{
    const mlir_region *region = converter->frame.op->region;
    mlir_value *const *yielded = mlir_yielded(converter, region, 1);
    if (!yielded)
        return space;
    mlir_loops loops = {space, rank};
    mlir_known indices[FUS_MAX_RANK];
    for (int axis = 0; axis < rank; axis++)
        indices[axis] = mlir_loop_index(converter, loops, axis);
    mlir_bind_arguments(converter, region, indices, (uint32_t)rank);
    mlir_convert_region(converter, region, loops);
    return converter->known[yielded[0]->index].id;
}

static void convert_generate(mlir_converter *converter)
{
    int rank = mlir_result_type(converter, 0)->shape.rank;
    fus_value_id space = splat(converter, result_zero(converter), 0);
    mlir_set_result(converter, 0, splat(converter, convert_generator(converter, space, rank), 0));
}

/* Shapes */

static void convert_dim(mlir_converter *converter)
{
    mlir_set_result(converter, 0, mlir_emit_on_operands(converter, "mlir.dim", 2));
}

static void convert_rank(mlir_converter *converter)
{
    mlir_set_result(converter, 0,
                    mlir_index(converter, mlir_operand_type(converter, 0)->shape.rank));
}

static void set_reshaped(mlir_converter *converter, fus_value_id x)
{
    bool is_empty = mlir_known_operand(converter, 0).is_empty;
    mlir_set_result(converter, 0, x)->is_empty = is_empty;
}

static void convert_cast(mlir_converter *converter)
{
    set_reshaped(converter, mlir_operand(converter, 0));
}

static void convert_reshape(mlir_converter *converter)
{
    set_reshaped(converter, mlir_emit_on_operands(converter, "mlir.reshape", 2));
}

mlir_ints mlir_groups(mlir_converter *converter, int rank)
{
    const mlir_attribute *lists = mlir_attribute_of(converter, "reassociation", MLIR_ARRAY, true);
    mlir_ints groups = {0};
    int next = 0;
    bool is_in_order = true;
    for (uint32_t i = 0; lists && is_in_order && i < lists->entries.count; i++) {
        mlir_ints axes =
            mlir_integers_in(converter, "reassociation", lists->entries.items[i].value);
        is_in_order = axes.count > 0 && next + axes.count <= rank;
        for (int k = 0; k < axes.count; k++)
            is_in_order &= axes.items[k] == next++;
        if (is_in_order)
            groups.items[groups.count++] = mlir_axis_set(&axes);
    }
    if (!is_in_order || (groups.count > 0 && next != rank))
        mlir_reject(converter, FUS_INVALID, "expected groups that list %d axes in order", rank);
    return groups;
}

/* Gives the latest node the groups in which `rank` axes are merged. */
static void with_groups(mlir_converter *converter, int rank)
{
    const mlir_ints groups = mlir_groups(converter, rank);
    mlir_with_ints(converter, "groups", groups.items, groups.count);
}

static void convert_collapse_shape(mlir_converter *converter)
{
    fus_value_id collapsed = mlir_emit_on_operands(converter, "mlir.collapse_shape", 1);
    with_groups(converter, mlir_operand_type(converter, 0)->shape.rank);
    set_reshaped(converter, collapsed);
}

/* An attribute of `count` integers, some of which stand for the operands from *next on. */
static fus_value_id mixed_list(mlir_converter *converter, const char *name, int count,
                               uint32_t *next)
{
    mlir_ints list = mlir_integers_for(converter, name, count);
    return mlir_size_list(converter, list.items, list.count, MLIR_DYNAMIC, next);
}

static void convert_expand_shape(mlir_converter *converter)
{
    const mlir_type *type = mlir_result_type(converter, 0);
    int rank = type->shape.rank;
    uint32_t next = 1;
    fus_value_id sizes =
        mlir_has_attribute(converter, "static_output_shape") || mlir_is_dynamic(type)
            ? mixed_list(converter, "static_output_shape", rank, &next)
            : mlir_size_list(converter, type->shape.dims, rank, FUS_UNKNOWN, &next);
    fus_value_id expanded =
        MLIR_EMIT(converter, "mlir.expand_shape", mlir_operand(converter, 0), sizes);
    with_groups(converter, rank);
    set_reshaped(converter, expanded);
}

/* Elements and slices */

static void convert_extract(mlir_converter *converter)
{
    uint32_t rank = (uint32_t)mlir_operand_type(converter, 0)->shape.rank;
    fus_value_id inputs[1 + FUS_MAX_RANK];
    for (uint32_t i = 0; i <= rank; i++) {
        inputs[i] = mlir_operand(converter, i);
        if (i > 0 && converter->loops.taken.index) /* Elsewhere, the index may be anything. */
            inputs[i] = MLIR_EMIT(converter, "hfusion.select", converter->loops.taken, inputs[i],
                                  mlir_index(converter, 0));
    }
    mlir_set_result(converter, 0, mlir_emit(converter, "mlir.extract", inputs, 1 + rank));
}

static void convert_insert(mlir_converter *converter)
{
    uint32_t rank = (uint32_t)mlir_operand_type(converter, 1)->shape.rank;
    mlir_set_result(converter, 0, mlir_emit_on_operands(converter, "mlir.insert", 2 + rank));
}

/* Applies ONNX's Squeeze or Unsqueeze. */
static fus_value_id on_unit_axes(mlir_converter *converter, const char *op, fus_value_id x,
                                 const mlir_ints *axes)
{
    if (axes->count == 0)
        return x;
    return MLIR_EMIT(converter, op, x,
                     mlir_size_list(converter, axes->items, axes->count, MLIR_DYNAMIC, NULL));
}

mlir_ints mlir_omitted_axes(mlir_converter *converter, const fus_shape *slice)
{
    mlir_ints sizes = mlir_integers(converter, "static_sizes");
    mlir_ints omitted = {0};
    for (int axis = 0, kept = 0; axis < sizes.count; axis++) {
        bool has_spare_axes = sizes.count - omitted.count > slice->rank;
        if (has_spare_axes && sizes.items[axis] == 1 &&
            (kept == slice->rank || slice->dims[kept] != 1))
            omitted.items[omitted.count++] = axis;
        else
            kept += kept < slice->rank;
    }
    return omitted;
}

/* The operand that is sliced, then the offsets, sizes and strides, which follow it. */
static void read_slice(mlir_converter *converter, uint32_t operand, fus_value_id inputs[4])
{
    static const char *const names[] = {"static_offsets", "static_sizes", "static_strides"};
    int rank = mlir_operand_type(converter, operand)->shape.rank;
    uint32_t next = operand + 1;
    inputs[0] = mlir_operand(converter, operand);
    for (int i = 0; i < FUS_COUNT(names); i++)
        inputs[1 + i] = mixed_list(converter, names[i], rank, &next);
}

/* A masked store is a slice that is only written to memory. As a view, it may have another size in
 * each instance and trip. */
static bool is_masked_store(const mlir_op *op)
{
    const mlir_value *slice = op->results.count == 1 ? op->results.items[0] : NULL;
    return slice && slice->store_count > 0 && slice->store_count == slice->use_count &&
           mlir_is_dynamic(&slice->type);
}

static void convert_extract_slice(mlir_converter *converter)
{
    if (is_masked_store(converter->frame.op) && !converter->loops.space.index) {
        const mlir_view *whole =
            mlir_new_buffer(converter, mlir_operand(converter, 0), mlir_operand_type(converter, 0));
        mlir_set_known(converter, 0, (mlir_known){.view = mlir_subview(converter, whole)});
        return;
    }
    fus_value_id inputs[4];
    read_slice(converter, 0, inputs);
    fus_value_id slice = mlir_emit(converter, "mlir.extract_slice", inputs, FUS_COUNT(inputs));
    mlir_ints omitted = mlir_omitted_axes(converter, &mlir_result_type(converter, 0)->shape);
    mlir_set_result(converter, 0, on_unit_axes(converter, "Squeeze", slice, &omitted));
}

fus_value_id mlir_insert_slice(mlir_converter *converter, fus_value_id whole)
{
    fus_value_id inputs[5];
    read_slice(converter, 1, inputs);
    inputs[0] = whole;
    mlir_ints omitted = mlir_omitted_axes(converter, &mlir_operand_type(converter, 0)->shape);
    inputs[4] = on_unit_axes(converter, "Unsqueeze", mlir_operand(converter, 0), &omitted);
    return mlir_emit(converter, "mlir.insert_slice", inputs, FUS_COUNT(inputs));
}

static void convert_insert_slice(mlir_converter *converter)
{
    mlir_set_result(converter, 0, mlir_insert_slice(converter, mlir_operand(converter, 1)));
}

static void convert_concat(mlir_converter *converter)
{
    int axis = mlir_axis(converter, "dim", mlir_operand_type(converter, 0)->shape.rank);
    fus_value_id joined = mlir_emit_on_operands(converter, "Concat", mlir_operand_count(converter));
    mlir_with_int(converter, "axis", axis);
    mlir_set_result(converter, 0, joined);
}

static void convert_pad(mlir_converter *converter)
{
    int rank = mlir_operand_type(converter, 0)->shape.rank;
    uint32_t next = 1;
    fus_value_id x = mlir_operand(converter, 0);
    fus_value_id low = mixed_list(converter, "static_low", rank, &next);
    fus_value_id high = mixed_list(converter, "static_high", rank, &next);
    fus_value_id space = MLIR_EMIT(converter, "mlir.pad", x, low, high, result_zero(converter));
    fus_value_id filler = convert_generator(converter, space, rank);
    mlir_set_result(converter, 0, MLIR_EMIT(converter, "mlir.pad", x, low, high, filler));
}

/* Tiles and tuples of indices */

/* The variant is the row. */
static void convert_tiling(mlir_converter *converter)
{
    const char *op = converter->frame.op->definition->variant;
    uint32_t plain = strcmp(op, "mlir.unpack") == 0; /* The operand that is not tiled. */
    int rank = mlir_operand_type(converter, plain)->shape.rank;
    mlir_ints inner = mlir_axes(converter, "inner_dims_pos", rank);
    mlir_operand_rank(converter, 1 - plain, rank + inner.count, rank + inner.count);
    mlir_ints outer = {0};
    if (mlir_has_attribute(converter, "outer_dims_perm"))
        outer = mlir_axes(converter, "outer_dims_perm", rank);
    if (outer.count > 0 && outer.count != rank)
        mlir_reject(converter, FUS_INVALID, "outer_dims_perm: found %d axes, expected %d",
                    outer.count, rank);
    for (; outer.count < rank; outer.count++)
        outer.items[outer.count] = outer.count;

    mlir_ints tiles = mlir_integers(converter, "static_inner_tiles");
    uint32_t count = 2;
    for (int i = 0; i < tiles.count; i++)
        count += tiles.items[i] == MLIR_DYNAMIC;
    bool has_filler = mlir_operand_count(converter) > count;
    uint32_t next = 2 + has_filler;
    const fus_value_id inputs[] = {mlir_operand(converter, 0), mlir_operand(converter, 1),
                                   mixed_list(converter, "static_inner_tiles", inner.count, &next),
                                   has_filler ? mlir_operand(converter, 2) : MLIR_NO_VALUE};
    fus_value_id result = mlir_emit(converter, op, inputs, 3 + has_filler);
    mlir_with_ints(converter, "outer", outer.items, outer.count);
    mlir_with_ints(converter, "inner", inner.items, inner.count);
    mlir_set_result(converter, 0, result);
}

/* x with the axes that tuples of indices pick along moved to the front, or back from there. */
static fus_value_id picked_first(mlir_converter *converter, fus_value_id x, int rank,
                                 const mlir_ints *picked, bool undoes)
{
    mlir_ints order = *picked;
    FUS_EACH_BIT (axis, (fus_bit(rank) - 1) & ~mlir_axis_set(picked))
        order.items[order.count++] = axis;
    int64_t inverse[FUS_MAX_RANK];
    for (int axis = 0; axis < rank; axis++)
        inverse[order.items[axis]] = axis;
    x = MLIR_EMIT(converter, "Transpose", x);
    mlir_with_ints(converter, "perm", undoes ? inverse : order.items, rank);
    return x;
}

/* The axes of size 1 that the picked slices have, if their type keeps them. */
static mlir_ints unit_axes(const mlir_ints *picked, int rank, int tuple_rank, int slices_rank)
{
    mlir_ints units = *picked;
    for (int i = 0; i < units.count; i++)
        units.items[i] += tuple_rank - 1;
    return slices_rank == tuple_rank - 1 + rank ? units : (mlir_ints){0};
}

static fus_value_id tuples(mlir_converter *converter, uint32_t operand)
{
    return mlir_convert_to(converter, mlir_operand(converter, operand), FUS_I64,
                           FUS_TYPE_FN_CAST_SIGNED);
}

static void convert_gather(mlir_converter *converter)
{
    int rank = mlir_operand_type(converter, 0)->shape.rank;
    mlir_ints picked = mlir_axes(converter, "gather_dims", rank);
    mlir_ints units = unit_axes(&picked, rank, mlir_operand_rank(converter, 1, 1, FUS_MAX_RANK),
                                mlir_result_type(converter, 0)->shape.rank);
    fus_value_id x = picked_first(converter, mlir_operand(converter, 0), rank, &picked, false);
    x = MLIR_EMIT(converter, "GatherND", x, tuples(converter, 1));
    mlir_set_result(converter, 0, on_unit_axes(converter, "Unsqueeze", x, &units));
}

static void convert_scatter(mlir_converter *converter)
{
    int rank = mlir_operand_type(converter, 1)->shape.rank;
    mlir_ints picked = mlir_axes(converter, "scatter_dims", rank);
    mlir_ints units = unit_axes(&picked, rank, mlir_operand_rank(converter, 2, 1, FUS_MAX_RANK),
                                mlir_operand_type(converter, 0)->shape.rank);
    fus_value_id slices = on_unit_axes(converter, "Squeeze", mlir_operand(converter, 0), &units);
    fus_value_id x = picked_first(converter, mlir_operand(converter, 1), rank, &picked, false);
    x = MLIR_EMIT(converter, "ScatterND", x, tuples(converter, 2), slices);
    mlir_set_result(converter, 0, picked_first(converter, x, rank, &picked, true));
}

/* clang-format off */
#define SLICE " [static_offsets] [static_sizes] [static_strides] : @first_type"
#define TILES "?( outer_dims_perm= )? inner_dims_pos= inner_tiles = [static_inner_tiles] " \
              "into %second : @first_type -> @results"

const mlir_definition mlir_tensor_ops[] = {
    {"tensor.empty",          "( %* ) : @results", convert_empty, .role = MLIR_COPIED},
    {"bufferization.alloc_tensor", "( %* ) : @results", convert_empty, .role = MLIR_COPIED},
    {"tensor.splat",          "% ?( [ %* ] )? : @results", convert_splat},
    {"tensor.from_elements",  "%* : @results", convert_from_elements},
    {"tensor.generate",       "%* @region : @results", convert_generate},
    {"tensor.yield",          MLIR_YIELD},

    {"tensor.dim",            "% , % : @first_type =index", convert_dim, .role = MLIR_COPIED},
    {"tensor.rank",           "% : @first_type =index", convert_rank},
    {"tensor.cast",           "% : @first_type to @results", convert_cast, .role = MLIR_GLUE},
    {"tensor.reshape",        "% ( % ) : @signature", convert_reshape},
    {"tensor.collapse_shape", "% $reassociation : @first_type into @results",
     convert_collapse_shape, .role = MLIR_GLUE},
    {"tensor.expand_shape",   "% $reassociation ?( output_shape [static_output_shape] )? "
                              ": @first_type into @results", convert_expand_shape, .role = MLIR_GLUE},

    {"tensor.extract",        "% [ %* ] : @first_type =element", convert_extract, .role = MLIR_GLUE},
    {"tensor.insert",         "% into % [ %* ] : @second_type =second", convert_insert},
    {"tensor.extract_slice",  "%" SLICE " to @results", convert_extract_slice, .role = MLIR_SLICE},
    {"tensor.insert_slice",   "% into %" SLICE " into @second_type =second", convert_insert_slice,
     .role = MLIR_GLUE},
    {"tensor.parallel_insert_slice", "% into %" SLICE " into @second_type"},
    {"tensor.concat",         "dim ( $dim ) %* : @signature", convert_concat, .role = MLIR_MOVEMENT},
    {"tensor.pad",            "% ?( nofold )? low [static_low] high [static_high] @region "
                              ": @first_type to @results", convert_pad, .role = MLIR_MOVEMENT},

    {"tensor.pack",           "% ?( padding_value @group )? " TILES, convert_tiling, "mlir.pack"},
    {"tensor.unpack",         "% " TILES, convert_tiling, "mlir.unpack"},
    {"tensor.gather",         "% [ % ] gather_dims ( $gather_dims ) ?( unique )? : @signature",
     convert_gather},
    {"tensor.scatter",        "% into % [ % ] scatter_dims ( $scatter_dims ) ?( unique )? "
                              ": @signature", convert_scatter},
    {0},
};
/* clang-format on */
