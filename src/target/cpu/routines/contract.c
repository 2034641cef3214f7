/* The f32 contraction: one loop nest around the register block. */
#include "target/cpu/routines/block.h"
#include "target/cpu/routines/pack.h"
#include "target/cpu/routines/plain/plain.h"

enum {
    /* Panels are taken in groups of this size. One stays in L2 while the next one arrives. */
    GROUP_BYTES = 64 << 10,
    /* The part of A that is copied at a time, if its terms are not adjacent. */
    BAND_ROWS = 8 * FUS_BLOCK_ROWS,
    BAND_DEPTH = FUS_LONGEST_RUN,
};

/* clang-format off */
#define EACH_HEIGHT(X, vectors) \
    X(1, vectors) X(2, vectors) X(3, vectors) X(4, vectors) X(5, vectors) X(6, vectors)
#if FUS_PANEL_VECTORS == 4
#define EACH_BLOCK(X) EACH_HEIGHT(X, 1) EACH_HEIGHT(X, 2) EACH_HEIGHT(X, 3) EACH_HEIGHT(X, 4)
#else
#define EACH_BLOCK(X) EACH_HEIGHT(X, 1) EACH_HEIGHT(X, 2)
#endif
/* clang-format on */

#define AS_FUNCTION(rows, vectors)                                  \
    static void multiply_##rows##x##vectors(const fus_block *block) \
    {                                                               \
        fus_multiply_block(block, rows, vectors);                   \
    }
EACH_BLOCK(AS_FUNCTION)

static void multiply_lone_row(const fus_block *block)
{
    fus_multiply_block(block, 1, FUS_LONE_ROW_VECTORS);
}

/* Moves a block across `columns` columns. */
static void sweep(fus_block *block, fus_index rows, fus_index columns)
{
#define AS_ENTRY(rows, vectors) [rows - 1][vectors - 1] = multiply_##rows##x##vectors,
    static void (*const functions[FUS_BLOCK_ROWS][FUS_PANEL_VECTORS])(const fus_block *) = {
        EACH_BLOCK(AS_ENTRY)};
    for (fus_index vectors = fus_ceil_div(columns, FUS_LANES); vectors > 0;) {
        fus_index panels = 1;
        if (rows == 1 && vectors >= FUS_LONE_ROW_VECTORS) {
            multiply_lone_row(block);
            panels = FUS_LONE_ROW_VECTORS / FUS_PANEL_VECTORS;
        } else {
            functions[rows - 1][fus_min(vectors, FUS_PANEL_VECTORS) - 1](block);
        }
        vectors -= panels * FUS_PANEL_VECTORS;
        block->b += panels * block->b_panel;
        block->ahead += panels * block->b_panel;
        block->c += panels * FUS_PANEL;
    }
}

/* The column stride of A is 1. The blocks of rows share the work of prefetching a packed B. With
 * only one there is no time to fill, and the processor's own prefetcher does better. */
static void multiply_in_place(const fus_tile *tile)
{
    const fus_operand *a = &tile->operands[0], *b = &tile->operands[1], *c = &tile->operands[2];
    fus_block block = {.a_row = a->row,
                       .b_row = b->row,
                       .b_panel = b->column * FUS_PANEL,
                       .c_row = c->row,
                       .depth = tile->depth,
                       .is_first = tile->is_first};
    fus_index heights = fus_ceil_div(tile->rows, FUS_BLOCK_ROWS);
    fus_index panels = GROUP_BYTES / sizeof(float[FUS_PANEL]) / fus_max(tile->depth, 1);
    fus_index group = heights == 1 ? tile->columns
                                   : fus_clamp(panels * FUS_PANEL, FUS_PANEL,
                                               fus_round_up(tile->columns, FUS_PANEL));
    fus_index rate = heights == 1 || b->column == 1 ? 0 : fus_ceil_div(FUS_SHORTEST_RUN, heights);
    for (fus_index n = 0; n < tile->columns; n += group) {
        fus_index fetched = 0;
        for (fus_index m = 0; m < tile->rows; m += FUS_BLOCK_ROWS) {
            block.a = fus_element(a, m, 0, sizeof(float));
            block.b = fus_element(b, 0, n, sizeof(float));
            block.c = (float *)fus_element(c, m, 0, sizeof(float)) + n;
            block.ahead = fus_element(b, fetched, n + group, sizeof(float));
            block.ahead_rate = fetched < tile->depth ? rate : 0;
            sweep(&block, fus_min(FUS_BLOCK_ROWS, tile->rows - m),
                  fus_min(group, tile->columns - n));
            fetched += rate * (tile->depth / FUS_SHORTEST_RUN);
        }
    }
}

/* Read in place, each term would come from another cache line, and often another page. */
static void multiply_in_bands(const fus_tile *tile)
{
    const fus_operand *a = &tile->operands[0];
    _Alignas(64) float band[BAND_ROWS][BAND_DEPTH];
    for (fus_index k = 0; k < tile->depth; k += BAND_DEPTH) {
        for (fus_index m = 0; m < tile->rows; m += BAND_ROWS) {
            fus_index rows = fus_min(BAND_ROWS, tile->rows - m);
            fus_index depth = fus_min(BAND_DEPTH, tile->depth - k);
            fus_operand operands[] = {fus_operand_from(a, m, k),
                                      {band, .row = BAND_DEPTH, .column = 1},
                                      fus_operand_from(&tile->operands[1], k, 0),
                                      fus_operand_from(&tile->operands[2], m, 0)};
            fus_copy_tile(&(fus_tile){rows, depth, .operands = operands}, sizeof(float),
                          FUS_PER_ISA(fus_transpose)(sizeof(float)));
            multiply_in_place(&(fus_tile){rows, tile->columns, depth, tile->is_first && k == 0,
                                          operands + 1, NULL});
        }
    }
}

static void multiply(const fus_tile *tile)
{
    if (tile->operands[0].column == 1 || tile->depth <= 1)
        multiply_in_place(tile);
    else
        multiply_in_bands(tile);
}

static void pack(const fus_tile *tile)
{
    fus_pack(tile, FUS_PANEL, sizeof(float), FUS_PER_ISA(fus_transpose)(sizeof(float)));
}

const fus_contraction *FUS_PER_ISA(fus_contraction)(fus_dtype carrier)
{
    static const fus_contraction f32 = {multiply, pack, FUS_BLOCK_ROWS, FUS_PANEL, FUS_LONGEST_RUN};
    return carrier == FUS_F32 ? &f32 : fus_plain_contraction(carrier);
}
