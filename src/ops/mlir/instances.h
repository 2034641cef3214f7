/* The instances of a kernel, which run in step. A value that varies among them has one more axis,
 * in front, with an entry for each instance or else one for all. x counts fastest along it.
 *
 * A node that sees this axis has two attributes: "grid", and "varying", with a flag for each input.
 */
#pragma once

#include "program/lowering.h"

/* The grid as [z, y, x]. */
fus_shape fus_grid_of(fus_lowering *node);
int64_t fus_count_instances(fus_lowering *node);
bool fus_has_varying_operand(fus_lowering *node);
/* The operand with that axis, whether it varies or not. */
fus_ref fus_operand_of_all(fus_lowering *node, uint32_t slot);
/* x, which has the axis, with `count` entries on it. */
fus_ref fus_for_instances(fus_graph *graph, fus_ref x, int64_t count);

/* An integer for each instance. */
typedef struct {
    fus_ref x;            /* An i64. */
    const int64_t *known; /* Its elements, or NULL if data or the trips of a loop decide them. */
    int64_t count;
} fus_per_instance;

/* If the operand follows from scalar inputs alone, it is worked out now, and the plan is tied to
 * them. An empty slot gives 1. */
fus_per_instance fus_per_instance_operand(fus_lowering *node, uint32_t slot);

static inline int64_t fus_known_at(const fus_per_instance *numbers, int64_t instance)
{
    return numbers->known[numbers->count > 1 ? instance : 0];
}
