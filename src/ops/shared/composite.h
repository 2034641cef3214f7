/* Formulas that several operators share, each written once from primitives. Those on floats take
 * and return a carrier type: the operator narrows its result, once. */
#pragma once

#include "ir/formula.h"

/* Elementwise */

fus_ref fus_reciprocal(fus_graph *graph, fus_ref x);
/* Of any number; the most negative integer stays as it is. */
fus_ref fus_magnitude(fus_graph *graph, fus_ref x);
fus_ref fus_is_nan(fus_graph *graph, fus_ref x);
/* log(1 + x) for a finite x that is not negative, however small. */
fus_ref fus_log_one_plus(fus_graph *graph, fus_ref x);
/* Returns `result`, and makes the run fail if computing it divides an integer by zero. */
fus_ref fus_checked_division(fus_graph *graph, fus_ref result, fus_ref divisor);
/* Python's `//`, which is not the floor of the rounded quotient. */
fus_ref fus_floor_quotient(fus_graph *graph, fus_ref dividend, fus_ref divisor);
/* The remainder that has the sign of the divisor, as Python's has. */
fus_ref fus_floor_mod(fus_graph *graph, fus_ref dividend, fus_ref divisor);
/* Exact and wrapping. x has a carrier type, and the exponent any integer one. */
fus_ref fus_integer_power(fus_graph *graph, fus_ref x, fus_ref exponent);

/* Reductions. Reduced axes keep size 1. */

fus_ref fus_sum(fus_graph *graph, fus_ref x, fus_axes axes);
fus_ref fus_mean(fus_graph *graph, fus_ref x, fus_axes axes);
/* The i64 position of the first, or last, element that FUS_OP_MAX or FUS_OP_MIN picks. A NaN beats
 * any number. */
fus_ref fus_arg_extreme(fus_graph *graph, fus_op extreme, fus_ref x, int axis, bool takes_last);

/* As fus_argsort, but from the largest down. x has at least one axis. */
fus_ref fus_argsort_downward(fus_graph *graph, fus_ref x);

fus_ref fus_softmax(fus_graph *graph, fus_ref x, fus_axes axes);
fus_ref fus_log_softmax(fus_graph *graph, fus_ref x, fus_axes axes);

/* Indexing */

/* Makes a run fail on an i64 value outside this range, and calls that value a `noun`. */
void fus_require_within(fus_graph *graph, const char *noun, fus_ref values, int64_t lowest,
                        int64_t highest);
/* Counts negative i64 indices from the end of an axis. */
fus_ref fus_wrap_index(fus_graph *graph, fus_ref index, int64_t extent);
/* The indices as i64, wrapped. A run fails on one that is outside an axis of this extent. */
fus_ref fus_checked_index(fus_graph *graph, fus_ref indices, int64_t extent);
/* As fus_gather, but the axis may be empty if a requirement then stops the run. */
fus_ref fus_take_along(fus_graph *graph, fus_ref x, fus_ref index, int axis);
/* NumPy's take: the axes of `indices`, which are i64 and in range, replace one axis of x. */
fus_ref fus_take(fus_graph *graph, fus_ref x, fus_ref indices, int axis);

/* NumPy's matmul, on operands of rank 1 or more. The result has their carrier type. */
fus_ref fus_matmul(fus_graph *graph, fus_ref a, fus_ref b);
