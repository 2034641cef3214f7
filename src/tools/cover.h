/* Covers a box of dimensions with families of shapes.
 *
 * Guards are not convex, so every point of the box is tried, from the large end. One that no plan
 * serves yet gets a family. That takes a run of a size program for most points, and a lowering for
 * those that the model refuses; hence the limits.
 */
#pragma once

#include "runtime/model.h"
#include "runtime/planning.h"
#include "target/coverage.h"
#include "tools/sample.h"

enum { FUS_MOST_POINTS = 1 << 22, FUS_MOST_FAMILIES = 256, FUS_MOST_REFUSALS = 2048 };

/* Starts as {.arena = arena}. */
typedef struct {
    fus_arena *arena;
    fus_coverage coverage;
    FUS_LIST(fus_cached_plan *) plans; /* Of the families, until fus_release_cover. */
} fus_cover;

/* The inputs are valid and dense. An axis that has a range among `sizes` takes all of it, and the
 * others stay as they are. Sets `why_fixed` in each range that no plan can leave open. If that is a
 * default, it shrinks to 1; else each of its sizes gets plans of its own. Runs under a guard. */
fus_status fus_cover_sizes(const fus_model *model, const fus_tensor *inputs, fus_sizes *sizes,
                           fus_cover *cover, fus_error *error);

enum { FUS_MOST_AROUND = 4, FUS_LARGEST_AROUND = 1 << 20 };

/* For a target with wide families, when no range is asked for. It replaces `sizes` by large ranges
 * for the first dimensions that are above 1. The first family is that of the inputs, whose plan is
 * `exact`. The others come from some points of the box, so a shape in it may have none. */
fus_status fus_cover_around(const fus_model *model, const fus_plan *exact, const fus_tensor *inputs,
                            fus_sizes *sizes, fus_cover *cover, fus_error *error);
void fus_release_cover(fus_cover *cover);
