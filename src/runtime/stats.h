/* The totals that fus_stat_total reports. */
#pragma once

#include <fusile/fusile.h>

void fus_stat_add(fus_stat stat, uint64_t amount);
