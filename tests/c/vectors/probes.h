/* The functions of target/cpu/kernels, made callable for any instruction set.
 *
 * A vector crosses this interface as its raw lanes, zero-extended, so that tests also see how a
 * narrow value is held in its lane.
 */
#pragma once

#include "support/steps.h"

enum { MOST_LANES = 16 };

typedef struct {
    uint64_t lane[MOST_LANES];
} lanes;

typedef struct {
    fus_op op;
    fus_dtype result, operand; /* A select's condition aside. */
    void (*apply)(const fus_math *math, const lanes operands[3], lanes *result);
} op_probe;

typedef enum { LOAD, LOAD_STRIDED, GATHER, SPLAT, STORE, STORE_STRIDED, STREAM } access_kind;

typedef struct {
    fus_dtype dtype;
    /* A gather takes its offsets from fus_positions(0, stride). */
    void (*access)(access_kind kind, void *memory, fus_index stride, int count, lanes *vector);
} memory_probe;

typedef struct {
    const char *isa;
    const op_probe *ops;        /* Ends with FUS_OP_NONE. */
    const memory_probe *memory; /* Ends with FUS_NO_DTYPE. */
    fus_index (*positions)(fus_index origin, fus_index step, lanes *vector); /* The first lane. */
} probes;

const probes *probes_of(const fus_isa *isa);
/* Fails the test if there is none. */
const op_probe *find_probe(const fus_isa *isa, fus_op op, fus_dtype result, fus_dtype operand);

/* The lane that holds an element with these low bits. */
uint64_t lane_of_bits(fus_dtype dtype, uint64_t bits);
double float_of_lane(fus_dtype dtype, uint64_t lane);
/* Rounds to nearest even. */
uint64_t lane_of_float(fus_dtype dtype, long double value);
/* Mostly a value at which something changes: near a power of two, a tie, a limit, an infinity. */
uint64_t awkward_lane(fus_dtype dtype);
