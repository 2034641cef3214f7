#include "support/dice.h"

#include "base/hash.h"
#include "base/integer.h"
#include "reference/arithmetic.h"

#include <float.h>
#include <math.h>
#include <string.h>

uint64_t roll_bits(dice *luck)
{
    luck->state = fus_hash_bytes(&luck->state, sizeof luck->state).low;
    return luck->state;
}

int64_t roll(dice *luck, int64_t low, int64_t high)
{
    return low + (int64_t)(roll_bits(luck) % (uint64_t)(high - low + 1));
}

bool one_in(dice *luck, int64_t count)
{
    return roll(luck, 1, count) == 1;
}

fus_dtype roll_dtype(dice *luck, unsigned kinds)
{
#define AS_DTYPE(id, ...) FUS_##id,
    static const fus_dtype dtypes[] = {FUS_DTYPES(AS_DTYPE)};
#undef AS_DTYPE
    for (;;) {
        fus_dtype dtype = ROLL_FROM(luck, dtypes);
        if (fus_is(dtype, kinds))
            return dtype;
    }
}

void roll_permutation(dice *luck, int count, int *permutation)
{
    for (int i = 0; i < count; i++) {
        int other = (int)roll(luck, 0, i);
        permutation[i] = i;
        permutation[i] = permutation[other];
        permutation[other] = i;
    }
}

static uint64_t roll_float(dice *luck, fus_dtype dtype, bool is_special)
{
    static const double specials[] = {0,      1,      0.5,     1.5,     2.5,          INFINITY,
                                      NAN,    65504,  65520,   88.7,    104,          0x1p-24,
                                      0x1p31, 0x1p32, 0x1p63,  0x1p64,  FLT_TRUE_MIN, FLT_MIN,
                                      255.9,  2049,   FLT_MAX, DBL_MAX, DBL_TRUE_MIN};
    double size = is_special        ? ROLL_FROM(luck, specials)
                  : one_in(luck, 8) ? (double)roll(luck, 0, 3)
                                    : (double)roll_bits(luck) * 0x1p-62;
    return fus_encode_float(dtype, one_in(luck, 2) ? size : -size);
}

uint64_t roll_element(dice *luck, fus_dtype dtype, bool is_wild)
{
    bool is_special = is_wild && one_in(luck, 4);
    int width = 8 * (int)fus_dtype_size(dtype);
    if (is_wild && !is_special && one_in(luck, 4))
        return roll_bits(luck) >> (64 - width);
    if (fus_is(dtype, FUS_FLOAT))
        return roll_float(luck, dtype, is_special);
    uint64_t near = is_special ? UINT64_C(1) << (width - 1) : 0;
    int64_t reach = is_special ? 1 : is_wild ? 70 : 9;
    return fus_wrap_integer(dtype, near + (uint64_t)roll(luck, -reach, reach));
}

uint64_t next_random(void)
{
    static dice shared;
    return roll_bits(&shared);
}

void scramble(void *data, size_t bytes)
{
    for (size_t i = 0; i < bytes; i += sizeof(uint64_t)) {
        uint64_t bits = next_random();
        memcpy((char *)data + i, &bits, fus_min(sizeof bits, bytes - i));
    }
}
