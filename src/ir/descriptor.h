/* Where the elements of a caller's tensor lie: all of a fus_tensor but its address. */
#pragma once

#include "base/hash.h"
#include "base/status.h"
#include "ir/shape.h"

typedef struct {
    fus_dtype dtype; /* FUS_NO_DTYPE for an input that is left out; all else is then zero. */
    fus_shape shape;
    int64_t strides[FUS_MAX_RANK];
    bool is_dense;
    size_t element_bytes, alignment;
    int64_t low, high; /* The elements lie in these bytes from the address; 0 and 0 if empty. */
} fus_descriptor;

/* The tensor's rank is from 0 to FUS_MAX_RANK. */
fus_shape fus_tensor_shape(const fus_tensor *tensor);

/* Refuses strides that reach beyond FUS_MAX_ELEMENTS. `shape` is the tensor's, and is valid. */
fus_status fus_check_strides(const fus_tensor *tensor, const fus_shape *shape, fus_error *error);

/* These take a valid shape, and strides that stay within FUS_MAX_ELEMENTS. */
fus_descriptor fus_dense_descriptor(fus_dtype dtype, const fus_shape *shape);
fus_descriptor fus_descriptor_of(const fus_tensor *tensor);

/* Strides that move to no other element do not count. The tensor need not be valid. */
bool fus_matches_descriptor(const fus_tensor *tensor, const fus_descriptor *descriptor);
/* Whether elements can lie at this address: it is aligned and not NULL, or there are none. */
bool fus_is_address_for(const void *data, const fus_descriptor *descriptor);
/* Extends a hash by the elements, reading nothing between them. */
fus_hash fus_hash_elements(fus_hash prefix, const void *data, const fus_descriptor *descriptor);
