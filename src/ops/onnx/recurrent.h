/* An LSTM whose weights are not floats. */
#pragma once

#include "program/lowering.h"

/* x times the transpose of one direction's weights in this slot, which is that of W or of R. */
typedef fus_ref fus_weighing(fus_lowering *node, fus_ref x, uint32_t slot, int direction);

/* Requires: the node has the slots of ONNX's LSTM, but its W and R are transposed. */
fus_ref fus_lower_weighed_lstm(fus_lowering *node, fus_weighing *weigh);
