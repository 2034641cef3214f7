#include "frontend/onnx/tensor.h"

#include "frontend/onnx/weights.h"

#include <inttypes.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "ONNX's raw data is used as it is");

enum { LARGEST_SPREAD = 1 << 30 }; /* A few bytes of a file must not claim all memory. */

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
    case FUS_C128:
        return (typed_list){tensor->doubles, tensor->n_doubles / 2, 2 * sizeof(double)};
    case FUS_I64:
        return (typed_list){tensor->int64s, tensor->n_int64s, sizeof(int64_t)};
    case FUS_U32:
    case FUS_U64:
        return (typed_list){tensor->uint64s, tensor->n_uint64s, sizeof(uint64_t)};
    default: /* A narrow float is listed as its bits, and packed elements byte by byte. */
        return (typed_list){tensor->int32s, tensor->n_int32s, sizeof(int32_t)};
    }
}

static fus_status read_list(fus_arena *arena, const Fus__Onnx__Tensor *tensor, fus_literal *literal,
                            fus_error *error)
{
    typed_list list = list_for(tensor, literal->dtype);
    literal->is_bit_packed &=
        8 % fus_dtype_bits(literal->dtype) == 0; /* Others are listed singly. */
    const size_t width = fus_dtype_size(literal->dtype), count = fus_literal_bytes(literal) / width;
    if (list.count != count)
        return fus_fail(error, FUS_INVALID, "found %zu %s, expected %zu for shape %s", list.count,
                        literal->is_bit_packed ? "packed bytes" : "elements", count,
                        fus_shape_text(arena, &literal->shape));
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

/* Elements that are in a file are only listed as wanted. */
static fus_status read_dense(fus_weight_reader *reader, const Fus__Onnx__Tensor *tensor,
                             bool is_table, fus_literal *literal, fus_error *error)
{
    fus_program *program = reader->program;
    fus_arena *arena = &program->arena;
    if (tensor->dtype <= 0)
        return fus_fail(error, FUS_INVALID, "it has no dtype");
    if (tensor->has_segment)
        fus_lacks(program, "tensors in segments");
    *literal = (fus_literal){.dtype = fus_dtype_numbered(program, tensor->dtype)};
    if (literal->dtype == FUS_NO_DTYPE || tensor->has_segment)
        return FUS_OK;
    FUS_TRY(fus_make_shape(arena, tensor->dims, tensor->n_dims, &literal->shape, error));
    literal->is_bit_packed = fus_dtype_bits(literal->dtype) < 8;
    const size_t size = fus_literal_bytes(literal);

    fus_wanted_weight wanted = {
        tensor, {.offset = (int64_t)tensor->file_offset, .size = size}, is_table, literal};
    if (tensor->is_external) {
        FUS_TRY(
            fus_find_external(arena, tensor, reader->source->path, size, &wanted.extent, error));
        FUS_PUSH(arena, program->files, wanted.extent.file);
        fus_want_weight(reader, wanted);
        return FUS_OK;
    }
    if (tensor->raw.len == 0)
        return read_list(arena, tensor, literal, error);
    if (tensor->raw.len != size)
        return fus_fail(error, FUS_INVALID, "found %zu bytes of data, expected %zu for %s %s",
                        tensor->raw.len, size, fus_dtype_name(literal->dtype),
                        fus_shape_text(arena, &literal->shape));
    literal->data = tensor->raw.data;
    if (!literal->data)
        fus_want_weight(reader, wanted);
    return FUS_OK;
}

/* Indices are either row-major positions, or one row of coordinates for each element. */
static fus_status find_position(const fus_literal *indices, int64_t element, const fus_shape *shape,
                                int64_t *position, fus_error *error)
{
    const fus_shape space =
        indices->shape.rank == 1 ? (fus_shape){1, {fus_elements(shape)}} : *shape;
    const int64_t *coordinates = (const int64_t *)indices->data + element * space.rank;
    *position = 0;
    for (int axis = 0; axis < space.rank; axis++) {
        if (coordinates[axis] < 0 || coordinates[axis] >= space.dims[axis])
            return fus_fail(error, FUS_INVALID,
                            "sparse index %" PRId64 " is out of range: expected 0 to %" PRId64,
                            coordinates[axis], space.dims[axis] - 1);
        *position = *position * space.dims[axis] + coordinates[axis];
    }
    return FUS_OK;
}

/* Turns the literal, which holds a sparse tensor's values, into the whole tensor. */
static fus_status spread_out(fus_weight_reader *reader, const Fus__Onnx__SparseTensor *sparse,
                             fus_literal *literal, fus_error *error)
{
    fus_arena *arena = &reader->program->arena;
    if (literal->is_bit_packed)
        return fus_fail(error, FUS_UNSUPPORTED, "Fusile does not support a sparse tensor of %s",
                        fus_dtype_name(literal->dtype));
    fus_literal indices = {.dtype = FUS_I64, .shape.rank = 1, .data = ""}; /* There may be none. */
    if (sparse->indices)
        FUS_TRY(read_dense(reader, sparse->indices, false, &indices, error));
    FUS_TRY(fus_read_weights(reader, error));

    const fus_literal values = *literal;
    const int64_t count = fus_elements(&values.shape);
    FUS_TRY(fus_make_shape(arena, sparse->dims, sparse->n_dims, &literal->shape, error));
    const fus_shape flat = {1, {count}}, rows = {2, {count, literal->shape.rank}};
    if (indices.dtype != FUS_I64 ||
        !(fus_shape_equal(&indices.shape, &flat) || fus_shape_equal(&indices.shape, &rows)))
        return fus_fail(error, FUS_INVALID, "expected sparse indices of int64 %s or %s",
                        fus_shape_text(arena, &flat), fus_shape_text(arena, &rows));

    const size_t width = fus_dtype_size(values.dtype);
    const size_t size = (size_t)fus_elements(&literal->shape) * width;
    if (size > LARGEST_SPREAD)
        return fus_fail(error, FUS_UNSUPPORTED,
                        "found a sparse tensor of %zu bytes when dense, and the limit is 1 GiB",
                        size);
    char *data = fus_alloc_weights(arena, size);
    literal->data = data;
    for (int64_t i = 0; i < count; i++) {
        int64_t position;
        FUS_TRY(find_position(&indices, i, &literal->shape, &position, error));
        memcpy(data + (size_t)position * width, (const char *)values.data + (size_t)i * width,
               width);
    }
    return FUS_OK;
}

typedef struct {
    fus_literal literal; /* First, so that it leads to the rest. */
    const Fus__Onnx__Tensor *tensor;
    const Fus__Onnx__SparseTensor *sparse;
} promise;

const fus_literal *fus_promise_tensor(fus_arena *arena, const Fus__Onnx__Tensor *tensor,
                                      const Fus__Onnx__SparseTensor *sparse)
{
    promise *made = FUS_NEW(arena, promise, 1);
    *made = (promise){.tensor = tensor, .sparse = sparse};
    return &made->literal;
}

static fus_status keep_promise(fus_weight_reader *reader, const fus_literal *literal, bool is_table,
                               fus_error *error)
{
    promise *made = (promise *)literal;
    FUS_TRY(read_dense(reader, made->tensor, is_table, &made->literal, error));
    if (made->sparse && literal->dtype != FUS_NO_DTYPE && !made->tensor->has_segment)
        return spread_out(reader, made->sparse, &made->literal, error);
    return FUS_OK;
}

static fus_status read_attributes(fus_weight_reader *reader, const fus_call *node, fus_error *error)
{
    for (uint32_t i = 0; i < node->attributes.count; i++) {
        const fus_attribute *attribute = &node->attributes.items[i];
        if (attribute->kind != FUS_HOLDS_LITERAL)
            continue;
        const fus_status status = keep_promise(reader, attribute->literal, false, error);
        if (status != FUS_OK) {
            fus_locate(error, "attribute \"%s\"", attribute->name);
            fus_locate_call(error, node);
            return status;
        }
    }
    return FUS_OK;
}

/* For each value, whether a node reads it other than by looking up some rows. */
static const bool *find_values_read_whole(fus_program *program)
{
    bool *is_read_whole = FUS_NEW(&program->arena, bool, program->values.count + 1);
    for (uint32_t n = 0; n < program->nodes.count; n++) {
        const fus_call *node = &program->nodes.items[n];
        for (uint32_t slot = strcmp(node->op, "Gather") == 0; slot < node->inputs.count; slot++)
            is_read_whole[node->inputs.items[slot].index] = true;
    }
    return is_read_whole;
}

fus_status fus_read_used_tensors(fus_program *program, const bool *is_used,
                                 const fus_source *source, fus_error *error)
{
    fus_weight_reader reader = {.program = program, .source = source};
    const bool *is_read_whole = find_values_read_whole(program);
    for (uint32_t i = 0; i < program->values.count; i++) {
        fus_value *value = &program->values.items[i];
        if (value->literal && !value->is_input && !is_used[i])
            value->literal = NULL;
        if (!value->literal)
            continue;
        const fus_status status = keep_promise(&reader, value->literal, !is_read_whole[i], error);
        if (status != FUS_OK) {
            fus_locate(error, "initializer \"%s\"", value->name);
            return status;
        }
        if (!value->is_input)
            value->dtype = value->literal->dtype;
    }
    for (uint32_t n = 0; n < program->nodes.count; n++)
        FUS_TRY(read_attributes(&reader, &program->nodes.items[n], error));
    return fus_read_weights(&reader, error);
}

/* An input has a byte for each element, however few bits that takes. */
static const uint8_t *unpacked(fus_arena *arena, const fus_literal *literal)
{
    const uint8_t *packed = literal->data;
    const int64_t bits = fus_dtype_bits(literal->dtype), count = fus_elements(&literal->shape);
    uint8_t *codes = FUS_NEW(arena, uint8_t, count);
    for (int64_t at = 0; at < count * bits; at++)
        codes[at / bits] |= (uint8_t)((packed[at / 8] >> at % 8 & 1) << at % bits);
    return codes;
}

fus_status fus_read_lone_tensor(fus_program *holder, const Fus__Onnx__Tensor *from,
                                const fus_source *source, fus_tensor *tensor, fus_error *error)
{
    fus_weight_reader reader = {.program = holder, .source = source};
    fus_literal literal;
    FUS_TRY(read_dense(&reader, from, false, &literal, error));
    FUS_TRY(fus_report_lacks(holder, error));
    FUS_TRY(fus_read_weights(&reader, error));
    const void *data = literal.is_bit_packed ? unpacked(&holder->arena, &literal) : literal.data;
    *tensor =
        (fus_tensor){.data = (void *)data, .dtype = literal.dtype, .rank = literal.shape.rank};
    memcpy(tensor->shape, literal.shape.dims, sizeof tensor->shape);
    return FUS_OK;
}
