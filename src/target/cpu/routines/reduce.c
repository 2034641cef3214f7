/* The sum, maximum and minimum of f32 rows. Each row is first reduced to one vector; then four such
 * vectors are reduced across their lanes together. */
#include "base/integer.h"
#include "target/cpu/routines/plain/plain.h"
#include "target/cpu/routines/quad.h"

enum {
    GROUP = 4, /* Rows that are finished together. */
    /* The error bound allows one chain of additions in each lane up to this length. */
    SHORT_ROW = FUS_LANES == 4 ? 48 : 128,
    CHAINS = 4, /* Independent accumulators, which hide the latency of an addition. */
    STRIDE = CHAINS * FUS_LANES,
    BLOCK = 16 * STRIDE,
};

/* Of at most BLOCK terms, each of which is rounded at most 18 times. */
FUS_TEMPLATE fus_f32v sum_block(const float *terms, fus_index count)
{
    fus_f32v sums[CHAINS] = {0};
    for (; count >= STRIDE; count -= STRIDE, terms += STRIDE) {
        FUS_UNROLLED
        for (int i = 0; i < CHAINS; i++)
            sums[i] += fus_load_f32(terms + i * FUS_LANES, FUS_LANES);
    }
    if (count > 0) {
        FUS_UNROLLED
        for (int i = 0; i < CHAINS - 1; i++)
            if (count >= (i + 1) * FUS_LANES)
                sums[i] += fus_load_f32(terms + i * FUS_LANES, FUS_LANES);
        int rest = (int)(count & (FUS_LANES - 1));
        if (rest)
            sums[CHAINS - 1] += fus_load_f32(terms + count - rest, rest);
    }
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

/* Blocks are totalled in f64, so the error does not grow with the length of the row. */
FUS_TEMPLATE fus_f32v sum_row(const float *row, fus_index count)
{
    if (count <= BLOCK)
        return sum_block(row, count);
    fus_f64v total = fus_splat_f64(0);
    for (fus_index start = 0; start < count; start += BLOCK) {
        fus_f32v block = sum_block(row + start, fus_min(BLOCK, count - start));
        total = fus_add_f64(total, fus_cast_f64_f32(block));
    }
    return fus_cast_f32_f64(total);
}

/* Rows of at most SHORT_ROW terms go side by side, with one accumulator each. */
FUS_TEMPLATE void sum_short_rows(const float *const rows[GROUP], fus_index count,
                                 fus_f32v sums[GROUP])
{
    int rest = (int)(count % FUS_LANES);
    FUS_UNROLLED
    for (int i = 0; i < GROUP; i++)
        sums[i] = fus_splat_f32(0);
    for (fus_index c = 0; c < count - rest; c += FUS_LANES) {
        FUS_UNROLLED
        for (int i = 0; i < GROUP; i++)
            sums[i] += fus_load_f32(rows[i] + c, FUS_LANES);
    }
    if (rest > 0) {
        FUS_UNROLLED
        for (int i = 0; i < GROUP; i++)
            sums[i] += fus_load_f32(rows[i] + count - rest, rest);
    }
}

/* Comparing floats with due care for NaN and -0 is slow, but their bits order them within each
 * sign, NaNs outermost. So the largest float, the smallest and some NaN are all among these. */
typedef struct {
    fus_i32v most_positive;
    fus_u32v most_negative;
    fus_u32v innermost; /* Counts only if all have one sign. */
} candidates;

FUS_TEMPLATE candidates candidates_at(const float *elements)
{
    fus_u32v bits = (fus_u32v)fus_load_f32(elements, FUS_LANES);
    return (candidates){(fus_i32v)bits, bits, bits};
}

FUS_TEMPLATE candidates merge(candidates a, candidates b)
{
    return (candidates){fus_max_i32(a.most_positive, b.most_positive),
                        fus_max_u32(a.most_negative, b.most_negative),
                        fus_min_u32(a.innermost, b.innermost)};
}

/* Each row holds at least one vector. An element that is seen twice does no harm. */
FUS_TEMPLATE void find_extremes(fus_op op, const float *const *rows, int height, fus_index count,
                                fus_f32v *extremes)
{
    candidates best[GROUP];
    FUS_UNROLLED
    for (int i = 0; i < height; i++)
        best[i] = candidates_at(rows[i] + count - FUS_LANES);
#pragma GCC unroll 2
    for (fus_index c = 0; c < count - FUS_LANES; c += FUS_LANES) {
        FUS_UNROLLED
        for (int i = 0; i < height; i++)
            best[i] = merge(best[i], candidates_at(rows[i] + c));
    }
    FUS_UNROLLED
    for (int i = 0; i < height; i++) {
        fus_f32v outermost =
            fus_combine_lanes(op, (fus_f32v)best[i].most_positive, (fus_f32v)best[i].most_negative);
        extremes[i] = fus_combine_lanes(op, outermost, (fus_f32v)best[i].innermost);
    }
}

/* The rows beyond `height` repeat the last one. */
FUS_TEMPLATE fus_quad reduce_group(fus_op op, const float *const rows[GROUP], fus_index height,
                                   fus_index columns)
{
    fus_f32v partials[GROUP];
    if (op == FUS_OP_ADD && columns <= SHORT_ROW) {
        sum_short_rows(rows, columns, partials);
    } else if (op != FUS_OP_ADD && height == GROUP) {
        find_extremes(op, rows, GROUP, columns, partials);
    } else {
        FUS_UNROLLED
        for (int i = 0; i < GROUP; i++) {
            if (i > 0 && i >= height)
                partials[i] = partials[0];
            else if (op == FUS_OP_ADD)
                partials[i] = sum_row(rows[i], columns);
            else
                find_extremes(op, &rows[i], 1, columns, &partials[i]);
        }
    }
    return fus_quad_of(fus_reduce_lanes(op, partials), 0);
}

FUS_TEMPLATE void reduce_rows(const fus_tile *tile, fus_op op)
{
    const fus_operand source = tile->operands[0], target = tile->operands[1];
    if (op != FUS_OP_ADD && tile->columns < FUS_LANES) {
        fus_plain_reduce_rows(op, FUS_F32)(tile);
        return;
    }
    for (fus_index r = 0; r < tile->rows; r += GROUP) {
        fus_index height = fus_min(GROUP, tile->rows - r);
        const float *rows[GROUP] = {fus_element(&source, r, 0, sizeof(float))};
        FUS_UNROLLED
        for (int i = 1; i < GROUP; i++)
            rows[i] = rows[i - 1] + (i < height ? source.row : 0);
        fus_quad results = reduce_group(op, rows, height, tile->columns);
        float *first = fus_element(&target, r, 0, sizeof(float));
        FUS_UNROLLED
        for (int i = 0; i < GROUP; i++)
            if (i < height)
                first[i * target.row] = results[i];
    }
}

static void sum_rows(const fus_tile *tile)
{
    reduce_rows(tile, FUS_OP_ADD);
}

static void max_rows(const fus_tile *tile)
{
    reduce_rows(tile, FUS_OP_MAX);
}

static void min_rows(const fus_tile *tile)
{
    reduce_rows(tile, FUS_OP_MIN);
}

fus_step_function *FUS_PER_ISA(fus_reduce_rows)(fus_op combiner, fus_dtype carrier)
{
    static fus_step_function *const steps[FUS_OP_COUNT] = {
        [FUS_OP_ADD] = sum_rows, [FUS_OP_MAX] = max_rows, [FUS_OP_MIN] = min_rows};
    return carrier == FUS_F32 && steps[combiner]
               ? steps[combiner]
               : FUS_PER_ISA(fus_reduce_other_rows)(combiner, carrier);
}
