/* Attention, and the operators that prepare its operands and keep its caches. */
#include "ops/shared/composite.h"
#include "ops/shared/ranged_attention.h"

#include <inttypes.h>
#include <math.h>

static fus_ref split_heads(fus_lowering *node, uint32_t slot, const char *attribute)
{
    fus_expect_rank(node, slot, 3, FUS_HEADED_RANK);
    return fus_split_heads(node, fus_operand(node, slot), attribute);
}

/* x in the form that the first operand came in. */
static fus_ref restore_heads(fus_lowering *node, fus_ref x)
{
    const bool is_split = fus_rank_of(node->graph, fus_operand(node, 0)) == FUS_HEADED_RANK;
    return is_split ? x : fus_join_heads(node->graph, x);
}

static fus_ref join(fus_graph *graph, fus_ref first, fus_ref second, int axis)
{
    return fus_concat(graph, (const fus_ref[]){first, second}, 2, axis);
}

/* Attention */

enum { QUERY, KEY, VALUE, MASK, PAST_KEY, PAST_VALUE, LENGTHS };
enum { PRESENT_KEY = 1, PRESENT_VALUE, SCORES };
enum { AS_MULTIPLIED, AS_CAPPED, AS_MASKED, AS_WEIGHTS, STAGE_COUNT };

static fus_ref after_past(fus_lowering *node, uint32_t past_slot, fus_ref x)
{
    return fus_has_operand(node, past_slot)
               ? join(node->graph, fus_operand(node, past_slot), x, FUS_TOKEN)
               : x;
}

/* The heads of `a` that share a head of `b` are more rows of one product, so b is not repeated. */
static fus_ref multiply_by_groups(fus_graph *graph, fus_ref a, fus_ref b)
{
    if (fus_failed(graph))
        return FUS_NO_REF;
    fus_shape shape = fus_shape_of(graph, a), grouped = shape;
    grouped.dims[FUS_HEAD] = fus_extent_of(graph, b, FUS_HEAD);
    grouped.dims[FUS_TOKEN] =
        fus_times(shape.dims[FUS_TOKEN], shape.dims[FUS_HEAD] / grouped.dims[FUS_HEAD]);
    shape.dims[FUS_FEATURE] = fus_extent_of(graph, b, FUS_FEATURE);
    b = fus_cast(graph, b, fus_type_of(graph, a));
    fus_ref product = fus_matmul(graph, fus_reshape(graph, a, &grouped), b);
    return fus_reshape(graph, product, &shape);
}

static fus_ref keep_where(fus_graph *graph, fus_ref is_visible, fus_ref scores)
{
    return fus_select(graph, is_visible, scores, fus_like(graph, scores, -INFINITY));
}

/* A mask that is shorter than the keys hides the rest of them. */
static fus_ref apply_mask(fus_lowering *node, fus_ref scores)
{
    fus_graph *graph = node->graph;
    if (!fus_expect_rank(node, MASK, 1, FUS_HEADED_RANK))
        return FUS_NO_REF;
    fus_ref mask = fus_operand(node, MASK);
    bool is_boolean = fus_type_of(graph, mask) == FUS_BOOL;
    if (!is_boolean)
        mask = fus_cast(graph, mask, fus_type_of(graph, scores));
    fus_shape shape = fus_shape_of(graph, scores);
    int last = fus_rank_of(graph, fus_operand(node, MASK)) - 1;
    int64_t none[FUS_MAX_RANK] = {0}, after[FUS_MAX_RANK] = {0};
    int64_t length = fus_extent_of(graph, mask, last);
    after[last] = length == 1 ? 0 : fus_greater(fus_minus(shape.dims[FUS_FEATURE], length), 0);
    mask = fus_pad(graph, mask, none, after, fus_like(graph, mask, is_boolean ? 0 : -INFINITY));
    mask = fus_broadcast(graph, mask, &shape);
    return is_boolean ? keep_where(graph, mask, scores) : fus_add(graph, scores, mask);
}

/* How far a query sees to one side, or -1 for no limit. */
static int64_t window_size(fus_lowering *node, const char *name)
{
    return fus_min(fus_bounded_int(node, name, -1, -1, INT64_MAX), FUS_MAX_ELEMENTS);
}

