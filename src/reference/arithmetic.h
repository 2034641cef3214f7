/* One element at a time. An element is its bits, in the low bytes of a word whose rest is zero. */
#pragma once

#include "ir/op.h"

/* The value of a float of any width. Exact. */
double fus_decode_float(fus_dtype dtype, uint64_t bits);
/* The value of an element of a coded dtype. */
double fus_decode_coded(fus_dtype dtype, uint64_t bits);
/* The float of that dtype which a cast gives. */
uint64_t fus_encode_float(fus_dtype dtype, double value);
/* False for any dtype that is not a float. */
bool fus_encodes_nan(fus_dtype dtype, uint64_t bits);
/* An integer, extended to 64 bits as its signedness asks. */
uint64_t fus_extend_integer(fus_dtype dtype, uint64_t bits);
/* The low bits that fit the dtype. */
uint64_t fus_wrap_integer(fus_dtype dtype, uint64_t value);

/* A scalar primitive, as ir/op.h defines it. `from` is the dtype of its last operand, and `to` that
 * of its result. */
uint64_t fus_apply(fus_op op, fus_dtype from, fus_dtype to, const uint64_t operands[3]);
