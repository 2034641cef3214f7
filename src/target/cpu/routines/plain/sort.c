/* A bottom-up merge sort of positions. qsort is not stable, and may allocate. */
#include "base/integer.h"
#include "target/cpu/routines/plain/plain.h"
#include "target/cpu/routines/plain/scalar.h"

FUS_TEMPLATE bool goes_before(fus_dtype carrier, const char *keys, int64_t i, int64_t j)
{
    size_t bytes = fus_carrier_bytes(carrier);
    fus_scalar a = fus_read_scalar(carrier, keys + i * bytes);
    fus_scalar b = fus_read_scalar(carrier, keys + j * bytes);
    return fus_scalar_is_nan(carrier, b) ? !fus_scalar_is_nan(carrier, a)
                                         : fus_scalar_is_less(carrier, a, b);
}

/* Merges each pair of neighbouring sorted runs of `width` positions. */
FUS_TEMPLATE void merge_runs(fus_dtype carrier, const char *keys, const int64_t *from, int64_t *to,
                             fus_index count, fus_index width)
{
    for (fus_index start = 0; start < count; start += 2 * width) {
        fus_index middle = fus_min(start + width, count), end = fus_min(middle + width, count);
        fus_index left = start, right = middle;
        while (left < middle && right < end) {
            bool takes_right = goes_before(carrier, keys, from[right], from[left]);
            *to++ = from[takes_right ? right : left];
            right += takes_right;
            left += !takes_right;
        }
        while (left < middle)
            *to++ = from[left++];
        while (right < end)
            *to++ = from[right++];
    }
}

FUS_TEMPLATE void argsort(const fus_tile *tile, fus_dtype carrier)
{
    fus_index count = tile->columns;
    for (fus_index r = 0; r < tile->rows; r++) {
        const char *keys = fus_element(&tile->operands[0], r, 0, fus_carrier_bytes(carrier));
        int64_t *sides[] = {fus_element(&tile->operands[1], r, 0, sizeof(int64_t)),
                            fus_element(&tile->operands[2], 0, 0, sizeof(int64_t))};
        int side = 0;
        for (fus_index c = 0; c < count; c++)
            sides[side][c] = c;
        for (fus_index width = 1; width < count; width *= 2, side = !side)
            merge_runs(carrier, keys, sides[side], sides[!side], count, width);
        if (side)
            memcpy(sides[0], sides[1], count * sizeof(int64_t));
    }
}

#define AS_STEP(carrier)                                \
    static void argsort_##carrier(const fus_tile *tile) \
    {                                                   \
        argsort(tile, FUS_##carrier);                   \
    }
AS_STEP(BOOL)
FUS_NUMERIC_CARRIERS(AS_STEP)

fus_step_function *fus_argsort_step(fus_dtype carrier)
{
#define AS_ROW(carrier) [FUS_##carrier] = argsort_##carrier,
    static fus_step_function *const steps[] = {AS_ROW(BOOL) FUS_NUMERIC_CARRIERS(AS_ROW)};
    return (int)carrier < FUS_COUNT(steps) ? steps[carrier] : NULL;
}
