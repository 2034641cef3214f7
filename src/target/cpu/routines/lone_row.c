/* One row times a wide row-major f32 matrix. A register block would go down B and take a few cache
 * lines from each page. This goes along a few rows of B at a time, and keeps the sums in L1. */
#include "target/cpu/routines/block_set.h"

#include <string.h>

enum { STREAMS = 8, NARROWEST = 256, WIDEST = 2048 };

FUS_TEMPLATE void add_terms(float *sums, const fus_tile *tile, fus_index k, fus_index n,
                            fus_index columns, int terms)
{
    const fus_operand *a = &tile->operands[0], *b = &tile->operands[1];
    fus_f32v left[STREAMS];
    const float *rows[STREAMS];
    FUS_UNROLLED
    for (int t = 0; t < terms; t++) {
        left[t] = fus_broadcast_f32(fus_element(a, 0, k + t, sizeof(float)));
        rows[t] = fus_element(b, k + t, n, sizeof(float));
    }
    for (fus_index j = 0; j < columns; j += FUS_LANES) {
        fus_f32v sum = fus_load_f32(sums + j, FUS_LANES);
        FUS_UNROLLED
        for (int t = 0; t < terms; t++)
            sum = fus_add_product(FUS_FLOATS, sum, left[t], fus_load_f32(rows[t] + j, FUS_LANES));
        fus_store_f32(sums + j, sum, FUS_LANES);
    }
}

static void multiply_columns(const fus_tile *tile, fus_index n, fus_index columns)
{
    _Alignas(64) float sums[WIDEST];
    float *c = (float *)fus_element(&tile->operands[2], 0, 0, sizeof(float)) + n;
    const fus_index before = tile->is_first ? 0 : FUS_LONGEST_RUN;
    for (fus_index k = 0; k < tile->depth;) {
        const bool adds = before + k > 0;
        const fus_index end = fus_min(k + fus_run_after(before + k), tile->depth);
        memset(sums, 0, columns * sizeof(float));
        for (; k + STREAMS <= end; k += STREAMS)
            add_terms(sums, tile, k, n, columns, STREAMS);
        for (; k < end; k++)
            add_terms(sums, tile, k, n, columns, 1);
        for (fus_index j = 0; j < columns; j += FUS_LANES) {
            const fus_f32v sum = fus_load_f32(sums + j, FUS_LANES);
            fus_store_f32(c + j, adds ? sum + fus_load_f32(c + j, FUS_LANES) : sum, FUS_LANES);
        }
    }
}

bool FUS_PER_ISA(fus_multiply_lone_row)(const fus_tile *tile)
{
    if (tile->rows > 1 || tile->operands[1].column != 1 || tile->columns < NARROWEST ||
        tile->depth == 0)
        return false;
    const fus_index columns = fus_round_up(tile->columns, FUS_LANES);
    for (fus_index n = 0; n < columns; n += WIDEST)
        multiply_columns(tile, n, fus_min(WIDEST, columns - n));
    return true;
}
