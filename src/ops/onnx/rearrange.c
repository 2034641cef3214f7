/* Operators that cut, join, pad or repeat a tensor at positions known before the run. */
#include "ops/shared/composite.h"
#include "program/lowering.h"

#include <inttypes.h>

static fus_ref lower_concat(fus_graph *graph, fus_lowering *node)
{
    uint32_t count = node->call->inputs.count;
    fus_ref *parts = FUS_NEW(graph->arena, fus_ref, count);
    for (uint32_t slot = 0; slot < count; slot++)
        parts[slot] = fus_operand(node, slot);
    return fus_concat(graph, parts, count, fus_axis_attribute(node, parts[0], 0));
}

static fus_ref lower_split(fus_graph *graph, fus_lowering *node)
{
    fus_ref x = fus_operand(node, 0);
    int axis = fus_axis_attribute(node, x, 0);
    int64_t extent = fus_extent_of(graph, x, axis);
    int count = (int)node->call->outputs.count;
    fus_ints sizes = fus_known_sizes(node, "split");
    sizes.is_given = sizes.count > 0;
    int64_t declared = fus_int_attribute(node, "num_outputs", count);
    if (declared != count)
        return fus_reject(graph, FUS_INVALID,
                          "attribute \"num_outputs\": found %" PRId64 ", expected %d", declared,
                          count);
    if (!fus_expect_count(node, "split", sizes, count))
        return FUS_NO_REF;

    /* From opset 18, the last of the equal parts may be smaller. */
    int64_t share = node->call->opset >= 18 ? fus_over_up(extent, count) : fus_over(extent, count);
    fus_ref first = FUS_NO_REF;
    int64_t left = extent;
    for (int i = 0; i < count; i++) {
        int64_t size = sizes.is_given ? sizes.items[i] : fus_lesser(share, left);
        if (size < 0 || fus_below(left, size) || (i == count - 1 && fus_below(size, left)))
            return fus_reject(graph, FUS_INVALID,
                              "the %d parts do not add up to axis %d, which has size %" PRId64,
                              count, axis, extent);
        fus_ref part = fus_slice(graph, x, axis, fus_minus(extent, left), 1, size);
        fus_set_result(node, (uint32_t)i, part);
        first = i == 0 ? part : first;
        left = fus_minus(left, size);
    }
    return first;
}

/* A negative index counts from the end. */
static int64_t position_within(int64_t index, int64_t extent, int64_t lowest, int64_t highest)
{
    if (index >= 0)
        return fus_lesser(highest, index);
    return fus_below(index, -extent) ? lowest : fus_plus(index, extent);
}

static fus_ref slice_axis(fus_graph *graph, fus_ref x, int axis, int64_t start, int64_t end,
                          int64_t step)
{
    if (step == 0)
        return fus_reject(graph, FUS_INVALID, "steps: found 0 for axis %d", axis);
    int64_t extent = fus_extent_of(graph, x, axis);
    if (extent == 0)
        return x;
    int64_t backward = step < 0;
    const int64_t highest = fus_minus(extent, backward);
    start = position_within(start, extent, 0, highest);
    end = position_within(end, extent, -backward, highest);
    const int64_t span = backward ? fus_minus(start, end) : fus_minus(end, start);
    step = fus_greater(-extent, fus_lesser(step, extent));
    return fus_slice(graph, x, axis, start, step, span > 0 ? fus_over_up(span, imaxabs(step)) : 0);
}

static fus_ref lower_slice(fus_graph *graph, fus_lowering *node)
{
    fus_ref x = fus_operand(node, 0);
    fus_ints starts = fus_known_sizes(node, "starts");
    fus_ints ends = fus_known_sizes(node, "ends");
    fus_ints steps = fus_known_ints(node, "steps");
    int axes[FUS_MAX_RANK];
    int count = fus_axis_list(node, fus_rank_of(graph, x), starts.count, axes);
    fus_expect_count(node, "starts", starts, count);
    fus_expect_count(node, "ends", ends, count);
    fus_expect_count(node, "steps", steps, count);
    for (int i = 0; i < count && !fus_failed(graph); i++)
        x = slice_axis(graph, x, axes[i], starts.items[i], ends.items[i],
                       steps.is_given ? steps.items[i] : 1);
    return x;
}

typedef enum { PAD_CONSTANT, PAD_EDGE, PAD_WRAP, PAD_REFLECT } pad_mode;

/* Pads one axis with the tensor's own elements, by taking each from the position that it repeats.
 */
