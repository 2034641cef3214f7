/* A graph compiled for the CPU: kernel calls with their tiling data, and a memory layout. */
#pragma once

#include "fuse/modes.h"
#include "ir/graph.h"
#include "target/cpu/isa.h"
#include "tile/machine.h"

typedef struct fus_executable fus_executable;

typedef struct {
    const fus_isa *isa;
    int threads;
    const fus_machine *machine; /* NULL for the typical one. */
    uint32_t candidate; /* Which tiling each kernel takes, by price: 0 but to test the model. */
    fus_fusion_modes modes;
    bool may_chain; /* If not, each kernel can be run, and timed, by itself. */
} fus_cpu_options;

/* A generated function. Its source defines `fus_step_function FUS_STEP`, a macro for whatever name
 * the builder likes, and needs fus_kernel_prelude() before it. */
typedef struct {
    const char *source;
    fus_step_function *code; /* For the caller to fill in before the first run. */
    bool is_unsaved;         /* The caller had to compile it, and could not cache it. */
} fus_function;

/* Fuses, tiles and emits a graph whose constants are folded. The result lives in the graph's arena.
 * It calls no compiler. Runs under a guard. */
fus_status fus_cpu_compile(const fus_graph *graph, const fus_cpu_options *options,
                           fus_executable **executable, fus_error *error);

/* The distinct functions that it needs. */
fus_function *fus_cpu_functions(fus_executable *executable, uint32_t *count);
/* Computes deferred nodes and packs weights, which it holds through the graph's leases. It goes
 * before the first run, and needs the functions' code if any node is deferred. Runs under a guard.
 */
fus_status fus_cpu_prepare(fus_executable *executable, fus_error *error);

uint32_t fus_cpu_kernel_count(const fus_executable *executable);
/* The size of the workspace that a run needs, which is aligned to 64 and may hold anything. */
size_t fus_cpu_workspace_bytes(const fus_executable *executable);

/* inputs[i] and outputs[i] are the caller's pointers. Fails only on a broken requirement. It
 * allocates nothing, and any number of threads may run one executable, each in its own workspace.
 */
fus_status fus_cpu_run(const fus_executable *executable, const void *const *inputs,
                       void *const *outputs, void *workspace, fus_error *error);
