/* Attention in which each head has keys of its own, as in BERT and GPT-2. A padded key is not
 * hidden, but has a large negative number added to its scores. */
#include "ops/microsoft/attend.h"
#include "ops/microsoft/integer_product.h"

/* From a mask that lists where each sample's keys end, and then perhaps where they start. */
static fus_ref keys_in_range(fus_graph *graph, fus_ref bounds, int64_t batch, int64_t keys)
{
    const fus_ref positions = fus_positions(graph, keys, FUS_FEATURE, FUS_HEADED_RANK);
    bounds = fus_align(graph, fus_cast(graph, bounds, FUS_I64), FUS_BATCH, FUS_HEADED_RANK);
    fus_ref is_kept = fus_less(graph, positions, fus_slice(graph, bounds, FUS_BATCH, 0, 1, batch));
    if (fus_matches(fus_extent_of(graph, bounds, FUS_BATCH), batch))
        return is_kept;
    const fus_ref starts = fus_slice(graph, bounds, FUS_BATCH, batch, 1, batch);
    return fus_and(graph, is_kept, fus_binary(graph, FUS_OP_LE, starts, positions));
}

/* What the padding mask adds to scores of this shape. */
static fus_ref padding_penalty(fus_lowering *node, uint32_t slot, const fus_shape *scores)
{
    fus_graph *graph = node->graph;
    const int64_t batch = scores->dims[FUS_BATCH], keys = scores->dims[FUS_FEATURE];
    const fus_ref mask = fus_operand(node, slot);
    const fus_shape given = fus_shape_of(graph, mask);
    fus_shape expected = {3, {batch, scores->dims[FUS_TOKEN], keys}};
    if (given.rank == 1)
        expected =
            fus_matches(given.dims[0], batch) ? given : (fus_shape){1, {fus_times(2, batch)}};
    if (given.rank == 2) /* One column stands for no mask. */
        expected = given.dims[1] == 1 && keys != 1 ? given : (fus_shape){2, {batch, keys}};
    if (!fus_expect_shape(node, slot, &expected) || (given.rank == 2 && given.dims[1] != keys))
        return FUS_NO_REF;

    fus_ref is_kept;
    if (given.rank == 1) {
        is_kept = keys_in_range(graph, mask, batch, keys);
    } else {
        const fus_shape lined_up = {4, {batch, 1, given.rank == 3 ? given.dims[1] : 1, keys}};
        is_kept = fus_less(graph, fus_like(graph, mask, 0), fus_reshape(graph, mask, &lined_up));
    }
    const double penalty = fus_float_attribute(node, "mask_filter_value", -10000);
    return fus_select(graph, is_kept, fus_float(graph, FUS_F32, 0),
                      fus_float(graph, FUS_F32, penalty));
}

/* `past` counts the keys that come before the first query's. */
static fus_ref attend_with_masks(fus_lowering *node, fus_projections heads, uint32_t mask_slot,
                                 int64_t past)
{
    fus_graph *graph = node->graph;
    if (fus_failed(graph))
        return FUS_NO_REF;
    fus_shape scores = fus_shape_of(graph, heads.query);
    scores.dims[FUS_FEATURE] = fus_extent_of(graph, heads.key, FUS_TOKEN);
    fus_ref bias =
        fus_has_operand(node, mask_slot) ? padding_penalty(node, mask_slot, &scores) : FUS_NO_REF;
    const uint32_t bias_slot = fus_slot_named(node, "attention_bias");
    if (fus_has_operand(node, bias_slot)) {
        const fus_ref given = fus_broadcast(graph, fus_wide_operand(node, bias_slot), &scores);
        bias = bias.index ? fus_add(graph, given, bias) : given;
    }
    if (!fus_flag(node, "unidirectional", false) || scores.dims[FUS_TOKEN] == 1)
        return fus_attend(node, heads, bias, FUS_NO_REF);
    fus_ref keys = fus_positions(graph, scores.dims[FUS_FEATURE], FUS_FEATURE, FUS_HEADED_RANK);
    fus_ref queries = fus_positions(graph, scores.dims[FUS_TOKEN], FUS_TOKEN, FUS_HEADED_RANK);
    queries = fus_with_int(graph, queries, FUS_OP_ADD, past);
    return fus_attend(node, heads, bias, fus_binary(graph, FUS_OP_LE, keys, queries));
}

