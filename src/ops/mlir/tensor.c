/* MLIR's tensor dialect, where it is stricter than ONNX or has no twin there. The reader has
 * checked all that ranks decide; here sizes are checked. */
#include "ops/mlir/elements.h"
#include "ops/shared/composite.h"
#include "program/lowering.h"

#include <inttypes.h>

static fus_shape known_shape(fus_lowering *node, const char *name)
{
    fus_ints sizes = fus_known_sizes(node, name);
    return fus_shape_from(node->graph, sizes.items, sizes.count);
}

/* Shapes */

/* Holds a value to the type that it was declared with. */
static fus_ref lower_cast(fus_graph *graph, fus_lowering *node)
{
    fus_ref x = fus_operand(node, 0);
    fus_shape shape = fus_shape_of(graph, x);
    fus_ints declared = fus_known_ints(node, "shape");
    if (shape.rank != declared.count)
        return fus_reject(graph, FUS_INVALID, "the result has shape %s, but its type has rank %d",
                          fus_shape_text(graph->arena, &shape), declared.count);
    for (int axis = 0; axis < shape.rank; axis++)
        if (declared.items[axis] != FUS_UNKNOWN &&
            fus_clash(declared.items[axis], shape.dims[axis]))
            return fus_reject(graph, FUS_INVALID,
                              "the result has shape %s, but its type has size %" PRId64
                              " on axis %d",
                              fus_shape_text(graph->arena, &shape), declared.items[axis], axis);
    return x;
}

/* Only a scalar stretches. */
static fus_ref lower_match(fus_graph *graph, fus_lowering *node)
{
    fus_ref x = fus_operand(node, 0);
    fus_shape found = fus_shape_of(graph, x);
    fus_shape expected = fus_shape_of(graph, fus_operand(node, 1));
    if (found.rank > 0 && !fus_shape_equal(&found, &expected))
        return fus_reject(graph, FUS_INVALID, "found shapes %s and %s, expected them to be equal",
                          fus_shape_text(graph->arena, &found),
                          fus_shape_text(graph->arena, &expected));
    return fus_broadcast(graph, x, &expected);
}

static fus_ref lower_splat(fus_graph *graph, fus_lowering *node)
{
    fus_shape shape = known_shape(node, "sizes");
    return fus_broadcast(graph, fus_operand(node, 0), &shape);
}

static fus_ref lower_dim(fus_graph *graph, fus_lowering *node)
{
    fus_shape shape = fus_shape_of(graph, fus_operand(node, 0));
    int64_t axis = fus_known_int(node, "index", 0);
    if (axis < 0 || axis >= shape.rank)
        return fus_reject(graph, FUS_INVALID, "found axis %" PRId64 ", which shape %s lacks", axis,
                          fus_shape_text(graph->arena, &shape));
    return fus_int(graph, FUS_I64, shape.dims[axis]);
}

static fus_ref lower_from_elements(fus_graph *graph, fus_lowering *node)
{
    uint32_t count = node->call->inputs.count;
    fus_ref *parts = FUS_NEW(graph->arena, fus_ref, count);
    for (uint32_t slot = 0; slot < count; slot++)
        parts[slot] = fus_reshape(graph, fus_operand(node, slot), &(fus_shape){1, {1}});
    fus_shape shape = known_shape(node, "shape");
    return fus_reshape(graph, fus_concat(graph, parts, count, 0), &shape);
}

static fus_ref lower_reshape(fus_graph *graph, fus_lowering *node)
{
    fus_shape shape = known_shape(node, "sizes");
    return fus_reshape(graph, fus_operand(node, 0), &shape);
}

/* "groups" has, for each axis of the lower rank, the set of axes that it stands for. */
static fus_shape collapsed(fus_lowering *node, const fus_shape *shape)
{
    fus_ints groups = fus_known_ints(node, "groups");
    fus_shape result = {.rank = groups.count};
    for (int axis = 0; axis < groups.count; axis++)
        result.dims[axis] = fus_volume(shape, (fus_axes)groups.items[axis]);
    return result;
}

static fus_ref lower_collapse_shape(fus_graph *graph, fus_lowering *node)
{
    fus_ref x = fus_operand(node, 0);
    fus_shape shape = collapsed(node, &fus_at(graph, x)->shape);
    return fus_reshape(graph, x, &shape);
}

