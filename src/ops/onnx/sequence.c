/* Sequences and optional values. Their lengths are known while lowering, and cost a run nothing. */
#include "ops/shared/composite.h"
#include "program/lowering.h"

#include <inttypes.h>

static fus_refs items_of(fus_lowering *node)
{
    const fus_ref x = fus_operand(node, 0);
    const fus_node *list = fus_at(node->graph, x);
    return (fus_refs){(fus_ref *)list->args, .count = list->arg_count};
}

/* It may count from the end. `room` is how far past the last item it may be. */
static uint32_t position_in(fus_lowering *node, fus_refs items, int64_t fallback, int room)
{
    const int64_t count = items.count, position = fus_known_int(node, "position", fallback);
    if (position >= -count && position < count + room)
        return (uint32_t)(position < 0 ? position + count : position);
    fus_reject(node->graph, FUS_INVALID,
               "position %" PRId64 " is out of range for a sequence of %" PRId64 " tensors",
               position, count);
    return 0;
}

static fus_ref lower_construct(fus_graph *graph, fus_lowering *node)
{
    fus_refs items = {0};
    for (uint32_t slot = 0; slot < node->call->inputs.count; slot++)
        FUS_PUSH(graph->arena, items, fus_operand(node, slot));
    return fus_list(graph, fus_result_type(node), items);
}

static bool have_one_shape(const fus_graph *graph, fus_refs items)
{
    for (uint32_t i = 1; i < items.count; i++)
        if (!fus_shape_equal(&fus_at(graph, items.items[0])->shape,
                             &fus_at(graph, items.items[i])->shape))
            return false;
    return items.count > 0;
}

static fus_ref lower_at(fus_graph *graph, fus_lowering *node)
{
    const fus_refs items = items_of(node);
    const fus_ref wanted = fus_cast(graph, fus_scalar_operand(node, 1), FUS_I64);
    if (!fus_at(graph, wanted)->loop || !have_one_shape(graph, items)) {
        const uint32_t position = position_in(node, items, 0, 0);
        return fus_failed(graph) ? FUS_NO_REF : items.items[position];
    }
    /* So the loop that chooses need not be unrolled. */
    const int64_t count = items.count;
    fus_require_within(graph, "position", wanted, -count, count - 1);
    const fus_ref from_start =
        fus_binary(graph, FUS_OP_REM, fus_with_int(graph, wanted, FUS_OP_ADD, count),
                   fus_int(graph, FUS_I64, count));
    return fus_take(graph, fus_stack(graph, items.items, items.count, 0), from_start, 0);
}

/* The items, without `removed` of them at a position, and with `added` there if there is one. */
static fus_ref splice(fus_lowering *node, fus_refs items, uint32_t position, uint32_t removed,
                      fus_ref added)
{
    fus_graph *graph = node->graph;
    fus_ref *spliced = FUS_NEW(graph->arena, fus_ref, items.count + 1);
    uint32_t count = 0;
    for (uint32_t i = 0; i <= items.count; i++) {
        if (i == position && added.index)
            spliced[count++] = added;
        if (i < items.count && (i < position || i >= position + removed))
            spliced[count++] = items.items[i];
    }
    return fus_list(graph, fus_result_type(node), (fus_refs){spliced, .count = count});
}

static fus_ref lower_insert(fus_graph *graph, fus_lowering *node)
{
    (void)graph;
    const fus_refs items = items_of(node);
    const uint32_t position = position_in(node, items, items.count, 1);
    return splice(node, items, position, 0, fus_operand(node, 1));
}

static fus_ref lower_erase(fus_graph *graph, fus_lowering *node)
{
    (void)graph;
    const fus_refs items = items_of(node);
    return splice(node, items, position_in(node, items, -1, 0), 1, FUS_NO_REF);
}

static fus_ref lower_length(fus_graph *graph, fus_lowering *node)
{
    return fus_int(graph, FUS_I64, items_of(node).count);
}

static fus_ref lower_split(fus_graph *graph, fus_lowering *node)
{
    const fus_ref x = fus_operand(node, 0);
    const int axis = fus_axis_attribute(node, x, 0);
    const fus_ints sizes = fus_known_ints(node, "split");
    const bool is_listed = sizes.is_given && fus_rank_of(graph, fus_operand(node, 1)) == 1;
    const bool squeezes = !sizes.is_given && !fus_flag(node, "keepdims", true);
    const int64_t extent = fus_fixed(graph, fus_extent_of(graph, x, axis));
    const int64_t share = sizes.is_given && !is_listed ? sizes.items[0] : 1;
    if (share < 1)
        fus_reject(graph, FUS_INVALID, "split: found %" PRId64 ", expected 1 or more", share);
    fus_refs items = {0};
    int64_t left = extent;
    while (!fus_failed(graph) && (is_listed ? items.count < (uint32_t)sizes.count : left > 0)) {
        const int64_t size = is_listed ? sizes.items[items.count] : fus_min(share, left);
        if (size < 0 || size > left || items.count == FUS_MAX_NODES)
            break;
        const fus_ref part = fus_slice(graph, x, axis, extent - left, 1, size);
        FUS_PUSH(graph->arena, items, squeezes ? fus_squeeze(graph, part, fus_bit(axis)) : part);
        left -= size;
    }
    if (left != 0 || (is_listed && items.count < (uint32_t)sizes.count))
        fus_reject(graph, FUS_INVALID,
                   "the parts do not add up to axis %d, which has size %" PRId64, axis, extent);
    return fus_list(graph, fus_result_type(node), items);
}

