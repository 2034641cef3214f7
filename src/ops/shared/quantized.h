/* ONNX's linear quantisation: real = (integer - zero point) * scale. */
#pragma once

#include "program/lowering.h"

/* A scale or a zero point, shaped to broadcast against x: it has one element, or one for each
 * position along `axis`. */
fus_ref fus_parameter_along(fus_lowering *node, uint32_t slot, fus_ref x, int axis);

/* Repeats each entry along an axis for a block of positions, of which there are `extent` in all. */
fus_ref fus_spread_blocks(fus_graph *graph, fus_ref parameter, int axis, int64_t block,
                          int64_t extent);

/* That of QuantizeLinear or DequantizeLinear, which may also have one for each block. */
fus_ref fus_grid_parameter(fus_lowering *node, uint32_t slot);

/* Fails unless the zero point, if there is one, has the dtype of the operand in `slot`. */
void fus_expect_zero_point(fus_lowering *node, uint32_t zero_slot, uint32_t slot);

/* x less its zero point, which may be FUS_NO_REF, as i32; an 8-bit float, as f32. */
fus_ref fus_centered(fus_graph *graph, fus_ref x, fus_ref zero);

/* Rounds a float to even, adds the zero point, and saturates to its dtype. NaN counts as 0. */
fus_ref fus_round_to_grid(fus_graph *graph, fus_ref steps, fus_ref zero);
/* The same, where the zero point holds a value of `grid`, which may be coded. */
fus_ref fus_round_to_grid_of(fus_graph *graph, fus_ref steps, fus_ref zero, fus_dtype grid);

/* x as u8, on a grid that covers it and 0. If it is all zeros, the step is 1. */
fus_ref fus_quantize_to_fit(fus_graph *graph, fus_ref x, fus_ref *scale, fus_ref *zero);

/* Turns i32 sums of products, in units of the two scales, into the result of a QLinear operator,
 * whose scale and zero point are operands 6 and 7. */
fus_ref fus_requantize(fus_lowering *node, fus_ref sums, fus_ref left_scale, fus_ref right_scale);
