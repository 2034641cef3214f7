#include "runtime/carried.h"

#include "base/buffer.h"
#include "base/integer.h"

#include <string.h>
#include <sys/mman.h>

/* The tensor with the strides that it has if one axis is outermost. */
static fus_descriptor laid_out(const fus_tensor *tensor, int outermost)
{
    const fus_shape shape = fus_tensor_shape(tensor);
    fus_descriptor layout = fus_dense_descriptor(tensor->dtype, &shape);
    int64_t stride = 1;
    for (int a = shape.rank; a-- > 0;) {
        layout.strides[a] = stride;
        stride *= a == outermost ? 1 : shape.dims[a];
    }
    layout.strides[outermost] = stride;
    return layout;
}

/* The tensors have elements, and one shape. */
static void copy_from_axis(char *to, const fus_descriptor *target, const char *from,
                           const fus_descriptor *source, int axis)
{
    const int64_t bytes = (int64_t)target->element_bytes;
    const int left = target->shape.rank - axis;
    if (left == 0 || (left == 1 && target->strides[axis] == 1 && source->strides[axis] == 1)) {
        memcpy(to, from, (size_t)(left ? target->shape.dims[axis] * bytes : bytes));
        return;
    }
    for (int64_t i = 0; i < target->shape.dims[axis]; i++)
        copy_from_axis(to + i * target->strides[axis] * bytes, target,
                       from + i * source->strides[axis] * bytes, source, axis + 1);
}

static void copy_elements(void *to, const fus_descriptor *target, const void *from,
                          const fus_descriptor *source)
{
    if (target->high > 0)
        copy_from_axis(to, target, from, source, 0);
}

fus_status fus_reserve_carried(fus_carried *carried, size_t bytes, fus_error *error)
{
    if (carried->capacity > 0 && bytes <= carried->capacity)
        return FUS_OK;
    const size_t capacity =
        (size_t)fus_max(fus_max((int64_t)bytes, 1), 2 * (int64_t)carried->capacity);
    /* A first value is about to be written whole, and one fault for all its pages costs less. */
    const bool is_empty = carried->capacity == 0 || fus_descriptor_of(&carried->tensor).high == 0;
    void *data = is_empty
                     ? mmap(NULL, capacity, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0)
                     : mremap(carried->tensor.data, carried->capacity, capacity, MREMAP_MAYMOVE);
    if (data == MAP_FAILED)
        return fus_fail(error, FUS_NO_MEMORY, "out of memory for %zu bytes of state", capacity);
    if (is_empty && carried->capacity > 0)
        munmap(carried->tensor.data, carried->capacity);
    carried->tensor.data = data;
    carried->capacity = capacity;
    return FUS_OK;
}

static fus_status carry(const fus_tensor *value, const fus_descriptor *source, int outermost,
                        fus_carried *carried, fus_error *error)
{
    const fus_descriptor target = laid_out(value, outermost);
    fus_carried made = {*value, .outermost = outermost};
    made.tensor.strides = NULL;
    FUS_TRY(fus_reserve_carried(&made, (size_t)target.high, error));
    copy_elements(made.tensor.data, &target, value->data, source);
    fus_release_carried(carried);
    *carried = made;
    return FUS_OK;
}

fus_status fus_carry_copy(const fus_tensor *value, int outermost, fus_carried *carried,
                          fus_error *error)
{
    const fus_descriptor source = fus_descriptor_of(value);
    return carry(value, &source, outermost, carried, error);
}

fus_status fus_turn_carried(fus_carried *carried, int outermost, fus_error *error)
{
    if (carried->outermost == outermost)
        return FUS_OK;
    const fus_descriptor source = laid_out(&carried->tensor, carried->outermost);
    return carry(&carried->tensor, &source, outermost, carried, error);
}

fus_status fus_read_carried(const fus_carried *carried, fus_tensor *value, fus_error *error)
{
    const fus_descriptor source = laid_out(&carried->tensor, carried->outermost);
    const fus_descriptor target = fus_descriptor_of(&carried->tensor);
    void *data;
    FUS_TRY(fus_buffer_new((size_t)target.high, &data, error));
    copy_elements(data, &target, carried->tensor.data, &source);
    *value = carried->tensor;
    value->data = data;
    return FUS_OK;
}

void fus_describe_carried(fus_carried *carried, const fus_descriptor *output)
{
    fus_tensor *tensor = &carried->tensor;
    tensor->dtype = output->dtype;
    tensor->rank = output->shape.rank;
    for (int a = 0; a < tensor->rank; a++)
        tensor->shape[a] =
            output->shape.dims[a == carried->outermost ? 0 : a + (a < carried->outermost)];
}

void fus_release_carried(fus_carried *carried)
{
    if (carried->capacity > 0)
        munmap(carried->tensor.data, carried->capacity);
    *carried = (fus_carried){0};
}
