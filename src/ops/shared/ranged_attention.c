/* The queries that share a head of keys are the rows of one problem, token by token. If they are
 * few, their ranges are cut into equal parts, which are problems of their own:
 *
 *     [parts, batch, heads of keys, tokens * group, features]
 *
 * Neither the number of parts nor their lengths depend on threads, or on other samples.
 */
#include "ops/shared/ranged_attention.h"

#include "ir/attend.h"

#include <float.h>

enum { PART, ROW = 3, COLUMN, RANK };
enum {
    FEW_ROWS = 16,
    ENOUGH_PROBLEMS = 12, /* For threads to share. Each more costs a little when they are joined. */
    PART_GRANULE = 16,
};

static int64_t group_size(const fus_graph *graph, fus_projections heads)
{
    return fus_extent_of(graph, heads.query, FUS_HEAD) / fus_extent_of(graph, heads.key, FUS_HEAD);
}

static bool has_few_rows(const fus_graph *graph, fus_projections heads)
{
    return !fus_below(FEW_ROWS / group_size(graph, heads),
                      fus_extent_of(graph, heads.query, FUS_TOKEN));
}

static bool is_empty(const fus_graph *graph, fus_ref x)
{
    return fus_elements(&fus_at(graph, x)->shape) == 0;
}

bool fus_suits_ranges(fus_graph *graph, fus_projections heads, bool hides_keys)
{
    if (!graph->attends_ranges || fus_failed(graph) || is_empty(graph, heads.query) ||
        is_empty(graph, heads.value) || fus_carrier(fus_type_of(graph, heads.query)) != FUS_F32 ||
        fus_carrier(fus_type_of(graph, heads.value)) != FUS_F32)
        return false;
    /* For a few rows, it would take longer to widen narrow keys than to multiply by them. */
    return has_few_rows(graph, heads) ? fus_type_of(graph, heads.key) == FUS_F32 &&
                                            fus_type_of(graph, heads.value) == FUS_F32
                                      : hides_keys;
}

/* From [batch, heads, tokens, x] to [1, batch, heads / group, tokens * group, x]. */
static fus_ref as_rows(fus_graph *graph, fus_ref x, int64_t group)
{
    x = fus_split_axis(graph, x, FUS_HEAD, fus_extent_of(graph, x, FUS_HEAD) / group);
    x = fus_swap_axes(graph, x, FUS_TOKEN, FUS_TOKEN + 1);
    return fus_align(graph, fus_join_axes(graph, x, FUS_TOKEN, FUS_TOKEN + 2), 1, RANK);
}

static fus_ref for_each_problem(fus_graph *graph, fus_ref x, const fus_shape *problems)
{
    fus_shape shape = *problems;
    for (int a = ROW, rank = fus_rank_of(graph, x); a < RANK && !fus_failed(graph); a++)
        shape.dims[a] = fus_extent_of(graph, x, a - RANK + rank);
    return fus_broadcast(graph, x, &shape);
}

/* [parts, batch, 1, rows, 2] */
static fus_ref cut_ranges(fus_graph *graph, fus_ref first, fus_ref end, const fus_shape *queries,
                          int64_t group, int64_t parts)
{
    fus_ref length = fus_sub(graph, end, first);
    if (parts > 1) {
        length = fus_with_int(graph, length, FUS_OP_ADD, parts * PART_GRANULE - 1);
        length = fus_with_int(graph, length, FUS_OP_SHR, __builtin_ctzll(parts * PART_GRANULE));
        length = fus_with_int(graph, length, FUS_OP_MUL, PART_GRANULE);
    }
    const fus_ref edges = fus_add(graph, fus_positions(graph, parts, PART, RANK),
                                  fus_positions(graph, 2, COLUMN, RANK));
    fus_ref ranges = fus_minimum(graph, fus_add(graph, first, fus_mul(graph, edges, length)), end);
    const int64_t batch = queries->dims[FUS_BATCH], tokens = queries->dims[FUS_TOKEN];
    ranges = fus_broadcast(graph, ranges, &(fus_shape){RANK, {parts, batch, group, tokens, 2}});
    ranges = fus_join_axes(graph, fus_swap_axes(graph, ranges, ROW - 1, ROW), ROW - 1, ROW + 1);
    return fus_join_axes(graph, ranges, ROW - 1, ROW - 1);
}