/* Puts the past in front of the keys and values, and gives its length. */
static int64_t recall(fus_graph *graph, fus_projections *heads, fus_ref keys, fus_ref values)
{
    const fus_dtype dtype = fus_type_of(graph, heads->key);
    heads->key =
        fus_concat(graph, FUS_OPERANDS(fus_cast(graph, keys, dtype), heads->key), FUS_TOKEN);
    heads->value =
        fus_concat(graph, FUS_OPERANDS(fus_cast(graph, values, dtype), heads->value), FUS_TOKEN);
    return fus_extent_of(graph, keys, FUS_TOKEN);
}

/* Attention and QAttention project their input themselves, and have one cache for keys and values.
 */
static fus_ref attend_to_self(fus_graph *graph, fus_lowering *node, fus_ref projected)
{
    enum { BIAS = 2, PRESENT = 1 };
    if (!fus_expect_rank(node, 0, 3, 3) || !fus_expect_rank(node, 1, 2, 2))
        return FUS_NO_REF;
    const int64_t third = fus_fixed(graph, fus_extent_of(graph, projected, 2)) / 3;
    const int64_t *widths = (const int64_t[]){third, third, third};
    if (fus_find_attribute(node->call, "qkv_hidden_sizes"))
        widths = fus_bounded_ints(node, "qkv_hidden_sizes", 3, 1, INT32_MAX);
    fus_projections heads =
        fus_split_projections(node, fus_add_bias(node, projected, BIAS), widths, "num_heads");

    int64_t past = 0;
    const uint32_t past_slot = fus_slot_named(node, "past");
    if (fus_has_operand(node, past_slot) && fus_expect_rank(node, past_slot, 5, 5)) {
        const fus_ref both = fus_operand(node, past_slot);
        fus_shape shape = fus_shape_of(graph, both);
        shape.dims[0] = 2;
        fus_expect_shape(node, past_slot, &shape);
        past = recall(graph, &heads, fus_entry(graph, both, 0, 0), fus_entry(graph, both, 0, 1));
    }
    if (node->call->outputs.count > PRESENT && node->call->outputs.items[PRESENT].index) {
        const fus_ref keys = fus_align(graph, heads.key, 1, 5);
        const fus_ref values = fus_align(graph, heads.value, 1, 5);
        fus_set_result(node, PRESENT, fus_concat(graph, FUS_OPERANDS(keys, values), 0));
    }
    return attend_with_masks(node, heads, fus_slot_named(node, "mask_index"), past);
}

static fus_ref lower_attention(fus_graph *graph, fus_lowering *node)
{
    return attend_to_self(graph, node, fus_lower_as(node, "MatMul", NULL, 2));
}

static fus_ref lower_quantized_attention(fus_graph *graph, fus_lowering *node)
{
    const fus_quantized input = fus_quantized_operand(node, 0, 3, 6);
    const fus_quantized weights = fus_quantized_operand(node, 1, 4, 7);
    return attend_to_self(graph, node, fus_integer_product(node, input, weights, FUS_NO_REF));
}

enum { QUERY, KEY, VALUE, BIAS, MASK, ATTENTION_BIAS, PAST_KEY, PAST_VALUE };

/* Keys and values that are already split into heads come from a cache, and have their bias. */
static fus_ref biased_heads(fus_lowering *node, uint32_t slot, int64_t start)
{
    fus_graph *graph = node->graph;
    fus_ref x = fus_wide_operand(node, slot);
    if (fus_has_operand(node, BIAS) && fus_rank_of(graph, x) == 3) {
        const int64_t width = fus_fixed(graph, fus_extent_of(graph, x, 2));
        x = fus_add(graph, x, fus_slice(graph, fus_wide_operand(node, BIAS), 0, start, 1, width));
    }
    return fus_split_heads(node, x, "num_heads");
}

