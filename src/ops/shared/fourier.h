/* The discrete Fourier transform, in n log n for every length. */
#pragma once

#include "ir/formula.h"

/* x is f32 or f64, and its last axis holds a real number, or a complex one as a pair. The result
 * has pairs. The inverse is not divided by the length. */
fus_ref fus_fourier(fus_graph *graph, fus_ref x, int axis, bool is_inverse);
