/* The sizes of a plan that serves a family of shapes, as a straight-line program.
 *
 * The program starts from the givens: the dimensions and strides of the inputs. Each later term
 * combines earlier ones. Every term has a range, its guard, and the plan is right for just those
 * givens that keep all terms in range. For a softmax over [rows, 100], planned at 40 rows:
 *
 *     t0 = given      in 20..80
 *     t1 = given      in 100..100
 *     t2 = t0 * 100
 *
 * Wherever a plan holds a size, that is either a plain number or a handle, which stands for a term.
 * ir/size.h records the program.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef enum {
    FUS_TERM_GIVEN,
    FUS_TERM_SUM,
    FUS_TERM_PRODUCT,
    FUS_TERM_QUOTIENT,   /* Rounded down. */
    FUS_TERM_ROUNDED_UP, /* To a multiple of b. */
    FUS_TERM_MAXIMUM,
} fus_term_kind;

typedef struct {
    fus_term_kind kind;
    int64_t a, b; /* Sizes. */
    int64_t lowest, highest;
} fus_term;

typedef struct {
    const fus_term *terms; /* The givens come first. */
    uint32_t count;
} fus_size_program;

/* Handles lie far beyond any true size. Negating a handle negates the size that it stands for. */
#define FUS_HANDLE(term) (INT64_C(0x5d3b7a9100000000) + (term))

static inline bool fus_is_plain(int64_t size)
{
    return (uint64_t)size + (UINT64_C(1) << 62) < UINT64_C(1) << 63;
}

/* The number of a handle's term. It is beyond any program for what is no handle. */
static inline uint64_t fus_term_of(int64_t size)
{
    return (size < 0 ? -(uint64_t)size : (uint64_t)size) - FUS_HANDLE(0);
}

/* The size, given the value of each term. `values` is NULL for a plan of one shape. */
static inline int64_t fus_size_in(const int64_t *values, int64_t size)
{
    if (!values || fus_is_plain(size) || fus_term_of(size) > UINT32_MAX)
        return size;
    return size < 0 ? -values[fus_term_of(size)] : values[fus_term_of(size)];
}

/* On overflow the result wraps. Then, or if a divisor is not positive, this returns false. */
bool fus_apply_term(fus_term_kind kind, int64_t a, int64_t b, int64_t *result);

/* Completes `values`, which starts with the givens. Returns whether every guard holds. */
bool fus_run_size_program(fus_size_program program, int64_t *values);
