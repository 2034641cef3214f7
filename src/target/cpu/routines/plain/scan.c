/* Running totals along rows, one term after another. Arithmetic on floats has long to wait for the
 * step before, so a few rows of those go side by side. */
#include "base/integer.h"
#include "target/cpu/routines/plain/plain.h"
#include "target/cpu/routines/plain/scalar.h"

typedef struct {
    fus_op combiner;
    fus_dtype term, total, result;
} kind;

FUS_TEMPLATE void *element_of(const fus_operand *operand, fus_index r, fus_index c, fus_dtype dtype)
{
    return fus_element(operand, r, c, fus_carrier_bytes(dtype));
}

FUS_TEMPLATE double read_float(const fus_operand *from, fus_index r, fus_index c, fus_dtype dtype)
{
    const fus_scalar value = fus_read_scalar(dtype, element_of(from, r, c, dtype));
    return dtype == FUS_F32 ? value.f32 : value.f64;
}

FUS_TEMPLATE void write_float(const fus_operand *to, fus_index r, fus_index c, fus_dtype dtype,
                              double value)
{
    fus_write_scalar(dtype, element_of(to, r, c, dtype),
                     dtype == FUS_F32 ? (fus_scalar){.f32 = (float)value}
                                      : (fus_scalar){.f64 = value});
}

/* Sums or products of floats, in rows from `first` on. Past the end, the last is taken again. An
 * f32 operation has the result of the f64 one, rounded. */
FUS_TEMPLATE void scan_floats(const fus_tile *tile, kind k, fus_index first, int height)
{
    fus_operand terms[FUS_SCANNED_ROWS], kept[FUS_SCANNED_ROWS], results[FUS_SCANNED_ROWS];
    double totals[FUS_SCANNED_ROWS];
    FUS_UNROLLED
    for (int i = 0; i < height; i++) {
        const fus_index r = fus_min(first + i, tile->rows - 1);
        terms[i] = fus_operand_from(&tile->operands[0], r, 0);
        kept[i] = fus_operand_from(&tile->operands[1], r, 0);
        results[i] = fus_operand_from(&tile->operands[2], r, 0);
        totals[i] = read_float(&kept[i], 0, 0, k.total);
    }
    for (fus_index c = 0, columns = tile->columns; c < columns; c++) {
        FUS_UNROLLED
        for (int i = 0; i < height; i++) {
            const double term = read_float(&terms[i], 0, c, k.term);
            const double total = k.combiner == FUS_OP_ADD ? totals[i] + term : totals[i] * term;
            totals[i] = k.total == FUS_F32 ? (float)total : total;
        }
        FUS_UNROLLED
        for (int i = 0; i < height; i++)
            write_float(&results[i], 0, c, k.result, totals[i]);
    }
    FUS_UNROLLED
    for (int i = 0; i < height; i++)
        write_float(&kept[i], 0, 0, k.total, totals[i]);
}

FUS_TEMPLATE void scan_row(const fus_tile *tile, fus_op combiner, fus_dtype carrier, fus_index r)
{
    const fus_operand terms = tile->operands[0], results = tile->operands[2];
    void *kept = element_of(&tile->operands[1], r, 0, carrier);
    fus_scalar total = fus_read_scalar(carrier, kept);
    for (fus_index c = 0, columns = tile->columns; c < columns; c++) {
        total = fus_combine(combiner, carrier, total,
                            fus_read_scalar(carrier, element_of(&terms, r, c, carrier)));
        fus_write_scalar(carrier, element_of(&results, r, c, carrier), total);
    }
    fus_write_scalar(carrier, kept, total);
}

FUS_TEMPLATE void scan(const fus_tile *tile, kind k)
{
    fus_index r = 0;
    if ((k.total == FUS_F32 || k.total == FUS_F64) &&
        (k.combiner == FUS_OP_ADD || k.combiner == FUS_OP_MUL)) {
        const bool are_independent = tile->operands[1].row != 0;
        for (; are_independent && r + 1 < tile->rows; r += FUS_SCANNED_ROWS)
            scan_floats(tile, k, r, FUS_SCANNED_ROWS);
        for (; r < tile->rows; r++)
            scan_floats(tile, k, r, 1);
    }
    for (; r < tile->rows; r++)
        scan_row(tile, k.combiner, k.total, r);
}

#define AS_STEP(op, carrier)                                                          \
    static void scan_##op##_##carrier(const fus_tile *tile)                           \
    {                                                                                 \
        scan(tile, (kind){FUS_OP_##op, FUS_##carrier, FUS_##carrier, FUS_##carrier}); \
    }
FUS_COMBINERS(AS_STEP)

static void sum_widened(const fus_tile *tile)
{
    scan(tile, (kind){FUS_OP_ADD, FUS_F32, FUS_F64, FUS_F64});
}

static void sum_widened_and_round(const fus_tile *tile)
{
    scan(tile, (kind){FUS_OP_ADD, FUS_F32, FUS_F64, FUS_F32});
}

fus_step_function *fus_scan_step(fus_op combiner, fus_dtype term, fus_dtype total, fus_dtype result)
{
#define AS_ROW(op, carrier) {FUS_OP_##op, FUS_##carrier, scan_##op##_##carrier},
    static const fus_combiner_step steps[] = {FUS_COMBINERS(AS_ROW){0}};
    return term == total     ? fus_find_combiner_step(steps, combiner, total)
           : result == total ? sum_widened
                             : sum_widened_and_round;
}
