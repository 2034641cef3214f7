#include "reference/array.h"

#include "base/integer.h"

#include <string.h>

bool fus_is_lazy(const fus_node *node)
{
    return node->op == FUS_OP_INPUT || node->op == FUS_OP_CONST || node->op == FUS_OP_IOTA ||
           node->op == FUS_OP_VIEW;
}

fus_array fus_lazy_array(const fus_node *node, const fus_array *const *operands,
                         const void *const *inputs)
{
    fus_array array = {.node = node, .data = node->data};
    if (node->op == FUS_OP_INPUT)
        array.data =
            (const char *)inputs[node->input] + node->offset * (int64_t)fus_dtype_size(node->dtype);
    if (node->op == FUS_OP_VIEW) {
        array.source = operands[0];
        array.fill = node->arg_count > 1 ? fus_get_element(operands[1], 0) : 0;
        array.position = fus_view_position(node->view);
        array.padded_dims = fus_padded_dims(node->view, &node->shape);
        array.depth = operands[0]->depth + 1;
    }
    return array;
}

static uint64_t load(const void *data, fus_dtype dtype, int64_t index)
{
    if (dtype == FUS_BOOL)
        return ((const uint8_t *)data)[index] != 0;
    uint64_t quad;
    uint32_t word;
    uint16_t half;
    const uint8_t *bytes = data;
    switch (fus_dtype_size(dtype)) {
    case sizeof quad:
        memcpy(&quad, bytes + index * 8, sizeof quad);
        return quad;
    case sizeof word:
        memcpy(&word, bytes + index * 4, sizeof word);
        return word;
    case sizeof half:
        memcpy(&half, bytes + index * 2, sizeof half);
        return half;
    default:
        return bytes[index];
    }
}

static uint64_t view_element(const fus_array *array, int64_t index)
{
    const fus_shape *shape = &array->node->shape;
    int64_t point[FUS_MAX_RANK];
    int64_t position = array->position.origin;
    for (int a = shape->rank; a-- > 0; index /= shape->dims[a]) {
        point[a] = index % shape->dims[a];
        position += point[a] * array->position.strides[a];
    }
    const fus_view *view = array->node->view;
    FUS_EACH_BIT (dim, array->padded_dims) {
        int64_t coordinate = view->origin[dim];
        for (int a = 0; a < shape->rank; a++)
            if (view->moves[a].dim == dim)
                coordinate += point[a] * view->moves[a].step;
        if (coordinate < 0 || coordinate >= view->source.dims[dim])
            return array->fill;
    }
    return fus_get_element(array->source, position);
}

uint64_t fus_get_element(const fus_array *array, int64_t index)
{
    if (array->data)
        return load(array->data, array->node->dtype, index);
    return array->source ? view_element(array, index) : (uint64_t)index;
}

void fus_set_element(void *data, fus_dtype dtype, int64_t index, uint64_t bits)
{
    size_t size = fus_dtype_size(dtype);
    memcpy((char *)data + (size_t)index * size, &bits, size);
}

void fus_write_dense(const fus_array *array, void *data)
{
    int64_t count = fus_elements(&array->node->shape);
    if (count > 0 && array->data && array->node->dtype != FUS_BOOL) {
        memcpy(data, array->data, (size_t)fus_node_bytes(array->node));
        return;
    }
    for (int64_t i = 0; i < count; i++)
        fus_set_element(data, array->node->dtype, i, fus_get_element(array, i));
}
