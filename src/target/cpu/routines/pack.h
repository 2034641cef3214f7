/* The body of every fus_contraction's `pack`. */
#pragma once

#include "base/integer.h"
#include "target/cpu/routines/operand.h"

#include <string.h>

/* Copies a tile that is at most one panel wide. `transpose` suits `bytes`. */
FUS_TEMPLATE void fus_pack_panel(const fus_tile *tile, int panel, size_t bytes,
                                 fus_step_function *transpose)
{
    const fus_operand source = tile->operands[0], packed = tile->operands[1];
    fus_index rows = tile->rows, columns = tile->columns;
    for (fus_index k = 0; columns < panel && k < rows; k++)
        memset(fus_element(&packed, k, 0, bytes), 0, panel * bytes);
    if (source.column == 1 && columns == panel) {
        for (fus_index k = 0; k < rows; k++)
            memcpy(fus_element(&packed, k, 0, bytes), fus_element(&source, k, 0, bytes),
                   panel * bytes);
    } else if (source.row == 1) {
        transpose(tile);
    } else {
        for (fus_index k = 0; k < rows; k++)
            for (fus_index j = 0; j < columns; j++)
                memcpy(fus_element(&packed, k, j, bytes), fus_element(&source, k, j, bytes), bytes);
    }
}

FUS_TEMPLATE void fus_pack(const fus_tile *tile, int panel, size_t bytes,
                           fus_step_function *transpose)
{
    const fus_operand *source = &tile->operands[0], *packed = &tile->operands[1];
    /* Memory is read in a few long streams: a band of rows, or else a panel of columns. */
    fus_index band = source->row == 1 ? tile->rows : 16;
    for (fus_index k = 0; k < tile->rows; k += band) {
        for (fus_index n = 0; n < tile->columns; n += panel) {
            fus_operand operands[] = {
                {fus_element(source, k, n, bytes), .row = source->row, .column = source->column},
                {fus_element(packed, k, n, bytes), .row = packed->row, .column = 1}};
            fus_tile part = {.rows = fus_min(band, tile->rows - k),
                             .columns = fus_min(panel, tile->columns - n),
                             .operands = operands};
            fus_pack_panel(&part, panel, bytes, transpose);
        }
    }
}
