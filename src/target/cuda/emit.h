/* The emitter. In its text, vS is the value of statement S, iA the coordinate on axis A, bK the
 * launch's buffer K, and nK its number K. What differs between a thread's chunks is an array
 * indexed by t, and what differs between lanes, one indexed by e. */
#pragma once

#include "target/cuda/program.h"

/* The source of a launch that has its kernel, schedule and threads, in `scratch`. Gives the launch
 * its buffers and numbers, in `arena`. */
const char *fus_emit_cuda(const fus_fusion *fusion, fus_cuda_launch *launch, fus_arena *arena,
                          fus_arena *scratch);
void fus_open_cuda_kernel(fus_writer *writer, const fus_cuda_launch *launch);

/* The rest is for the emitter's own parts. */

typedef struct {
    bool by_chunk, by_lane;
    bool is_written; /* Its variable is in scope. */
} fus_cuda_value;

typedef struct {
    const fus_fusion *fusion;
    const fus_kernel *kernel;
    const fus_cuda_schedule *schedule;
    fus_cuda_geometry geometry;
    fus_cuda_launch *launch;
    fus_arena *arena, *scratch;

    fus_writer declarations, body;
    fus_table numbers;
    fus_cuda_value *values; /* By statement. */
    fus_axes chunk_axes;    /* Those whose coordinates are arrays, in the scope at hand. */
} fus_cuda_emitter;

static inline const fus_statement *fus_cuda_statement(const fus_cuda_emitter *e, uint32_t s)
{
    return &e->kernel->body.items[s];
}

/* Names, which are declared on first use: names.c */

/* Numbers with the same role and value share a name. */
const char *fus_cuda_number(fus_cuda_emitter *e, const char *role, int64_t value);
/* The call that takes a coordinate off a variable. It counts the tiles of an extent. */
const char *fus_cuda_peel(fus_cuda_emitter *e, const char *variable, const char *role,
                          int64_t extent, int tile);
const char *fus_cuda_buffer(fus_cuda_emitter *e, uint32_t buffer, fus_dtype dtype, bool is_written);
/* A literal with these bits. */
const char *fus_cuda_literal(const fus_cuda_emitter *e, fus_dtype dtype, uint64_t bits);
/* The element of a constant that has only one, as a number; NULL if the load is of anything else.
 */
const char *fus_cuda_scalar(fus_cuda_emitter *e, const fus_statement *load);

void fus_cuda_declare_coordinates(fus_cuda_emitter *e, fus_axes axes);
/* Sets the coordinates on some axes from a row-major position among them. */
void fus_cuda_set_coordinates(fus_cuda_emitter *e, fus_axes axes, const char *position);
const char *fus_cuda_coordinate(const fus_cuda_emitter *e, int axis);
/* The position of an access, at lane e or else at the first. */
const char *fus_cuda_position(fus_cuda_emitter *e, const fus_statement *statement, bool by_lane);

/* Statements: statements.c */

/* Settles what each value differs by. */
void fus_cuda_classify_values(fus_cuda_emitter *e);
/* The value at chunk t and lane e. */
const char *fus_cuda_value_at(const fus_cuda_emitter *e, uint32_t s);
/* The heads of the loops over t and e, or those of the two that are asked for. */
const char *fus_cuda_loops(const fus_cuda_emitter *e, bool by_chunk, bool by_lane);
/* Declares a statement's variable, and gives each of its elements the value of an expression. */
void fus_cuda_define(fus_cuda_emitter *e, uint32_t s, const char *expression);
/* Writes the statements that are wanted and all that they need, but for those in scope. None of
 * these works along the serial axes. It spoils `is_wanted`. */
void fus_cuda_write_statements(fus_cuda_emitter *e, bool *is_wanted);

/* The bodies of kernels */

void fus_cuda_emit_tiles(fus_cuda_emitter *e);
void fus_cuda_emit_product(fus_cuda_emitter *e);
