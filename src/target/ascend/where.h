/* The record of a select as it is emitted, and the 950's price for it. */
#pragma once

#include "ir/shape.h"

/* All zeros if there is no record. The names are CANN's. */
typedef struct {
    bool valid;
    bool is_bcast_src0, is_bcast_src1; /* That source is a scalar. */
    int64_t outer_call_count;
    int rank; /* 1 or 2: the length of each list. */
    int64_t output_dims[2], output_strides[2], mask_strides[2], input_strides[2];
} ascend_where;

/* For a select over `extents`, whose operands all lie in UB at `strides`. Along an axis of stride
 * 0, one call after another finds its operands at the same place. */
ascend_where ascend_record_where(const fus_shape *extents, const int64_t *strides,
                                 bool is_bcast_src0, bool is_bcast_src1);

/* `width` is that of the result, in bytes. Only without a record does `mask_length` count, which is
 * the first extent of the mask. */
double ascend_where_cycles(const ascend_where *where, int64_t width, int64_t mask_length,
                           bool uses_revision_a);
