/* Contractions of integers, one term at a time. */
#include "target/cpu/routines/pack.h"
#include "target/cpu/routines/plain/plain.h"
#include "target/cpu/routines/plain/scalar.h"

enum {
    PANEL = 16, /* A whole number of vectors on every instruction set. */
    WIDTH = 4,  /* Sums made side by side. No instruction set has fewer lanes. */
    RUN = 64,
};

/* Adds the run that begins at term `start` to C(m, n) and its neighbours. */
FUS_TEMPLATE void add_run(const fus_tile *tile, fus_dtype carrier, fus_index m, fus_index n,
                          fus_index start)
{
    size_t bytes = fus_carrier_bytes(carrier);
    const fus_operand *a = &tile->operands[0], *b = &tile->operands[1], *c = &tile->operands[2];
    fus_scalar sums[WIDTH] = {0};
    for (fus_index k = start; k < fus_min(start + RUN, tile->depth); k++) {
        fus_scalar left = fus_read_scalar(carrier, fus_element(a, m, k, bytes));
        const char *right = (char *)fus_element(b, k, n - n % PANEL, bytes) + n % PANEL * bytes;
        FUS_UNROLLED
        for (int j = 0; j < WIDTH; j++) {
            fus_scalar term =
                fus_combine(FUS_OP_MUL, carrier, left, fus_read_scalar(carrier, right + j * bytes));
            sums[j] = fus_combine(FUS_OP_ADD, carrier, sums[j], term);
        }
    }
    char *results = (char *)fus_element(c, m, 0, bytes) + n * bytes;
    FUS_UNROLLED
    for (int j = 0; j < WIDTH; j++) {
        if (start > 0 || !tile->is_first)
            sums[j] = fus_combine(FUS_OP_ADD, carrier, sums[j],
                                  fus_read_scalar(carrier, results + j * bytes));
        fus_write_scalar(carrier, results + j * bytes, sums[j]);
    }
}

FUS_TEMPLATE void multiply(const fus_tile *tile, fus_dtype carrier)
{
    for (fus_index n = 0; n < tile->columns; n += WIDTH)
        for (fus_index m = 0; m < tile->rows; m++)
            for (fus_index start = 0; start < fus_max(tile->depth, 1); start += RUN)
                add_run(tile, carrier, m, n, start);
}

#define AS_STEPS(carrier)                                                                        \
    static void multiply_##carrier(const fus_tile *tile)                                         \
    {                                                                                            \
        multiply(tile, FUS_##carrier);                                                           \
    }                                                                                            \
    static void pack_##carrier(const fus_tile *tile)                                             \
    {                                                                                            \
        size_t bytes = fus_carrier_bytes(FUS_##carrier);                                         \
        fus_pack(tile, PANEL, bytes, fus_plain_transpose(bytes));                                \
    }                                                                                            \
    static const fus_contraction contraction_##carrier = {multiply_##carrier, pack_##carrier, 1, \
                                                          PANEL, .run = RUN};
AS_STEPS(U32)
AS_STEPS(U64)

const fus_contraction *fus_plain_contraction(fus_dtype carrier)
{
    switch (carrier) {
    case FUS_I32: /* Sums and products that wrap have the same bits, signed or not. */
    case FUS_U32:
        return &contraction_U32;
    case FUS_I64:
    case FUS_U64:
        return &contraction_U64;
    default:
        return NULL;
    }
}
