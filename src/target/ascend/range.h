/* What is evident about the values of a statement or a buffer.
 *
 * The graph computes in carrier types. This finds the narrower ones again: the int8 or float16 that
 * the cube multiplies, and the int64 positions that a chip without int64 can hold in 32 bits.
 */
#pragma once

#include "fuse/kernel.h"
#include "target/ascend/isa.h"

typedef struct {
    double low, high;   /* Of all but NaN. */
    ascend_types exact; /* The floats of 8 and 16 bits that hold every value. */
} ascend_range;

struct ascend_module;

ascend_range ascend_range_of_dtype(fus_dtype dtype);
/* For float32s: `exact`, which takes a pass over them all. */
ascend_types ascend_holders_of_table(const void *data, int64_t count);
/* It does not look into a table of floats. */
ascend_range ascend_range_of_data(fus_dtype dtype, const void *data, int64_t count);
/* Holds the positions that an access visits. */
ascend_range ascend_range_of_access(const fus_shape *space, const fus_affine *at);
ascend_range ascend_join_ranges(ascend_range a, ascend_range b);
/* Whether an integer dtype holds the range. */
bool ascend_is_within(ascend_range range, fus_dtype dtype);

/* By statement. A load has the range of its buffer. */
ascend_range *ascend_ranges_of(const struct ascend_module *module, const fus_kernel *kernel);

/* The bits of one of the dense elements at `data`. */
uint64_t ascend_element(const void *data, fus_dtype dtype, int64_t index);