static fus_key_range visible_range(fus_lowering *node, const fus_shape *queries)
{
    fus_graph *graph = node->graph;
    /* The queries are the newest tokens: they end a padded cache, or they follow the past. */
    fus_key_range range = {0};
    fus_ref earlier = fus_int(graph, FUS_I64, 0);
    if (fus_has_operand(node, LENGTHS)) {
        fus_expect_shape(node, LENGTHS, &(fus_shape){1, {queries->dims[FUS_BATCH]}});
        range.end = fus_align(graph, fus_operand(node, LENGTHS), FUS_BATCH, FUS_HEADED_RANK);
        earlier = fus_with_int(graph, range.end, FUS_OP_SUB, queries->dims[FUS_TOKEN]);
    }
    if (fus_has_operand(node, PAST_KEY))
        earlier =
            fus_int(graph, FUS_I64, fus_extent_of(graph, fus_operand(node, PAST_KEY), FUS_TOKEN));
    const fus_ref tokens =
        fus_positions(graph, queries->dims[FUS_TOKEN], FUS_TOKEN, FUS_HEADED_RANK);

    const int64_t left = window_size(node, "left_window_size");
    if (left >= 0) {
        range.first = fus_add(graph, tokens, fus_with_int(graph, earlier, FUS_OP_SUB, left));
        range.first = fus_with_int(graph, range.first, FUS_OP_MAX, 0);
    }
    int64_t right = window_size(node, "right_window_size");
    if (fus_flag(node, "is_causal", false))
        right = 0;
    if (right >= 0) {
        const fus_ref end =
            fus_add(graph, tokens, fus_with_int(graph, earlier, FUS_OP_ADD, right + 1));
        range.end = range.end.index ? fus_minimum(graph, end, range.end) : end;
    }
    return range;
}

static fus_ref hide_keys(fus_lowering *node, fus_ref scores, fus_key_range range)
{
    fus_graph *graph = node->graph;
    const fus_ref is_visible =
        fus_visible_keys(graph, range, fus_extent_of(graph, scores, FUS_FEATURE));
    if (fus_has_operand(node, MASK))
        scores = apply_mask(node, scores);
    return is_visible.index ? keep_where(graph, is_visible, scores) : scores;
}

/* A softmax, except that a query that sees no key gets zeros, not NaN. */
static fus_ref weigh_keys(fus_graph *graph, fus_ref scores)
{
    fus_ref zero = fus_like(graph, scores, 0);
    fus_ref peak = fus_reduce(graph, FUS_OP_MAX, scores, fus_bit(FUS_FEATURE));
    fus_ref is_blind = fus_with(graph, peak, FUS_OP_EQ, -INFINITY);
    fus_ref shifted = fus_sub(graph, scores, fus_select(graph, is_blind, zero, peak));
    fus_ref powers = fus_unary(graph, FUS_OP_EXP, shifted);
    fus_ref share = fus_reciprocal(graph, fus_sum(graph, powers, fus_bit(FUS_FEATURE)));
    return fus_mul(graph, powers, fus_select(graph, is_blind, zero, share));
}

static fus_ref cap_softly(fus_graph *graph, fus_ref x, double cap)
{
    if (cap <= 0)
        return x;
    fus_ref unit = fus_unary(graph, FUS_OP_TANH, fus_with(graph, x, FUS_OP_DIV, cap));
    return fus_with(graph, unit, FUS_OP_MUL, cap);
}

static bool gives_scores(const fus_lowering *node)
{
    return node->call->outputs.count > SCORES && node->call->outputs.items[SCORES].index;
}

