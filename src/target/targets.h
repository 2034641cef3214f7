/* The table of targets. A new one adds its row to targets.c and, if it has options of its own,
 * their record here. */
#pragma once

#include "target/cpu/options.h"
#include "target/cuda/options.h"
#ifdef FUS_HAS_ASCEND
#include "target/ascend/chip.h"
#endif

typedef struct fus_target fus_target;

typedef struct {
    fus_cpu_settings cpu;
    fus_cuda_settings cuda;
#ifdef FUS_HAS_ASCEND
    ascend_settings ascend;
#endif
} fus_target_settings;

/* Those in this build. The first is the default, and the last is NULL. */
extern const fus_target *const fus_targets[];

fus_status fus_find_target(const char *name, const fus_target **target, fus_error *error);