static fus_ref lower_expand_shape(fus_graph *graph, fus_lowering *node)
{
    fus_shape shape = known_shape(node, "sizes");
    fus_ref x = fus_operand(node, 0);
    fus_shape expected = collapsed(node, &shape);
    if (!fus_shape_equal(&expected, &fus_at(graph, x)->shape))
        return fus_reject(graph, FUS_INVALID, "found shape %s, expected %s to expand it to %s",
                          fus_shape_text(graph->arena, &fus_at(graph, x)->shape),
                          fus_shape_text(graph->arena, &expected),
                          fus_shape_text(graph->arena, &shape));
    return fus_reshape(graph, x, &shape);
}

/* Slices */

/* Whether first, first + step, ... lie on an axis of that extent. */
static fus_ref lower_fits(fus_graph *graph, fus_lowering *node)
{
    const fus_ref first = fus_operand(node, 0), count = fus_operand(node, 1);
    const fus_ref reach =
        fus_mul(graph, fus_with_int(graph, count, FUS_OP_SUB, 1), fus_operand(node, 2));
    const fus_ref last = fus_add(graph, first, reach), none = fus_int(graph, FUS_I64, -1);
    fus_ref is_inside =
        fus_less(graph, none, fus_minimum(graph, fus_minimum(graph, first, last), count));
    is_inside = fus_and(graph, is_inside,
                        fus_less(graph, fus_maximum(graph, first, last), fus_operand(node, 3)));
    return fus_or(graph, is_inside, fus_with_int(graph, count, FUS_OP_EQ, 0));
}

/* A slice whose offsets change with the trips of a loop, or among instances, is found by index.
 * So the loop need not be unrolled. */
static bool is_moving(fus_lowering *node)
{
    return fus_at(node->graph, fus_operand(node, 1))->loop;
}

/* The row-major position of each of its elements. */
static fus_ref moving_places(fus_lowering *node, const fus_shape *sizes)
{
    fus_graph *graph = node->graph;
    const fus_shape whole = fus_shape_of(graph, fus_operand(node, 0));
    fus_ref indices[FUS_MAX_RANK] = {0};
    for (int axis = 0; axis < whole.rank; axis++) {
        const fus_ref steps =
            fus_mul(graph, fus_positions(graph, sizes->dims[axis], axis, whole.rank),
                    fus_entry(graph, fus_operand(node, 3), 0, axis));
        indices[axis] = fus_add(graph, steps, fus_entry(graph, fus_operand(node, 1), 0, axis));
    }
    return fus_checked_position(graph, indices, &whole);
}

static fus_ref extract_moving_slice(fus_graph *graph, fus_lowering *node)
{
    fus_ref x = fus_operand(node, 0);
    const fus_shape whole = fus_shape_of(graph, x), sizes = known_shape(node, "sizes");
    if (fus_failed(graph) || fus_elements(&sizes) == 0)
        return fus_filled(graph, fus_type_of(graph, x), &sizes, 0);
    return fus_take(graph, fus_join_axes(graph, x, 0, whole.rank), moving_places(node, &sizes), 0);
}

static fus_ref lower_extract_slice(fus_graph *graph, fus_lowering *node)
{
    if (is_moving(node))
        return extract_moving_slice(graph, node);
    fus_ref x = fus_operand(node, 0);
    fus_ints offsets = fus_known_sizes(node, "offsets");
    fus_ints strides = fus_known_ints(node, "strides");
    fus_shape sizes = known_shape(node, "sizes");
    for (int axis = 0; axis < sizes.rank && !fus_failed(graph); axis++)
        x = fus_slice(graph, x, axis, offsets.items[axis], strides.items[axis], sizes.dims[axis]);
    return x;
}

/* x with zeros around and between its elements, which lie as a slice of an axis of `extent` would.
 */
static fus_ref placed(fus_graph *graph, fus_ref x, int axis, int64_t offset, int64_t stride,
                      int64_t extent)
{
    int64_t size = fus_extent_of(graph, x, axis);
    int64_t before[FUS_MAX_RANK + 1] = {0};
    int64_t after[FUS_MAX_RANK + 1] = {0};
    fus_ref zero = fus_like(graph, x, 0);
    if (size > 1 && stride < 0)
        return placed(graph, fus_flip(graph, x, axis), axis,
                      fus_plus(offset, fus_reach(size, stride)), -stride, extent);
    if (size > 1 && stride == 0)
        return fus_reject(graph, FUS_INVALID, "found stride 0 on axis %d", axis);
    if (size > 1 && stride > 1) {
        after[axis + 1] = stride - 1;
        x = fus_pad(graph, fus_join_axes(graph, x, axis + 1, axis + 1), before, after, zero);
        x = fus_join_axes(graph, x, axis, axis + 2);
        after[axis + 1] = 0;
    }
    before[axis] = offset;
    after[axis] = fus_minus(extent, fus_plus(offset, fus_extent_of(graph, x, axis)));
    return fus_pad(graph, x, before, after, zero);
}

