/* For tests that call steps directly: instruction sets, and elements as numbers. */
#pragma once

#include "base/integer.h"
#include "support/dice.h"
#include "support/fence.h"
#include "support/test.h"
#include "target/cpu/isa.h"

/* Runs the tests once on each instruction set of the host, with the fus_isa as their state. */
int run_on_each_isa(struct CMUnitTest *tests, int count);

/* A long double holds any value of any carrier. Integers wrap as they are stored. */
long double get_number(fus_dtype carrier, const void *data, int64_t index);
void set_number(fus_dtype carrier, void *data, int64_t index, long double value);
/* A value on which no order of a few thousand such operations rounds. */
long double exact_operand(fus_op combiner, fus_dtype carrier);
/* What ir/op.h says of a combiner, if its result is exact or wraps. */
long double combine_numbers(fus_op combiner, fus_dtype carrier, long double a, long double b);
/* Tells -0 from +0, and no NaN from another. */
void expect_number(long double found, long double expected);

/* Calls `check` for each combiner and each carrier that it takes. */
void for_each_combiner(void (*check)(const void *state, fus_op combiner, fus_dtype carrier),
                       const void *state);
/* The error that docs/reference/numerics.md allows a sum of so many terms, in units of 2^-24
 * sum(|term|). */
double allowed_roundings(int64_t terms);
