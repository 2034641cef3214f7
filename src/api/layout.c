#include "api/layout.h"

#include "base/integer.h"
#include "ir/dtype.h"

#include <inttypes.h>
#include <string.h>

fus_shape fus_tensor_shape(const fus_tensor *tensor)
{
    fus_shape shape = {.rank = tensor->rank};
    memcpy(shape.dims, tensor->shape, (size_t)tensor->rank * sizeof *shape.dims);
    return shape;
}

fus_status fus_check_strides(const fus_tensor *tensor, const fus_shape *shape, fus_error *error)
{
    if (!tensor->strides || fus_elements(shape) == 0)
        return FUS_OK;
    int64_t room = FUS_MAX_ELEMENTS - 1;
    for (int axis = 0; axis < shape->rank; axis++) {
        int64_t steps = shape->dims[axis] - 1, stride = tensor->strides[axis];
        if (steps == 0)
            continue;
        if (stride > room / steps || stride < -room / steps)
            return fus_fail(error, FUS_INVALID,
                            "found stride %" PRId64 " on axis %d; expected strides that span at "
                            "most %" PRId64 " elements",
                            stride, axis, FUS_MAX_ELEMENTS);
        room -= steps * imaxabs(stride);
    }
    return FUS_OK;
}

fus_layout fus_dense_layout(fus_dtype dtype, const fus_shape *shape)
{
    fus_layout layout = {
        .dtype = dtype, .shape = *shape, .is_dense = true, .element_bytes = fus_dtype_size(dtype)};
    fus_dense_strides(shape, layout.strides);
    layout.high = fus_elements(shape) * (int64_t)layout.element_bytes;
    return layout;
}

fus_layout fus_layout_of(const fus_tensor *tensor)
{
    if (tensor->dtype == FUS_NO_DTYPE)
        return (fus_layout){0};
    fus_shape shape = fus_tensor_shape(tensor);
    fus_layout layout = fus_dense_layout(tensor->dtype, &shape);
    if (fus_has_layout(tensor, &layout))
        return layout;

    layout.is_dense = false;
    layout.high = (int64_t)layout.element_bytes;
    for (int axis = 0; axis < shape.rank; axis++) {
        layout.strides[axis] = shape.dims[axis] > 1 ? tensor->strides[axis] : 0;
        int64_t reach =
            (shape.dims[axis] - 1) * layout.strides[axis] * (int64_t)layout.element_bytes;
        layout.low += fus_min(reach, 0);
        layout.high += fus_max(reach, 0);
    }
    return layout;
}

bool fus_has_layout(const fus_tensor *tensor, const fus_layout *layout)
{
    if (tensor->dtype != layout->dtype)
        return false;
    if (tensor->dtype == FUS_NO_DTYPE)
        return true;
    if (tensor->rank != layout->shape.rank)
        return false;
    bool has_strides = tensor->strides && layout->high > 0;
    for (int axis = 0; axis < tensor->rank; axis++) {
        int64_t size = layout->shape.dims[axis];
        if (tensor->shape[axis] != size ||
            (has_strides && size > 1 && tensor->strides[axis] != layout->strides[axis]))
            return false;
    }
    return has_strides || layout->is_dense;
}

bool fus_is_address_for(const void *data, const fus_layout *layout)
{
    return layout->high == 0 || (data && ((uintptr_t)data & (layout->element_bytes - 1)) == 0);
}

bool fus_is_input_address_for(const void *data, const fus_layout *layout)
{
    return fus_is_address_for(data, layout) || (data && fus_is(layout->dtype, FUS_FLOAT));
}

static fus_hash hash_from_axis(fus_hash hash, const char *data, const fus_layout *layout, int axis)
{
    if (axis == layout->shape.rank)
        return fus_hash_extend(hash, data, layout->element_bytes);
    int64_t step = layout->strides[axis] * (int64_t)layout->element_bytes;
    for (int64_t i = 0; i < layout->shape.dims[axis]; i++)
        hash = hash_from_axis(hash, data + i * step, layout, axis + 1);
    return hash;
}

fus_hash fus_hash_elements(fus_hash prefix, const void *data, const fus_layout *layout)
{
    if (layout->high == 0)
        return prefix;
    if (layout->is_dense)
        return fus_hash_extend(prefix, data, (size_t)layout->high);
    return hash_from_axis(prefix, data, layout, 0);
}
