/* Small integer helpers. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define FUS_COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))

/* Visits the positions of the set bits of a 32-bit mask, lowest first. */
#define FUS_EACH_BIT(bit, mask)                                               \
    for (int bit = fus_next_bit(mask, 0), bit##_mask = (int)(mask); bit < 32; \
         bit = fus_next_bit((uint32_t)bit##_mask, bit + 1))

static inline int fus_next_bit(uint32_t mask, int from)
{
    return __builtin_ctzll(((uint64_t)mask | UINT64_C(1) << 32) >> from << from);
}

static inline uint32_t fus_bit(int position)
{
    return UINT32_C(1) << position;
}

static inline bool fus_has_bit(uint32_t mask, int position)
{
    return mask >> position & 1;
}

static inline int64_t fus_min(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static inline int64_t fus_max(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

static inline int64_t fus_clamp(int64_t value, int64_t low, int64_t high)
{
    return fus_min(fus_max(value, low), high);
}

/* The divisor is positive in all that follow; the dividend may have either sign. */

static inline int64_t fus_floor_div(int64_t dividend, int64_t divisor)
{
    return dividend / divisor - (dividend % divisor < 0);
}

static inline int64_t fus_ceil_div(int64_t dividend, int64_t divisor)
{
    return dividend / divisor + (dividend % divisor > 0);
}

static inline int64_t fus_round_up(int64_t value, int64_t multiple)
{
    return fus_ceil_div(value, multiple) * multiple;
}
