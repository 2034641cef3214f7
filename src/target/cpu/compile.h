/* The inside of an executable, for what runs, explains or measures it. */
#pragma once

#include "fuse/workspace.h"
#include "target/cpu/launch.h"

struct fus_executable {
    fus_cpu_options options;
    fus_machine machine;
    fus_fusion fusion;
    fus_placement placement;
    fus_launch *launches;     /* One for each kernel of the fusion. */
    fus_executable **recipes; /* By buffer: what computes its node, if that is still to do. */

    /* Of the recipes too. It has room for every step, so that calls can point into it. */
    fus_function *generated;
    uint32_t generated_count;
    int threads; /* The most that any launch uses. */
    size_t private_bytes;
};

/* What a kernel of the executable is tiled for. */
fus_tile_target fus_cpu_target(const fus_executable *executable, const fus_kernel *kernel);

/* Leases the deferred results and packed weights that other plans have made. Says for each buffer
 * whether it is deferred, and is read in a form that none has. Runs under a guard. */
fus_status fus_cpu_survey_constants(fus_executable *executable, bool **needs_recipe,
                                    fus_error *error);

enum { FUS_WORKSPACE_ALIGNMENT = 64 };

/* Where in the workspace the threads' own memory starts, and where the buffers do. */
size_t fus_cpu_private_start(const fus_executable *executable);
size_t fus_cpu_buffers_start(const fus_executable *executable);

/* Lays out a run's memory in its workspace. */
fus_memory fus_cpu_memory(const fus_executable *executable, const void *const *inputs,
                          void *const *outputs, void *workspace);