static fus_ref lower_attention(fus_graph *graph, fus_lowering *node)
{
    fus_ref query = fus_widen(graph, split_heads(node, QUERY, "q_num_heads"));
    fus_ref key = after_past(node, PAST_KEY, split_heads(node, KEY, "kv_num_heads"));
    fus_ref value = after_past(node, PAST_VALUE, split_heads(node, VALUE, "kv_num_heads"));
    if (fus_failed(graph) ||
        !fus_expect_heads_to_match(graph, (fus_projections){query, key, value}))
        return FUS_NO_REF;
    fus_set_result(node, PRESENT_KEY, key);
    fus_set_result(node, PRESENT_VALUE, value);

    double usual_scale = 1 / sqrt((double)fus_extent_of(graph, query, FUS_FEATURE));
    query = fus_with(graph, query, FUS_OP_MUL, fus_float_attribute(node, "scale", usual_scale));
    const fus_shape queries = fus_shape_of(graph, query);
    const fus_key_range visible = visible_range(node, &queries);
    const bool wants_doubles = fus_int_attribute(node, "softmax_precision", 0) == FUS_F64;
    const int64_t shown = fus_bounded_int(node, "qk_matmul_output_mode", 0, 0, STAGE_COUNT - 1);
    const fus_projections heads = {query, key, value};
    if (!fus_has_operand(node, MASK) && !gives_scores(node) && !wants_doubles &&
        fus_float_attribute(node, "softcap", 0) <= 0 &&
        fus_suits_ranges(graph, heads, visible.first.index || visible.end.index))
        return restore_heads(node, fus_attend_in_ranges(graph, heads, visible));

    fus_ref scores[STAGE_COUNT];
    scores[AS_MULTIPLIED] =
        multiply_by_groups(graph, query, fus_swap_axes(graph, key, FUS_TOKEN, FUS_FEATURE));
    scores[AS_CAPPED] =
        cap_softly(graph, scores[AS_MULTIPLIED], fus_float_attribute(node, "softcap", 0));
    scores[AS_MASKED] = hide_keys(node, scores[AS_CAPPED], visible);

    fus_dtype carrier = fus_type_of(graph, query);
    fus_ref precise = fus_cast(graph, scores[AS_MASKED], wants_doubles ? FUS_F64 : carrier);
    scores[AS_WEIGHTS] = fus_cast(graph, weigh_keys(graph, precise), carrier);
    fus_set_result(node, SCORES, scores[shown]);
    return restore_heads(node, multiply_by_groups(graph, scores[AS_WEIGHTS], value));
}

/* Rotary embedding */

enum { COSINES = 1, SINES, POSITIONS };

/* A table's entries for each token, with the axes of x and one entry for each pair. */
static fus_ref angles_of(fus_lowering *node, uint32_t slot, const fus_shape *x, int64_t pairs)
{
    fus_graph *graph = node->graph;
    fus_ref table = fus_operand(node, slot);
    fus_shape shape = {3, {x->dims[FUS_BATCH], x->dims[FUS_TOKEN], pairs}};
    if (fus_has_operand(node, POSITIONS)) {
        int64_t rows = fus_extent_of(graph, table, 0);
        fus_expect_shape(node, slot, &(fus_shape){2, {rows, pairs}});
        fus_ref positions = fus_operand(node, POSITIONS);
        fus_require_within(graph, "position", positions, 0, fus_minus(rows, 1));
        table = fus_take(graph, table, positions, 0);
    }
    table = fus_broadcast(graph, fus_widen(graph, table), &shape);
    return fus_failed(graph) ? FUS_NO_REF : fus_join_axes(graph, table, FUS_HEAD, FUS_HEAD);
}

/* The two members of each pair get an axis of their own, so a flip brings each to its partner. */
static fus_ref rotate_pairs(fus_lowering *node, fus_ref x)
{
    fus_graph *graph = node->graph;
    fus_shape shape = fus_shape_of(graph, x), paired = shape;
    int64_t pairs = shape.dims[FUS_FEATURE] / 2;
    int member = FUS_FEATURE + fus_flag(node, "interleaved", false);
    paired.dims[FUS_FEATURE] = paired.dims[paired.rank++] = pairs;
    paired.dims[member] = 2;
    fus_ref cosine = angles_of(node, COSINES, &shape, pairs);
    fus_ref sine = angles_of(node, SINES, &shape, pairs);
    if (fus_failed(graph))
        return FUS_NO_REF;
    cosine = fus_join_axes(graph, cosine, member, member);
    sine = fus_join_axes(graph, sine, member, member);
    sine = join(graph, fus_unary(graph, FUS_OP_NEG, sine), sine, member);

    x = fus_reshape(graph, x, &paired);
    fus_ref crossed = fus_mul(graph, fus_flip(graph, x, member), sine);
    return fus_reshape(graph, fus_add(graph, fus_mul(graph, x, cosine), crossed), &shape);
}