static fus_ref lower_concat(fus_graph *graph, fus_lowering *node)
{
    const fus_refs items = items_of(node);
    if (items.count == 0)
        return fus_reject(graph, FUS_INVALID, "the sequence is empty");
    const bool is_new = fus_flag(node, "new_axis", false);
    const int axis = fus_axis(graph, fus_int_attribute(node, "axis", 0),
                              fus_rank_of(graph, items.items[0]) + is_new);
    if (is_new && !have_one_shape(graph, items))
        return fus_reject(graph, FUS_INVALID, "the tensors of the sequence differ in shape");
    return (is_new ? fus_stack : fus_concat)(graph, items.items, items.count, axis);
}

/* An optional value that is there is just that value. */

static bool has_element(fus_lowering *node)
{
    const fus_ref x = fus_operand(node, 0);
    return x.index && fus_at(node->graph, x)->op != FUS_OP_ABSENT;
}

static fus_ref lower_optional(fus_graph *graph, fus_lowering *node)
{
    return has_element(node) ? fus_operand(node, 0) : fus_absent(graph, fus_result_type(node));
}

static fus_ref lower_has_element(fus_graph *graph, fus_lowering *node)
{
    return fus_int(graph, FUS_BOOL, has_element(node));
}

static fus_ref lower_get_element(fus_graph *graph, fus_lowering *node)
{
    return has_element(node) ? fus_operand(node, 0)
                             : fus_reject(graph, FUS_INVALID, "the optional value is empty");
}

static int64_t dtype_of_empty(const fus_call *node, uint32_t slot, int64_t declared)
{
    (void)slot, (void)declared;
    return fus_peek_int(node, "dtype", FUS_F32);
}

static int64_t dtype_of_optional(const fus_call *node, uint32_t slot, int64_t declared)
{
    (void)slot;
    return declared ? declared : fus_peek_int(node, "type", 0);
}

/* clang-format off */
#define SEQUENCE {"input_sequence", FUS_T | FUS_SEQUENCE}
#define POSITION {"position", FUS_INDICES | FUS_OPTIONAL}
#define MAYBE FUS_SLOTS({"input", FUS_T | FUS_ANY_VALUE | FUS_OPTIONAL})

const fus_operator fus_sequence_operators[] = {
    {"SequenceEmpty", 11, FUS_MOVABLE, (const fus_slot_rule[]){{0}}, .attributes = "dtype",
     .infer_dtype = dtype_of_empty, .lower = lower_construct},
    {"SequenceConstruct", 11, FUS_MOVABLE, FUS_SLOTS({"inputs", FUS_T | FUS_VARIADIC}),
     .lower = lower_construct},
    {"SequenceAt", 11, FUS_MOVABLE, FUS_SLOTS(SEQUENCE, {"position", FUS_INDICES}),
     .lower = lower_at},
    {"SequenceInsert", 11, FUS_MOVABLE, FUS_SLOTS(SEQUENCE, {"tensor", FUS_T}, POSITION),
     .lower = lower_insert},
    {"SequenceErase", 11, FUS_MOVABLE, FUS_SLOTS(SEQUENCE, POSITION), .lower = lower_erase},
    {"SequenceLength", 11, FUS_MOVABLE, FUS_SLOTS(SEQUENCE), FUS_SLOTS({"length", FUS_ONLY(I64)}),
     .lower = lower_length},
    {"SplitToSequence", 11, FUS_MOVABLE,
     FUS_SLOTS({"input", FUS_T}, {"split", FUS_INDICES | FUS_OPTIONAL}),
     .attributes = "axis keepdims", .lower = lower_split},
    {"ConcatFromSequence", 11, FUS_MOVABLE, FUS_SLOTS(SEQUENCE), .required = "axis",
     .attributes = "new_axis", .lower = lower_concat},

    {"Optional", 15, FUS_MOVABLE, MAYBE, .attributes = "type", .infer_dtype = dtype_of_optional,
     .lower = lower_optional},
    {"OptionalHasElement", 15, FUS_MOVABLE, MAYBE, FUS_SLOTS({"output", FUS_ONLY(BOOL)}),
     .lower = lower_has_element},
    {"OptionalGetElement", 15, FUS_MOVABLE, FUS_SLOTS({"input", FUS_T | FUS_ANY_VALUE}),
     .lower = lower_get_element},
    {0},
};
/* clang-format on */
