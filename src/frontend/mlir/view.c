/* Buffers, and the views that memrefs are. */
#include "frontend/mlir/memory.h"

const mlir_view *mlir_new_buffer(mlir_converter *converter, fus_value_id contents,
                                 const mlir_type *type)
{
    mlir_view view = {converter->buffers.count, type->shape.rank, mlir_index(converter, 0)};
    fus_value_id stride = mlir_index(converter, 1);
    for (int axis = view.rank; axis-- > 0;) {
        const int64_t size = view.bounds[axis] = type->shape.dims[axis];
        view.sizes[axis] = size == FUS_UNKNOWN ? MLIR_EMIT(converter, "mlir.dim", contents,
                                                           mlir_index(converter, axis))
                                               : mlir_index(converter, size);
        view.strides[axis] = stride;
        stride = MLIR_EMIT(converter, "hfusion.mul", stride, view.sizes[axis]);
    }
    FUS_PUSH(converter->arena, converter->buffers,
             (mlir_buffer){converter->frame.name, type->dtype, contents});
    return MLIR_KEEP(converter->arena, mlir_view, view);
}

const mlir_view *mlir_shared_buffer(mlir_converter *converter, fus_value_id contents,
                                    const mlir_type *type, fus_port port)
{
    const mlir_view *view = mlir_new_buffer(converter, contents, type);
    mlir_buffer *buffer = mlir_buffer_of(converter, view);
    buffer->name = port.name;
    buffer->port = MLIR_KEEP(converter->arena, fus_port, port);
    buffer->hides_layout = type->has_layout;
    if (converter->instances > 1)
        buffer->writers = mlir_nobody(converter, buffer);
    return view;
}

fus_value_id mlir_nobody(mlir_converter *converter, const mlir_buffer *buffer)
{
    static const int32_t nobody = -1;
    static const fus_literal literal = {FUS_I32, .data = &nobody};
    return mlir_match(converter, mlir_constant(converter, &literal), buffer->contents);
}

const mlir_view *mlir_view_operand(mlir_converter *converter, uint32_t index)
{
    const mlir_view *view = mlir_known_operand(converter, index).view;
    const mlir_type *type = mlir_operand_type(converter, index);
    if (!view || view->rank != type->shape.rank)
        mlir_reject(converter, FUS_INVALID, "found %s, expected a memref of known rank",
                    mlir_type_text(converter->arena, type));
    return mlir_rejected(converter) ? NULL : view;
}

fus_value_id mlir_address(mlir_converter *converter, const mlir_view *view,
                          const fus_value_id *indices)
{
    fus_value_id address = view->offset;
    for (int axis = 0; axis < view->rank; axis++) {
        fus_value_id step = MLIR_EMIT(converter, "hfusion.mul", indices[axis], view->strides[axis]);
        address = MLIR_EMIT(converter, "hfusion.add", address, step);
    }
    return address;
}

void mlir_require_inside(mlir_converter *converter, fus_value_id first, fus_value_id count,
                         fus_value_id step, fus_value_id extent, int axis)
{
    mlir_require(converter, MLIR_EMIT(converter, "mlir.fits", first, count, step, extent),
                 fus_format(converter->arena, "it is out of range on axis %d", axis));
}

const mlir_view *mlir_subview(mlir_converter *converter, const mlir_view *whole)
{
    fus_value_id firsts[FUS_MAX_RANK], sizes[FUS_MAX_RANK], steps[FUS_MAX_RANK];
    uint32_t next = 1;
    mlir_mixed_indices(converter, "static_offsets", whole->rank, &next, firsts);
    mlir_mixed_indices(converter, "static_sizes", whole->rank, &next, sizes);
    mlir_mixed_indices(converter, "static_strides", whole->rank, &next, steps);
    const mlir_ints written = mlir_integers(converter, "static_sizes");
    const mlir_ints omitted = mlir_omitted_axes(converter, &mlir_result_type(converter, 0)->shape);

    mlir_view part = {whole->buffer, .offset = mlir_address(converter, whole, firsts)};
    for (int axis = 0; axis < whole->rank; axis++) {
        mlir_require_inside(converter, firsts[axis], sizes[axis], steps[axis], whole->sizes[axis],
                            axis);
        if (fus_has_bit(mlir_axis_set(&omitted), axis))
            continue;
        part.sizes[part.rank] = sizes[axis];
        part.strides[part.rank] =
            MLIR_EMIT(converter, "hfusion.mul", whole->strides[axis], steps[axis]);
        part.bounds[part.rank++] =
            written.items[axis] < 0 ? whole->bounds[axis] : written.items[axis];
    }
    return MLIR_KEEP(converter->arena, mlir_view, part);
}
