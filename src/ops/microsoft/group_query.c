/* A decoder's attention, which keeps its own cache, and its rotary embedding.
 *
 * The cache may grow with each call, or have a fixed capacity. Either way, data says how many
 * tokens each sample has in it, and the new ones are put after those:
 *
 *     position   0 ... start ... start + new ... capacity
 *     present    past     new tokens     zeros
 *
 * A cache that is updated in place keeps what it had in place of those zeros, as in ONNX Runtime.
 */
#include "ir/home.h"
#include "ops/microsoft/attend.h"
#include "ops/shared/ranged_attention.h"

#include <inttypes.h>

/* x is split into heads. The tables are in `slot` and the next, and say how much of a head turns.
 */
static fus_ref rotate(fus_lowering *node, fus_ref x, uint32_t slot, fus_ref positions,
                      const char *interleaves, int64_t rotated)
{
    fus_delegate *rotation = fus_delegate_to(
        node, "RotaryEmbedding",
        FUS_OPERANDS(x, fus_operand(node, slot), fus_operand(node, slot + 1), positions));
    fus_pass_int(rotation, "interleaved", fus_flag(node, interleaves, false));
    fus_pass_int(rotation, "rotary_embedding_dim", rotated);
    return fus_lower_delegate(rotation);
}

static int64_t features_in_table(fus_lowering *node, uint32_t slot)
{
    fus_graph *graph = node->graph;
    fus_expect_rank(node, slot, 2, 2);
    return 2 * fus_fixed(graph, fus_extent_of(graph, fus_operand(node, slot), 1));
}

/* [1, count], from the first of some positions on. */
static fus_ref count_on(fus_graph *graph, fus_ref positions, int64_t count)
{
    positions = fus_join_axes(graph, positions, 0, fus_rank_of(graph, positions));
    return fus_add(graph, fus_slice(graph, positions, 0, 0, 1, 1),
                   fus_positions(graph, count, 1, 2));
}

static fus_ref lower_rotary_embedding(fus_graph *graph, fus_lowering *node)
{
    enum { INPUT, POSITIONS, COSINES };
    const int64_t in_table = features_in_table(node, COSINES);
    if (!fus_expect_rank(node, INPUT, 3, FUS_HEADED_RANK))
        return FUS_NO_REF;
    fus_ref x = fus_operand(node, INPUT), positions = fus_operand(node, POSITIONS);
    const fus_shape shape = fus_shape_of(graph, x);
    const bool is_joined = shape.rank == 3;
    if (is_joined && fus_int_attribute(node, "num_heads", 0) == 0 && in_table > 0) {
        x = fus_split_axis(graph, x, 2, fus_max(fus_fixed(graph, shape.dims[2]) / in_table, 1));
        x = fus_swap_axes(graph, x, FUS_HEAD, FUS_TOKEN);
    }
    x = fus_split_heads(node, x, "num_heads");
    const int64_t tokens = fus_extent_of(graph, x, FUS_TOKEN);
    if (fus_rank_of(graph, positions) < 2)
        positions = count_on(graph, fus_scalar_operand(node, POSITIONS), tokens);
    else
        fus_expect_shape(node, POSITIONS, &(fus_shape){2, {shape.dims[FUS_BATCH], tokens}});
    x = rotate(node, x, COSINES, positions, "interleaved",
               fus_int_attribute(node, "rotary_embedding_dim", 0));
    return is_joined ? fus_join_heads(graph, x) : x;
}

enum {
    QUERY,
    KEY,
    VALUE,
    PAST_KEY,
    PAST_VALUE,
    LAST_POSITIONS,
    TOTAL,
    COSINES,
    SINES,
    POSITIONS,
    BIAS,
    SINKS,
};

/* Where the tokens of a call lie. The tensors are i64, and have the rank of the scores. */
typedef struct {
    int64_t batch, count;
    int64_t total;  /* The most tokens that a sample has after this call. */
    fus_ref starts; /* For each sample, the position of its first new token, */
    fus_ref lasts;  /* and that of its last, which padding may follow. */
    fus_ref queries;
} placement;

