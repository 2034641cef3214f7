/* A tile program: what one core runs, as data. The printer, the checker, the interpreter and the
 * cost model all read this and nothing else, so what is checked is what is printed.
 *
 * The capacities and addresses of tiles are fixed. Extents and strides are parameters.
 */
#pragma once

#include "target/ascend/isa.h"
#include "target/ascend/where.h"

/* An integer expression that the scalar unit works out. Index 0 is none, and reads as 0. */
typedef struct {
    uint32_t index;
} ascend_scalar;

typedef enum {
    ASCEND_NUMBER,
    ASCEND_VARIABLE,
    ASCEND_PLUS,
    ASCEND_MINUS,
    ASCEND_TIMES,
    ASCEND_OVER,
    ASCEND_MODULO,
    ASCEND_LEAST,
    ASCEND_SAME, /* 1 or 0. */
} ascend_arithmetic;

typedef struct {
    ascend_arithmetic form;
    ascend_scalar left, right;
    int64_t value;     /* Of a number or a parameter. The latter may be an open size. */
    const char *name;  /* Of a variable. */
    bool is_parameter; /* A variable that is part of the tiling data. */
} ascend_expression;

typedef enum {
    ASCEND_ROWS,       /* Plain rows. */
    ASCEND_BOXES,      /* For the cube. */
    ASCEND_BOXES_DOWN, /* The same, loaded from a matrix whose columns are contiguous. */
} ascend_layout;

typedef struct {
    ascend_memory memory;
    ascend_layout layout;
    int64_t rows, row_bytes; /* Its capacity. */
    int64_t offset, bytes;   /* What it takes of the memory, which may exceed its capacity. */

    /* It has so many copies, this far apart, and a variable names the one in use. */
    int64_t slots, slot_bytes;
    ascend_scalar slot;
    bool is_kept; /* Its slots are the parts of a whole operand, each loaded once. */
} ascend_tile;

/* The valid part of a tile, read as some type. Bool stands for bytes of packed bits. */
typedef struct {
    uint32_t tile; /* 0 if there is no operand. */
    fus_dtype dtype;
    ascend_scalar rows, columns;
} ascend_operand;

/* A matrix in global memory, with the extents of the tile that is moved. In elements. */
typedef struct {
    uint32_t argument;
    ascend_scalar offset;
    ascend_scalar stride; /* From row to row, or column to column for ASCEND_BOXES_DOWN. */
} ascend_global;

/* select: mask, if set, if clear. matmul: left, right, and optionally the sums so far or a bias.
 * store: the tile, and optionally scale words. */
enum { ASCEND_SOURCES = 3 };

typedef struct {
    ascend_op op;
    ascend_mode mode;
    ascend_scalar when; /* If there is one, the instruction is skipped where it is zero. */

    ascend_operand result, scratch, sources[ASCEND_SOURCES];
    ascend_global global;
    const ascend_where *where;

    /* The bits of a last source that is no tile; an event; what is assigned; a loop's start. */
    ascend_scalar value;
    ascend_pipe from, to; /* Of a flag. A barrier has only `from`. */
    ascend_scalar variable, limit, step;
    bool fills_slots; /* A loop in which each round writes a slot of its own. */
} ascend_instruction;

typedef FUS_LIST(ascend_instruction) ascend_code;

/* A pointer that the kernel takes. */
typedef struct {
    const char *name;
    uint32_t buffer; /* Of the module; FUS_ABSENT for a null pointer. */
    fus_dtype dtype;
    int64_t elements;
} ascend_argument;

typedef struct {
    fus_arena *arena;
    bool is_cube;
    FUS_LIST(ascend_argument) arguments;
    FUS_LIST(ascend_expression) expressions;
    FUS_LIST(ascend_tile) tiles;
    ascend_code code;

    ascend_scalar core, cores; /* Variables that the launch sets. */
    ascend_scalar tile_count;  /* What the cores share out. It depends on parameters alone. */
} ascend_program;

/* Building */

ascend_program ascend_new_program(fus_arena *arena);
ascend_scalar ascend_number(ascend_program *program, int64_t value);
/* The parameter of that name, which is made at its first mention. */
ascend_scalar ascend_parameter(ascend_program *program, const char *name, int64_t value);
ascend_scalar ascend_combine(ascend_program *program, ascend_scalar left, ascend_arithmetic form,
                             ascend_scalar right);
ascend_scalar ascend_combine_with(ascend_program *program, ascend_scalar left,
                                  ascend_arithmetic form, int64_t right);
/* How many tiles of `size` cover the extent. */
ascend_scalar ascend_count_tiles(ascend_program *program, ascend_scalar extent, int64_t size);
/* A stride or an origin. It is a parameter unless it is 0 or 1, which hold for every shape. */
ascend_scalar ascend_distance(ascend_program *program, const char *name, int64_t value);
/* The position at point `at` of the given axes. `name` starts the names of its parameters. */
ascend_scalar ascend_position(ascend_program *program, const char *name, const fus_affine *affine,
                              fus_axes axes, const ascend_scalar *at);
uint32_t ascend_add_tile(ascend_program *program, ascend_tile tile);

/* These append to the code. */
void ascend_emit(ascend_program *program, ascend_instruction instruction);
void ascend_assign(ascend_program *program, ascend_scalar variable, ascend_scalar value);
ascend_scalar ascend_let(ascend_program *program, const char *name, ascend_scalar value);
/* Returns the loop's variable. */
ascend_scalar ascend_open_loop(ascend_program *program, const char *name, ascend_scalar start,
                               ascend_scalar limit, int64_t step);
void ascend_close_loop(ascend_program *program);
/* Opens the loop over this core's share of the tiles. */
ascend_scalar ascend_open_tile_loop(ascend_program *program, ascend_scalar tile_count);

/* Reading */

static inline const ascend_expression *ascend_expression_of(const ascend_program *program,
                                                            ascend_scalar scalar)
{
    return &program->expressions.items[scalar.index];
}

static inline const ascend_tile *ascend_tile_of(const ascend_program *program,
                                                const ascend_operand *operand)
{
    return &program->tiles.items[operand->tile];
}

/* The end of its last slot. */
static inline int64_t ascend_tile_end(const ascend_tile *tile)
{
    return tile->offset + (tile->slots - 1) * tile->slot_bytes + tile->bytes;
}

/* How far into a memory the program's tiles reach. */
int64_t ascend_bytes_used(const ascend_program *program, ascend_memory memory);
/* These take an instruction that touches tiles. */
ascend_pipe ascend_pipe_of(const ascend_program *program, const ascend_instruction *instruction);
/* The operand whose type and extents it works on. */
const ascend_operand *ascend_main_operand(const ascend_instruction *instruction);
