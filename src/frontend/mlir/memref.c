/* The memref and bufferization dialects, and the loads and stores of affine. */
#include "frontend/mlir/memory.h"

/* The view is held to the result's type, whose static sizes then bound it. */
static void set_view(mlir_converter *converter, mlir_view view)
{
    const mlir_type *type = mlir_result_type(converter, 0);
    const bool may_be_unranked = type->shape.rank == 1 && mlir_is_dynamic(type);
    if (!type->is_memref || type->dtype != mlir_buffer_of(converter, &view)->dtype ||
        (type->shape.rank != view.rank && !may_be_unranked)) {
        mlir_reject(converter, FUS_INVALID,
                    "its result: found %s, expected a memref of rank %d and its source's elements",
                    mlir_type_text(converter->arena, type), view.rank);
        return;
    }
    for (int axis = 0; axis < type->shape.rank; axis++) {
        const int64_t size = type->shape.dims[axis];
        if (size == FUS_UNKNOWN)
            continue;
        const fus_value_id declared = mlir_index(converter, view.bounds[axis] = size);
        mlir_require(
            converter, MLIR_EMIT(converter, "hfusion.veq", view.sizes[axis], declared),
            fus_format(converter->arena, "the sizes differ from its type's on axis %d", axis));
        view.sizes[axis] = declared;
    }
    mlir_set_known(converter, 0,
                   (mlir_known){.view = MLIR_KEEP(converter->arena, mlir_view, view)});
}

/* Buffers */

static void convert_alloc(mlir_converter *converter)
{
    const mlir_type *type = mlir_result_type(converter, 0);
    const fus_value_id sizes =
        mlir_size_list(converter, type->shape.dims, type->shape.rank, FUS_UNKNOWN, &(uint32_t){0});
    const mlir_view *view = mlir_new_buffer(
        converter, MLIR_EMIT(converter, "mlir.splat", mlir_zero(converter, type->dtype), sizes),
        type);
    mlir_buffer_of(converter, view)->hides_layout = type->has_layout;
    set_view(converter, *view);
}

static void convert_to_buffer(mlir_converter *converter)
{
    set_view(converter, *mlir_new_buffer(converter, mlir_operand(converter, 0),
                                         mlir_operand_type(converter, 0)));
}

static void convert_clone(mlir_converter *converter)
{
    const mlir_view *source = mlir_view_operand(converter, 0);
    if (source)
        set_view(converter, *mlir_new_buffer(converter, mlir_load(converter, source),
                                             mlir_operand_type(converter, 0)));
}

static void convert_to_tensor(mlir_converter *converter)
{
    const mlir_view *view = mlir_view_operand(converter, 0);
    if (view)
        mlir_set_result(converter, 0, mlir_load(converter, view));
    if (!view || mlir_rejected(converter))
        return;
    mlir_buffer *buffer = mlir_buffer_of(converter, view);
    buffer->alias.tensor = converter->frame.op->results.items[0];
    buffer->alias.view = view;
    buffer->alias.scope = converter->scope;
}

/* Views */

/* Of any rank. */
static const mlir_view *source_view(mlir_converter *converter)
{
    const mlir_view *view = mlir_known_operand(converter, 0).view;
    return view ? view : mlir_view_operand(converter, 0);
}

static void convert_cast(mlir_converter *converter)
{
    const mlir_view *source = source_view(converter);
    if (source)
        set_view(converter, *source);
}

static void convert_reinterpret_cast(mlir_converter *converter)
{
    const mlir_view *source = source_view(converter);
    if (!source)
        return;
    if (mlir_buffer_of(converter, source)->hides_layout)
        mlir_reject(converter, FUS_UNSUPPORTED,
                    "Fusile does not support it on an argument or allocation with a layout");
    mlir_view view = {source->buffer, mlir_result_type(converter, 0)->shape.rank};
    uint32_t next = 1;
    mlir_mixed_indices(converter, "static_offsets", 1, &next, &view.offset);
    mlir_mixed_indices(converter, "static_sizes", view.rank, &next, view.sizes);
    mlir_mixed_indices(converter, "static_strides", view.rank, &next, view.strides);
    for (int axis = 0; axis < view.rank; axis++)
        view.bounds[axis] = FUS_UNKNOWN;
    set_view(converter, view);
}

