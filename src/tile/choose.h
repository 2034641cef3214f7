/* Tiling by calculation: list the schedules that apply, price each, take the cheapest. */
#pragma once

#include "tile/cost.h"

typedef struct {
    fus_tiling tiling;
    fus_cost cost;
} fus_candidate;

typedef FUS_LIST(fus_candidate) fus_candidates;

/* What a kernel is tiled for. */
typedef struct {
    fus_vector_unit unit;
    const fus_machine *machine;
    int threads;        /* The most that it may use. */
    uint32_t candidate; /* Its rank in price, modulo their number. */
} fus_tile_target;

/* Every candidate, on the number of threads that suits it, cheapest first. */
fus_candidates fus_rank_tilings(const fus_fusion *fusion, const fus_kernel *kernel,
                                const fus_tile_target *target, fus_arena *arena);

/* The one that the target asks for. Only it stays in the arena. */
fus_status fus_choose_tiling(const fus_fusion *fusion, const fus_kernel *kernel,
                             const fus_tile_target *target, fus_arena *arena, fus_candidate *best,
                             fus_error *error);
