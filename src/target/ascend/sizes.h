/* The sizes that an export leaves open, and its figures as functions of them.
 *
 * The compiler has no symbolic algebra. So the model is compiled again, with the same tilings, at
 * sizes around the given ones, and each figure is fitted with a polynomial. A size stays open only
 * as far as the kernels come out the same and the polynomials hold, which is tested at both ends of
 * its range.
 */
#pragma once

#include "target/ascend/target.h"

enum { ASCEND_MOST_SIZES = 4, ASCEND_POWERS = 3 /* A figure may be quadratic in each size. */ };

typedef struct {
    const char *name; /* NULL if the model gives it none. */
    int64_t given, low, high;
    fus_axes *axes; /* By input: those that have this size. */
} ascend_size;

typedef FUS_LIST(int64_t) ascend_figures;

/* The figures of a module are, in this order: the dimensions of each output; the elements of each
 * buffer; and the tiling data of each launch. */
typedef struct {
    int count;
    ascend_size sizes[ASCEND_MOST_SIZES];
    uint32_t first_buffer, first_datum;

    /* By figure, then by term. Digit s of a term, in base ASCEND_POWERS, is the power of size s. */
    int64_t *coefficients;
    int term_count;
} ascend_sizing;

/* For a plan and the inputs that it was made for. Runs under a guard. */
ascend_sizing ascend_find_sizing(const fus_plan *plan, const fus_tensor *inputs, fus_arena *arena);
/* As C, in which size s is sizes[s]. */
const char *ascend_figure_text(const ascend_sizing *sizing, uint32_t figure, fus_arena *arena);