static fus_ref lower_multi_head(fus_graph *graph, fus_lowering *node)
{
    enum { PRESENT_KEY = 1, PRESENT_VALUE };
    if (!fus_expect_rank(node, QUERY, 3, 3) || !fus_expect_rank(node, KEY, 3, FUS_HEADED_RANK) ||
        !fus_expect_rank(node, VALUE, 3, FUS_HEADED_RANK))
        return FUS_NO_REF;
    const int64_t width = fus_fixed(graph, fus_extent_of(graph, fus_operand(node, QUERY), 2));
    const fus_shape values = fus_shape_of(graph, fus_operand(node, VALUE));
    const int64_t value_width =
        fus_volume(&values, values.rank == 3 ? fus_bit(2) : fus_bit(1) | fus_bit(3));
    if (fus_has_operand(node, BIAS))
        fus_expect_shape(node, BIAS, &(fus_shape){1, {fus_plus(2 * width, value_width)}});
    fus_projections heads;
    heads.query = biased_heads(node, QUERY, 0);
    heads.key = biased_heads(node, KEY, width);
    heads.value = biased_heads(node, VALUE, 2 * width);
    int64_t past = 0;
    if (fus_has_operand(node, PAST_KEY))
        past = recall(graph, &heads, fus_operand(node, PAST_KEY), fus_operand(node, PAST_VALUE));
    fus_set_result(node, PRESENT_KEY, heads.key);
    fus_set_result(node, PRESENT_VALUE, heads.value);
    return attend_with_masks(node, heads, MASK, past);
}

/* ONNX Runtime itself has most of these only on GPUs, or inside its beam search. */
static void check(fus_lowering *node)
{
    static const char *const unsupported[] = {"cache_indirection", "do_rotary",
                                              "past_present_share_buffer", "past_sequence_length"};
    for (int i = 0; i < FUS_COUNT(unsupported); i++)
        fus_refuse_use_of(node, unsupported[i]);
}

static void check_multi_head(fus_lowering *node)
{
    check(node);
    fus_expect_together(node, PAST_KEY, PAST_VALUE);
    if (!fus_has_operand(node, KEY) || !fus_has_operand(node, VALUE))
        fus_reject(node->graph, FUS_UNSUPPORTED,
                   "packed keys or values are not supported: inputs key and value are needed");
}

#define MASKS "mask_filter_value scale unidirectional"
#define SELF MASKS " do_rotary past_present_share_buffer"

static const fus_slot_rule self_results[] = {{"output", FUS_T}, {"present", FUS_MAYBE_T}, {0}};

/* clang-format off */
const fus_operator fus_multi_head_operators[] = {
    FUS_MICROSOFT_ROW("Attention", FUS_NARROW_FLOATS,
        FUS_SLOTS({"input", FUS_T}, {"weights", FUS_T}, {"bias", FUS_MAYBE_T},
                  {"mask_index", FUS_MAYBE(I32)}, {"past", FUS_MAYBE_T},
                  {"attention_bias", FUS_MAYBE_T}, {"past_sequence_length", FUS_MAYBE(I32)}),
        self_results, .required = "num_heads",
        .attributes = SELF " qkv_hidden_sizes rotary_embedding_dim", .check = check,
        .lower = lower_attention, .terms_axis = fus_gemm_terms_axis),
    FUS_MICROSOFT_ROW("QAttention", FUS_NARROW_FLOATS,
        FUS_SLOTS({"input", FUS_BYTE_INTS}, {"weight", FUS_BYTE_INTS}, {"bias", FUS_T},
                  {"input_scale", FUS_T}, {"weight_scale", FUS_T}, {"mask_index", FUS_MAYBE(I32)},
                  {"input_zero_point", FUS_MAYBE_BYTES}, {"weight_zero_point", FUS_MAYBE_BYTES},
                  {"past", FUS_MAYBE_T}),
        self_results, .required = "num_heads", .attributes = SELF, .check = check,
        .lower = lower_quantized_attention),
    FUS_MICROSOFT_ROW("MultiHeadAttention", FUS_NARROW_FLOATS,
        FUS_SLOTS({"query", FUS_T}, {"key", FUS_MAYBE_T}, {"value", FUS_MAYBE_T},
                  {"bias", FUS_MAYBE_T}, {"key_padding_mask", FUS_MAYBE(I32)},
                  {"attention_bias", FUS_MAYBE_T}, {"past_key", FUS_MAYBE_T},
                  {"past_value", FUS_MAYBE_T}, {"past_sequence_length", FUS_MAYBE(I32)},
                  {"cache_indirection", FUS_MAYBE(I32)}),
        FUS_SLOTS({"output", FUS_T}, {"present_key", FUS_MAYBE_T}, {"present_value", FUS_MAYBE_T},
                  {"qk", FUS_MAYBE_T}),
        .required = "num_heads", .attributes = MASKS, .check = check_multi_head,
        .lower = lower_multi_head),
    {0},
};
/* clang-format on */