static void convert_subview(mlir_converter *converter)
{
    const mlir_view *whole = mlir_view_operand(converter, 0);
    if (whole)
        set_view(converter, *mlir_subview(converter, whole));
}

/* The axes of a group lie together, so it has the stride of the last that is longer than 1. */
static void convert_collapse_shape(mlir_converter *converter)
{
    const mlir_view *source = mlir_view_operand(converter, 0);
    if (!source)
        return;
    const mlir_ints groups = mlir_groups(converter, source->rank);
    const fus_value_id one = mlir_index(converter, 1);
    mlir_view view = {source->buffer, groups.count, source->offset};
    for (int axis = 0; axis < view.rank && !mlir_rejected(converter); axis++) {
        view.sizes[axis] = view.strides[axis] = one;
        view.bounds[axis] = FUS_UNKNOWN;
        FUS_EACH_BIT (member, (fus_axes)groups.items[axis]) {
            const fus_value_id size = source->sizes[member], stride = source->strides[member];
            const fus_value_id is_unit = MLIR_EMIT(converter, "hfusion.vle", size, one);
            const fus_value_id is_first =
                MLIR_EMIT(converter, "hfusion.vle", view.sizes[axis], one);
            const fus_value_id abuts = MLIR_EMIT(converter, "hfusion.veq", view.strides[axis],
                                                 MLIR_EMIT(converter, "hfusion.mul", size, stride));
            mlir_require(
                converter,
                MLIR_EMIT(converter, "Or", abuts, MLIR_EMIT(converter, "Or", is_unit, is_first)),
                "the axes that it joins are not contiguous");
            view.sizes[axis] = MLIR_EMIT(converter, "hfusion.mul", view.sizes[axis], size);
            view.strides[axis] =
                MLIR_EMIT(converter, "hfusion.select", is_unit, view.strides[axis], stride);
        }
    }
    set_view(converter, view);
}

static void convert_expand_shape(mlir_converter *converter)
{
    const mlir_view *source = mlir_view_operand(converter, 0);
    if (!source)
        return;
    mlir_view view = {source->buffer, mlir_result_type(converter, 0)->shape.rank, source->offset};
    const mlir_ints groups = mlir_groups(converter, view.rank);
    mlir_operand_rank(converter, 0, groups.count, groups.count);
    mlir_mixed_indices(converter, "static_output_shape", view.rank, &(uint32_t){1}, view.sizes);
    for (int axis = 0; axis < view.rank; axis++) {
        view.strides[axis] = mlir_index(converter, 0);
        view.bounds[axis] = FUS_UNKNOWN;
    }
    for (int group = 0; group < groups.count && !mlir_rejected(converter); group++) {
        fus_value_id inner = mlir_index(converter, 1);
        for (int axis = view.rank; axis-- > 0;) {
            if (!fus_has_bit((fus_axes)groups.items[group], axis))
                continue;
            view.strides[axis] = MLIR_EMIT(converter, "hfusion.mul", source->strides[group], inner);
            inner = MLIR_EMIT(converter, "hfusion.mul", inner, view.sizes[axis]);
        }
        mlir_require(converter, MLIR_EMIT(converter, "hfusion.veq", inner, source->sizes[group]),
                     "the sizes differ from its source's");
    }
    set_view(converter, view);
}

static void convert_dim(mlir_converter *converter)
{
    const mlir_view *view = source_view(converter);
    if (!view)
        return;
    const fus_value_id sizes =
        mlir_emit(converter, "mlir.from_elements", view->sizes, (uint32_t)view->rank);
    mlir_with_int(converter, "shape", view->rank);
    mlir_set_result(converter, 0,
                    MLIR_EMIT(converter, "mlir.extract", sizes, mlir_index_operand(converter, 1)));
}

/* Elements */

