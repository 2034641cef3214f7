/* A convolution whose groups have one channel each, and so nothing for a matrix product to reuse.
 */
#pragma once

#include "ops/conv/convolve.h"

/* The sums, without the bias. Channels come first, in `convolution` and in the result. */
fus_ref fus_convolve_depthwise(fus_graph *graph, const fus_convolution *convolution);
