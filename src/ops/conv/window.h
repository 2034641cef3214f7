/* A window that slides over the spatial axes of an image, as in convolution and pooling. */
#pragma once

#include "program/lowering.h"

/* A convolution's windows have two axes for each of these, and three more. */
enum { FUS_MOST_SPATIAL_AXES = (FUS_MAX_RANK - 3) / 2 };

/* No field is open, or above INT32_MAX, so that nothing computed from them overflows. */
typedef struct {
    int64_t size, stride, dilation; /* At least 1. */
    int64_t before, after;          /* Padding. */
} fus_slide;

typedef struct {
    int rank;
    fus_slide axes[FUS_MOST_SPATIAL_AXES];
} fus_window;

typedef enum { FUS_PAD_AS_GIVEN, FUS_PAD_NONE, FUS_PAD_SAME_UPPER, FUS_PAD_SAME_LOWER } fus_padding;

/* From the window's first element to its last. */
static inline int64_t fus_span(const fus_slide *slide)
{
    return (slide->size - 1) * slide->dilation + 1;
}

/* How much longer than the span the padded axis is. If negative, the window does not fit. */
static inline int64_t fus_slack(const fus_slide *slide, int64_t extent)
{
    return fus_plus(extent, slide->before + slide->after - fus_span(slide));
}

/* The places where the window stops along an axis that it fits. */
static inline int64_t fus_stops(const fus_slide *slide, int64_t extent)
{
    return fus_over_up(fus_plus(extent, fus_slack(slide, 1)), slide->stride);
}

/* Other targets have algorithms or units of their own for windows, which need their plainest form.
 */
bool fus_is_for_cpu(const fus_graph *graph);

/* Sets the padding by rule. The SAME rules give extent / stride stops, rounded up, and put an odd
 * cell at the upper or the lower end. */
void fus_choose_padding(fus_slide *slide, fus_padding rule, int64_t extent);

/* [N, C, extents...] as [N, C, sizes..., stops...], a view with `fill` in its padding. */
fus_ref fus_windows(fus_graph *graph, fus_ref image, const fus_window *window, fus_ref fill);

/* What all those windows hold at one tap, counted in row-major order: [N, C, stops...]. */
fus_ref fus_tap_of(fus_graph *graph, fus_ref windows, int64_t tap);

/* [N, C, extents...] again, as a view of a copy that has its channels last. */
fus_ref fus_store_channels_last(fus_graph *graph, fus_ref image);
/* The same, unless they are last already, or too few for a vector. */
fus_ref fus_with_channels_last(fus_graph *graph, fus_ref image);

/* Whether a padded copy of the axis would be little larger than the axis. */
bool fus_is_slim_padding(const fus_slide *slide, int64_t extent);
/* Moves slim padding from the window's axes, from `first` on, into a view of the image. */
fus_ref fus_take_padding(fus_graph *graph, fus_ref image, fus_window *window, int first,
                         fus_ref fill);
/* The same, but stores the image if it has gained any. Its layout stays as it is. */
void fus_pad_ahead(fus_graph *graph, fus_ref *image, fus_window *window, int first, fus_ref fill);

/* Whether each output row is as long as an input row, so that a whole plane of outputs reads one
 * run of the image for each element of the window. */
bool fus_keeps_rows(const fus_shape *image, const fus_window *window);

/* The windows of such a convolution, read through the flattened plane. That has long rows where
 * fus_windows has short ones, but wraps around at the sides, which a mask then fills. */
fus_ref fus_flat_windows(fus_graph *graph, fus_ref image, const fus_window *window, fus_ref fill);

/* Reading a node whose first operand is an image */

bool fus_expect_image(fus_lowering *node);
/* The attribute "auto_pad", which the windows below have yet to follow. */
fus_padding fus_read_padding(fus_lowering *node);
/* `sizes` stand unless the node gives kernel_shape. */
fus_window fus_read_window(fus_lowering *node, int rank, const int64_t *sizes);
/* A convolution needs to know the sizes of its filter. */
void fus_fix_filter(fus_graph *graph, fus_ref filter);
/* The window of the filter in this slot, whose spatial axes it checks. */
bool fus_read_filter_window(fus_lowering *node, uint32_t slot, fus_window *window);
/* Follows "auto_pad". Requires: the first operand is an image that has the window's axes. */
void fus_pad_window(fus_lowering *node, fus_window *window);
