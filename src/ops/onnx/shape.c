/* Operators that read a shape, or give the same elements another one. */
#include "program/lowering.h"
#include "program/sizes.h"

#include <inttypes.h>

static int clamped_axis(int64_t axis, int rank)
{
    return (int)fus_clamp(axis < 0 ? axis + rank : axis, 0, rank);
}

static fus_ref lower_shape(fus_graph *graph, fus_lowering *node)
{
    fus_shape shape = fus_shape_of(graph, fus_operand(node, 0));
    int start = clamped_axis(fus_int_attribute(node, "start", 0), shape.rank);
    int end = clamped_axis(fus_int_attribute(node, "end", shape.rank), shape.rank);
    return fus_size_list(graph, &(fus_shape){1, {fus_max(end - start, 0)}}, shape.dims + start);
}

static fus_ref lower_size(fus_graph *graph, fus_lowering *node)
{
    fus_shape shape = fus_shape_of(graph, fus_operand(node, 0));
    return fus_int(graph, FUS_I64, fus_elements(&shape));
}

/* Replaces each 0 that copies a dimension, and the one -1. False if no shape fits. */
static bool resolve_shape(const fus_shape *from, fus_shape *to, bool zero_copies)
{
    int open_axis = -1;
    for (int axis = 0; axis < to->rank; axis++) {
        if (to->dims[axis] == 0 && zero_copies) {
            if (axis >= from->rank)
                return false;
            to->dims[axis] = from->dims[axis];
        } else if (to->dims[axis] == -1 && open_axis < 0) {
            open_axis = axis;
            to->dims[axis] = 1;
        }
    }
    if (!fus_shape_is_valid(to))
        return false;
    if (open_axis >= 0) {
        int64_t rest = fus_elements(to);
        if (rest == 0)
            return false;
        to->dims[open_axis] = fus_over(fus_elements(from), rest);
    }
    return fus_elements(to) == fus_elements(from);
}

static fus_ref lower_reshape(fus_graph *graph, fus_lowering *node)
{
    fus_ref x = fus_operand(node, 0);
    fus_shape from = fus_shape_of(graph, x);
    fus_ints dims = fus_known_sizes(node, "shape");
    if (dims.count > FUS_MAX_RANK)
        return fus_reject(graph, FUS_UNSUPPORTED, "found rank %d, and the limit is %d", dims.count,
                          FUS_MAX_RANK);
    fus_shape asked = {.rank = dims.count};
    for (int axis = 0; axis < dims.count; axis++)
        asked.dims[axis] = dims.items[axis];

    fus_shape to = asked;
    if (!resolve_shape(&from, &to, !fus_flag(node, "allowzero", false)))
        return fus_reject(graph, FUS_INVALID, "cannot reshape %s (%" PRId64 " elements) to %s",
                          fus_shape_text(graph->arena, &from), fus_elements(&from),
                          fus_shape_text(graph->arena, &asked));
    return fus_reshape(graph, x, &to);
}

static fus_ref lower_flatten(fus_graph *graph, fus_lowering *node)
{
    fus_ref x = fus_operand(node, 0);
    fus_shape shape = fus_shape_of(graph, x);
    int64_t given = fus_int_attribute(node, "axis", 1);
    int axis = given == shape.rank ? shape.rank : fus_axis(graph, given, shape.rank);
    int64_t rows = fus_volume(&shape, fus_axis_range(0, axis));
    int64_t columns = fus_volume(&shape, fus_axis_range(axis, shape.rank));
    return fus_reshape(graph, x, &(fus_shape){2, {rows, columns}});
}

static fus_ref lower_squeeze(fus_graph *graph, fus_lowering *node)
{
    fus_ref x = fus_operand(node, 0);
    fus_shape shape = fus_shape_of(graph, x);
    fus_axes units = 0;
    for (int axis = 0; axis < shape.rank; axis++)
        units |= shape.dims[axis] == 1 ? fus_bit(axis) : 0;

    fus_ints list = fus_known_ints(node, "axes");
    fus_axes axes = list.count > 0 ? fus_axis_set(graph, list, shape.rank) : units;
    if (axes & ~units)
        return fus_reject(graph, FUS_INVALID, "found shape %s, expected size 1 on axis %d",
                          fus_shape_text(graph->arena, &shape), fus_next_bit(axes & ~units, 0));
    return fus_squeeze(graph, x, axes);
}

static fus_ref lower_unsqueeze(fus_graph *graph, fus_lowering *node)
{
    fus_ref x = fus_operand(node, 0);
    fus_shape shape = fus_shape_of(graph, x);
    fus_ints list = fus_known_ints(node, "axes");
    if (list.count > FUS_MAX_RANK - shape.rank)
        return fus_reject(graph, FUS_UNSUPPORTED, "found %d axes to add to %d, and the limit is %d",
                          list.count, shape.rank, FUS_MAX_RANK);

    fus_shape result = {.rank = shape.rank + list.count};
    fus_axes added = fus_distinct_axes(graph, list, result.rank);
    for (int axis = 0, next = 0; axis < result.rank; axis++)
        result.dims[axis] = fus_has_bit(added, axis) ? 1 : shape.dims[next++];
    return fus_reshape(graph, x, &result);
}

static fus_ref lower_expand(fus_graph *graph, fus_lowering *node)
{
    fus_ref x = fus_operand(node, 0);
    fus_ints dims = fus_known_sizes(node, "shape");
    fus_shape asked = fus_shape_from(graph, dims.items, dims.count);
    fus_shape shape = fus_shape_of(graph, x);
    fus_broadcast_shape(graph, &shape, &asked);
    return fus_broadcast(graph, x, &shape);
}