static fus_ref lower_insert_slice(fus_graph *graph, fus_lowering *node)
{
    fus_ref base = fus_operand(node, 0);
    fus_shape whole = fus_shape_of(graph, base);
    fus_shape part = fus_shape_of(graph, lower_extract_slice(graph, node));
    if (fus_failed(graph) || !fus_expect_shape(node, 4, &part) || fus_elements(&part) == 0)
        return base;
    if (is_moving(node)) {
        const fus_ref places = fus_join_axes(graph, moving_places(node, &part), 0, part.rank);
        const fus_ref flat =
            fus_scatter(graph, fus_join_axes(graph, base, 0, whole.rank), places,
                        fus_join_axes(graph, fus_operand(node, 4), 0, part.rank), 0, FUS_OP_NONE);
        return fus_reshape(graph, flat, &whole);
    }
    fus_ints offsets = fus_known_sizes(node, "offsets");
    fus_ints strides = fus_known_ints(node, "strides");
    fus_ref x = fus_operand(node, 4);
    fus_ref is_inside = fus_int(graph, FUS_BOOL, true);
    for (int axis = 0; axis < whole.rank && !fus_failed(graph); axis++) {
        int64_t offset = offsets.items[axis];
        int64_t stride = strides.items[axis];
        x = placed(graph, x, axis, offset, stride, whole.dims[axis]);
        if (fus_matches(part.dims[axis], whole.dims[axis]))
            continue;
        fus_ref marks = fus_filled(graph, FUS_BOOL, &(fus_shape){1, {part.dims[axis]}}, true);
        marks = placed(graph, marks, 0, offset, stride, whole.dims[axis]);
        is_inside = fus_and(graph, is_inside, fus_align(graph, marks, axis, whole.rank));
    }
    return fus_shape_equal(&part, &whole) ? x : fus_select(graph, is_inside, x, base);
}

/* The filler is a scalar, or broadcasts to the result. */
static fus_ref lower_pad(fus_graph *graph, fus_lowering *node)
{
    fus_ref x = fus_operand(node, 0);
    fus_ref filler = fus_operand(node, 3);
    const int64_t *low = fus_known_sizes(node, "low").items;
    const int64_t *high = fus_known_sizes(node, "high").items;
    if (fus_failed(graph))
        return FUS_NO_REF;
    if (fus_rank_of(graph, filler) == 0)
        return fus_pad(graph, x, low, high, filler);
    fus_shape shape = fus_shape_of(graph, x);
    fus_ref marks = fus_filled(graph, FUS_BOOL, &shape, true);
    fus_ref is_inside = fus_pad(graph, marks, low, high, fus_like(graph, marks, false));
    return fus_select(graph, is_inside, fus_pad(graph, x, low, high, fus_like(graph, x, 0)),
                      filler);
}

/* Tiles */

typedef struct {
    fus_shape padded; /* The plain tensor, rounded up to whole tiles. */
    fus_shape split;  /* The same, with each tiled axis cut in two. */
    fus_shape packed;
    int order[FUS_MAX_RANK]; /* The axis of `split` for each of `packed`. */
} tiling;

static tiling find_tiling(fus_lowering *node, const fus_shape *plain)
{
    fus_ints outer = fus_known_ints(node, "outer");
    fus_ints inner = fus_known_ints(node, "inner");
    fus_shape sizes = known_shape(node, "sizes");
    int64_t tiles[FUS_MAX_RANK] = {0};
    for (int i = 0; i < sizes.rank; i++) {
        tiles[inner.items[i]] = fus_fixed(node->graph, sizes.dims[i]);
        if (sizes.dims[i] == 0)
            fus_reject(node->graph, FUS_INVALID, "found a tile of size 0");
    }
    tiling result = {*plain, .packed = {.rank = plain->rank + inner.count}};
    int starts[FUS_MAX_RANK] = {0};
    for (int axis = 0; axis < plain->rank; axis++) {
        int64_t tile = fus_max(tiles[axis], 1);
        result.padded.dims[axis] = fus_times(fus_over_up(plain->dims[axis], tile), tile);
        starts[axis] = result.split.rank;
        result.split.dims[result.split.rank++] = fus_over_up(plain->dims[axis], tile);
        if (tiles[axis])
            result.split.dims[result.split.rank++] = tile;
    }
    for (int i = 0; i < result.packed.rank; i++) {
        result.order[i] =
            i < plain->rank ? starts[outer.items[i]] : starts[inner.items[i - plain->rank]] + 1;
        result.packed.dims[i] = result.split.dims[result.order[i]];
    }
    return result;
}

