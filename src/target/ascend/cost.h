/* The cost model: the cycles that a tile program takes on each pipe of its busiest core.
 *
 * It exists to rank tilings. Its figures are Huawei's, and nothing here has been timed on a device.
 */
#pragma once

#include "target/ascend/program.h"

typedef struct {
    double pipes[ASCEND_PIPE_COUNT]; /* With their start-ups. */
    double total;
} ascend_cycles;

/* Between UB and global memory: so many runs, with `gap` elements between two. */
typedef struct {
    bool is_store;
    int64_t rows, columns, gap, element_bytes;
} ascend_transfer;

/* `cores` share the bandwidth. */
double ascend_transfer_cycles(const ascend_chip *chip, const ascend_transfer *transfer,
                              int64_t cores);
/* One instruction of the vector pipe, other than a select on the 950. */
double ascend_vector_cycles(const ascend_chip *chip, ascend_op op, bool takes_scalar,
                            fus_dtype from, fus_dtype to, int64_t rows, int64_t columns);

/* These run under a guard. */

int ascend_sub_blocks(const ascend_settings *settings, const ascend_program *program);
int ascend_most_blocks(const ascend_settings *settings, const ascend_program *program);
/* The cycles with *blocks blocks. That is first cut down to what the chip has or, if it is 0, set
 * to the cheapest number. */
ascend_cycles ascend_price(const ascend_settings *settings, const ascend_program *program,
                           int *blocks, fus_arena *scratch);
