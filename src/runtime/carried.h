/* A tensor that a state keeps from one run to the next.
 *
 * It is dense, with the axis along which it grows outermost, as ir/home.h describes. Its memory
 * comes straight from the kernel, which doubles it without a copy, and gives a page only when a run
 * first writes to it.
 */
#pragma once

#include "ir/descriptor.h"

/* Starts as {0}, which holds no value. */
typedef struct {
    fus_tensor tensor; /* Its shape is the model's, and it states no strides. */
    int outermost;
    size_t capacity;
} fus_carried;

/* Makes a carried copy of a valid tensor. */
fus_status fus_carry_copy(const fus_tensor *value, int outermost, fus_carried *carried,
                          fus_error *error);
/* Gives a row-major copy, as fus_run allocates one. */
fus_status fus_read_carried(const fus_carried *carried, fus_tensor *value, fus_error *error);

/* These keep the value, even if they fail. The first may move it. */
fus_status fus_reserve_carried(fus_carried *carried, size_t bytes, fus_error *error);
fus_status fus_turn_carried(fus_carried *carried, int outermost, fus_error *error);

/* Takes the dtype and shape of the output that a plan has written there. */
void fus_describe_carried(fus_carried *carried, const fus_descriptor *output);
void fus_release_carried(fus_carried *carried);
