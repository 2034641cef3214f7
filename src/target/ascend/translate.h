/* From a kernel's statements to values of the ISA. */
#pragma once

#include "target/ascend/module.h"
#include "target/ascend/values.h"

/* Here a FUS_SCAN statement is a carried value, which ordered.c makes of a scan or a scatter. It
 * starts as args[0]. This is the later statement whose value it takes from one point to the next.
 */
static inline uint32_t ascend_next_of(const fus_statement *carried)
{
    return carried->access.buffer;
}

/* Requires: the kernel neither sorts nor scatters.
 * Ensures: the body's stores write what the kernel's do, unless one of their values is lacking.
 * A guard becomes a select and no longer holds back its loads, so those may leave their buffers.
 * A contraction becomes a sum of products. `ranges` are the kernel's. */
ascend_body ascend_translate(const ascend_module *module, const fus_kernel *kernel,
                             const ascend_range *ranges);

/* Whether a guard's own test is the same all over the kernel's space, and if so whether it holds.
 */
bool ascend_is_decided(const fus_kernel *kernel, const fus_access *guard, bool *holds);

/* Translates a kernel, and launches what must come first: see guards.c. It notes the kernel's
 * writes. Ensures: nothing that the body needs is lacking, and no load leaves its buffer. */
fus_status ascend_prepare_body(ascend_module *module, const fus_kernel *kernel,
                               const fus_kernel *whole, ascend_body *body, fus_error *error);
