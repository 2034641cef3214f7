/* The one convolution, under every operator that convolves. */
#pragma once

#include "ops/conv/window.h"

typedef struct {
    /* With channels first, the image is [N, C, extents...] and the filter [O, C / groups,
     * sizes...]. With channels last they are [N, extents..., C] and [sizes..., C / groups, O]. */
    fus_ref image, filter;
    bool has_channels_last;
    int64_t groups;     /* At least 1. */
    fus_window window;  /* Its sizes are the filter's. */
    fus_ref fill;       /* A scalar that stands in the padding. FUS_NO_REF means zero. */
    fus_ref bias;       /* [O], or FUS_NO_REF. */
    bool is_one_kernel; /* The operator promises that, so its image is read where it lies. */
    bool is_trained;    /* So its images come in batches, whatever their number this time. */
} fus_convolution;

/* How many images a choice between ways to convolve may count on. It is never their true number,
 * since the way decides the bits of each. */
static inline int64_t fus_presumed_images(const fus_convolution *convolution)
{
    enum { USUAL_BATCH = 16 };
    return convolution->is_trained ? USUAL_BATCH : 1;
}

/* The filter is not flipped. The result has the image's layout and its carrier type.
 * Requires: both operands have one dtype, and two more axes than the window. */
fus_ref fus_convolve(fus_graph *graph, const fus_convolution *convolution);

/* The image, the filter and a bias. */
extern const fus_slot_rule fus_convolution_slots[];

/* Follows the attribute "training". Requires: the convolution has an image, with channels first. */
void fus_read_training(fus_lowering *node, fus_convolution *convolution);

/* For the ways to convolve */

enum { FUS_ENOUGH_COLUMNS = 16 }; /* Of a product, for lanes to run along the output channels. */

fus_ref fus_fill_of(fus_graph *graph, const fus_convolution *convolution);
/* Whether kernels of their own may first pad or transform the image. That pays only on a CPU. */
bool fus_may_copy_image(const fus_graph *graph, const fus_convolution *convolution);
