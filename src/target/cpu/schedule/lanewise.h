/* A contraction whose factors both have their batch innermost can run its lanes along that batch.
 * That suits products too narrow for a register block, such as a depthwise convolution's. */
#pragma once

#include "target/cpu/isa.h"
#include "target/cpu/schedule/phase.h"

/* The axis along which the kernel's lanes could run in that way, or FUS_NO_AXIS. */
int fus_lanewise_axis(const fus_kernel *kernel);

static inline bool fus_is_lanewise(const fus_tiling *tiling)
{
    const fus_kernel *kernel = tiling->kernel;
    return kernel->form == FUS_CONTRACTS &&
           fus_axis_set(tiling->schedule.vector_axis) & ~(kernel->roles.left | kernel->roles.right);
}

/* Adds the step that carries out the contract statement, into `sums`, which has this layout. */
void fus_add_lanewise_product(fus_phaser *phaser, fus_phase factors[2], fus_drafts *drafts,
                              uint32_t statement, fus_slot sums, fus_scratch_layout layout);
