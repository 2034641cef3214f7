#include "ir/descriptor.h"

#include "base/integer.h"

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

fus_descriptor fus_dense_descriptor(fus_dtype dtype, const fus_shape *shape)
{
    fus_descriptor descriptor = {.dtype = dtype,
                                 .shape = *shape,
                                 .is_dense = true,
                                 .element_bytes = fus_dtype_size(dtype),
                                 .alignment = fus_dtype_size(dtype)};
    fus_dense_strides(shape, descriptor.strides);
    descriptor.high = fus_elements(shape) * (int64_t)descriptor.element_bytes;
    return descriptor;
}

fus_descriptor fus_descriptor_of(const fus_tensor *tensor)
{
    if (tensor->dtype == FUS_NO_DTYPE)
        return (fus_descriptor){0};
    fus_shape shape = fus_tensor_shape(tensor);
    fus_descriptor descriptor = fus_dense_descriptor(tensor->dtype, &shape);
    if (fus_matches_descriptor(tensor, &descriptor))
        return descriptor;

    descriptor.is_dense = false;
    descriptor.high = (int64_t)descriptor.element_bytes;
    for (int axis = 0; axis < shape.rank; axis++) {
        descriptor.strides[axis] = shape.dims[axis] > 1 ? tensor->strides[axis] : 0;
        int64_t reach =
            (shape.dims[axis] - 1) * descriptor.strides[axis] * (int64_t)descriptor.element_bytes;
        descriptor.low += fus_min(reach, 0);
        descriptor.high += fus_max(reach, 0);
    }
    return descriptor;
}

bool fus_matches_descriptor(const fus_tensor *tensor, const fus_descriptor *descriptor)
{
    if (tensor->dtype != descriptor->dtype)
        return false;
    if (tensor->dtype == FUS_NO_DTYPE)
        return true;
    if (tensor->rank != descriptor->shape.rank)
        return false;
    bool has_strides = tensor->strides && descriptor->high > 0;
    for (int axis = 0; axis < tensor->rank; axis++) {
        int64_t size = descriptor->shape.dims[axis];
        if (tensor->shape[axis] != size ||
            (has_strides && size > 1 && tensor->strides[axis] != descriptor->strides[axis]))
            return false;
    }
    return has_strides || descriptor->is_dense;
}

bool fus_is_address_for(const void *data, const fus_descriptor *descriptor)
{
    return descriptor->high == 0 || (data && ((uintptr_t)data & (descriptor->alignment - 1)) == 0);
}

static fus_hash hash_from_axis(fus_hash hash, const char *data, const fus_descriptor *descriptor,
                               int axis)
{
    if (axis == descriptor->shape.rank)
        return fus_hash_extend(hash, data, descriptor->element_bytes);
    int64_t step = descriptor->strides[axis] * (int64_t)descriptor->element_bytes;
    for (int64_t i = 0; i < descriptor->shape.dims[axis]; i++)
        hash = hash_from_axis(hash, data + i * step, descriptor, axis + 1);
    return hash;
}

fus_hash fus_hash_elements(fus_hash prefix, const void *data, const fus_descriptor *descriptor)
{
    if (descriptor->high == 0)
        return prefix;
    if (descriptor->is_dense)
        return fus_hash_extend(prefix, data, (size_t)descriptor->high);
    return hash_from_axis(prefix, data, descriptor, 0);
}
