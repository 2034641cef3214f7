/* Kernels that are parts of another: what the chip does in several launches, or on two kinds of
 * core. They are made by editing a copy of its statements. */
#pragma once

#include "target/ascend/module.h"

/* The copy has statements of its own. */
fus_kernel ascend_copy_kernel(fus_arena *arena, const fus_kernel *kernel);
/* The same, in which nothing is stored. */
fus_kernel ascend_copy_without_stores(fus_arena *arena, const fus_kernel *kernel);
/* An elementwise kernel of only what the stores need. Axes that are not `kept` have extent 1. */
fus_kernel ascend_prune(fus_arena *arena, const fus_kernel *kernel, fus_axes kept);
/* Prunes the part, and appends it to the module unless nothing is left. */
fus_status ascend_add_part(ascend_module *module, const fus_kernel *part, fus_axes kept,
                           const fus_kernel *whole, const char *role, fus_error *error);
/* For each statement up to `index`, whether that is computed from it. */
bool *ascend_ancestors(fus_arena *arena, const fus_kernel *kernel, uint32_t index);

/* The statement before it was widened from `dtype`, or else itself. */
uint32_t ascend_unwidened(const fus_kernel *kernel, uint32_t index, fus_dtype dtype);

/* Whether the access steps through `axes` as through one, and if so how far at a time. */
bool ascend_is_one_run(const fus_shape *space, const fus_affine *at, fus_axes axes,
                       int64_t *stride);
/* The longest run of the innermost of `axes` that every access steps through as one. */
fus_axes ascend_common_run(const fus_kernel *kernel, fus_axes axes);
/* Gives the innermost axis of such a run all of its points. The axes keep their numbers. */
void ascend_collapse(fus_kernel *kernel, fus_axes run);
/* A new buffer, dense in the order of batch, outer and inner axes. */
fus_access ascend_dense_access(ascend_module *module, const fus_shape *space, fus_dtype dtype,
                               fus_axes batch, fus_axes outer, fus_axes inner);

/* These append a statement. */
uint32_t ascend_append_load(ascend_module *module, fus_kernel *kernel, const fus_access *access);
uint32_t ascend_append_constant(ascend_module *module, fus_kernel *kernel, fus_dtype dtype,
                                uint64_t bits);
/* It first casts the value to the buffer's dtype. */
void ascend_append_store(ascend_module *module, fus_kernel *kernel, const fus_access *access,
                         uint32_t value);
