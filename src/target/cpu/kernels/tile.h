/* How the runtime calls a step of a kernel, be it generated or a routine of the library.
 *
 * A step sees two loops, rows and columns, and for each operand how those move through it. The
 * runtime owns all outer loops. Sizes are data, so one function serves every shape and rank.
 */
#ifndef FUS_KERNELS_TILE_H
#define FUS_KERNELS_TILE_H

/* Has GCC interleave the long dependent chains of an unrolled loop, as Clang does by itself. */
#if defined(FUS_EMBEDDED) && !defined(__clang__)
#pragma GCC optimize("schedule-insns", "sched-pressure", "fp-contract=off")
#endif

typedef __INT64_TYPE__ fus_index;

/* Element (r, c) is data[origin + r * row + c * column]. An operand without data is that number
 * itself: a position, or a coordinate that is tested against 0 and `limit`. */
typedef struct {
    void *data;
    fus_index origin, row, column;
    fus_index limit, stride; /* The size and stride of the axis that a gather or scatter indexes. */
} fus_operand;

typedef struct fus_math fus_math;
typedef struct fus_map_program fus_map_program;

typedef struct {
    fus_index rows, columns; /* Both at least 1. */
    fus_index depth;         /* Terms in each sum of a contraction. */
    fus_index is_first;      /* Whether this tile starts its sums, or adds to them. */
    const fus_operand *operands;
    const fus_math *math; /* The library's rare functions. */
    fus_index operand_count;
    const fus_map_program *program; /* For the interpreter. */
} fus_tile;

typedef void fus_step_function(const fus_tile *tile);

#endif