static fus_projections read_heads(fus_lowering *node)
{
    fus_graph *graph = node->graph;
    fus_ref parts[3] = {0};
    for (uint32_t slot = QUERY; slot <= VALUE && fus_has_operand(node, slot); slot++) {
        fus_expect_rank(node, slot, 3, 3);
        parts[slot] = fus_operand(node, slot);
    }
    if (parts[KEY].index)
        return (fus_projections){fus_split_heads(node, parts[QUERY], "num_heads"),
                                 fus_split_heads(node, parts[KEY], "kv_num_heads"),
                                 fus_split_heads(node, parts[VALUE], "kv_num_heads")};
    const int64_t heads = fus_bounded_int(node, "num_heads", 1, 1, INT32_MAX);
    const int64_t groups = fus_bounded_int(node, "kv_num_heads", 1, 1, INT32_MAX);
    const int64_t size =
        fus_fixed(graph, fus_extent_of(graph, parts[QUERY], 2)) / (heads + 2 * groups);
    const int64_t widths[] = {heads * size, groups * size, groups * size};
    return fus_split_projections(node, parts[QUERY], widths, "kv_num_heads");
}

static placement place_tokens(fus_graph *graph, fus_lowering *node)
{
    const fus_shape input = fus_shape_of(graph, fus_operand(node, QUERY));
    placement at = {.batch = input.dims[0], .count = input.dims[1]};
    at.total = fus_ask_size(node, fus_cast(graph, fus_scalar_operand(node, TOTAL), FUS_I64));
    if (!fus_failed(graph) && fus_below(at.total, at.count))
        fus_reject(graph, FUS_INVALID,
                   "input total_sequence_length: found %" PRId64 ", expected at least %" PRId64,
                   fus_estimate(at.total), fus_estimate(at.count));

    fus_ref lasts = fus_cast(graph, fus_operand(node, LAST_POSITIONS), FUS_I64);
    fus_shape samples = {(int)fus_clamp(fus_rank_of(graph, lasts), 1, 2), {at.batch, 1}};
    fus_expect_shape(node, LAST_POSITIONS, &samples);
    at.lasts = fus_align(graph, lasts, FUS_BATCH, FUS_HEADED_RANK);
    fus_require_within(graph, "seqlens_k", at.lasts, 0, fus_minus(at.total, 1));
    at.starts = fus_with_int(graph, at.lasts, FUS_OP_SUB, fus_minus(at.count, 1));
    at.starts = fus_with_int(graph, at.starts, FUS_OP_MAX, 0);
    at.queries = fus_positions(graph, at.count, FUS_TOKEN, FUS_HEADED_RANK);
    at.queries = fus_add(graph, at.starts, at.queries);
    return at;
}

static fus_ref rotary_positions(fus_lowering *node, const placement *at)
{
    const fus_shape shape = {2, {at->batch, at->count}};
    if (!fus_has_operand(node, POSITIONS))
        return fus_reshape(node->graph, at->queries, &shape);
    if (fus_matches(at->count, at->total)) /* A prompt. */
        return count_on(node->graph, fus_operand(node, POSITIONS), at->count);
    fus_expect_shape(node, POSITIONS, &shape);
    return fus_operand(node, POSITIONS);
}

/* Gives the output for the cache in `slot` its value, and returns the part of it that is in use. */
static fus_ref remember(fus_lowering *node, uint32_t slot, fus_ref fresh, const placement *at)
{
    enum { PRESENT_KEY = 1 };
    fus_graph *graph = node->graph;
    fresh = fus_cast(graph, fresh, fus_result_type(node));
    const fus_ref zero = fus_like(graph, fresh, 0);
    fus_shape shape = fus_shape_of(graph, fresh);
    if (shape.dims[FUS_BATCH] != at->batch || shape.dims[FUS_TOKEN] != at->count)
        return fus_reject(graph, FUS_UNSUPPORTED,
                          "inputs key and value must have the samples and tokens of input query");
    const int64_t held = shape.dims[FUS_TOKEN] =
        fus_extent_of(graph, fus_operand(node, slot), FUS_TOKEN);
    fus_ref past = fus_has_operand(node, slot) && fus_expect_shape(node, slot, &shape)
                       ? fus_operand(node, slot)
                       : fus_filled(graph, fus_result_type(node), &shape, 0);
    fus_require_within(graph, "past length", at->starts, 0, held);
    if (!fus_is_given_up(graph, past)) {
        const fus_ref positions = fus_positions(graph, held, FUS_TOKEN, FUS_HEADED_RANK);
        past = fus_select(graph, fus_less(graph, positions, at->starts), past, zero);
    }
    shape.dims[FUS_TOKEN] = fus_minus(fus_greater(held, at->total), held);
    const fus_ref room = fus_broadcast(graph, zero, &shape);
    shape.dims[FUS_TOKEN] = at->count;
    const fus_ref present =
        held == 0 && at->total == at->count
            ? fresh
            : fus_scatter(graph, fus_concat(graph, FUS_OPERANDS(past, room), FUS_TOKEN),
                          fus_broadcast(graph, at->queries, &shape), fresh, FUS_TOKEN, FUS_OP_NONE);
    fus_set_result(node, PRESENT_KEY + slot - PAST_KEY, present);
    return fus_slice(graph, present, FUS_TOKEN, 0, 1, at->total);
}

