/* The host's side of an export: its header and its tiling function, in C. */
#pragma once

#include "target/ascend/sizes.h"

typedef struct {
    const fus_plan *plan;
    const fus_tensor *inputs;
    const ascend_module *module;
    ascend_sizing sizing;
} ascend_host;

void ascend_print_header(const ascend_host *host, fus_writer *writer);
void ascend_print_tiling(const ascend_host *host, fus_writer *writer);
