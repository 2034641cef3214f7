/* Linear attention: a recurrence on one matrix for each head of the keys, in f32. */
#include "ir/loop.h"
#include "ops/shared/composite.h"
#include "ops/shared/quantized.h"

#include <inttypes.h>
#include <math.h>

enum { QUERY, KEY, VALUE, PAST, DECAY, BETA };

/* Each is [steps, batch, heads, rows, columns]. A query has a row for each head in its group, a
 * decay one for each feature or for all, and the others one. */
typedef struct {
    fus_ref queries, keys, values, decays, rates;
} sequence;

/* The operand is [batch, steps, heads * rows * columns], where FUS_UNKNOWN columns take the rest.
 */
static fus_ref by_step(fus_lowering *node, uint32_t slot, int64_t heads, int64_t rows,
                       int64_t columns)
{
    fus_graph *graph = node->graph;
    if (!fus_expect_rank(node, slot, 3, 3))
        return FUS_NO_REF;
    fus_ref x = fus_cast(graph, fus_operand(node, slot), FUS_F32);
    if (columns == FUS_UNKNOWN)
        columns = fus_fixed(graph, fus_extent_of(graph, x, 2)) / (heads * rows);
    fus_shape shape = fus_shape_of(graph, fus_operand(node, QUERY));
    shape.dims[2] = heads * rows * columns;
    fus_expect_shape(node, slot, &shape);
    shape = (fus_shape){5, {shape.dims[0], shape.dims[1], heads, rows, columns}};
    return fus_swap_axes(graph, fus_reshape(graph, x, &shape), 0, 1);
}

static int64_t last_extent(fus_lowering *node, uint32_t slot)
{
    return fus_fixed(node->graph, fus_extent_of(node->graph, fus_operand(node, slot), 2));
}

/* With each head so many times in a row. */
static fus_ref repeat_heads(fus_graph *graph, fus_ref x, int64_t times)
{
    enum { HEAD = 2 };
    return fus_spread_blocks(graph, x, HEAD, times, times * fus_extent_of(graph, x, HEAD));
}

static sequence read_sequence(fus_graph *graph, fus_lowering *node)
{
    enum { GATED_DELTA, GATED, DELTA };
    int rule = fus_choice(node, "update_rule", "gated_delta gated delta linear");
    bool is_gated = rule <= GATED, corrects = rule == GATED_DELTA || rule == DELTA;
    if (is_gated != fus_has_operand(node, DECAY) || corrects != fus_has_operand(node, BETA))
        fus_reject(graph, FUS_INVALID, "this update_rule expects %s decay and %s beta",
                   is_gated ? "a" : "no", corrects ? "a" : "no");
    int64_t heads = fus_bounded_int(node, "kv_num_heads", 1, 1, INT32_MAX);
    int64_t query_heads = fus_bounded_int(node, "q_num_heads", 1, 1, INT32_MAX);
    if (query_heads % heads != 0)
        fus_reject(graph, FUS_INVALID,
                   "attribute \"q_num_heads\": found %" PRId64 ", expected a multiple of %" PRId64,
                   query_heads, heads);

    sequence all = {.queries = by_step(node, QUERY, heads, query_heads / heads, FUS_UNKNOWN)};
    int64_t features = fus_extent_of(graph, all.queries, 4);
    all.keys = by_step(node, KEY, heads, 1, features);
    const int64_t value_heads = fus_bounded_int(node, "v_num_heads", 0, 0, INT32_MAX);
    if (value_heads > 0) {
        if (query_heads != heads || value_heads % heads != 0)
            fus_reject(graph, FUS_INVALID,
                       "attribute \"v_num_heads\": found %" PRId64 ", expected a multiple of the "
                       "%" PRId64 " heads that queries and keys must then both have",
                       value_heads, heads);
        all.queries = repeat_heads(graph, all.queries, value_heads / heads);
        all.keys = repeat_heads(graph, all.keys, value_heads / heads);
        heads = value_heads;
    }
    all.values = by_step(node, VALUE, heads, 1, FUS_UNKNOWN);
    if (is_gated) {
        int64_t rows = last_extent(node, DECAY) == heads ? 1 : features;
        all.decays = fus_unary(graph, FUS_OP_EXP, by_step(node, DECAY, heads, rows, 1));
    }
    if (corrects)
        all.rates = by_step(node, BETA, last_extent(node, BETA) == 1 ? 1 : heads, 1, 1);
    return all;
}

static fus_ref next_state(fus_graph *graph, const sequence *all, fus_loop_builder *loop,
                          fus_ref state)
{
    fus_ref key = fus_trip_slice(loop, all->keys), value = fus_trip_slice(loop, all->values);
    if (all->decays.index)
        state = fus_mul(graph, state, fus_trip_slice(loop, all->decays));
    if (all->rates.index)
        value = fus_mul(graph, fus_trip_slice(loop, all->rates),
                        fus_sub(graph, value, fus_matmul(graph, key, state)));
    return fus_add(graph, state, fus_mul(graph, fus_swap_axes(graph, key, 2, 3), value));
}

static fus_ref lower_linear_attention(fus_graph *graph, fus_lowering *node)
{
    const sequence all = read_sequence(graph, node);
    const fus_shape keys = fus_shape_of(graph, all.keys);
    const int64_t steps = keys.dims[0], batch = keys.dims[1], features = keys.dims[4];
    const fus_shape states = {4,
                              {batch, keys.dims[2], features, fus_extent_of(graph, all.values, 4)}};
    fus_ref state = fus_has_operand(node, PAST) && fus_expect_shape(node, PAST, &states)
                        ? fus_wide_operand(node, PAST)
                        : fus_filled(graph, FUS_F32, &states, 0);
    if (fus_failed(graph))
        return FUS_NO_REF;

    fus_loop_builder loop = fus_begin_loop(graph, steps);
    const fus_ref each = state = next_state(graph, &all, &loop, fus_carry(&loop, state));
    fus_ref read = fus_matmul(graph, fus_trip_slice(&loop, all.queries), state);
    fus_end_loop(&loop, &state);
    fus_ref reads = fus_join_axes(graph, fus_stack_trips(&loop, read), 2, 5);
    fus_set_result(node, 1, state);
    fus_set_result(node, 2, fus_swap_axes(graph, fus_stack_trips(&loop, each), 0, 1));
    double scale = fus_float_attribute(node, "scale", 0);
    return fus_with(graph, fus_swap_axes(graph, reads, 0, 1), FUS_OP_MUL,
                    scale != 0 ? scale : 1 / sqrt((double)features));
}

/* clang-format off */
#define MAYBE_T (FUS_T | FUS_OPTIONAL)

#define ROW(since, more, ...)                                                                    \
    {"LinearAttention", since, FUS_FLOATS & ~FUS_ONLY(F64),                                      \
     FUS_SLOTS({"query", FUS_T}, {"key", FUS_T}, {"value", FUS_T},                               \
               {"past_state", FUS_U | FUS_OPTIONAL}, {"decay", MAYBE_T}, {"beta", MAYBE_T}),     \
     FUS_SLOTS({"output", FUS_T}, __VA_ARGS__), .required = "kv_num_heads q_num_heads",          \
     .attributes = "chunk_size scale update_rule" more, .lower = lower_linear_attention}

const fus_operator fus_linear_attention_operators[] = {
    ROW(27, "", {"present_state", FUS_U}),
    ROW(29, " v_num_heads", {"present_state", FUS_U}, {"states", FUS_U | FUS_OPTIONAL}),
    {0},
};
/* clang-format on */