static fus_key_range visible_range(fus_graph *graph, fus_lowering *node, const placement *at)
{
    const fus_ref newest =
        fus_flag(node, "causal", true) ? fus_minimum(graph, at->queries, at->lasts) : at->lasts;
    fus_key_range range = {.end = fus_with_int(graph, newest, FUS_OP_ADD, 1)};
    const int64_t window = fus_bounded_int(node, "local_window_size", -1, -1, INT32_MAX);
    if (window >= 0)
        range.first = fus_with_int(graph, fus_with_int(graph, at->queries, FUS_OP_SUB, window - 1),
                                   FUS_OP_MAX, 0);
    return range;
}

static fus_ref append(fus_graph *graph, fus_ref x, int axis, double value)
{
    int64_t none[FUS_MAX_RANK] = {0}, after[FUS_MAX_RANK] = {0};
    after[axis] = 1;
    return fus_pad(graph, x, none, after, fus_like(graph, x, value));
}

/* A sink takes a share of the softmax and gives nothing: it is one more key, whose value is 0. */
static fus_ref attend_with_sinks(fus_lowering *node, fus_projections heads, fus_ref bias,
                                 fus_ref is_visible)
{
    fus_graph *graph = node->graph;
    fus_shape shape = fus_shape_of(graph, bias);
    fus_ref sinks = fus_like(graph, bias, 0);
    if (fus_has_operand(node, SINKS) &&
        fus_expect_shape(node, SINKS, &(fus_shape){1, {shape.dims[FUS_HEAD]}}))
        sinks = fus_align(graph, fus_wide_operand(node, SINKS), FUS_HEAD, FUS_HEADED_RANK);
    shape.dims[FUS_FEATURE] = 1;
    bias = fus_concat(graph, FUS_OPERANDS(bias, fus_broadcast(graph, sinks, &shape)), FUS_FEATURE);
    heads.key = append(graph, heads.key, FUS_TOKEN, 0);
    heads.value = append(graph, heads.value, FUS_TOKEN, 0);
    return fus_attend(node, heads, bias, append(graph, is_visible, FUS_FEATURE, true));
}

static fus_ref lower_group_query(fus_graph *graph, fus_lowering *node)
{
    fus_projections heads = read_heads(node);
    const placement at = place_tokens(graph, node);
    if (fus_failed(graph))
        return FUS_NO_REF;
    if (fus_flag(node, "do_rotary", false)) {
        const fus_ref positions = rotary_positions(node, &at);
        const int64_t rotated = features_in_table(node, COSINES);
        heads.query = rotate(node, heads.query, COSINES, positions, "rotary_interleaved", rotated);
        heads.key = rotate(node, heads.key, COSINES, positions, "rotary_interleaved", rotated);
    }
    heads.key = remember(node, PAST_KEY, heads.key, &at);
    heads.value = remember(node, PAST_VALUE, heads.value, &at);

    const fus_key_range range = visible_range(graph, node, &at);
    const bool has_sinks =
        fus_has_operand(node, SINKS) || fus_int_attribute(node, "smooth_softmax", 0) == 1;
    if (!fus_has_operand(node, BIAS) && !has_sinks &&
        fus_float_attribute(node, "softcap", 0) <= 0 && !fus_failed(graph) &&
        fus_expect_heads_to_match(graph, heads) && fus_suits_ranges(graph, heads, true)) {
        heads.query = fus_with(graph, fus_widen(graph, heads.query), FUS_OP_MUL,
                               fus_scale_of_scores(node, heads.query));
        return fus_join_heads(graph, fus_attend_in_ranges(graph, heads, range));
    }

    const fus_ref is_visible = fus_visible_keys(graph, range, at.total);
    fus_shape scores = fus_shape_of(graph, heads.query);
    scores.dims[FUS_FEATURE] = at.total;
    fus_ref bias = fus_has_operand(node, BIAS)
                       ? fus_broadcast(graph, fus_wide_operand(node, BIAS), &scores)
                       : FUS_NO_REF;
    if (!has_sinks)
        return fus_attend(node, heads, bias, is_visible);
    bias = bias.index ? bias : fus_filled(graph, FUS_F32, &scores, 0);
    return attend_with_sinks(node, heads, bias, is_visible);
}

