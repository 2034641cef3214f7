/* What the cost model knows of a machine. Times are in nanoseconds, on one core. */
#pragma once

#include "ir/op.h"

typedef enum { FUS_L1, FUS_L2, FUS_L3, FUS_MEMORY, FUS_LEVELS } fus_level;

/* What calibration measures. The defaults are those of a Zen 3 core with AVX2. An exposure is the
 * part of the lesser of two overlapping times that still shows. */
/* clang-format off */
#define FUS_MACHINE_FIGURES(X) /* name, field, default, unit, meaning */ \
    X(instruction,       instruction_time,       0.083,  NS,    "a simple vector instruction") \
    X(load,              load_time,              0.15,   NS,    "loading a vector from L1") \
    X(store,             store_time,             0.24,   NS,    "storing a vector to L1") \
    X(lane,              lane_time,              1.3,    NS,    "moving one lane by itself") \
    X(scalar,            scalar_time,            0.73,   NS,    "an element of a scalar routine") \
    X(library,           library_time,           1.5,    NS,    "a unit of work in a rare function") \
    X(reduce,            reduce_time,            0.31,   NS,    "adding a vector to a row's sum") \
    X(transpose,         transpose_time,         0.78,   NS,    "transposing a vector") \
    X(multiply,          multiply_time,          0.17,   NS,    "a multiply-add of a contraction") \
    X(prefetch,          prefetch_time,          0.16,   NS,    "asking for a cache line") \
    X(loop,              loop_time,              0.018,  NS,    "going round a loop") \
    X(branch,            branch_time,            0.039,  NS,    "testing a guard") \
    X(chain,             chain_time,             1.8,    NS,    "waiting for the row before") \
    X(tail,              tail_time,              0.56,   NS,    "loading part of a vector") \
    X(row,               row_time,               0.17,   NS,    "starting an operand's row") \
    X(operand,           operand_time,           3.1,    NS,    "passing an operand to a step") \
    X(step,              step_time,              24,     NS,    "calling a step") \
    X(kernel,            kernel_time,            57,     NS,    "starting a kernel") \
    X(task,              task_time,              94,     NS,    "taking a share of the tiles") \
    X(wake,                            wake_time,              120,    NS,    "using threads that are awake") \
    X(l2_read,           read_time[FUS_L2],      0.0037, NS,    "reading a byte from L2") \
    X(l3_read,           read_time[FUS_L3],      0.011,  NS,    "... from L3") \
    X(memory_read,       read_time[FUS_MEMORY],  0.055,  NS,    "... from memory") \
    X(l2_write,          write_time[FUS_L2],     0.002,  NS,    "writing a byte back to L2") \
    X(l3_write,          write_time[FUS_L3],     0.0017, NS,    "... to L3") \
    X(memory_write,      write_time[FUS_MEMORY], 0.01,   NS,    "... to memory") \
    X(l2_start,          start_time[FUS_L2],     0.006,  NS,    "a byte early in a run, in L2") \
    X(l3_start,          start_time[FUS_L3],     0.014,  NS,    "... in L3") \
    X(memory_start,      start_time[FUS_MEMORY], 0.084,  NS,    "... in memory") \
    X(stream,            stream_time,            0.019,  NS,    "writing a byte past the caches") \
    X(torn,              torn_time,              81,     NS,    "a line that is partly streamed") \
    X(conflict,          conflict_time,          0.27,   NS,    "a vector whose lines share a set") \
    X(shared,            shared_time,            0.0032, NS,    "a byte's hold on the memory bus") \
    X(l3_bytes,          cache_bytes[FUS_L3],    24e6,   BYTES, "the L3 that a kernel can count on") \
    X(ramp,              ramp,                   1500,   BYTES, "the part of a run that is early") \
    X(lookahead,                  lookahead,              1100,   BYTES, "what the processor fetches ahead") \
    X(crowding,          crowding,               0.045,  RATIO, "slowdown while other cores work") \
    X(straggling,        straggling,             0.25,   RATIO, "tasks by which threads end apart") \
    X(prefetched_start,  prefetched_start,       0.71,   RATIO, "of a start, if it is prefetched") \
    X(near_exposure,     near_exposure,          0.56,   RATIO, "of transfers from L2 and L3") \
    X(far_exposure,      far_exposure,           0.45,   RATIO, "... from memory") \
    X(prefetch_exposure, prefetch_exposure,      0.3,    RATIO, "... from memory, prefetched")
/* clang-format on */

typedef struct {
    double instruction_time, load_time, store_time, lane_time, scalar_time, library_time;
    double reduce_time, transpose_time, multiply_time, prefetch_time;
    double loop_time, branch_time, chain_time, tail_time, row_time;
    double operand_time, step_time, kernel_time, task_time, wake_time;

    double cache_bytes[FUS_MEMORY]; /* L1 and L2 are each core's own. */
    double read_time[FUS_LEVELS], write_time[FUS_LEVELS], start_time[FUS_LEVELS]; /* Beyond L1's. */
    double stream_time, torn_time, conflict_time, shared_time, ramp, lookahead;

    double crowding, straggling, prefetched_start;
    double near_exposure, far_exposure, prefetch_exposure;
} fus_machine;

#define FUS_AS_FIGURE(name, ...) FUS_FIGURE_##name,
enum { FUS_MACHINE_FIGURES(FUS_AS_FIGURE) FUS_FIGURES };
#undef FUS_AS_FIGURE

typedef enum { FUS_IN_NS, FUS_IN_BYTES, FUS_IN_RATIO } fus_unit;

typedef struct {
    const char *name, *meaning;
    fus_unit unit;
    size_t offset;
} fus_figure_row;

const fus_figure_row *fus_figure_info(int figure);

static inline double *fus_figure(fus_machine *machine, int figure)
{
    return (double *)((char *)machine + fus_figure_info(figure)->offset);
}

/* The default figures and caches, which are the same on every host. */
fus_machine fus_typical_machine(void);
/* The same, with the host's cache sizes. */
fus_machine fus_default_machine(void);

/* The bytes that some threads can read from a level in a nanosecond. */
double fus_bandwidth(const fus_machine *machine, fus_level level, int lanes, int threads);
