/* What the cost model knows of a machine. Times are in nanoseconds, on one core. */
#pragma once

#include "ir/op.h"

typedef enum { FUS_L1, FUS_L2, FUS_L3, FUS_MEMORY, FUS_LEVELS } fus_level;

/* What calibration measures. The defaults are those of a Zen 3 core with AVX2. An exposure is the
 * part of the lesser of two overlapping times that still shows. */
/* clang-format off */
#define FUS_MACHINE_FIGURES(X) /* name, field, default, meaning */ \
    X(instruction,       instruction_time,         0.081,  "ns for a simple vector instruction") \
    X(load,              load_time,                0.18,   "ns to load a vector from L1") \
    X(store,             store_time,               0.31,   "ns to store a vector to L1") \
    X(lane,              lane_time,                1.2,    "ns to move one lane by itself") \
    X(scalar,            scalar_time,              0.8,    "ns for an element of a scalar routine") \
    X(library,           library_time,             1.4,    "ns for a unit of work in a rare function") \
    X(chain,             chain_time,               0.7,    "ns to add to a total in L1, and read it again") \
    X(reduce,            reduce_time,              0.15,   "ns to add a vector to the sum of a row") \
    X(transpose,         transpose_time,           0.9,    "ns to transpose a vector") \
    X(multiply,          multiply_time,            0.18,   "ns for a multiply-add of a contraction") \
    X(prefetch,          prefetch_time,            0.11,   "ns to ask for a cache line") \
    X(loop,              loop_time,                0.069,  "ns to go round a loop") \
    X(tail,              tail_time,                0.72,   "ns more for an operand's last, partial vector") \
    X(row,               row_time,                 0.18,   "ns to start an operand's row") \
    X(call,              call_time,                3.5,    "ns to pass an operand to a step") \
    X(kernel,            kernel_time,              44,     "ns to start a kernel") \
    X(wake,              wake_time,                200,    "ns to start and join threads that are awake") \
    X(crowding,          crowding,                 0.067,  "slowdown of a core while others work") \
    X(straggling,        straggling,               0.069,  "tasks that threads end apart, on average") \
    X(l2_read,           read_time[FUS_L2],        0.0031, "ns to read a byte from L2") \
    X(l3_read,           read_time[FUS_L3],        0.011,  "ns to read a byte from L3") \
    X(memory_read,       read_time[FUS_MEMORY],    0.061,  "ns to read a byte from memory") \
    X(l2_write,          write_time[FUS_L2],       0.0021, "ns to write a byte back to L2") \
    X(l3_write,          write_time[FUS_L3],       0.0033, "ns to write a byte back to L3") \
    X(memory_write,      write_time[FUS_MEMORY],   0.0097, "ns to write a byte back to memory") \
    X(stream,            stream_time,              0.025,  "ns to write a byte past the caches") \
    X(torn,              torn_time,                150,    "ns for a line that is only partly streamed") \
    X(shared,            shared_time,              0.0029, "ns for which a byte keeps all cores from memory") \
    X(l2_start,          start_time[FUS_L2],       0.011,  "ns more for a byte early in a run, in L2") \
    X(l3_start,          start_time[FUS_L3],       0.0041, "the same in L3") \
    X(memory_start,      start_time[FUS_MEMORY],   0.052,  "the same in memory") \
    X(prefetched_start,  prefetched_start,         0.72,   "share of those that prefetching leaves") \
    X(conflict,          conflict_time,            0.26,   "ns more for a vector whose lines share a set") \
    X(l3_bytes,          cache_bytes[FUS_L3],      33e6,   "bytes of L3 that a kernel can count on") \
    X(near_exposure,     near_exposure,            0.59,   "exposure of work and transfers from caches") \
    X(far_exposure,      far_exposure,             0.51,   "exposure of work and transfers from memory") \
    X(prefetch_exposure, prefetch_exposure,        0.26,   "the same, if they are prefetched")
/* clang-format on */

typedef struct {
    double cache_bytes[FUS_MEMORY]; /* L1 and L2 are each core's own. */
    double instruction_time, load_time, store_time, lane_time, scalar_time, library_time;
    double chain_time, reduce_time, transpose_time, multiply_time, prefetch_time;
    double loop_time, tail_time, row_time, call_time, kernel_time, wake_time, crowding, straggling;
    double read_time[FUS_LEVELS], write_time[FUS_LEVELS], start_time[FUS_LEVELS]; /* Beyond L1's. */
    double stream_time, torn_time, shared_time, prefetched_start, conflict_time;
    double near_exposure, far_exposure, prefetch_exposure;
} fus_machine;

#define FUS_AS_FIGURE(name, ...) FUS_FIGURE_##name,
enum { FUS_MACHINE_FIGURES(FUS_AS_FIGURE) FUS_FIGURES };
#undef FUS_AS_FIGURE

typedef struct {
    const char *name, *meaning;
    size_t offset;
} fus_figure_row;

const fus_figure_row *fus_figure_info(int figure);

static inline double *fus_figure(fus_machine *machine, int figure)
{
    return (double *)((char *)machine + fus_figure_info(figure)->offset);
}

/* The default figures, with the host's cache sizes. */
fus_machine fus_default_machine(void);

/* The bytes that some threads can read from a level in a nanosecond. */
double fus_bandwidth(const fus_machine *machine, fus_level level, int lanes, int threads);
