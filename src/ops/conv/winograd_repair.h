/* What makes Winograd's convolution of floats right on any data. */
#pragma once

#include "ops/conv/convolve.h"

/* `sums`, made in squares of this side, but convolved directly wherever a square's other pixels may
 * have spoilt them. Channels come first, but the image has them last in memory. */
fus_ref fus_repair_squares(fus_graph *graph, const fus_convolution *convolution, int side,
                           fus_ref sums);
