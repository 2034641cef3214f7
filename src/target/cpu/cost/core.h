/* What a step costs in the core itself, as if all its operands were in L1. */
#pragma once

#include "target/cpu/cost/cost.h"
#include "target/cpu/cost/workload.h"

/* Fills in `busy` and `operations`. */
fus_cost fus_price_core(const fus_tiling *tiling, const fus_step *step, const fus_workload *work,
                        const fus_machine *machine);

/* Whether a map step's gather takes another index in each lane. */
bool fus_gathers_lanes(const fus_step *step, const fus_slot *slot);

/* Whether the slot is a guard's, that may flip within a row. */
static inline bool fus_cuts_rows(const fus_slot *slot)
{
    return slot->place == FUS_AT_NO_PLACE && slot->column != 0 && slot->access.limit > 0;
}
