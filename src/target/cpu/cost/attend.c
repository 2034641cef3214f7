#include "target/cpu/cost/attend.h"

#include "target/cpu/routines/attend.h"

#include <math.h>

fus_cost fus_price_attention(const fus_tiling *tiling, const fus_machine *machine)
{
    /* One plan serves a cache as it grows, so a range that is cut into parts counts as this long.
     */
    const double usual_cache = 256, softmax_operations = 24;
    const fus_kernel *kernel = tiling->kernel;
    const fus_slot *slots = tiling->passes.items->steps.items->slots.items;
    const fus_access *queries = &slots[FUS_QUERIES].access, *keys = &slots[FUS_KEYS].access;
    const fus_axes heads = fus_strided_axes(&keys->at), rows = fus_strided_axes(&queries->at);
    const bool has_parts = fus_parallel_axes(kernel) & ~(heads | rows);
    const double length = fmax((double)keys->limit, has_parts ? usual_cache : 0);
    const double features =
        (double)(queries->limit + fus_points(&kernel->space, kernel->roles.serial));
    const double scores = length * (double)fus_points(&kernel->space, heads | rows);

    fus_cost cost = {.bytes = length * (double)fus_points(&kernel->space, heads) * features *
                              sizeof(float),
                     .operations = scores * (2 * features + softmax_operations)};
    cost.busy[FUS_LOADS] = cost.bytes * machine->read_time[FUS_MEMORY];
    cost.busy[FUS_ARITHMETIC] = cost.operations / 2 / tiling->unit.lanes * machine->multiply_time;
    return cost;
}
