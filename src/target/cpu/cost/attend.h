/* The price of a kernel that attends. */
#pragma once

#include "target/cpu/cost/cost.h"

/* That of its one step, traffic included. Data says which keys are seen, so this takes each to be
 * seen once by each query. */
fus_cost fus_price_attention(const fus_tiling *tiling, const fus_machine *machine);
