/* Fields that divide a word are shifted in or out of it. Others go by way of single bits. */
#include "ir/bits.h"

fus_ref fus_in_groups(fus_graph *graph, fus_ref x, int64_t size)
{
    fus_shape shape = fus_shape_of(graph, x);
    if (fus_failed(graph))
        return FUS_NO_REF;
    const int last = shape.rank - 1;
    const int64_t groups = fus_over_up(shape.dims[last], size), before[FUS_MAX_RANK] = {0};
    int64_t after[FUS_MAX_RANK] = {0};
    after[last] = fus_minus(fus_times(groups, size), shape.dims[last]);
    x = fus_pad(graph, x, before, after, fus_like(graph, x, 0));
    shape.dims[last] = groups;
    fus_append_dims(graph, &shape, &(fus_shape){1, {size}}, 0, 1);
    return fus_reshape(graph, x, &shape);
}

fus_ref fus_ungrouped(fus_graph *graph, fus_ref groups, int64_t count)
{
    if (fus_failed(graph))
        return FUS_NO_REF;
    const int axis = fus_rank_of(graph, groups) - 2;
    return fus_slice(graph, fus_join_axes(graph, groups, axis, axis + 2), axis, 0, 1, count);
}

static fus_dtype dtype_for(int width)
{
    return width <= 8 ? FUS_U8 : width <= 32 ? FUS_U32 : FUS_U64;
}

static int width_of(fus_dtype dtype)
{
    return 8 * (int)fus_dtype_size(dtype);
}

static fus_ref shifts_for(fus_graph *graph, fus_ref x, int width, int64_t count)
{
    fus_ref shifts = fus_with_int(graph, fus_iota(graph, count), FUS_OP_MUL, width);
    return fus_cast(graph, shifts, fus_type_of(graph, x));
}

/* The lowest `count` fields of each element, on a new last axis. */
static fus_ref split(fus_graph *graph, fus_ref x, int width, int64_t count)
{
    x = fus_widen(graph, fus_align(graph, x, 0, fus_rank_of(graph, x) + 1));
    x = fus_binary(graph, FUS_OP_SHR, x, shifts_for(graph, x, width, count));
    return fus_with_int(graph, x, FUS_OP_AND, (INT64_C(1) << width) - 1);
}

/* Each `count` fields of the last axis as one element. */
static fus_ref merge(fus_graph *graph, fus_ref x, int width, int64_t count, fus_dtype dtype)
{
    x = fus_in_groups(graph, fus_cast(graph, x, fus_carrier(dtype)), count);
    if (fus_failed(graph))
        return FUS_NO_REF;
    const fus_axes last = fus_bit(fus_rank_of(graph, x) - 1);
    x = fus_binary(graph, FUS_OP_SHL, x, shifts_for(graph, x, width, count));
    return fus_cast(graph, fus_squeeze(graph, fus_reduce(graph, FUS_OP_OR, x, last), last), dtype);
}

fus_ref fus_unpack_bits(fus_graph *graph, fus_ref words, int width, int64_t count)
{
    const int word = width_of(fus_type_of(graph, words));
    if (word % width)
        return merge(graph, fus_unpack_bits(graph, words, 1, fus_times(count, width)), 1, width,
                     dtype_for(width));
    fus_ref fields = fus_cast(graph, split(graph, words, width, word / width), dtype_for(width));
    return fus_ungrouped(graph, fields, count);
}

fus_ref fus_pack_bits(fus_graph *graph, fus_ref fields, int width, fus_dtype word)
{
    if (width_of(word) % width == 0)
        return merge(graph, fields, width, width_of(word) / width, word);
    if (fus_failed(graph))
        return FUS_NO_REF;
    const int rank = fus_rank_of(graph, fields);
    fus_ref bits = fus_join_axes(graph, split(graph, fields, 1, width), rank - 1, rank + 1);
    return fus_pack_bits(graph, bits, 1, word);
}

/* No step is larger than the bytes, so all that leads to the words is folded if those are constant.
 */
fus_ref fus_unpack_rows(fus_graph *graph, fus_ref bytes, int width, int64_t rows, int64_t columns)
{
    const int per_byte = width_of(FUS_U8) / width, per_word = width_of(FUS_U32) / width;
    if (width_of(FUS_U8) % width || rows % per_word || columns % per_byte)
        return fus_unpack_bits(graph, bytes, width, rows * columns);
    const fus_shape shape = {4, {rows / per_word, per_word, columns / per_byte, 1}};
    bytes = fus_cast(graph, fus_reshape(graph, bytes, &shape), FUS_U32);
    const fus_ref shifts = fus_align(graph, shifts_for(graph, bytes, width, per_word), 1, 4);
    const int64_t mask = (1 << width) - 1;
    fus_ref *parts = FUS_NEW(graph->arena, fus_ref, per_byte);
    for (int64_t i = 0; i < per_byte; i++) {
        fus_ref field = fus_with_int(graph, bytes, FUS_OP_SHR, i * width);
        field = fus_binary(graph, FUS_OP_SHL, fus_with_int(graph, field, FUS_OP_AND, mask), shifts);
        parts[i] = fus_reduce(graph, FUS_OP_OR, field, fus_bit(1));
    }
    const fus_ref words = fus_settle(graph, fus_concat(graph, parts, (uint32_t)per_byte, 3));
    const fus_ref fields = fus_binary(graph, FUS_OP_SHR, words, shifts);
    return fus_cast(graph, fus_with_int(graph, fields, FUS_OP_AND, mask), FUS_U8);
}