/* The view of rank 0 that the operand and the indices after it name. NULL after a failure. */
static const mlir_view *element_view(mlir_converter *converter, uint32_t operand)
{
    const mlir_view *view = mlir_view_operand(converter, operand);
    if (!view)
        return NULL;
    fus_value_id indices[FUS_MAX_RANK] = {0};
    const bool is_affine = converter->frame.op->definition->variant;
    if (is_affine && mlir_apply_map(converter, operand + 1, indices) != view->rank)
        mlir_reject(converter, FUS_INVALID, "expected %d indices", view->rank);
    const fus_value_id one = mlir_index(converter, 1);
    for (int axis = 0; axis < view->rank; axis++) {
        if (!is_affine)
            indices[axis] = mlir_index_operand(converter, operand + 1 + (uint32_t)axis);
        mlir_require_inside(converter, indices[axis], one, one, view->sizes[axis], axis);
    }
    return MLIR_KEEP(converter->arena, mlir_view,
                     {view->buffer, .offset = mlir_address(converter, view, indices)});
}

static void convert_load(mlir_converter *converter)
{
    const mlir_view *element = element_view(converter, 0);
    if (element)
        mlir_set_result(converter, 0, mlir_load(converter, element));
}

static void convert_store(mlir_converter *converter)
{
    const mlir_view *element = element_view(converter, 1);
    const mlir_type expected = mlir_element_type(mlir_operand_type(converter, 1));
    mlir_expect_type(converter, "what it stores", mlir_operand_type(converter, 0), &expected);
    if (element)
        mlir_store(converter, element, mlir_operand(converter, 0));
}

/* clang-format off */
#define REFERS(name, ...) {name, __VA_ARGS__, .memory = MLIR_BY_REFERENCE}
#define CAST "% : @first_type to @results"
#define TO_BUFFER "% ?( read_only )? : @last_type"

const mlir_definition mlir_memref_ops[] = {
    REFERS("memref.alloc",   "( %* ) : @results", convert_alloc),
    REFERS("memref.alloca",  "( %* ) : @results", convert_alloc),
    REFERS("memref.dealloc", "% : @first_type", mlir_convert_nothing),

    REFERS("memref.cast",              CAST, convert_cast),
    REFERS("memref.memory_space_cast", CAST, convert_cast),
    REFERS("memref.reinterpret_cast",  "% to offset : [static_offsets] , sizes : [static_sizes] , "
           "strides : [static_strides] : @first_type to @results", convert_reinterpret_cast),
    REFERS("memref.subview",           "% [static_offsets] [static_sizes] [static_strides] "
           ": @first_type to @results", convert_subview),
    REFERS("memref.collapse_shape",    "% $reassociation : @first_type into @results",
           convert_collapse_shape),
    REFERS("memref.expand_shape",      "% $reassociation output_shape [static_output_shape] "
           ": @first_type into @results", convert_expand_shape),
    REFERS("memref.dim",               "% , % : @first_type =index", convert_dim),

    REFERS("memref.load",  "% [ %* ] : @first_type =element", convert_load),
    REFERS("memref.store", "% , % [ %* ] : @second_type", convert_store),
    REFERS("affine.load",  "% @subscripts : @first_type =element", convert_load, "affine"),
    REFERS("affine.store", "% , % @subscripts : @second_type", convert_store, "affine"),
    {"memref.copy", "% , % : @first_type to @second_type", mlir_convert_assignment,
     .memory = MLIR_STORES},

    REFERS("bufferization.to_tensor", "% ?( restrict )? ?( writable )? : @first_type "
           "?( to @results )? =value", convert_to_tensor),
    REFERS("bufferization.to_memref", TO_BUFFER, convert_to_buffer),
    REFERS("bufferization.to_buffer", TO_BUFFER, convert_to_buffer),
    REFERS("bufferization.clone",     CAST, convert_clone),
    {"bufferization.materialize_in_destination", "% in ?( restrict )? ?( writable )? % : @signature",
     mlir_convert_assignment, .memory = MLIR_STORES},
    {0},
};
/* clang-format on */
