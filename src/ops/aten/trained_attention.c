/* Attention as it is trained. The forward pass keeps only the logarithm of each query's total, and
 * the backward pass makes the weights again from that, for one block of keys at a time:
 *
 *     P = exp(Q K' - log_total)        dS = P (dY V' - average)
 *     dV = P' dY        dK = dS' Q        dQ += dS K
 *
 * So memory grows with the tokens, not their square. Where queries see no later keys, both passes
 * leave out the part of a block that is hidden whole, which halves the work.
 *
 * Queries come scaled, and each head has keys of its own.
 */
#include "ops/shared/composite.h"
#include "ops/shared/heads.h"

#include <math.h>

enum { QUERY, KEY, VALUE, GRADIENT, LOG_TOTAL, AVERAGE };

typedef struct {
    int64_t start, count;
} tokens;

typedef struct {
    fus_ref query, key, value, mask; /* The mask is as large as the scores, or absent. */
    int64_t queries, keys;
    bool is_causal;
} attention;

static attention read_attention(fus_lowering *node)
{
    fus_graph *graph = node->graph;
    attention a = {fus_operand(node, QUERY), fus_operand(node, KEY), fus_operand(node, VALUE),
                   .is_causal = fus_flag(node, "is_causal", false)};
    for (uint32_t slot = QUERY; slot <= VALUE; slot++)
        fus_expect_rank(node, slot, FUS_HEADED_RANK, FUS_HEADED_RANK);
    fus_shape scores = fus_shape_of(graph, a.query);
    a.queries = scores.dims[FUS_TOKEN];
    a.keys = scores.dims[FUS_FEATURE] = fus_extent_of(graph, a.key, FUS_TOKEN);
    if (a.queries == 0 || a.keys == 0)
        fus_reject(graph, FUS_UNSUPPORTED, "there are no tokens");
    const fus_ref mask = fus_operand(node, fus_slot_named(node, "mask"));
    a.mask = mask.index ? fus_broadcast(graph, mask, &scores) : mask;
    return a;
}

/* Smaller blocks skip more of what is hidden, and larger ones make better products. */
static tokens block_from(const attention *a, int64_t start, int64_t end)
{
    enum { SMALL = 64, MIDDLING = 128, LARGE = 256 };
    const int64_t size = !a->is_causal || fus_below(16 * (int64_t)MIDDLING, end) ? LARGE
                         : fus_below(8 * (int64_t)SMALL, end)                    ? MIDDLING
                                                                                 : SMALL;
    const bool is_last = fus_below(end, start + size + size / 2);
    return (tokens){start, is_last ? fus_minus(end, start) : size};
}

static fus_ref part_of(fus_graph *graph, fus_ref x, tokens part)
{
    return fus_slice(graph, x, FUS_TOKEN, part.start, 1, part.count);
}

static fus_ref transposed(fus_graph *graph, fus_ref x)
{
    return fus_swap_axes(graph, x, FUS_TOKEN, FUS_FEATURE);
}

static fus_ref numbers_of(fus_graph *graph, tokens part, int axis)
{
    fus_ref numbers = fus_cast(graph, fus_iota(graph, part.count), FUS_I32);
    return fus_align(graph, fus_with_int(graph, numbers, FUS_OP_ADD, part.start), axis,
                     FUS_HEADED_RANK);
}

static fus_ref scores_of(fus_graph *graph, const attention *a, tokens queries, tokens keys)
{
    fus_ref scores = fus_matmul(graph, part_of(graph, a->query, queries),
                                transposed(graph, part_of(graph, a->key, keys)));
    if (a->mask.index)
        scores = fus_add(graph, scores,
                         fus_slice(graph, part_of(graph, a->mask, queries), FUS_FEATURE, keys.start,
                                   1, keys.count));
    if (!a->is_causal)
        return scores;
    fus_ref is_hidden = fus_less(graph, numbers_of(graph, queries, FUS_TOKEN),
                                 numbers_of(graph, keys, FUS_FEATURE));
    return fus_select(graph, is_hidden, fus_like(graph, scores, -INFINITY), scores);
}

static fus_ref joined(fus_graph *graph, fus_refs blocks)
{
    return fus_failed(graph) ? FUS_NO_REF
                             : fus_concat(graph, blocks.items, blocks.count, FUS_TOKEN);
}

/* A block's result is stored there and then. Else it would be computed where blocks are joined, and
 * the scores of all would be kept until that point. */
static void finish(fus_graph *graph, fus_refs *blocks, fus_ref x)
{
    x = fus_stored_copy(graph, x);
    FUS_PUSH(graph->arena, *blocks, x);
}

