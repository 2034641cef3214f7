/* Schedules are chosen for the example of a family of shapes. This makes them fit the rest of it.
 *
 * A tile that took a whole axis still does. One of a few keeps its share of the axis, so that
 * threads stay evenly loaded. One of many keeps its size. Along a plain axis nothing changes.
 */
#pragma once

#include "target/cpu/schedule/choose.h"

/* Takes a kernel that is in no chain, or the first of one, whose band it may change. The tilings
 * have their units and schedules. */
void fus_stretch_schedules(fus_kernel *first, fus_candidate *tilings);
