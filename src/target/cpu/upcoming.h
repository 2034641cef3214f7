/* A product of a few rows by compact weights is bound by memory, and a decoder is a long series of
 * them. So each tells its threads what to fetch for the next while they wait. */
#pragma once

#include "target/cpu/run.h"

void fus_link_upcoming_weights(fus_launch_list *list, const fus_machine *machine);