static fus_ref pad_from_within(fus_graph *graph, fus_ref x, int axis, int64_t before, int64_t after,
                               pad_mode mode)
{
    int64_t extent = fus_extent_of(graph, x, axis);
    if (extent == 0)
        return fus_reject(graph, FUS_INVALID, "axis %d is empty, so it has nothing to repeat",
                          axis);
    fus_ref index = fus_with_int(graph, fus_iota(graph, fus_plus(extent, fus_plus(before, after))),
                                 FUS_OP_SUB, before);
    if (mode == PAD_EDGE || extent == 1) {
        index = fus_with_int(graph, index, FUS_OP_MAX, 0);
        index = fus_with_int(graph, index, FUS_OP_MIN, fus_minus(extent, 1));
    } else if (mode == PAD_WRAP) {
        index = fus_floor_mod(graph, index, fus_int(graph, FUS_I64, extent));
    } else {
        fus_ref period = fus_int(graph, FUS_I64, fus_advance(-2, 2, extent));
        index = fus_floor_mod(graph, index, period);
        index = fus_minimum(graph, index, fus_sub(graph, period, index));
    }
    return fus_take(graph, x, index, axis);
}

/* The `count` elements that go before an axis, or after it. They come from one lap of it. */
static fus_ref border_of(fus_graph *graph, fus_ref x, int axis, int64_t count, bool is_after,
                         pad_mode mode)
{
    const int64_t extent = fus_extent_of(graph, x, axis);
    if (mode == PAD_WRAP)
        return fus_slice(graph, x, axis, is_after ? 0 : fus_minus(extent, count), 1, count);
    if (mode == PAD_EDGE)
        return fus_slice(graph, x, axis, is_after ? fus_minus(extent, 1) : 0, 0, count);
    return fus_slice(graph, x, axis, is_after ? fus_minus(extent, 2) : count, -1, count);
}

/* Joins borders to x along `axes`. Every part is a view of x itself, so all is one pass. */
static fus_ref add_borders(fus_graph *graph, fus_ref x, fus_axes axes, const int64_t *before,
                           const int64_t *after, pad_mode mode)
{
    if (!axes || fus_failed(graph))
        return x;
    const int axis = __builtin_ctz(axes);
    fus_ref parts[3];
    uint32_t count = 0;
    if (before[axis])
        parts[count++] = border_of(graph, x, axis, before[axis], false, mode);
    parts[count++] = x;
    if (after[axis])
        parts[count++] = border_of(graph, x, axis, after[axis], true, mode);
    for (uint32_t p = 0; p < count; p++)
        parts[p] = add_borders(graph, parts[p], axes & (axes - 1), before, after, mode);
    return fus_concat(graph, parts, count, axis);
}

static fus_ref repeat_elements(fus_graph *graph, fus_ref x, const int64_t *before,
                               const int64_t *after, pad_mode mode)
{
    enum { MOST_BORDERED_AXES = 3 };
    fus_axes bordered = 0;
    for (int a = fus_rank_of(graph, x); a-- > 0 && !fus_failed(graph);) {
        if (!before[a] && !after[a])
            continue;
        const int64_t extent = fus_extent_of(graph, x, a);
        const bool is_one_lap =
            mode == PAD_EDGE || (fus_below(before[a], extent) && fus_below(after[a], extent));
        if (is_one_lap && fus_elements(&fus_at(graph, x)->shape) > 0 &&
            __builtin_popcount(bordered) < MOST_BORDERED_AXES)
            bordered |= fus_bit(a);
        else
            x = pad_from_within(graph, x, a, before[a], after[a], mode);
    }
    return add_borders(graph, x, bordered, before, after, mode);
}

static fus_ref lower_pad(fus_graph *graph, fus_lowering *node)
{
    fus_ref x = fus_operand(node, 0);
    int rank = fus_rank_of(graph, x);
    int axes[FUS_MAX_RANK];
    int count = fus_axis_list(node, rank, rank, axes);
    fus_ints pads = fus_known_sizes(node, "pads");
    pad_mode mode = (pad_mode)fus_choice(node, "mode", "constant edge wrap reflect");
    fus_ref fill = fus_has_operand(node, 2)
                       ? fus_scalar_operand(node, 2)
                       : fus_like(graph, x, fus_float_attribute(node, "value", 0));
    if (!fus_expect_count(node, "pads", pads, 2 * count))
        return FUS_NO_REF;

    /* Other modes take only the negative amounts here: they crop first, and then repeat. */
    int64_t most = mode == PAD_CONSTANT ? INT64_MAX : 0;
    int64_t amounts[2][FUS_MAX_RANK] = {{0}};
    for (int i = 0; i < 2 * count; i++) {
        if (fus_below(pads.items[i], -FUS_MAX_ELEMENTS) ||
            fus_below(FUS_MAX_ELEMENTS, pads.items[i]))
            return fus_reject(graph, FUS_INVALID, "pads: found %" PRId64 ", expected -2^56 to 2^56",
                              pads.items[i]);
        amounts[i / count][axes[i % count]] = fus_lesser(pads.items[i], most);
    }
    x = fus_pad(graph, x, amounts[0], amounts[1], fill);
    if (mode == PAD_CONSTANT)
        return x;
    for (int i = 0; i < 2 * count; i++)
        amounts[i / count][axes[i % count]] = fus_greater(pads.items[i], 0);
    return repeat_elements(graph, x, amounts[0], amounts[1], mode);
}