static fus_ref lower_rotary_embedding(fus_graph *graph, fus_lowering *node)
{
    fus_ref x = fus_widen(graph, split_heads(node, 0, "num_heads"));
    int64_t features = fus_fixed(graph, fus_extent_of(graph, x, FUS_FEATURE));
    int64_t rotated = fus_bounded_int(node, "rotary_embedding_dim", 0, 0, features);
    rotated = rotated ? rotated : features;
    if (rotated % 2 != 0)
        fus_reject(graph, FUS_INVALID,
                   "found %" PRId64 " features to rotate, expected an even number", rotated);
    if (fus_failed(graph))
        return FUS_NO_REF;
    fus_ref y = rotate_pairs(node, fus_slice(graph, x, FUS_FEATURE, 0, 1, rotated));
    if (rotated < features)
        y = join(graph, y, fus_slice(graph, x, FUS_FEATURE, rotated, 1, features - rotated),
                 FUS_FEATURE);
    return restore_heads(node, y);
}

/* Caches */

static fus_ref lower_tensor_scatter(fus_graph *graph, fus_lowering *node)
{
    fus_ref cache = fus_operand(node, 0), update = fus_operand(node, 1);
    fus_shape shape = fus_shape_of(graph, cache);
    int axis = fus_axis_attribute(node, cache, -2);
    if (axis == FUS_BATCH)
        return fus_reject(graph, FUS_INVALID, "found axis 0, which is the batch's");
    int64_t capacity = shape.dims[axis];
    int64_t length = shape.dims[axis] = fus_lesser(fus_extent_of(graph, update, axis), capacity);
    fus_expect_shape(node, 1, &shape);

    fus_ref start = fus_int(graph, FUS_I64, 0);
    if (fus_has_operand(node, 2) &&
        fus_expect_shape(node, 2, &(fus_shape){1, {shape.dims[FUS_BATCH]}}))
        start = fus_align(graph, fus_operand(node, 2), FUS_BATCH, shape.rank);
    fus_ref index = fus_add(graph, start, fus_positions(graph, length, axis, shape.rank));
    if (fus_choice(node, "mode", "linear circular"))
        index = fus_floor_mod(graph, index, fus_int(graph, FUS_I64, capacity));
    else
        fus_require_within(graph, "write index", start, 0, fus_minus(capacity, length));
    index = fus_broadcast(graph, index, &shape);
    return fus_scatter(graph, cache, index, update, axis, FUS_OP_NONE);
}

#define MAYBE_T (FUS_T | FUS_OPTIONAL)
#define MAYBE_U (FUS_U | FUS_OPTIONAL)
#define MAYBE_I64 (FUS_ONLY(I64) | FUS_OPTIONAL)

/* clang-format off */
const fus_operator fus_attention_operators[] = {
    {"Attention", 23, FUS_FLOATS,
     FUS_SLOTS({"Q", FUS_T}, {"K", FUS_T}, {"V", FUS_U},
               {"attn_mask", FUS_NUMBERS | FUS_ONLY(BOOL) | FUS_OPTIONAL}, {"past_key", MAYBE_T},
               {"past_value", MAYBE_U}, {"nonpad_kv_seqlen", MAYBE_I64}),
     FUS_SLOTS({"Y", FUS_T}, {"present_key", MAYBE_T}, {"present_value", MAYBE_U},
               {"qk_matmul_output", MAYBE_T}),
     .attributes = "is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode "
                   "right_window_size scale softcap softmax_precision",
     .lower = lower_attention},
    {"RotaryEmbedding", 23, FUS_FLOATS,
     FUS_SLOTS({"X", FUS_T}, {"cos_cache", FUS_T}, {"sin_cache", FUS_T},
               {"position_ids", MAYBE_I64}),
     .attributes = "interleaved num_heads rotary_embedding_dim", .lower = lower_rotary_embedding},
    {"TensorScatter", 24, FUS_MOVABLE,
     FUS_SLOTS({"past_cache", FUS_T}, {"update", FUS_T}, {"write_indices", MAYBE_I64}),
     .attributes = "axis mode", .lower = lower_tensor_scatter},
    {0},
};
/* clang-format on */
