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

void ascend_print_header(const fus_coverage *coverage, fus_writer *writer);
void ascend_print_tiling(const fus_coverage *coverage, fus_writer *writer);