static fus_ref lower_center_crop_pad(fus_graph *graph, fus_lowering *node)
{
    fus_ref x = fus_operand(node, 0);
    int rank = fus_rank_of(graph, x);
    int axes[FUS_MAX_RANK];
    int count = fus_axis_list(node, rank, rank, axes);
    fus_ints sizes = fus_known_ints(node, "shape");
    fus_expect_count(node, "shape", sizes, count);
    fus_shape target = fus_shape_from(graph, sizes.items, sizes.count);

    int64_t before[FUS_MAX_RANK] = {0};
    int64_t after[FUS_MAX_RANK] = {0};
    for (int i = 0; i < count; i++) {
        int64_t growth = target.dims[i] - fus_fixed(graph, fus_extent_of(graph, x, axes[i]));
        before[axes[i]] = growth / 2;
        after[axes[i]] = growth - growth / 2;
    }
    return fus_pad(graph, x, before, after, fus_like(graph, x, 0));
}

static fus_ref repeat_axis(fus_graph *graph, fus_ref x, int axis, int64_t times)
{
    fus_ref spaced = fus_join_axes(graph, x, axis, axis);
    fus_shape copies = fus_shape_of(graph, spaced);
    copies.dims[axis] = times;
    return fus_join_axes(graph, fus_broadcast(graph, spaced, &copies), axis, axis + 2);
}

static fus_ref lower_tile(fus_graph *graph, fus_lowering *node)
{
    fus_ref x = fus_operand(node, 0);
    fus_ints repeats = fus_known_sizes(node, "repeats");
    fus_expect_count(node, "repeats", repeats, fus_rank_of(graph, x));
    for (int axis = 0; axis < repeats.count && !fus_failed(graph); axis++) {
        if (repeats.items[axis] < 0)
            return fus_reject(graph, FUS_INVALID, "repeats: found %" PRId64 ", expected 0 or more",
                              repeats.items[axis]);
        if (repeats.items[axis] != 1)
            x = repeat_axis(graph, x, axis, repeats.items[axis]);
    }
    return x;
}

static const fus_slot_rule parts[] = {{"outputs", FUS_T | FUS_VARIADIC}, {0}};

/* clang-format off */
const fus_operator fus_rearrange_operators[] = {
    {"Concat", 4, FUS_MOVABLE, FUS_SLOTS({"inputs", FUS_T | FUS_VARIADIC}), .required = "axis",
     .lower = lower_concat},

    {"Split", 2,  FUS_MOVABLE, fus_slots_x, parts, .attributes = "axis split",
     .lower = lower_split},
    {"Split", 13, FUS_MOVABLE,
     FUS_SLOTS({"input", FUS_T}, {"split", FUS_ONLY(I64) | FUS_OPTIONAL}), parts,
     .attributes = "axis num_outputs", .lower = lower_split},

    {"Slice", 1,  FUS_MOVABLE, fus_slots_x, .required = "starts ends", .attributes = "axes",
     .lower = lower_slice},
    {"Slice", 10, FUS_MOVABLE,
     FUS_SLOTS({"data", FUS_T}, {"starts", FUS_INDICES}, {"ends", FUS_INDICES},
               {"axes", FUS_INDICES | FUS_OPTIONAL}, {"steps", FUS_INDICES | FUS_OPTIONAL}),
     .lower = lower_slice},

    {"Pad", 2,  FUS_FLOATS, fus_slots_x, .required = "pads", .attributes = "mode value",
     .lower = lower_pad},
    {"Pad", 11, FUS_MOVABLE,
     FUS_SLOTS({"data", FUS_T}, {"pads", FUS_ONLY(I64)}, {"constant_value", FUS_T | FUS_OPTIONAL},
               {"axes", FUS_INDICES | FUS_OPTIONAL}),
     .attributes = "mode", .lower = lower_pad},
    {"CenterCropPad", 18, FUS_MOVABLE, FUS_SLOTS({"input_data", FUS_T}, {"shape", FUS_INDICES}),
     .attributes = "axes", .lower = lower_center_crop_pad},

    {"Tile", 6, FUS_MOVABLE, FUS_SLOTS({"input", FUS_T}, {"repeats", FUS_ONLY(I64)}),
     .lower = lower_tile},
    {0},
};
/* clang-format on */
