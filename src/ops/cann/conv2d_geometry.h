/* The geometry of CANN's convolutions, from their attributes and from shapes that may be open. */
#pragma once

#include "ops/conv/window.h"
#include "program/lowering.h"

typedef struct {
    bool has_channels_last;
    int channel_axis;
    int64_t groups;
    fus_padding padding;
    fus_window window;
    fus_shape result;
} fus_conv2d_geometry;

/* Whether the node is ExtendConv2D or stands for it, and not for Conv2DV2. */
static inline bool fus_is_extended(const fus_lowering *node)
{
    return fus_word_position(node->call->row->attributes, "round_mode") >= 0;
}

/* Checks the attributes, and gives all that does not depend on shapes. */
fus_conv2d_geometry fus_conv2d_attributes(fus_lowering *node);

/* Checks the attributes and the shapes, of which there is one for each of the node's inputs. */
fus_conv2d_geometry fus_conv2d_geometry_of(fus_lowering *node, const fus_shape *shapes);
