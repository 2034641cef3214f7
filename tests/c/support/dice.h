/* Seeded random choices, the same on every machine and under every compiler. C leaves the order of
 * a call's arguments open, so roll at most once among them. */
#pragma once

#include "ir/dtype.h"

/* Starts as {seed}. */
typedef struct {
    uint64_t state;
} dice;

uint64_t roll_bits(dice *luck);
/* From low to high, both included. */
int64_t roll(dice *luck, int64_t low, int64_t high);
bool one_in(dice *luck, int64_t count);
#define ROLL_FROM(luck, array) ((array)[roll(luck, 0, FUS_COUNT(array) - 1)])

fus_dtype roll_dtype(dice *luck, unsigned kinds);
void roll_permutation(dice *luck, int count, int *permutation);
/* The bits of a modest number, or often of an extreme or special one if `is_wild`. */
uint64_t roll_element(dice *luck, fus_dtype dtype, bool is_wild);

/* These roll the program's one shared dice. */
uint64_t next_random(void);
void scramble(void *data, size_t bytes);
