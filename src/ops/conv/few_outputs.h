/* Convolutions with too few output channels to fill a vector, as a network's last often has. */
#pragma once

#include "ops/conv/convolve.h"

/* Channels come first in `convolution`, and in the result. */
bool fus_has_few_outputs(const fus_graph *graph, const fus_convolution *convolution);
fus_ref fus_convolve_taps_apart(fus_graph *graph, const fus_convolution *convolution);
