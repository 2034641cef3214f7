/* A tile program: what one core runs, or a cube and its two vector cores, as data. The printer, the
 * checker, the interpreter and the cost model all read this and nothing else, so what is checked is
 * what is printed.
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
    ASCEND_GREATEST,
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
    ASCEND_PLANES,     /* An image in L1. Each plane has 32 bytes of every pixel's channels. */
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
    ascend_scalar first_row; /* Of a piece of an image. Pieces that are loaded do not meet. */
    int64_t row_bytes;       /* If not 0, the tile's one row is read as rows of this length. */
    bool is_dense;           /* Its one row holds all the rows of a vector kernel's tile. */
} ascend_operand;

/* A matrix in global memory, with the extents of the tile that is moved. In elements. */
typedef struct {
    uint32_t argument;
    ascend_scalar offset;
    ascend_scalar stride; /* From row to row, or column to column for ASCEND_BOXES_DOWN. */
    ascend_scalar limit;  /* Of a gather: the rows or elements that its indices are clamped to. */
} ascend_global;

/* How a window moves along one axis of an image. */
typedef struct {
    ascend_scalar extent, before, after;
    int64_t size, stride, dilation;
} ascend_slide;

/* The places of the window along so many cells, padding included. */
static inline int64_t ascend_stops(const ascend_slide *slide, int64_t cells)
{
    return (cells - 1 - (slide->size - 1) * slide->dilation) / slide->stride + 1;
}

/* Part of the matrix that has a row for each place of the window. Its terms go through the planes,
 * then the window's cells, then a plane's channels. */
typedef struct {
    ascend_slide down, across;
    ascend_scalar planes, first_row, first_term;
    uint64_t fill; /* The bits of the padding. */
} ascend_patches;

/* select: mask, if set, if clear. matmul: left, right, and optionally the sums so far or a bias.
 * store: the tile, and optionally scale words. gather: int32 indices. */
enum { ASCEND_SOURCES = 3 };

typedef struct {
    ascend_op op;
    ascend_mode mode;
    ascend_scalar when; /* If there is one, the instruction is skipped where it is zero. */

    ascend_operand result, scratch, sources[ASCEND_SOURCES];
    ascend_global global;
    const ascend_where *where;
    const ascend_patches *patches;

    /* The bits of a last source that is no tile; an event; what is assigned; a loop's start. */
    ascend_scalar value;
    ascend_pipe from, to;  /* Of a flag. A barrier has only `from`. */
    bool is_between_cores; /* A cube sets it for both its vector cores, and waits for both. */
    ascend_scalar variable, limit, step;
    bool starts_apart; /* A loop whose first round is unlike the others. */
    bool fills_slots;  /* A loop in which each round writes a slot of its own. */
} ascend_instruction;

typedef FUS_LIST(ascend_instruction) ascend_code;

enum { ASCEND_DEEPEST_LOOP = FUS_MAX_RANK + 1 };

/* A pointer that the kernel takes. */
typedef struct {
    const char *name;
    uint32_t buffer; /* Of the module; FUS_ABSENT for a null pointer. */
    fus_dtype dtype;
    int64_t elements;
    int64_t
        slot_elements; /* If not 0, it is a relay: slots in which cores hand each other tiles. */
} ascend_argument;

typedef struct {
    fus_arena *arena;
    bool is_cube;
    bool is_mixed; /* A cube's, with a part for its vector cores. */
    FUS_LIST(ascend_argument) arguments;
    FUS_LIST(ascend_expression) expressions;
    FUS_LIST(ascend_tile) tiles;
    ascend_code code;

    ascend_scalar core, cores; /* Variables that the launch sets. */
    ascend_scalar sub_block;   /* Likewise. In a mixed program, `core` counts whole blocks. */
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
/* Where this core's share of the tiles starts, and where it ends. */
void ascend_share_tiles(ascend_program *program, ascend_scalar tile_count, ascend_scalar share[2]);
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

static inline int64_t ascend_row_bytes(const ascend_program *program, const ascend_operand *operand)
{
    return operand->row_bytes ? operand->row_bytes : ascend_tile_of(program, operand)->row_bytes;
}

static inline int64_t ascend_row_capacity(const ascend_program *program,
                                          const ascend_operand *operand)
{
    const ascend_tile *tile = ascend_tile_of(program, operand);
    return operand->row_bytes ? tile->row_bytes / operand->row_bytes : tile->rows;
}

static inline bool ascend_touches_global(ascend_op op)
{
    return op == ASCEND_LOAD || op == ASCEND_STORE || op == ASCEND_GATHER;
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
