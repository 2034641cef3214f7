/* Winograd's convolution, for 3 x 3 filters at stride 1: it trades multiplications for additions.
 */
#pragma once

#include "ops/conv/convolve.h"

/* The side of the squares of outputs that make the convolution cheapest, or 0 if the direct way is
 * cheaper or the only one. For floats it depends on the shape of one image alone, as the bits
 * of the result do on it. Integers are exact. Channels come first, here and in the result below. */
int fus_winograd_side(const fus_graph *graph, const fus_convolution *convolution);

/* The sums, without the bias. */
fus_ref fus_convolve_by_winograd(fus_graph *graph, const fus_convolution *convolution, int side);