static void check_group_query(fus_lowering *node)
{
    static const char *const unsupported[] = {
        "k_scale",       "v_scale",   "q_norm_weight",        "k_norm_weight",
        "query_seqlens", "qk_output", "sliding_window_cache", "kv_cache_bit_width"};
    for (int i = 0; i < FUS_COUNT(unsupported); i++)
        fus_refuse_use_of(node, unsupported[i]);
    fus_choice(node, "k_quant_type", "NONE");
    fus_choice(node, "v_quant_type", "NONE");
    fus_expect_together(node, KEY, VALUE);
    fus_expect_together(node, PAST_KEY, PAST_VALUE);
    fus_expect_together(node, COSINES, SINES);
    if (fus_flag(node, "do_rotary", false) && !fus_has_operand(node, COSINES))
        fus_reject(node->graph, FUS_INVALID, "attribute \"do_rotary\" needs input cos_cache");
}

static void check_rotary_embedding(fus_lowering *node)
{
    fus_refuse_use_of(node, "is_packed_batching");
    if (fus_float_attribute(node, "scale", 1) != 1)
        fus_reject(node->graph, FUS_UNSUPPORTED, "attribute \"scale\": only 1 is supported");
}

/* clang-format off */
const fus_operator fus_group_query_operators[] = {
    FUS_MICROSOFT_ROW("GroupQueryAttention", FUS_NARROW_FLOATS,
        FUS_SLOTS({"query", FUS_T}, {"key", FUS_MAYBE_T}, {"value", FUS_MAYBE_T},
                  {"past_key", FUS_MAYBE_T}, {"past_value", FUS_MAYBE_T},
                  {"seqlens_k", FUS_ONLY(I32)}, {"total_sequence_length", FUS_ONLY(I32)},
                  {"cos_cache", FUS_MAYBE_T}, {"sin_cache", FUS_MAYBE_T},
                  {"position_ids", FUS_MAYBE(I64)}, {"attention_bias", FUS_MAYBE_T},
                  {"head_sink", FUS_MAYBE_T}, {"k_scale", FUS_MAYBE(F32)},
                  {"v_scale", FUS_MAYBE(F32)}, {"q_norm_weight", FUS_MAYBE_T},
                  {"k_norm_weight", FUS_MAYBE_T}, {"query_seqlens", FUS_MAYBE(I32)}),
        FUS_SLOTS({"output", FUS_T}, {"present_key", FUS_MAYBE_T}, {"present_value", FUS_MAYBE_T}),
        .required = "num_heads kv_num_heads",
        .attributes = "causal do_rotary local_window_size rotary_interleaved scale smooth_softmax "
                      "softcap k_quant_type v_quant_type kv_cache_bit_width qk_norm_epsilon "
                      "qk_output sliding_window_cache",
        .check = check_group_query, .lower = lower_group_query),
    FUS_MICROSOFT_ROW("RotaryEmbedding", FUS_NARROW_FLOATS,
        FUS_SLOTS({"input", FUS_T}, {"position_ids", FUS_ONLY(I64)}, {"cos_cache", FUS_T},
                  {"sin_cache", FUS_T}),
        .attributes = "interleaved is_packed_batching num_heads rotary_embedding_dim scale",
        .check = check_rotary_embedding, .lower = lower_rotary_embedding),
    {0},
};
/* clang-format on */
