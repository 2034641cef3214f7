/* One row times a wide row-major matrix, of f32 or of bf16 whose rows are yet to be paired. A
 * register block would go down B and take a few cache lines from each page. This goes along a few
 * rows of B at a time, and keeps the sums in L1. */
#include "target/cpu/routines/block_set.h"

#include <string.h>

enum { STREAMS = 8, NARROWEST = 256, WIDEST = 2048 };

FUS_TEMPLATE fus_f32v load_right(fus_terms kind, const void *row, fus_index apart, fus_index j)
{
    if (kind == FUS_FLOATS)
        return fus_load_f32((const float *)row + j, FUS_LANES);
    const fus_u16 *low = (const fus_u16 *)row + j;
    return (fus_f32v)(fus_load_u16(low, FUS_LANES) | fus_load_u16(low + apart, FUS_LANES) << 16);
}

FUS_TEMPLATE void add_terms(fus_terms kind, float *sums, const fus_tile *tile, fus_index k,
                            fus_index n, fus_index columns, int terms)
{
    const fus_operand *a = &tile->operands[0], *b = &tile->operands[1];
    fus_f32v left[STREAMS];
    const void *rows[STREAMS];
    const fus_index apart = b->stride;
    FUS_UNROLLED
    for (int t = 0; t < terms; t++) {
        left[t] = fus_broadcast_f32(fus_element(a, 0, k + t, sizeof(float)));
        rows[t] = fus_element(b, k + t, n, kind == FUS_FLOATS ? sizeof(float) : sizeof(fus_u16));
    }
    for (fus_index j = 0; j < columns; j += FUS_LANES) {
        fus_f32v sum = fus_load_f32(sums + j, FUS_LANES);
        FUS_UNROLLED
        for (int t = 0; t < terms; t++)
            sum = fus_add_product(kind, sum, left[t], load_right(kind, rows[t], apart, j));
        fus_store_f32(sums + j, sum, FUS_LANES);
    }
}

FUS_TEMPLATE void multiply_columns(fus_terms kind, const fus_tile *tile, fus_index n,
                                   fus_index columns)
{
    const int at_once = kind == FUS_FLOATS ? STREAMS : STREAMS / 2;
    _Alignas(64) float sums[WIDEST];
    float *c = (float *)fus_element(&tile->operands[2], 0, 0, sizeof(float)) + n;
    const fus_index before = tile->is_first ? 0 : FUS_LONGEST_RUN;
    for (fus_index k = 0; k < tile->depth;) {
        const bool adds = before + k > 0;
        const fus_index end = fus_min(k + fus_run_after(before + k), tile->depth);
        memset(sums, 0, columns * sizeof(float));
        for (; k + at_once <= end; k += at_once)
            add_terms(kind, sums, tile, k, n, columns, at_once);
        for (; k < end; k++)
            add_terms(kind, sums, tile, k, n, columns, 1);
        for (fus_index j = 0; j < columns; j += FUS_LANES) {
            const fus_f32v sum = fus_load_f32(sums + j, FUS_LANES);
            fus_store_f32(c + j, adds ? sum + fus_load_f32(c + j, FUS_LANES) : sum, FUS_LANES);
        }
    }
}

FUS_TEMPLATE void multiply_row(fus_terms kind, const fus_tile *tile)
{
    const fus_index columns = fus_round_up(tile->columns, FUS_LANES);
    for (fus_index n = 0; n < columns; n += WIDEST)
        multiply_columns(kind, tile, n, fus_min(WIDEST, columns - n));
}

bool FUS_PER_ISA(fus_multiply_lone_row)(const fus_tile *tile)
{
    if (tile->rows > 1 || tile->operands[1].column != 1 || tile->columns < NARROWEST ||
        tile->depth == 0)
        return false;
    multiply_row(FUS_FLOATS, tile);
    return true;
}

#ifdef FUS_ISA_AVX512
void FUS_PER_ISA(fus_multiply_halves)(const fus_tile *tile)
{
    multiply_row(FUS_WIDENED_BF16_PAIRS, tile);
}

void FUS_PER_ISA(fus_multiply_flushed_halves)(const fus_tile *tile)
{
    multiply_row(FUS_BF16_PAIRS, tile);
}
#endif
