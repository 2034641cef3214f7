/* Many small products at once, one in each lane: see `multiply_lanes` in target/cpu/isa.h. */
#include "target/cpu/routines/block.h"

enum { ROWS = FUS_LANEWISE_ROWS, VECTORS = 2 };

typedef fus_f32v block_sums[ROWS][VECTORS];

/* Where the next term comes from. */
typedef struct {
    const float *a, *b;
    fus_index rows[ROWS]; /* From `a`. Past the end of the tile, the last row is repeated. */
    fus_index left;       /* Terms until the next stretch. */
} cursor;

FUS_TEMPLATE void add_term(block_sums sums, cursor *at, int vectors, int lanes)
{
    FUS_UNROLLED
    for (int j = 0; j < vectors; j++) {
        const fus_f32v right = fus_load_f32(at->b + j * FUS_LANES, lanes);
        FUS_UNROLLED
        for (int i = 0; i < ROWS; i++) {
            FUS_OPAQUE(at->rows[i]);
            const fus_f32v left = fus_load_f32(at->a + at->rows[i] + j * FUS_LANES, lanes);
            sums[i][j] = fus_multiply_add_f32(left, right, sums[i][j]);
        }
    }
}

FUS_TEMPLATE void sum_run(const fus_tile *tile, block_sums sums, cursor *at, fus_index terms,
                          int vectors, int lanes)
{
    const fus_index a_step = tile->operands[0].column, b_step = tile->operands[1].row;
    const fus_index stretch = tile->operands[3].limit;
    const fus_index gap = tile->operands[3].stride - stretch * a_step;
    FUS_UNROLLED
    for (int i = 0; i < ROWS * vectors; i++)
        sums[i / vectors][i % vectors] = fus_splat_f32(0);
    while (terms > 0) {
        if (at->left == 0) {
            at->left = stretch;
            at->a += gap;
        }
        fus_index count = fus_min(terms, at->left);
        terms -= count;
        at->left -= count;
        do {
            add_term(sums, at, vectors, lanes);
            at->a += a_step;
            at->b += b_step;
        } while (--count > 0);
    }
}

FUS_TEMPLATE void multiply_block(const fus_tile *tile, fus_index m, fus_index n, int vectors,
                                 int lanes)
{
    const fus_operand *a = &tile->operands[0], *b = &tile->operands[1], *c = &tile->operands[2];
    const fus_index rows = fus_min(ROWS, tile->rows - m);
    cursor at = {(const float *)fus_element(a, m, 0, sizeof(float)) + n,
                 fus_element(b, 0, n, sizeof(float)), .left = tile->operands[3].limit};
    FUS_UNROLLED
    for (int i = 0; i < ROWS; i++)
        at.rows[i] = fus_min(i, rows - 1) * a->row;
    for (fus_index done = 0, terms; done < tile->depth; done += terms) {
        block_sums sums;
        terms = fus_min(fus_run_after(done), tile->depth - done);
        sum_run(tile, sums, &at, terms, vectors, lanes);
        float *results = fus_element(c, m, n, sizeof(float));
        const fus_index c_row = c->row;
        FUS_UNROLLED
        for (int i = 0; i < ROWS * vectors; i++) {
            float *result = results + i / vectors * c_row + i % vectors * FUS_LANES;
            const fus_f32v sum = sums[i / vectors][i % vectors];
            if (i / vectors < rows)
                fus_store_f32(result, done ? sum + fus_load_f32(result, FUS_LANES) : sum,
                              FUS_LANES);
        }
    }
}

void FUS_PER_ISA(fus_multiply_lanes)(const fus_tile *tile)
{
    enum { WIDTH = VECTORS * FUS_LANES };
    for (fus_index m = 0; m < tile->rows; m += ROWS) {
        fus_index n = 0;
        for (; n + WIDTH <= tile->columns; n += WIDTH)
            multiply_block(tile, m, n, VECTORS, FUS_LANES);
        for (; n < tile->columns; n += FUS_LANES)
            multiply_block(tile, m, n, 1, (int)fus_min(FUS_LANES, tile->columns - n));
    }
}
