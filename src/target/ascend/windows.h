/* A convolution's windows, found again in the addresses of a contraction's left factor.
 *
 * The fuser has made them affine: a pixel's row is 2 oh + kh - 1, say, for a parallel axis oh and a
 * serial axis kh, and a guard stands for the padding. The cube can form such windows itself as it
 * moves an image from L1 to L0, so they never exist in memory.
 */
#pragma once

#include "target/ascend/module.h"

/* One dimension of the image. Its coordinate is first + stop * stride + cell * dilation. */
typedef struct {
    int stop_axis, cell_axis; /* Either may be FUS_NO_AXIS. */
    int64_t size, stride, dilation;
    int64_t first;         /* At most 0. */
    int64_t stops, extent; /* Those of `down` may be open. */
} ascend_sweep;

typedef struct {
    ascend_sweep down, across;
    int channel_axis; /* May be FUS_NO_AXIS. */
    int64_t channels, plane_channels;
    uint64_t fill;     /* The bits of the padding. */
    int64_t row_pitch; /* In global memory, in elements. */
} ascend_windows;

/* The axis along which the image's own kernel goes through a dimension. */
static inline int ascend_image_axis(const ascend_sweep *sweep)
{
    return sweep->stop_axis != FUS_NO_AXIS ? sweep->stop_axis : sweep->cell_axis;
}

/* From the first cell of one window to the last of the `stops`-th. */
static inline int64_t ascend_span(const ascend_sweep *sweep, int64_t stops)
{
    return fus_advance((sweep->size - 1) * sweep->dilation + 1 - sweep->stride, stops,
                       sweep->stride);
}

static inline int64_t ascend_plane_count(const ascend_windows *windows)
{
    return fus_ceil_div(windows->channels, windows->plane_channels);
}

static inline int64_t ascend_plane_terms(const ascend_windows *windows)
{
    return windows->down.size * windows->across.size * windows->plane_channels;
}

/* The most rows of the image that so many consecutive windows cover. */
int64_t ascend_band_height(const ascend_windows *windows, int64_t rows);

/* Where unpadded rows have let the fuser merge a window's last cells with their channels, cuts them
 * apart again. */
void ascend_separate_channels(fus_arena *arena, fus_kernel *kernel, uint32_t factor);

/* Whether `factor` is windows that the cube can form in `dtype`, one for each point of `rows`. If
 * so, `image` is a kernel over its pixels and channels, without stores, in which *pixel is their
 * value.
 */
bool ascend_find_windows(const ascend_module *module, const fus_kernel *kernel, uint32_t factor,
                         fus_dtype dtype, fus_axes rows, ascend_windows *windows, fus_kernel *image,
                         uint32_t *pixel);
