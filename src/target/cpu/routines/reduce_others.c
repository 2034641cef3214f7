/* Reductions of rows of integers, bools and f64, and products. A block of a row is folded into one
 * vector, whose lanes are then combined. */
#include "base/integer.h"
#include "target/cpu/routines/plain/plain.h"
#include "target/cpu/routines/plain/scalar.h"
#include "target/cpu/routines/routines.h"

enum { BLOCK = 1024 }; /* Keeps the chains of an f64 sum short. */

/* Combines `count` terms, a whole number of vectors, into FUS_LANES elements. */
typedef void block_folder(void *lanes, const void *terms, fus_index count);

FUS_TEMPLATE fus_scalar combine_all(fus_op op, fus_dtype carrier, fus_scalar total,
                                    const char *terms, fus_index count)
{
    for (fus_index c = 0; c < count; c++)
        total = fus_combine(op, carrier, total,
                            fus_read_scalar(carrier, terms + c * fus_carrier_bytes(carrier)));
    return total;
}

/* By halves, so that the steps of each round do not wait on each other. */
FUS_TEMPLATE fus_scalar combine_lanes(fus_op op, fus_dtype carrier, char *lanes)
{
    const size_t bytes = fus_carrier_bytes(carrier);
    FUS_UNROLLED
    for (size_t half = FUS_LANES / 2 * bytes; half >= bytes; half /= 2) {
        FUS_UNROLLED
        for (size_t at = 0; at < half; at += bytes)
            fus_write_scalar(carrier, lanes + at,
                             fus_combine(op, carrier, fus_read_scalar(carrier, lanes + at),
                                         fus_read_scalar(carrier, lanes + half + at)));
    }
    return fus_read_scalar(carrier, lanes);
}

FUS_TEMPLATE void fold_rows(const fus_tile *tile, fus_op op, fus_dtype carrier, block_folder *fold)
{
    size_t bytes = fus_carrier_bytes(carrier);
    fus_index rest = tile->columns % FUS_LANES, whole = tile->columns - rest;
    const fus_scalar identity = {fus_identity_bits(op, carrier)};
    for (fus_index r = 0; r < tile->rows; r++) {
        const char *row = fus_element(&tile->operands[0], r, 0, bytes);
        fus_scalar total = combine_all(op, carrier, identity, row + whole * bytes, rest);
        for (fus_index start = 0; start < whole; start += BLOCK) {
            char lanes[FUS_LANES * sizeof(fus_scalar)];
            fold(lanes, row + start * bytes, fus_min(BLOCK, whole - start));
            total = fus_combine(op, carrier, total, combine_lanes(op, carrier, lanes));
        }
        fus_write_scalar(carrier, fus_element(&tile->operands[1], r, 0, bytes), total);
    }
}

/* clang-format off */
#define ON_CARRIERS(X, op, name) \
    X(op, name, I32, i32) X(op, name, U32, u32) X(op, name, I64, i64) X(op, name, U64, u64) \
    X(op, name, F64, f64)
#define FOLDS(X) /* combiner and carrier, each as the IR and as the kernels spell it */ \
    ON_CARRIERS(X, ADD, add) ON_CARRIERS(X, MAX, max) ON_CARRIERS(X, MIN, min) \
    ON_CARRIERS(X, MUL, mul) X(MUL, mul, F32, f32) X(AND, and, BOOL, bool) X(OR, or, BOOL, bool)
/* clang-format on */

/* Vectors are taken in pairs, which halves the chain that each step waits on. */
#define AS_STEP(op, name, carrier, T)                                                    \
    FUS_TEMPLATE void fold_##name##_##T(void *lanes, const void *terms, fus_index count) \
    {                                                                                    \
        const fus_##T *row = terms;                                                      \
        fus_##T##v folded = fus_load_##T(row, FUS_LANES);                                \
        fus_index c = FUS_LANES;                                                         \
        for (; c + 2 * FUS_LANES <= count; c += 2 * FUS_LANES)                           \
            folded = fus_##name##_##T(                                                   \
                folded, fus_##name##_##T(fus_load_##T(row + c, FUS_LANES),               \
                                         fus_load_##T(row + c + FUS_LANES, FUS_LANES))); \
        if (c < count)                                                                   \
            folded = fus_##name##_##T(folded, fus_load_##T(row + c, FUS_LANES));         \
        fus_store_##T(lanes, folded, FUS_LANES);                                         \
    }                                                                                    \
    static void rows_##op##_##carrier(const fus_tile *tile)                              \
    {                                                                                    \
        fold_rows(tile, FUS_OP_##op, FUS_##carrier, fold_##name##_##T);                  \
    }
FOLDS(AS_STEP)

fus_step_function *FUS_PER_ISA(fus_reduce_other_rows)(fus_op combiner, fus_dtype carrier)
{
#define AS_ROW(op, name, carrier, T) {FUS_OP_##op, FUS_##carrier, rows_##op##_##carrier},
    static const fus_combiner_step steps[] = {FOLDS(AS_ROW){0}};
    fus_step_function *step = fus_find_combiner_step(steps, combiner, carrier);
    return step ? step : fus_plain_reduce_rows(combiner, carrier);
}
