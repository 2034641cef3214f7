/* How far fusion goes. The modes change the kernels, and never the results. */
#pragma once

#include <fusile/hfusion.h>

/* Zero means the default: multiple outputs, and tidy.
 *
 * Under both single modes a kernel stores one value. A producer that several kernels read is then
 * stored once, or, if the mode is aggressive, computed in each of them. Greedy flattening merges
 * axes only in kernels that are purely elementwise. */
typedef struct {
    fus_output_mode output;
    fus_flatten_mode flatten;
} fus_fusion_modes;
