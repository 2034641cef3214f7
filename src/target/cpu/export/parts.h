/* The parts of a CPU export. All of this runs under a guard. */
#pragma once

#include "target/coverage.h"
#include "target/cpu/compile.h"
#include "target/skeleton.h"

/* sources.c: the files that every export has. */

/* `blanks` has each name that a file of the skeleton leaves open. */
void fus_add_sources(fus_folder *export, const fus_blank *blanks);
/* Those of the library's files that are compiled, for a Makefile. */
const char *fus_shipped_sources(fus_arena *arena);

/* launches.c */

/* Writes `launches_F` for each family F that has any, and the table of functions that they call, to
 * `plan`; and the source of the generated ones to `maps`. */
void fus_print_launches(const fus_coverage *coverage, fus_writer *plan, fus_writer *maps);

/* weights.c */

typedef struct {
    const void *data;
    size_t size, at;
} fus_weight;

/* Starts as {.arena = arena}. */
typedef struct {
    fus_arena *arena;
    FUS_LIST(fus_weight) parts;
    fus_table by_extent, by_content;
    size_t bytes;
} fus_weights;

/* Gives the data's offset among the weights. The same data gets the same offset. */
size_t fus_place_weight(fus_weights *weights, const void *data, size_t size);
/* Returns the checksum. */
uint64_t fus_add_weights(fus_folder *export, const fus_weights *weights);