static fus_ref resized(fus_graph *graph, fus_ref x, const fus_shape *shape, fus_ref filler)
{
    int64_t after[FUS_MAX_RANK] = {0};
    for (int axis = 0; axis < shape->rank; axis++)
        after[axis] = fus_minus(shape->dims[axis], fus_extent_of(graph, x, axis));
    return fus_pad(graph, x, (int64_t[FUS_MAX_RANK]){0}, after, filler);
}

static fus_ref lower_pack(fus_graph *graph, fus_lowering *node)
{
    fus_ref x = fus_operand(node, 0);
    fus_shape plain = fus_shape_of(graph, x);
    tiling tiles = find_tiling(node, &plain);
    if (!fus_has_operand(node, 3) && !fus_shape_equal(&plain, &tiles.padded))
        return fus_reject(graph, FUS_INVALID,
                          "the tiles do not divide shape %s, and there is no padding_value",
                          fus_shape_text(graph->arena, &plain));
    if (!fus_expect_shape(node, 1, &tiles.packed))
        return FUS_NO_REF;
    x = resized(graph, x, &tiles.padded, fus_operand(node, 3));
    return fus_transpose(graph, fus_reshape(graph, x, &tiles.split), tiles.order);
}

static fus_ref lower_unpack(fus_graph *graph, fus_lowering *node)
{
    fus_shape plain = fus_shape_of(graph, fus_operand(node, 1));
    tiling tiles = find_tiling(node, &plain);
    if (!fus_expect_shape(node, 0, &tiles.packed))
        return FUS_NO_REF;
    int inverse[FUS_MAX_RANK] = {0};
    for (int i = 0; i < tiles.packed.rank; i++)
        inverse[tiles.order[i]] = i;
    fus_ref x = fus_transpose(graph, fus_operand(node, 0), inverse);
    return resized(graph, fus_reshape(graph, x, &tiles.padded), &plain, fus_like(graph, x, 0));
}

/* clang-format off */
#define TENSOR(name, ...) {#name, 1, FUS_ALL_DTYPES, __VA_ARGS__, .domain = FUS_MLIR_DOMAIN, .lower = lower_##name}
#define SOURCE {"source", FUS_T}
#define DEST {"dest", FUS_T}
#define SIZES(name) {#name, FUS_INTS}

const fus_operator fus_tensor_operators[] = {
    TENSOR(cast,           FUS_SLOTS(SOURCE), .required = "shape"),
    TENSOR(match,          FUS_SLOTS(SOURCE, {"model", FUS_ALL_DTYPES})),
    TENSOR(splat,          FUS_SLOTS(SOURCE, SIZES(sizes))),
    TENSOR(dim,            FUS_SLOTS(SOURCE, SIZES(index)), FUS_SLOTS({"size", FUS_ONLY(I64)})),
    TENSOR(from_elements,  FUS_SLOTS({"elements", FUS_T | FUS_VARIADIC}), .required = "shape"),
    TENSOR(reshape,        FUS_SLOTS(SOURCE, SIZES(sizes))),
    TENSOR(collapse_shape, FUS_SLOTS(SOURCE), .required = "groups"),
    TENSOR(expand_shape,   FUS_SLOTS(SOURCE, SIZES(sizes)), .required = "groups"),
    TENSOR(fits,           FUS_SLOTS(SIZES(first), SIZES(count), SIZES(step), SIZES(extent)),
           FUS_SLOTS({"fits", FUS_ONLY(BOOL)})),
    TENSOR(extract_slice,  FUS_SLOTS(SOURCE, SIZES(offsets), SIZES(sizes), SIZES(strides))),
    TENSOR(insert_slice,   FUS_SLOTS(DEST, SIZES(offsets), SIZES(sizes), SIZES(strides), SOURCE)),
    TENSOR(pad,            FUS_SLOTS(SOURCE, SIZES(low), SIZES(high), {"filler", FUS_T})),
    TENSOR(pack,           FUS_SLOTS(SOURCE, DEST, SIZES(sizes), {"filler", FUS_T | FUS_OPTIONAL}),
           .required = "outer inner"),
    TENSOR(unpack,         FUS_SLOTS(SOURCE, DEST, SIZES(sizes)), .required = "outer inner"),
    {0},
};
/* clang-format on */
