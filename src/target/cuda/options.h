/* The settings of the target 'cuda'. */
#pragma once

#include <stdbool.h>

typedef struct {
    bool prefers_libraries; /* For tests: see fus_cuda_options. */
} fus_cuda_settings;
