#include "moe/arguments.h"

#include "ir/descriptor.h"

#include <string.h>

static bool has_expected_shape(const fus_argument *argument)
{
    const fus_tensor *tensor = argument->tensor;
    const int64_t *found = tensor->shape, *expected = argument->shape;
    int64_t rows = 0;
    if (argument->may_split_rows && tensor->rank == 3)
        return found[0] >= 0 && found[1] >= 0 &&
               !__builtin_mul_overflow(found[0], found[1], &rows) && rows == expected[0] &&
               found[2] == expected[1];
    return tensor->rank == argument->rank &&
           memcmp(found, expected, (size_t)tensor->rank * sizeof *found) == 0;
}

static fus_status check(fus_arena *arena, const fus_argument *argument, fus_descriptor *layout,
                        fus_error *error)
{
    const fus_tensor *tensor = argument->tensor;
    if (!tensor || tensor->dtype == FUS_NO_DTYPE)
        return fus_fail(error, FUS_INVALID, "%s is required", argument->name);
    if (!fus_dtype_name(tensor->dtype) || tensor->rank < 0 || tensor->rank > FUS_MAX_RANK)
        return fus_fail(error, FUS_INVALID, "%s has dtype number %d and rank %d", argument->name,
                        tensor->dtype, tensor->rank);
    if (tensor->dtype != argument->dtype)
        return fus_fail(error, FUS_INVALID, "%s has dtype %s; expected %s", argument->name,
                        fus_dtype_name(tensor->dtype), fus_dtype_name(argument->dtype));
    fus_shape found = fus_tensor_shape(tensor);
    if (!has_expected_shape(argument) || !fus_shape_is_valid(&found)) {
        fus_shape expected = {argument->rank, {argument->shape[0], argument->shape[1]}};
        return fus_fail(error, FUS_INVALID, "%s has shape %s; expected %s", argument->name,
                        fus_shape_text(arena, &found), fus_shape_text(arena, &expected));
    }
    if (fus_check_strides(tensor, &found, error) != FUS_OK) {
        fus_locate(error, "%s", argument->name);
        return FUS_INVALID;
    }
    *layout = fus_descriptor_of(tensor);
    if (!fus_is_address_for(tensor->data, layout))
        return fus_fail(error, FUS_INVALID, "the data of %s is NULL or misaligned", argument->name);
    return FUS_OK;
}

/* Returns the end of what it wrote. */
static char *pack(char *to, const char *from, const fus_descriptor *layout, int axis)
{
    size_t bytes = layout->element_bytes;
    bool is_run = axis == layout->shape.rank - 1 && layout->strides[axis] == 1;
    if (is_run || axis == layout->shape.rank)
        return mempcpy(to, from, is_run ? bytes * (size_t)layout->shape.dims[axis] : bytes);
    for (int64_t i = 0; i < layout->shape.dims[axis]; i++)
        to = pack(to, from + i * layout->strides[axis] * (int64_t)bytes, layout, axis + 1);
    return to;
}

fus_status fus_read_argument(fus_arena *arena, fus_argument argument, const void **elements,
                             fus_error *error)
{
    *elements = NULL;
    if (argument.is_optional && argument.tensor->dtype == FUS_NO_DTYPE)
        return FUS_OK;
    fus_descriptor layout;
    FUS_TRY(check(arena, &argument, &layout, error));
    *elements = argument.tensor->data;
    if (!layout.is_dense) {
        char *copy = fus_alloc(arena, (size_t)fus_elements(&layout.shape), layout.element_bytes);
        pack(copy, argument.tensor->data, &layout, 0);
        *elements = copy;
    }
    return FUS_OK;
}

fus_status fus_check_output(fus_arena *arena, fus_argument argument, fus_error *error)
{
    fus_descriptor layout;
    FUS_TRY(check(arena, &argument, &layout, error));
    if (!layout.is_dense)
        return fus_fail(error, FUS_INVALID, "output %s is not dense", argument.name);
    return FUS_OK;
}