/* Finishes the softmax, and gives the sum of the values under it. */
static fus_ref join_parts(fus_graph *graph, fus_ref results, int64_t width)
{
    fus_ref sums = fus_slice(graph, results, COLUMN, 0, 1, width);
    fus_ref totals = fus_slice(graph, results, COLUMN, fus_plus(width, FUS_TOTAL_COLUMN), 1, 1);
    fus_ref weights = fus_like(graph, results, 1);
    if (fus_extent_of(graph, results, PART) > 1) {
        const fus_ref peaks =
            fus_slice(graph, results, COLUMN, fus_plus(width, FUS_PEAK_COLUMN), 1, 1);
        const fus_ref peak = fus_reduce(graph, FUS_OP_MAX, peaks, fus_bit(PART));
        weights = fus_sub(graph, peaks, fus_with(graph, peak, FUS_OP_MAX, -FLT_MAX));
        weights = fus_unary(graph, FUS_OP_EXP, weights);
        totals = fus_reduce(graph, FUS_OP_ADD, fus_mul(graph, weights, totals), fus_bit(PART));
    }
    /* The peak's own weight is 1, so only a query that sees nothing has a total below that. */
    weights = fus_div(graph, weights, fus_with(graph, totals, FUS_OP_MAX, 1));
    return fus_reduce(graph, FUS_OP_ADD, fus_mul(graph, sums, weights), fus_bit(PART));
}

fus_ref fus_attend_in_ranges(fus_graph *graph, fus_projections heads, fus_key_range range)
{
    const fus_shape queries = fus_shape_of(graph, heads.query);
    const int64_t group = group_size(graph, heads), key_heads = queries.dims[FUS_HEAD] / group;
    const int64_t width = fus_extent_of(graph, heads.value, FUS_FEATURE);
    int64_t parts = 1;
    while (parts * key_heads < ENOUGH_PROBLEMS && has_few_rows(graph, heads))
        parts *= 2;

    const fus_ref length = fus_int(graph, FUS_I64, fus_extent_of(graph, heads.key, FUS_TOKEN));
    const fus_ref first = range.first.index ? range.first : fus_int(graph, FUS_I64, 0);
    const fus_ref end = range.end.index ? fus_minimum(graph, range.end, length) : length;
    const fus_shape problems = {RANK, {parts, queries.dims[FUS_BATCH], key_heads}};
    fus_ref operands[] = {as_rows(graph, heads.query, group), fus_widen(graph, heads.key),
                          fus_widen(graph, heads.value),
                          cut_ranges(graph, first, end, &queries, group, parts)};
    for (int i = 0; i < FUS_COUNT(operands); i++)
        operands[i] = for_each_problem(graph, operands[i], &problems);
    const fus_ref results =
        fus_attend_ranges(graph, operands[0], operands[1], operands[2], operands[3]);

    const int64_t batch = queries.dims[FUS_BATCH], tokens = queries.dims[FUS_TOKEN];
    fus_ref y = fus_reshape(graph, join_parts(graph, results, width),
                            &(fus_shape){RANK, {batch, key_heads, tokens, group, width}});
    y = fus_swap_axes(graph, y, FUS_TOKEN, FUS_TOKEN + 1);
    return fus_failed(graph) ? FUS_NO_REF : fus_join_axes(graph, y, FUS_HEAD, FUS_HEAD + 2);
}

fus_ref fus_visible_keys(fus_graph *graph, fus_key_range range, int64_t count)
{
    const fus_ref keys = fus_positions(graph, count, FUS_FEATURE, FUS_HEADED_RANK);
    const fus_ref is_before_end = range.end.index ? fus_less(graph, keys, range.end) : FUS_NO_REF;
    if (!range.first.index)
        return is_before_end;
    const fus_ref is_from_first = fus_binary(graph, FUS_OP_LE, range.first, keys);
    return range.end.index ? fus_and(graph, is_before_end, is_from_first) : is_from_first;
}