static fus_ref lower_transpose(fus_graph *graph, fus_lowering *node)
{
    fus_ref x = fus_operand(node, 0);
    int rank = fus_rank_of(graph, x);
    fus_ints order = fus_known_ints(node, "perm");
    if (!fus_expect_count(node, "perm", order, rank))
        return FUS_NO_REF;
    fus_distinct_axes(graph, order, rank);

    int permutation[FUS_MAX_RANK] = {0};
    for (int i = 0; i < rank; i++)
        permutation[i] = order.is_given ? fus_axis(graph, order.items[i], rank) : rank - 1 - i;
    return fus_transpose(graph, x, permutation);
}

static int64_t block_size(fus_lowering *node)
{
    enum { LARGEST = 1 << 28 };
    int64_t size = fus_int_attribute(node, "blocksize", 1);
    if (fus_expect_rank(node, 0, 4, 4) && size >= 1 && size <= LARGEST)
        return size;
    fus_reject(node->graph, FUS_INVALID,
               "attribute \"blocksize\": found %" PRId64 ", expected 1 to 2^28", size);
    return 1;
}

static fus_ref lower_depth_to_space(fus_graph *graph, fus_lowering *node)
{
    fus_ref x = fus_operand(node, 0);
    int64_t block = block_size(node);
    fus_shape shape = fus_shape_of(graph, x);
    if (fus_fixed(graph, shape.dims[1]) % (block * block) != 0)
        return fus_reject(graph, FUS_INVALID,
                          "found %" PRId64 " channels, expected a multiple of %" PRId64,
                          shape.dims[1], block * block);
    int64_t batch = shape.dims[0];
    int64_t channels = fus_over(shape.dims[1], block * block);
    int64_t height = shape.dims[2];
    int64_t width = shape.dims[3];

    if (fus_choice(node, "mode", "DCR CRD") == 0) {
        x = fus_reshape(graph, x, &(fus_shape){6, {batch, block, block, channels, height, width}});
        x = fus_transpose(graph, x, (const int[]){0, 3, 4, 1, 5, 2});
    } else {
        x = fus_reshape(graph, x, &(fus_shape){6, {batch, channels, block, block, height, width}});
        x = fus_transpose(graph, x, (const int[]){0, 1, 4, 2, 5, 3});
    }
    return fus_join_axes(graph, fus_join_axes(graph, x, 4, 6), 2, 4);
}

static fus_ref lower_space_to_depth(fus_graph *graph, fus_lowering *node)
{
    fus_ref x = fus_operand(node, 0);
    int64_t block = block_size(node);
    fus_shape shape = fus_shape_of(graph, x);
    const int64_t *dims = shape.dims;
    if (!fus_divides(block, dims[2]) || !fus_divides(block, dims[3]))
        return fus_reject(graph, FUS_INVALID,
                          "found shape %s, expected a height and width that %" PRId64 " divides",
                          fus_shape_text(graph->arena, &shape), block);
    fus_shape blocks = {
        6, {dims[0], dims[1], fus_over(dims[2], block), block, fus_over(dims[3], block), block}};
    static const int orders[][6] = {{0, 3, 5, 1, 2, 4}, {0, 1, 3, 5, 2, 4}};
    x = fus_transpose(graph, fus_reshape(graph, x, &blocks),
                      orders[fus_choice(node, "mode", "DCR CRD")]);
    return fus_join_axes(graph, x, 1, 4);
}

static const fus_slot_rule shaped[] = {{"data", FUS_T}, {"shape", FUS_ONLY(I64)}, {0}};
static const fus_slot_rule sizes[] = {{"sizes", FUS_ONLY(I64)}, {0}};

#define ON_ANY(function) FUS_MOVABLE, fus_slots_x, .lower = function

/* clang-format off */
const fus_operator fus_shape_operators[] = {
    {"Shape",        1, ON_ANY(lower_shape), .outputs = sizes, .attributes = "start end"},
    {"Size",         1, ON_ANY(lower_size),  .outputs = sizes},
    {"Flatten",      1, ON_ANY(lower_flatten),        .attributes = "axis"},
    {"Transpose",    1, ON_ANY(lower_transpose),      .attributes = "perm"},
    {"DepthToSpace", 1, ON_ANY(lower_depth_to_space), .required = "blocksize", .attributes = "mode"},
    {"SpaceToDepth", 1, ON_ANY(lower_space_to_depth), .required = "blocksize", .attributes = "mode"},

    {"Reshape", 5, FUS_MOVABLE, shaped, .attributes = "allowzero", .lower = lower_reshape},
    {"Expand",  8, FUS_MOVABLE, shaped, .lower = lower_expand},

    {"Squeeze",   1,  ON_ANY(lower_squeeze), .attributes = "axes"},
    {"Squeeze",   13, FUS_MOVABLE,
     FUS_SLOTS({"data", FUS_T}, {"axes", FUS_ONLY(I64) | FUS_OPTIONAL}), .lower = lower_squeeze},
    {"Unsqueeze", 1,  ON_ANY(lower_unsqueeze), .required = "axes"},
    {"Unsqueeze", 13, FUS_MOVABLE,
     FUS_SLOTS({"data", FUS_T}, {"axes", FUS_ONLY(I64)}), .lower = lower_unsqueeze},
    {0},
};
/* clang-format on */
