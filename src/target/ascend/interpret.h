/* An interpreter of tile programs, which stands in for a device in `fusile check`.
 *
 * Each core has buffers of the chip's size that start full of rubbish, tiles lie at their real
 * addresses, and scratch is overwritten. Instructions run in the order of issue, so the order
 * across pipes is the checker's to judge.
 */
#pragma once

#include "target/ascend/module.h"

/* `sizes` are a plan's. inputs[i] and outputs[i] are the caller's pointers. Runs under a guard. */
fus_status ascend_run(const ascend_module *module, const int64_t *sizes, const void *const *inputs,
                      void *const *outputs, fus_arena *scratch, fus_error *error);
