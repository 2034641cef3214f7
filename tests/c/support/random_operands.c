#include "support/random_operands.h"

#include "base/integer.h"
#include "reference/array.h"

#include <stdlib.h>

int64_t random_extent(generator *maker, int64_t most)
{
    static const int64_t usual[] = {1, 1,  2,  2,  3,  3,  4,  5,  7, 8,
                                    9, 15, 16, 17, 31, 32, 33, 64, 67};
    dice *luck = &maker->luck;
    most = fus_max(most, 1);
    if (one_in(luck, 80))
        return 0;
    if (most > 1000 && one_in(luck, 3))
        return roll(luck, 100, one_in(luck, 4) ? most : fus_min(most, 3000));
    int64_t extent = ROLL_FROM(luck, usual);
    return extent <= most ? extent : roll(luck, 1, most);
}

fus_shape random_shape(generator *maker)
{
    static const int ranks[] = {0, 1, 1, 2, 2, 2, 2, 2, 3, 3, 3, 3, 4, 4, MOST_RANDOM_RANK};
    fus_shape shape = {.rank = ROLL_FROM(&maker->luck, ranks)};
    int order[FUS_MAX_RANK];
    roll_permutation(&maker->luck, shape.rank, order);
    int64_t room = maker->most_elements;
    for (int i = 0; i < shape.rank; i++) {
        shape.dims[order[i]] = random_extent(maker, room);
        room /= fus_max(shape.dims[order[i]], 1);
    }
    return shape;
}

fus_dtype random_dtype(generator *maker, unsigned kinds)
{
    if (maker->is_mostly_f32 && (kinds & FUS_FLOAT) && !one_in(&maker->luck, 8))
        return FUS_F32;
    return roll_dtype(&maker->luck, kinds);
}

static char *random_data(generator *maker, fus_dtype dtype, int64_t count)
{
    char *data =
        new_fenced(&maker->memory, (size_t)count * fus_dtype_size(dtype), one_in(&maker->luck, 4));
    bool is_wild = one_in(&maker->luck, 4);
    /* In a sum of equal terms the rounding errors pile up instead of cancelling. */
    bool is_uniform = one_in(&maker->luck, 16);
    uint64_t bits = 0;
    for (int64_t i = 0; i < count; i++) {
        if (i == 0 || !is_uniform)
            bits = roll_element(&maker->luck, dtype, is_wild);
        fus_set_element(data, dtype, i, bits);
    }
    return data;
}

/* Axes in any order, with gaps, flips and repeats. */
static void random_strides(dice *luck, const fus_shape *shape, int64_t *strides)
{
    static const int64_t factors[] = {1, 1, 1, 1, 1, 2, -1, 0};
    int order[FUS_MAX_RANK];
    roll_permutation(luck, shape->rank, order);
    int64_t span = 1;
    for (int i = 0; i < shape->rank; i++) {
        strides[order[i]] = span * ROLL_FROM(luck, factors);
        span = fus_max(span, llabs(strides[order[i]]) * shape->dims[order[i]]) + one_in(luck, 4);
    }
}

static fus_ref random_input(generator *maker, fus_dtype dtype, const fus_shape *shape)
{
    int64_t strides[FUS_MAX_RANK];
    fus_dense_strides(shape, strides);
    if (fus_elements(shape) > 0 && one_in(&maker->luck, 5))
        random_strides(&maker->luck, shape, strides);

    fus_tensor tensor = {.dtype = dtype, .rank = shape->rank, .strides = strides};
    int64_t below = 0, span = 1;
    for (int a = 0; a < shape->rank; a++) {
        tensor.shape[a] = shape->dims[a];
        below -= fus_min(strides[a], 0) * (shape->dims[a] - 1);
        span += llabs(strides[a]) * (shape->dims[a] - 1);
    }
    const char *data = random_data(maker, dtype, span) + (size_t)below * fus_dtype_size(dtype);
    FUS_PUSH(maker->graph->arena, maker->inputs, data);
    return fus_input(maker->graph, maker->inputs.count - 1, &tensor);
}

fus_ref random_leaf(generator *maker, fus_dtype dtype, const fus_shape *shape)
{
    if (maker->inputs.count == 0 || !one_in(&maker->luck, 3))
        return random_input(maker, dtype, shape);
    return fus_weight(maker->graph, dtype, shape, random_data(maker, dtype, fus_elements(shape)));
}

static bool broadcasts_to(const fus_shape *from, const fus_shape *to)
{
    for (int a = 0; a < from->rank; a++)
        if (from->rank > to->rank ||
            (from->dims[a] != 1 && from->dims[a] != to->dims[a + to->rank - from->rank]))
            return false;
    return true;
}

/* An earlier value that broadcasts or reshapes to `shape`, or no node. */
static fus_ref earlier_value(generator *maker, const fus_shape *shape)
{
    for (uint32_t attempt = 0; attempt < maker->values.count; attempt++) {
        fus_ref x = maker->values.items[roll(&maker->luck, 0, maker->values.count - 1)];
        const fus_shape *found = &fus_at(maker->graph, x)->shape;
        if (broadcasts_to(found, shape))
            return x;
        if (fus_elements(found) == fus_elements(shape))
            return fus_reshape(maker->graph, x, shape);
    }
    return FUS_NO_REF;
}

/* Each element's coordinate along some axis. */
static fus_ref coordinates(generator *maker, const fus_shape *shape)
{
    int axis = (int)roll(&maker->luck, 0, shape->rank - 1);
    fus_shape line = {.rank = shape->rank - axis};
    for (int a = 0; a < line.rank; a++)
        line.dims[a] = a == 0 ? shape->dims[axis] : 1;
    return fus_reshape(maker->graph, fus_iota(maker->graph, shape->dims[axis]), &line);
}

fus_ref random_partner(generator *maker, fus_dtype dtype, const fus_shape *shape)
{
    dice *luck = &maker->luck;
    fus_ref earlier = one_in(luck, 2) ? earlier_value(maker, shape) : FUS_NO_REF;
    if (earlier.index)
        return fus_cast(maker->graph, earlier, dtype);
    if (shape->rank > 0 && one_in(luck, 10))
        return fus_cast(maker->graph, coordinates(maker, shape), dtype);

    int dropped = one_in(luck, 3) ? (int)roll(luck, 0, shape->rank) : 0;
    fus_shape smaller = {.rank = shape->rank - dropped};
    for (int a = 0; a < smaller.rank; a++)
        smaller.dims[a] = one_in(luck, 5) ? 1 : shape->dims[a + dropped];
    return random_leaf(maker, dtype, &smaller);
}

fus_ref random_tensor(generator *maker, fus_dtype dtype, const fus_shape *shape)
{
    if (one_in(&maker->luck, 2))
        return random_leaf(maker, dtype, shape);
    return fus_broadcast(maker->graph, random_partner(maker, dtype, shape), shape);
}
