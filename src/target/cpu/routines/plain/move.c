/* Steps that move bits, and so know only the size of an element. */
#include "base/integer.h"
#include "target/cpu/routines/plain/plain.h"
#include "target/cpu/routines/plain/scalar.h"

enum { LINE_BYTES = 64 };

FUS_TEMPLATE void fill(const fus_tile *tile, size_t bytes)
{
    const fus_operand target = tile->operands[0];
    fus_index columns = tile->columns, per_line = LINE_BYTES / (fus_index)bytes;
    char line[LINE_BYTES];
    for (fus_index c = 0; c < per_line; c++)
        memcpy(line + c * bytes, &target.limit, bytes);
    for (fus_index r = 0; r < tile->rows; r++) {
        fus_index c = 0;
        for (; target.column == 1 && c + per_line <= columns; c += per_line)
            memcpy(fus_element(&target, r, c, bytes), line, sizeof line);
        for (; c < columns; c++)
            memcpy(fus_element(&target, r, c, bytes), line, bytes);
    }
}

/* Works in bands of columns, so that the lines being read stay in the cache until they are used up.
 */
FUS_TEMPLATE void transpose(const fus_tile *tile, size_t bytes)
{
    const fus_operand source = tile->operands[0], target = tile->operands[1];
    fus_index rows = tile->rows, columns = tile->columns, band = LINE_BYTES / (fus_index)bytes;
    for (fus_index start = 0; start < columns; start += band)
        for (fus_index r = 0; r < rows; r++)
            for (fus_index c = start; c < fus_min(start + band, columns); c++)
                memcpy(fus_element(&target, r, c, bytes), fus_element(&source, r, c, bytes), bytes);
}

#define AS_STEPS(bytes)                                 \
    static void fill_##bytes(const fus_tile *tile)      \
    {                                                   \
        fill(tile, bytes);                              \
    }                                                   \
    static void transpose_##bytes(const fus_tile *tile) \
    {                                                   \
        transpose(tile, bytes);                         \
    }
FUS_ELEMENT_SIZES(AS_STEPS)

#define AS_ROW(bytes) [bytes] = {fill_##bytes, transpose_##bytes},
static const struct {
    fus_step_function *fill, *transpose;
} steps[] = {FUS_ELEMENT_SIZES(AS_ROW)};

fus_step_function *fus_fill_step(size_t element_bytes)
{
    return element_bytes < FUS_COUNT(steps) ? steps[element_bytes].fill : NULL;
}

fus_step_function *fus_plain_transpose(size_t element_bytes)
{
    return element_bytes < FUS_COUNT(steps) ? steps[element_bytes].transpose : NULL;
}
