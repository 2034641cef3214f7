/* Memory, as values. A buffer is the tensor that it holds so far, and a store makes the next one.
 * A memref is a view of a buffer: an offset, sizes and strides, each a value of the program.
 *
 * The entry's arguments are shared by all instances of a kernel. Any other buffer is private.
 * ops/mlir/access.h says how loads and stores are lowered. */
#pragma once

#include "frontend/mlir/convert.h"

struct mlir_buffer {
    const char *name;
    fus_dtype dtype;
    fus_value_id contents;
    fus_value_id writers; /* If instances share it, the one that wrote each element, or -1. */
    const fus_port *port; /* If it is an argument. */
    bool is_written;
    bool hides_layout; /* Its type has strides that the caller's array need not have. */

    /* The latest bufferization.to_tensor of it: its result, its operand and where it stood. */
    struct {
        const mlir_value *tensor;
        const mlir_view *view;
        mlir_scope scope;
    } alias;
};

struct mlir_view {
    uint32_t buffer;
    int rank;
    fus_value_id offset, sizes[FUS_MAX_RANK], strides[FUS_MAX_RANK];
    int64_t bounds[FUS_MAX_RANK]; /* No size is above these. Each may be FUS_UNKNOWN. */
};

static inline mlir_buffer *mlir_buffer_of(const mlir_converter *converter, const mlir_view *view)
{
    return &converter->buffers.items[view->buffer];
}

/* Views */

/* These give a view of all the contents, which have this type. */
const mlir_view *mlir_new_buffer(mlir_converter *converter, fus_value_id contents,
                                 const mlir_type *type);
const mlir_view *mlir_shared_buffer(mlir_converter *converter, fus_value_id contents,
                                    const mlir_type *type, fus_port port);
/* The writers of a shared buffer that has not been written. */
fus_value_id mlir_nobody(mlir_converter *converter, const mlir_buffer *buffer);
/* NULL, and a failure, unless the operand is a memref of the rank that its type has. */
const mlir_view *mlir_view_operand(mlir_converter *converter, uint32_t index);
/* The part that the current operator's offsets, sizes and strides describe. */
const mlir_view *mlir_subview(mlir_converter *converter, const mlir_view *whole);
/* Makes a run fail unless first, first + step, ... lie on an axis of this extent. */
void mlir_require_inside(mlir_converter *converter, fus_value_id first, fus_value_id count,
                         fus_value_id step, fus_value_id extent, int axis);
/* The offset of the element at these indices. */
fus_value_id mlir_address(mlir_converter *converter, const mlir_view *view,
                          const fus_value_id *indices);

/* Accesses */

/* The elements as a tensor. */
fus_value_id mlir_load(mlir_converter *converter, const mlir_view *view);
/* `values` is a scalar, or a tensor that is no smaller than the view. */
void mlir_store(mlir_converter *converter, const mlir_view *view, fus_value_id values);

/* Converts an operator that has a memref among its operands or results. */
void mlir_convert_on_memory(mlir_converter *converter);
/* An operator that stores without converting, when its destination is a tensor. */
void mlir_convert_assignment(mlir_converter *converter);
