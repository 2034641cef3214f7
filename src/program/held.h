/* How a graph holds values of the dtypes that it lacks, so that no back end has to know them.
 *
 * A complex tensor is a real one with one more axis: the real part, then the imaginary.
 *
 * A coded tensor, such as one of int4 or float4, is held as its values, in the dtype's carrier. It
 * is decoded where it enters the graph, and encoded where it leaves. So operators that only move
 * elements need do nothing, and one that makes new values rounds them with fus_round_to_coded.
 */
#pragma once

#include "ir/formula.h"
#include "program/program.h"

static inline fus_dtype fus_held_dtype(fus_dtype dtype)
{
    return fus_is(dtype, FUS_COMPLEX | FUS_CODED) ? fus_carrier(dtype) : dtype;
}

fus_shape fus_shape_of_pairs(fus_graph *graph, const fus_shape *shape);

/* The model's input number `index`. */
fus_ref fus_held_input(fus_graph *graph, uint32_t index, const fus_tensor *tensor);
fus_ref fus_literal_ref(fus_graph *graph, const fus_literal *literal);
/* The u8 codes of a literal whose dtype is coded. */
fus_ref fus_literal_codes(fus_graph *graph, const fus_literal *literal);
/* The u8 matrix of a bit-packed literal whose first axis steps by whole bytes; else FUS_NO_REF. */
fus_ref fus_packed_rows(fus_graph *graph, const fus_literal *literal);
/* The values of u8 codes, whose bits above the dtype's are ignored. */
fus_ref fus_decoded(fus_graph *graph, fus_ref codes, fus_dtype dtype);
/* What an output of this dtype stores for the held value x. */
fus_ref fus_encoded(fus_graph *graph, fus_ref x, fus_dtype dtype);
