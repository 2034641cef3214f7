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
        int64_t dim = fus_estimate(shape->dims[i]);
        if (dim < 0 || dim > FUS_MAX_ELEMENTS || __builtin_mul_overflow(count, dim, &count))
            return false;
    }
    return count <= FUS_MAX_ELEMENTS;
}

int64_t fus_elements(const fus_shape *shape)
{
    int64_t count = 1;
    for (int i = 0; i < shape->rank; i++)
        count = fus_times(count, shape->dims[i]);
    return count;
}

bool fus_shape_varies(const fus_shape *shape)
{
    for (int i = 0; i < shape->rank; i++)
        if (fus_varies(shape->dims[i]))
            return true;
    return false;
}

fus_shape fus_estimate_shape(const fus_shape *shape)
{
    fus_shape estimate = *shape;
    for (int i = 0; i < shape->rank; i++)
        estimate.dims[i] = fus_estimate(shape->dims[i]);
    return estimate;
}

fus_shape fus_shape_in(const int64_t *values, const fus_shape *shape)
{
    fus_shape resolved = *shape;
    for (int i = 0; i < shape->rank; i++)
        resolved.dims[i] = fus_size_in(values, shape->dims[i]);
    return resolved;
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
        stride = fus_times(stride, shape->dims[i]);
    }
}

const char *fus_shape_text(fus_arena *arena, const fus_shape *shape)
{
    fus_writer writer = {.arena = arena};
    fus_write(&writer, "[");
    for (int i = 0; i < shape->rank; i++)
        fus_write(&writer, "%s%" PRId64, i ? ", " : "", fus_estimate(shape->dims[i]));
    fus_write(&writer, "]");
    return fus_text(&writer);
}
