/* The product of two quantised matrices, as floats. */
#pragma once

#include "program/lowering.h"

/* The scale and the zero point, which may be FUS_NO_REF, broadcast against the integers. */
typedef struct {
    fus_ref integers, scale, zero;
} fus_quantized;

/* Its scale and zero point are each one for all, or one for each position along the last axis. */
fus_quantized fus_quantized_operand(fus_lowering *node, uint32_t slot, uint32_t scale_slot,
                                    uint32_t zero_slot);

/* Summed exactly, and then scaled. `addend` is i32 in the units of the sums, or FUS_NO_REF. */
fus_ref fus_integer_product(fus_lowering *node, fus_quantized a, fus_quantized b, fus_ref addend);
