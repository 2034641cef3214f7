/* One kernel, ready to run: its tiling, and the code for each of its steps. */
#pragma once

#include "base/hash.h"
#include "target/cpu/isa.h"
#include "target/cpu/schedule/choose.h"

/* The code of a step. That of a map is the interpreter, until compiled code is swapped in. */
typedef struct {
    _Atomic(fus_step_function *) code;

    /* These are NULL for a routine of the library. */
    const fus_step *map; /* Any of the steps with this key. */
    const fus_map_program *program;
    fus_hash key;
} fus_function;

/* A constant that a launch goes through once, from tile to tile. */
typedef struct {
    uint32_t buffer;
    int64_t tile_bytes;
} fus_stream;

/* The weights of a later launch that is bound by memory, if it has threads. */
typedef struct {
    int threads;
    int64_t tiles, most_tiles; /* In all, and that a thread's cache has room for. */
    fus_stream codes, scales;
} fus_upcoming;

typedef struct fus_launch {
    fus_tiling tiling;
    fus_cost cost;
    const struct fus_launch *twin; /* If not NULL, an earlier one that differs only in its panels */
    const uint32_t *buffers;       /* and in these, by operand: see target/cpu/twins.h. */
    const fus_function *const *functions; /* For each step, pass after pass. */
    uint32_t operand_count;               /* Of all steps together. */
    const void *panels;                   /* The packed constant, if the tiling has one. */
    size_t panel_bytes;
    fus_step_function *pack; /* That makes the panels. */
    int64_t band_bytes;      /* Of banded buffers, which come first in a thread's own memory. */
    const fus_math *math;
    fus_upcoming upcoming;
} fus_launch;

/* The launch whose tiling and functions a run reads. */
static inline const fus_launch *fus_records_of(const fus_launch *launch)
{
    return launch->twin ? launch->twin : launch;
}

/* The memory of one run. */
typedef struct {
    void **buffers; /* By number, as in the fusion. */
    char *private;  /* `private_bytes` for each thread, aligned to 64. */
    size_t private_bytes;
    const int64_t *sizes; /* As fus_size_in takes them. */
} fus_memory;

/* A thread's own memory holds the bands, then the operands, then scratch. */
static inline int64_t fus_operand_bytes(const fus_launch *launch)
{
    enum { LINE_BYTES = 64 };
    return fus_round_up((int64_t)(launch->operand_count * sizeof(fus_operand)), LINE_BYTES);
}

/* The first launch of a chain runs all of it. The others follow it in memory. */
void fus_run_launch(const fus_launch *launch, const fus_memory *memory);
