/* The layers of a network have launches that differ only in their buffers. If each ran from records
 * of its own, a decoder would fetch them all from memory for every token, one miss after another,
 * since its weights flush the caches. So they run from the records of the first. */
#pragma once

#include "target/cpu/run.h"

void fus_link_twins(fus_launch_list *list, fus_arena *arena, fus_arena *scratch);
