/* Conversions that choose their rounding or their signedness, composed from fus_cast. */
#pragma once

#include "ir/formula.h"

#include <fusile/hfusion.h>

/* An integer's bits, read as signed or unsigned. True becomes the 8-bit -1, or 1. A float stays as
 * it is. */
fus_ref fus_as_signed(fus_graph *graph, fus_ref x);
fus_ref fus_as_unsigned(fus_graph *graph, fus_ref x);

/* MLIR's conversion, in which `how` gives integers their sign, unless their dtype is unsigned, and
 * a bool is an integer of one bit. */
fus_ref fus_convert(fus_graph *graph, fus_ref x, fus_dtype dtype, fus_type_fn how);

/* Of two floats of one dtype that has a sign bit. */
fus_ref fus_copy_sign(fus_graph *graph, fus_ref size, fus_ref sign);
/* Of a float of a carrier type. */
fus_ref fus_round_to_integral(fus_graph *graph, fus_ref x, fus_round_mode mode);

/* The held values that a cast to a coded dtype gives. Floats round to even, and overflow to NaN
 * if they have one and do not saturate. Integers wrap, but a float that is beyond them gives 0. */
fus_ref fus_round_to_coded(fus_graph *graph, fus_ref x, fus_dtype dtype, bool saturates);

/* fus_cast or fus_saturating_cast, rounding once by `mode`. A finite number that is rounded toward
 * zero, or to odd, does not overflow a float. */
fus_ref fus_round_cast(fus_graph *graph, fus_ref x, fus_dtype dtype, fus_round_mode mode,
                       bool saturates);
