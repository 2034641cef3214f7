#include "base/integer.h"
#include "target/cpu/routines/plain/plain.h"
#include "target/cpu/routines/plain/scalar.h"

/* Two levels of sums keep each chain of roundings near the square root of the longest row. */
enum { BLOCK = 256 };

FUS_TEMPLATE void reduce_rows(const fus_tile *tile, fus_op op, fus_dtype carrier)
{
    size_t bytes = fus_carrier_bytes(carrier);
    const fus_scalar identity = {fus_identity_bits(op, carrier)};
    for (fus_index r = 0; r < tile->rows; r++) {
        const char *row = fus_element(&tile->operands[0], r, 0, bytes);
        fus_scalar total = identity;
        for (fus_index start = 0; start < tile->columns; start += BLOCK) {
            fus_scalar block = identity;
            for (fus_index c = start; c < fus_min(start + BLOCK, tile->columns); c++)
                block = fus_combine(op, carrier, block, fus_read_scalar(carrier, row + c * bytes));
            total = fus_combine(op, carrier, total, block);
        }
        fus_write_scalar(carrier, fus_element(&tile->operands[1], r, 0, bytes), total);
    }
}

#define AS_STEP(op, carrier)                                  \
    static void reduce_##op##_##carrier(const fus_tile *tile) \
    {                                                         \
        reduce_rows(tile, FUS_OP_##op, FUS_##carrier);        \
    }
FUS_COMBINERS(AS_STEP)

fus_step_function *fus_plain_reduce_rows(fus_op combiner, fus_dtype carrier)
{
#define AS_ROW(op, carrier) {FUS_OP_##op, FUS_##carrier, reduce_##op##_##carrier},
    static const fus_combiner_step steps[] = {FUS_COMBINERS(AS_ROW){0}};
    return fus_find_combiner_step(steps, combiner, carrier);
}

void fus_any_step(const fus_tile *tile)
{
    const fus_operand conditions = tile->operands[0];
    uint8_t found = 0;
    for (fus_index r = 0; r < tile->rows; r++)
        for (fus_index c = 0; c < tile->columns; c++)
            found |= *(const uint8_t *)fus_element(&conditions, r, c, sizeof found);
    *(uint8_t *)tile->operands[1].data |= found;
}
