/* What a target exports: plans that together serve every shape in a box of dimensions.
 *
 * An export finds the plan for some dimensions so: it works out the givens, and takes the first
 * family whose size program then passes its guards. If there is none, the model itself does not
 * take those dimensions, or no range was asked for. tools/cover.h makes a coverage.
 */
#pragma once

#include "base/writer.h"
#include "ir/size_program.h"
#include "target/target.h"

typedef struct {
    const fus_plan *plan;
    fus_size_program sizes; /* That of an exact plan has just the givens. */
} fus_family;

struct fus_coverage {
    FUS_LIST(fus_dimension) dimensions; /* With none, there is one plan, which is exact. */
    FUS_LIST(fus_family) families;

    /* Dense. Dimension d stands in their shapes as FUS_HANDLE(d), and their axes, one input after
     * another, are the givens. Those that a plan has pinned have data. */
    const fus_tensor *inputs;
    const char *refusal; /* What the model says of some dimensions in the box, or NULL. */
};

/* It may hold handles of the family's size program. */
fus_shape fus_output_shape(const fus_plan *plan, uint32_t output);

/* These write C that needs ir/size_program.h, and run under a guard. */

/* A number or a handle. */
const char *fus_size_source(fus_arena *arena, int64_t size);
/* Defines a static array of the terms, of which there are some. */
void fus_print_size_program(fus_writer *writer, const char *name, fus_size_program program);
