/* The map interpreter runs a map that has no compiled code, with the same results.
 *
 * It cuts a tile into strips of a few rows by a few vectors, and takes each strip through the
 * statements one at a time. A statement is then one small loop, which the library has built from
 * the function that generated code would inline. Values wait in registers, which are arrays on the
 * stack that stay in L1. For y = exp(x * c), a strip takes two loops:
 *
 *     x is read where it lies
 *     register 0 = x * c            c was splatted once for the tile
 *     y = exp(register 0)           and the store finds nothing left to do
 *
 * Guards are constant over a strip, so they cost nothing for each element.
 */
#pragma once

#include "target/cpu/isa.h"
#include "target/cpu/map.h"

/* Where the vectors of a strip lie: vector v of row r is r * row + v * step bytes past `at`. What
 * does not change along a loop has a stride of 0. */
typedef struct {
    char *at;
    fus_index row, step;
} fus_strip;

typedef struct {
    fus_index rows, vectors;
    int lanes;                  /* That are in use. Fewer than all only if `vectors` is 1. */
    const fus_operand *operand; /* What a gather reads. */
} fus_strip_size;

typedef void fus_strip_loop(const fus_strip *result, const fus_strip *a, const fus_strip *b,
                            const fus_strip *c, const fus_strip_size *size);

/* The loops that move elements of one dtype between memory and registers. */
typedef struct {
    fus_strip_loop *load[FUS_STRIDED + 1]; /* By how lanes lie in a. */
    fus_strip_loop *gather;                /* From a, at the indices b. */
    fus_strip_loop *store, *store_strided, *stream;
} fus_memory_loops;

struct fus_interpreter {
    fus_step_function *run; /* Runs tile->program. */
    fus_strip_loop *(*compute)(fus_op op, fus_bound_kind bound, fus_overload types);
    /* a = result = op(a, b), where a is contiguous memory. */
    fus_strip_loop *(*accumulate)(fus_op combiner, fus_dtype carrier);
    const fus_memory_loops *(*memory)(fus_dtype dtype);
};

typedef enum {
    FUS_DO_COMPUTE,
    FUS_DO_CHOOSE, /* Names one of two values, and copies nothing. */
    FUS_DO_LOAD,
    FUS_DO_BORROW,    /* A load that can leave whole vectors where they are. */
    FUS_DO_LOAD_ROWS, /* A gather with one index for each row. */
    FUS_DO_POSITION,
    FUS_DO_ACCUMULATE,
    FUS_DO_STORE,
    FUS_DO_GUARD,
    FUS_DO_PREFETCH,
} fus_opcode;

#define FUS_NO_SLOT UINT32_MAX

/* Values go by the number of their statement. */
typedef struct {
    fus_opcode opcode;
    fus_scope scope;
    fus_strip_loop *loop;
    uint32_t value, args[FUS_ARGS];
    uint32_t slot, element_bytes;
    uint32_t home, lane_bytes; /* The register for its result. */
    uint32_t destination;      /* A slot that can take whole vectors of the result instead. */
} fus_instruction;

typedef FUS_LIST(fus_instruction) fus_instructions;

struct fus_map_program {
    fus_instructions guards, once, each_strip;
    const fus_instruction *stream; /* The store that bypasses the cache, if any. */
    uint32_t value_count;
    uint32_t registers, spare_registers; /* The spare ones stand in for what cannot be borrowed. */
    uint32_t widest_lane;                /* In bytes. */
};

/* The program depends on nothing but what fus_map_key does. Runs under a guard. */
const fus_map_program *fus_lower_map(const fus_interpreter *interpreter, const fus_step *step,
                                     fus_arena *arena);
