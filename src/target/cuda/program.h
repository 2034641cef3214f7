/* A graph compiled for CUDA: launches and their sources. Making one needs no driver or device. */
#pragma once

#include "fuse/workspace.h"
#include "target/cuda/calls.h"
#include "target/cuda/schedule.h"

/* What a broken requirement leaves in memory that both the device and the host can reach. */
typedef struct {
    uint64_t requirement; /* Counted from 1. */
    int64_t culprit;
} fus_cuda_fault;

/* In an export, these texts follow. */
enum { FUS_CUDA_BEFORE_BYTES = 896, FUS_CUDA_AFTER_BYTES = 127 };

/* One of a launch's numbers: how many tiles cover a size, or the means to divide by that. */
typedef struct {
    int64_t size;
    int tile;
    bool is_reciprocal;
    uint32_t place;
} fus_cuda_sized_number;

/* `sizes` are as fus_size_in takes them. */
uint64_t fus_cuda_number_in(const int64_t *sizes, const fus_cuda_sized_number *number);

typedef struct {
    const fus_kernel *kernel; /* NULL if the launch only records a fault. */
    /* The fusion's, or the two below. A call has those of its operands, then its result's. */
    FUS_LIST(uint32_t) buffers;
    const fus_cuda_call *call; /* If there is one, the rest is zero. */

    fus_cuda_schedule schedule;
    uint32_t source;
    int64_t blocks;
    int threads;
    FUS_LIST(uint64_t)
    numbers; /* In the kernel's parameter, these follow the buffers' addresses. */
    /* In a family, `blocks` and `numbers` are the example's. A run works these out again. */
    FUS_LIST(fus_cuda_sized_number) open_numbers;
} fus_cuda_launch;

#define FUS_CUDA_SCRATCH_BUFFER (UINT32_MAX - 1) /* Holds nothing from one launch to the next. */
#define FUS_CUDA_FAULT_BUFFER (UINT32_MAX - 2)
/* A kernel's parameter may take 32,764 bytes. */
#define FUS_CUDA_MOST_ARGUMENTS 4095

typedef struct {
    fus_fusion fusion; /* Of a copy of the graph, in which calls stand for the libraries' work. */
    fus_placement placement;
    int64_t scratch_bytes;
    bool *is_used;                      /* By buffer: whether any launch has its address. */
    FUS_LIST(fus_cuda_launch) launches; /* One for each kernel, then those that record faults. */
    uint32_t checking_kernels; /* So many come before all that the requirements read is ready. */

    /* Distinct. Each defines a kernel named FUS_KERNEL, a macro for whatever name the builder
     * likes, and needs fus_cuda_prelude() before it. */
    FUS_LIST(const char *) sources;
} fus_cuda_program;

/* Compiles a graph whose constants are folded, and that outlives the result. Runs under a guard. */
fus_status fus_cuda_compile(const fus_graph *graph, const fus_cuda_options *options,
                            fus_arena *arena, fus_cuda_program *program, fus_error *error);

/* The launches in the order that they run, in which faults are recorded as early as they can be. */
const fus_cuda_launch *fus_cuda_launch_in_turn(const fus_cuda_program *program, uint32_t turn);

const char *fus_cuda_prelude(void);
/* Writes a source that gives its kernel this name. */
void fus_write_cuda_kernel(fus_writer *writer, const char *name, const char *source);
