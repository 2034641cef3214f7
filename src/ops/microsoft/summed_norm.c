/* Layer norms of a sum: of a residual connection, or of BERT's embeddings. */
#include "ops/microsoft/domain.h"

/* `op`, over the last axis of x. Its scale is in `slot`, and its shift, if it has one, follows. */
static fus_delegate *norm_of(fus_lowering *node, const char *op, fus_ref x, uint32_t slot)
{
    fus_graph *graph = node->graph;
    const fus_shape features = {1, {fus_extent_of(graph, x, fus_rank_of(graph, x) - 1)}};
    const uint32_t slots[] = {slot, fus_slot_named(node, "beta")};
    for (int i = 0; i < FUS_COUNT(slots); i++)
        if (fus_has_operand(node, slots[i]))
            fus_expect_shape(node, slots[i], &features);
    fus_delegate *norm = fus_delegate_to(
        node, op, FUS_OPERANDS(x, fus_operand(node, slots[0]), fus_operand(node, slots[1])));
    fus_pass_float(norm, "epsilon", fus_float_attribute(node, "epsilon", 1e-12F));
    return norm;
}

static fus_ref lower_skip_norm(fus_graph *graph, fus_lowering *node)
{
    enum { INPUT, SKIP, GAMMA };
    enum { MEAN = 1, INVERSE_DEVIATION, SUM };
    if (!fus_expect_rank(node, INPUT, 2, 3))
        return FUS_NO_REF;
    fus_ref x = fus_wide_operand(node, INPUT);
    fus_shape shape = fus_shape_of(graph, x);
    x = fus_add(graph, x, fus_broadcast(graph, fus_wide_operand(node, SKIP), &shape));
    x = fus_add_bias(node, x, fus_slot_named(node, "bias"));
    if (fus_failed(graph))
        return FUS_NO_REF;
    fus_set_result(node, SUM, x);

    const bool centers = fus_slot_named(node, "beta") != FUS_ABSENT;
    fus_delegate *norm =
        norm_of(node, centers ? "LayerNormalization" : "SimplifiedLayerNormalization", x, GAMMA);
    shape.dims[shape.rank - 1] = 1;
    if (centers)
        fus_pass_output(norm, MEAN);
    else
        fus_set_result(node, MEAN, fus_filled(graph, FUS_F32, &shape, 0));
    fus_pass_output(norm, INVERSE_DEVIATION);
    return fus_lower_delegate(norm);
}

enum { WORD_IDS, SEGMENT_IDS, WORDS, POSITIONS, SEGMENTS, GAMMA, BETA, MASK, POSITION_IDS };

static fus_ref look_up(fus_lowering *node, uint32_t table_slot, const char *noun, fus_ref ids)
{
    fus_graph *graph = node->graph;
    const fus_ref table = fus_operand(node, table_slot);
    const int64_t rows = fus_extent_of(graph, table, 0);
    const int64_t width = fus_extent_of(graph, fus_operand(node, WORDS), 1);
    if (!fus_expect_shape(node, table_slot, &(fus_shape){2, {rows, width}}))
        return FUS_NO_REF;
    const fus_shape tokens = fus_shape_of(graph, fus_operand(node, WORD_IDS));
    ids = fus_cast(graph, ids, FUS_I64);
    fus_require_within(graph, noun, ids, 0, fus_minus(rows, 1));
    return fus_widen(graph, fus_take(graph, table, fus_broadcast(graph, ids, &tokens), 0));
}

static fus_ref lower_embedding_norm(fus_graph *graph, fus_lowering *node)
{
    enum { LENGTHS = 1, SUM };
    fus_expect_together(node, SEGMENT_IDS, SEGMENTS);
    if (!fus_expect_rank(node, WORD_IDS, 2, 2) || !fus_expect_rank(node, WORDS, 2, 2))
        return FUS_NO_REF;
    const fus_shape tokens = fus_shape_of(graph, fus_operand(node, WORD_IDS));
    fus_ref positions = fus_has_operand(node, POSITION_IDS) ? fus_operand(node, POSITION_IDS)
                                                            : fus_iota(graph, tokens.dims[1]);
    fus_ref x = look_up(node, WORDS, "word", fus_operand(node, WORD_IDS));
    x = fus_add(graph, x, look_up(node, POSITIONS, "position", positions));
    if (fus_has_operand(node, SEGMENTS))
        x = fus_add(graph, x, look_up(node, SEGMENTS, "segment", fus_operand(node, SEGMENT_IDS)));
    fus_set_result(node, SUM, x);

    fus_ref is_token = fus_filled(graph, FUS_BOOL, &tokens, 0);
    if (fus_has_operand(node, MASK) && fus_expect_shape(node, MASK, &tokens))
        is_token = fus_with_int(graph, fus_operand(node, MASK), FUS_OP_EQ, 1);
    fus_ref lengths = fus_sum(graph, fus_cast(graph, is_token, FUS_I32), fus_bit(1));
    fus_set_result(node, LENGTHS, fus_squeeze(graph, lengths, fus_bit(1)));
    return fus_failed(graph) ? FUS_NO_REF
                             : fus_lower_delegate(norm_of(node, "LayerNormalization", x, GAMMA));
}

/* clang-format off */
static const fus_slot_rule skip_results[] = {
    {"output", FUS_T}, {"mean", FUS_MAYBE(F32)}, {"inv_std_var", FUS_MAYBE(F32)},
    {"input_skip_bias_sum", FUS_MAYBE_T}, {0}};

const fus_operator fus_summed_norm_operators[] = {
    FUS_MICROSOFT_ROW("SkipLayerNormalization", FUS_FLOATS,
        FUS_SLOTS({"input", FUS_T}, {"skip", FUS_T}, {"gamma", FUS_T}, {"beta", FUS_MAYBE_T},
                  {"bias", FUS_MAYBE_T}),
        skip_results, .attributes = "epsilon", .lower = lower_skip_norm),
    FUS_MICROSOFT_ROW("SkipSimplifiedLayerNormalization", FUS_FLOATS,
        FUS_SLOTS({"input", FUS_T}, {"skip", FUS_T}, {"gamma", FUS_T}, {"bias", FUS_MAYBE_T}),
        skip_results, .attributes = "epsilon", .lower = lower_skip_norm),
    FUS_MICROSOFT_ROW("EmbedLayerNormalization", FUS_FLOATS,
        FUS_SLOTS({"input_ids", FUS_ONLY(I32)}, {"segment_ids", FUS_MAYBE(I32)},
                  {"word_embedding", FUS_T}, {"position_embedding", FUS_T},
                  {"segment_embedding", FUS_MAYBE_T}, {"gamma", FUS_T}, {"beta", FUS_T},
                  {"mask", FUS_MAYBE(I32)}, {"position_ids", FUS_MAYBE(I32)}),
        FUS_SLOTS({"output", FUS_T}, {"mask_index", FUS_MAYBE(I32)},
                  {"embedding_sum", FUS_MAYBE_T}),
        .attributes = "epsilon mask_index_type", .lower = lower_embedding_norm),
    {0},
};
/* clang-format on */
