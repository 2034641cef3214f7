/* The vector cores' part of a mixed kernel. A *head* makes each band of an image that the cube
 * cannot read where it lies, and a *tail* does the epilogue of each tile. Both are elementwise, and
 * reach the cube through a relay, so the three work on three tiles at once. */
#pragma once

#include "target/ascend/cube.h"
#include "target/ascend/vector.h"

/* The end of a relay that the cube has, or else the one that its vector cores have. */
ascend_relay_end ascend_open_relay_of(ascend_program *program, ascend_slot slot, bool is_cubes);
/* Where the block's slot at hand starts in the relay. */
ascend_scalar ascend_slot_start(ascend_program *program, ascend_slot slot,
                                const ascend_relay_end *end);

/* Appends that part to the cube's. */
ascend_fit ascend_add_stages(const ascend_module *module, const ascend_product *product,
                             const ascend_tiling *tiling, ascend_program *program);
