/* Scatters in which one index serves a whole row, as in index_add or an embedding's gradient. */
#include "base/integer.h"
#include "target/cpu/routines/plain/plain.h"
#include "target/cpu/routines/plain/scalar.h"
#include "target/cpu/routines/routines.h"

/* Combines n updates, at most a vector, into their targets. */
typedef void vector_combiner(void *targets, const void *updates, int n);

FUS_TEMPLATE void scatter_rows(const fus_tile *tile, fus_op op, fus_dtype carrier,
                               vector_combiner *combine)
{
    enum { ROWS_AHEAD = 4 };
    if (!fus_has_index_for_each_row(tile)) {
        fus_scatter_step(op, carrier)(tile);
        return;
    }
    const fus_operand indices = tile->operands[0], updates = tile->operands[1];
    const fus_operand result = tile->operands[2];
    const size_t bytes = fus_carrier_bytes(carrier);
    const fus_index rest = tile->columns % FUS_LANES, whole = tile->columns - rest;
    for (fus_index r = 0, rows = tile->rows; r < rows; r++) {
        void *target;
        if (!fus_find_target(&indices, &result, r, 0, bytes, &target))
            continue;
        char *to = target;
        const char *from = fus_element(&updates, r, 0, bytes);
        fus_find_target(&indices, &result, fus_min(r + ROWS_AHEAD, rows - 1), 0, bytes, &target);
        for (fus_index c = 0; c < whole; c += FUS_LANES) {
            __builtin_prefetch((char *)target + c * bytes);
            combine(to + c * bytes, from + c * bytes, FUS_LANES);
        }
        if (rest)
            combine(to + whole * bytes, from + whole * bytes, (int)rest);
    }
}

/* clang-format off */
#define ON_CARRIERS(X, op, name) \
    X(op, name, I32, i32) X(op, name, I64, i64) X(op, name, F32, f32) X(op, name, F64, f64)
#define COMBINERS(X) /* combiner and carrier, each as the IR and as the kernels spell it */ \
    ON_CARRIERS(X, ADD, add) ON_CARRIERS(X, MAX, max) ON_CARRIERS(X, MIN, min) X(MUL, mul, F32, f32)
/* clang-format on */

#define AS_STEP(op, name, carrier, T)                                                           \
    FUS_TEMPLATE void name##_##T(void *targets, const void *updates, int n)                     \
    {                                                                                           \
        fus_store_##T(targets,                                                                  \
                      fus_##name##_##T(fus_load_##T(targets, n), fus_load_##T(updates, n)), n); \
    }                                                                                           \
    static void rows_##op##_##carrier(const fus_tile *tile)                                     \
    {                                                                                           \
        scatter_rows(tile, FUS_OP_##op, FUS_##carrier, name##_##T);                             \
    }
COMBINERS(AS_STEP)

fus_step_function *FUS_PER_ISA(fus_scatter)(fus_op combiner, fus_dtype dtype)
{
#define AS_ROW(op, name, carrier, T) {FUS_OP_##op, FUS_##carrier, rows_##op##_##carrier},
    static const fus_combiner_step steps[] = {COMBINERS(AS_ROW){0}};
    fus_step_function *step = fus_find_combiner_step(steps, combiner, dtype);
    return step ? step : fus_scatter_step(combiner, dtype);
}