/* A query that sees no key gets zeros. */
static fus_ref lower_forward(fus_graph *graph, fus_lowering *node)
{
    const attention a = read_attention(node);
    fus_refs results = {0}, log_totals = {0};
    for (int64_t start = 0; !fus_failed(graph);) {
        const tokens block =
            a.is_causal ? block_from(&a, start, a.queries) : (tokens){0, a.queries};
        const int64_t end = fus_plus(start, block.count);
        const tokens seen = {0, a.is_causal ? fus_lesser(end, a.keys) : a.keys};
        fus_ref scores = scores_of(graph, &a, block, seen), zero = fus_like(graph, scores, 0);
        fus_ref peak = fus_reduce(graph, FUS_OP_MAX, scores, fus_bit(FUS_FEATURE));
        fus_ref is_blind = fus_with(graph, peak, FUS_OP_EQ, -INFINITY);
        peak = fus_select(graph, is_blind, zero, peak);
        fus_ref powers = fus_unary(graph, FUS_OP_EXP, fus_sub(graph, scores, peak));
        fus_ref total = fus_select(graph, is_blind, fus_like(graph, scores, 1),
                                   fus_sum(graph, powers, fus_bit(FUS_FEATURE)));
        finish(graph, &log_totals, fus_add(graph, peak, fus_unary(graph, FUS_OP_LOG, total)));
        fus_ref sums = fus_matmul(graph, powers, part_of(graph, a.value, seen));
        finish(graph, &results, fus_mul(graph, sums, fus_reciprocal(graph, total)));
        if (!fus_below(end, a.queries))
            break;
        start = end;
    }
    fus_set_result(node, 1, joined(graph, log_totals));
    return joined(graph, results);
}

static fus_ref lower_backward(fus_graph *graph, fus_lowering *node)
{
    const attention a = read_attention(node);
    fus_refs of_queries = {0}, of_keys = {0}, of_values = {0};
    fus_ref unfinished = FUS_NO_REF; /* The gradient so far of the queries that see the block. */
    for (int64_t start = 0; !fus_failed(graph);) {
        const tokens block = block_from(&a, start, a.keys);
        const int64_t first = a.is_causal ? fus_lesser(start, a.queries) : 0;
        const tokens seeing = {first, fus_minus(a.queries, first)};
        fus_ref gradient = part_of(graph, fus_operand(node, GRADIENT), seeing);
        fus_ref weights = fus_unary(graph, FUS_OP_EXP,
                                    fus_sub(graph, scores_of(graph, &a, seeing, block),
                                            part_of(graph, fus_operand(node, LOG_TOTAL), seeing)));
        finish(graph, &of_values, fus_matmul(graph, transposed(graph, weights), gradient));
        fus_ref of_weights =
            fus_matmul(graph, gradient, transposed(graph, part_of(graph, a.value, block)));
        fus_ref of_scores =
            fus_mul(graph, weights,
                    fus_sub(graph, of_weights, part_of(graph, fus_operand(node, AVERAGE), seeing)));
        finish(graph, &of_keys,
               fus_matmul(graph, transposed(graph, of_scores), part_of(graph, a.query, seeing)));
        fus_ref share = fus_matmul(graph, of_scores, part_of(graph, a.key, block));
        unfinished = fus_stored_copy(graph, start ? fus_add(graph, share, unfinished) : share);

        const int64_t end = fus_plus(start, block.count);
        if (!fus_below(end, a.keys))
            break;
        if (a.is_causal) {
            const int64_t done = fus_lesser(block.count, seeing.count);
            finish(graph, &of_queries, part_of(graph, unfinished, (tokens){0, done}));
            unfinished = part_of(graph, unfinished, (tokens){done, fus_minus(seeing.count, done)});
        }
        start = end;
    }
    FUS_PUSH(graph->arena, of_queries, unfinished);
    fus_set_result(node, 1, joined(graph, of_keys));
    fus_set_result(node, 2, joined(graph, of_values));
    return joined(graph, of_queries);
}

/* clang-format off */
#define WIDE_FLOATS (FUS_ONLY(F32) | FUS_ONLY(F64))
#define OPERANDS {"Q", FUS_T}, {"K", FUS_T}, {"V", FUS_T}
#define MASK {"mask", FUS_T | FUS_OPTIONAL}

const fus_operator fus_trained_attention_operators[] = {
    {"attention", 1, WIDE_FLOATS, FUS_SLOTS(OPERANDS, MASK),
     FUS_SLOTS({"Y", FUS_T}, {"log_total", FUS_T}), .attributes = "is_causal",
     .lower = lower_forward, .domain = "aten"},
    {"attention_backward", 1, WIDE_FLOATS,
     FUS_SLOTS(OPERANDS, {"dY", FUS_T}, {"log_total", FUS_T}, {"average", FUS_T}, MASK),
     FUS_SLOTS({"dQ", FUS_T}, {"dK", FUS_T}, {"dV", FUS_T}), .attributes = "is_causal",
     .lower = lower_backward, .domain = "aten"},
    {0},
};
/* clang-format on */
