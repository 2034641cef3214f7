/* The contraction of f64. A vector of them is two registers, so its block is one vector wide. */
#include "target/cpu/routines/pack.h"
#include "target/cpu/routines/routines.h"

enum { BLOCK_ROWS = 6, PANEL = FUS_LANES, RUN = 128 };

/* Adds the run that begins at term `start` to the block of C at (m, n). */
FUS_TEMPLATE void add_run(const fus_tile *tile, fus_index m, fus_index n, fus_index start, int rows)
{
    const fus_operand a = tile->operands[0], b = tile->operands[1], c = tile->operands[2];
    fus_f64v sums[BLOCK_ROWS];
    FUS_UNROLLED
    for (int i = 0; i < rows; i++)
        sums[i] = fus_splat_f64(0);
    for (fus_index k = start, end = fus_min(start + RUN, tile->depth); k < end; k++) {
        fus_f64v right = fus_load_f64(fus_element(&b, k, n, sizeof(double)), FUS_LANES);
        FUS_UNROLLED
        for (int i = 0; i < rows; i++) {
            const double *left = fus_element(&a, m + i, k, sizeof(double));
            sums[i] = fus_multiply_add_f64(fus_broadcast_f64(left), right, sums[i]);
        }
    }
    FUS_UNROLLED
    for (int i = 0; i < rows; i++) {
        double *results = (double *)fus_element(&c, m + i, 0, sizeof(double)) + n;
        if (start > 0 || !tile->is_first)
            sums[i] = fus_add_f64(sums[i], fus_load_f64(results, FUS_LANES));
        fus_store_f64(results, sums[i], FUS_LANES);
    }
}

static void multiply(const fus_tile *tile)
{
    for (fus_index start = 0; start < fus_max(tile->depth, 1); start += RUN) {
        for (fus_index n = 0; n < tile->columns; n += PANEL) {
            fus_index m = 0;
            for (; m + BLOCK_ROWS <= tile->rows; m += BLOCK_ROWS)
                add_run(tile, m, n, start, BLOCK_ROWS);
            for (; m < tile->rows; m++)
                add_run(tile, m, n, start, 1);
        }
    }
}

static void pack(const fus_tile *tile)
{
    fus_pack(tile, PANEL, sizeof(double), FUS_PER_ISA(fus_transpose)(sizeof(double)));
}

/* Only dot products come here, so there is one row, and its terms are one stretch. */
static void multiply_lanes(const fus_tile *tile)
{
    const fus_operand a = tile->operands[0], b = tile->operands[1], c = tile->operands[2];
    for (fus_index n = 0; n < tile->columns; n += FUS_LANES) {
        const int lanes = (int)fus_min(FUS_LANES, tile->columns - n);
        fus_f64v total = fus_splat_f64(0);
        for (fus_index start = 0; start < tile->depth; start += RUN) {
            fus_f64v sum = fus_splat_f64(0);
            for (fus_index k = start; k < fus_min(start + RUN, tile->depth); k++) {
                const double *left = (const double *)fus_element(&a, 0, k, sizeof *left) + n;
                const double *right = fus_element(&b, k, n, sizeof *right);
                sum = fus_multiply_add_f64(fus_load_f64(left, lanes), fus_load_f64(right, lanes),
                                           sum);
            }
            total = start > 0 ? fus_add_f64(sum, total) : sum;
        }
        fus_store_f64(fus_element(&c, 0, n, sizeof(double)), total, FUS_LANES);
    }
}

const fus_contraction FUS_PER_ISA(fus_contraction_of_f64) = {multiply, pack, BLOCK_ROWS,
                                                             PANEL,    RUN,  multiply_lanes};
