/* A cursor that prefetches lines of a matrix, a part at a time, while arithmetic goes on. */
#pragma once

#include "target/cpu/routines/routines.h"

typedef struct {
    const float *line;
    fus_index done, length, stride; /* In elements. */
} fus_ahead;

/* The lines are the columns of a transposed B that follow the `width` at `n`. After a tile's last,
 * the next tile most likely goes deeper into its first, if there is room for that. */
FUS_TEMPLATE fus_ahead fus_columns_after(const fus_tile *tile, fus_index n, fus_index width)
{
    const fus_operand *b = &tile->operands[1];
    if (tile->depth == b->column) /* They make one line. */
        return (fus_ahead){fus_element(b, 0, n + width, sizeof(float)), .length = INT64_MAX};
    const bool goes_deeper = n + width >= tile->columns;
    return (fus_ahead){goes_deeper ? fus_element(b, tile->depth, 0, sizeof(float))
                                   : fus_element(b, 0, n + width, sizeof(float)),
                       .length = tile->depth, .stride = b->column};
}

/* Where the next `count` elements begin. They may reach past the end of their line. */
FUS_TEMPLATE const float *fus_take_ahead(fus_ahead *ahead, fus_index count)
{
    const float *first = ahead->line + ahead->done;
    ahead->done += count;
    if (ahead->done >= ahead->length) {
        ahead->line += ahead->stride;
        ahead->done = 0;
    }
    return first;
}
