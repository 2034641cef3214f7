/* Tiling a chain: how large its bands are, and each kernel's schedule within one. */
#pragma once

#include "fuse/chain.h"
#include "target/cpu/schedule/choose.h"

typedef struct {
    fus_choice members[FUS_LONGEST_CHAIN];
    double time;
    double inner_bytes, live_bytes; /* That members hand on: in all, and at any one time. */
} fus_chain_tiling;

/* Sets the band of the chain's kernels. Each one's target is `targets[its number]`. */
fus_chain_tiling fus_tile_chain(fus_chain *chain, const fus_tile_target *targets,
                                fus_chooser *chooser);
