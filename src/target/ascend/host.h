/* The host's side of an export: its header and its tiling function, in C.
 *
 * Each family of the coverage has a tiling key, and launches of its own. Its size program works out
 * their tiling data, and its guards say which shapes it takes.
 */
#pragma once

#include "target/ascend/module.h"
#include "target/coverage.h"

static inline const ascend_module *ascend_module_of(const fus_coverage *coverage, uint32_t family)
{
    return coverage->families.items[family].plan->executable;
}

/* What fills the blanks of model.h and tiling.c. */
typedef struct {
    const char *ports;                    /* A comment on each input, output and dimension. */
    const char *input_list, *output_list; /* Initialisers. */
    const char *families;                 /* A function for each. */
    const char *choice, *checks;          /* Statements. */
    int64_t most_data, most_launches, most_regions;
} ascend_host;

ascend_host ascend_print_host(const fus_coverage *coverage, const char *prefix, fus_arena *arena);
