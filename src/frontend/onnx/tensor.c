#include "frontend/onnx/tensor.h"

#include "frontend/onnx/external.h"

#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "ONNX's raw data is used as it is");

/* One of the lists in which ONNX keeps elements that are not raw. */
typedef struct {
    const void *items;
    size_t count, width;
} typed_list;

static typed_list list_for(const Fus__Onnx__Tensor *tensor, fus_dtype dtype)
{
    switch (dtype) {
    case FUS_F32:
        return (typed_list){tensor->floats, tensor->n_floats, sizeof(float)};
    case FUS_C64:
        return (typed_list){tensor->floats, tensor->n_floats / 2, 2 * sizeof(float)};
    case FUS_F64:
        return (typed_list){tensor->doubles, tensor->n_doubles, sizeof(double)};
    case FUS_I64:
        return (typed_list){tensor->int64s, tensor->n_int64s, sizeof(int64_t)};
    case FUS_U32:
    case FUS_U64:
        return (typed_list){tensor->uint64s, tensor->n_uint64s, sizeof(uint64_t)};
    default: /* A narrow float is listed as its bits. */
        return (typed_list){tensor->int32s, tensor->n_int32s, sizeof(int32_t)};
    }
}

static fus_status read_list(fus_arena *arena, const Fus__Onnx__Tensor *tensor, fus_literal *literal,
                            fus_error *error)
{
    typed_list list = list_for(tensor, literal->dtype);
    size_t count = (size_t)fus_elements(&literal->shape);
    if (list.count != count)
        return fus_fail(error, FUS_INVALID, "found %zu elements, expected %zu for shape %s",
                        list.count, count, fus_shape_text(arena, &literal->shape));
    size_t width = fus_dtype_size(literal->dtype);
    if (width == list.width && count > 0) {
        literal->data = list.items;
        return FUS_OK;
    }
    char *narrowed = fus_alloc_weights(arena, count * width);
    for (size_t i = 0; i < count; i++)
        memcpy(narrowed + i * width, (const char *)list.items + i * list.width, width);
    literal->data = narrowed;
    return FUS_OK;
}

fus_status fus_read_tensor(fus_program *program, const Fus__Onnx__Tensor *tensor,
                           const char *model_path, fus_literal *literal, fus_error *error)
{
    fus_arena *arena = &program->arena;
    if (tensor->dtype <= 0)
        return fus_fail(error, FUS_INVALID, "it has no dtype");
    if (tensor->has_segment)
        fus_lacks(program, "tensors in segments");
    *literal = (fus_literal){.dtype = fus_dtype_numbered(program, tensor->dtype)};
    if (literal->dtype == FUS_NO_DTYPE || tensor->has_segment)
        return FUS_OK;
    FUS_TRY(fus_make_shape(arena, tensor->dims, tensor->n_dims, &literal->shape, error));
    size_t size = (size_t)fus_elements(&literal->shape) * fus_dtype_size(literal->dtype);

    if (tensor->is_external) {
        fus_extent extent;
        FUS_TRY(fus_find_external(arena, tensor, model_path, size, &extent, error));
        FUS_PUSH(arena, program->files, extent.file);
        void *data = fus_alloc_weights(arena, size);
        literal->data = data;
        return fus_read_external(&extent, data, error);
    }
    if (tensor->raw.len == 0)
        return read_list(arena, tensor, literal, error);
    if (tensor->raw.len != size)
        return fus_fail(error, FUS_INVALID, "found %zu bytes of data, expected %zu for %s %s",
                        tensor->raw.len, size, fus_dtype_name(literal->dtype),
                        fus_shape_text(arena, &literal->shape));
    literal->data = tensor->raw.data;
    return FUS_OK;
}
