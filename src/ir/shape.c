#include "ir/shape.h"

#include "base/writer.h"

#include <inttypes.h>
#include <string.h>

static bool is_empty(const fus_shape *shape)
{
    for (int i = 0; i < shape->rank; i++)
        if (shape->dims[i] == 0)
            return true;
    return false;
}

bool fus_shape_is_valid(const fus_shape *shape)
{
    if (shape->rank < 0 || shape->rank > FUS_MAX_RANK)
        return false;
    int64_t count = !is_empty(shape);
    for (int i = 0; i < shape->rank; i++) {
        int64_t dim = shape->dims[i];
        if (dim < 0 || dim > FUS_MAX_ELEMENTS || __builtin_mul_overflow(count, dim, &count))
            return false;
    }
    return count <= FUS_MAX_ELEMENTS;
}

int64_t fus_elements(const fus_shape *shape)
{
    /* Unsigned, because the dimensions before a zero may overflow. */
    uint64_t count = 1;
    for (int i = 0; i < shape->rank; i++)
        count *= (uint64_t)shape->dims[i];
    return (int64_t)count;
}

bool fus_shape_equal(const fus_shape *a, const fus_shape *b)
{
    return a->rank == b->rank && memcmp(a->dims, b->dims, (size_t)a->rank * sizeof *a->dims) == 0;
}

void fus_dense_strides(const fus_shape *shape, int64_t strides[])
{
    int64_t stride = !is_empty(shape);
    for (int i = shape->rank; i-- > 0;) {
        strides[i] = stride;
        stride *= shape->dims[i];
    }
}

const char *fus_shape_text(fus_arena *arena, const fus_shape *shape)
{
    fus_writer writer = {.arena = arena};
    fus_write(&writer, "[");
    for (int i = 0; i < shape->rank; i++)
        fus_write(&writer, "%s%" PRId64, i ? ", " : "", shape->dims[i]);
    fus_write(&writer, "]");
    return fus_text(&writer);
}
