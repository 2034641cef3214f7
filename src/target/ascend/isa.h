/* The PTO instructions that kernels use, and the types on which each chip has them. A name in lower
 * case is that of a wrapper in tiles.hpp. */
#pragma once

#include "target/ascend/chip.h"

typedef uint64_t ascend_types; /* Bit n stands for dtype n. */
#define ASCEND_TYPE(id) (UINT64_C(1) << FUS_##id)
#define ASCEND_FLOAT8 (ASCEND_TYPE(F8E4M3FN) | ASCEND_TYPE(F8E5M2) | ASCEND_TYPE(HIF8))

typedef enum {
    ASCEND_TAKES_SCALAR = 1, /* It has a form, with S after its name, whose last source is one. */
    ASCEND_COMMUTES = 2,
    ASCEND_NEEDS_SCRATCH = 4,
    ASCEND_KNOWS_ROWS = 8, /* It cannot take a dense tile as one row. */
} ascend_trait;

/* Compare writes one bit for each element, which select reads. Max and min promise NaN only if
 * their first source is one, and either zero if both are zeros; their reductions may skip a NaN. */
/* clang-format off */
#define ASCEND_OPS(X) /* id, name, types on both chips, more on the 950, traits */ \
    X(LOAD,       "TLOAD",      SHORT | WORD | LONG | BYTE, FLOAT8, 0) \
    X(STORE,      "TSTORE",     SHORT | WORD | LONG | BYTE, 0,    0) \
    X(MOVE,       "TMOV",       SHORT | WORD | LONG | BYTE, FLOAT8, 0) \
    X(WINDOWS,    "windows",    FACTOR,                     BYTE, 0) \
    X(GATHER,     "gather",     SHORT | WORD | BYTE,        0,    0) \
    X(HIGH_WORDS, "high_words", LONG,                       0,    0) \
    X(SPLAT,      "TEXPANDS",   SHORT | WORD | BYTE,        LONG | FLOAT8, 0) \
    X(ROW_EXPAND, "TROWEXPAND", SHORT | WORD | BYTE,        LONG, ASCEND_KNOWS_ROWS) \
    X(COL_EXPAND, "TCOLEXPAND", SHORT | WORD | BYTE,        LONG, ASCEND_KNOWS_ROWS) \
    X(TRANSPOSE,  "TTRANS",     SHORT | WORD | BYTE,        0,    ASCEND_NEEDS_SCRATCH) \
    X(CONVERT,    "TCVT",       SHORT | WORD | LONG | BYTE, FLOAT8, 0) \
    X(ADD,        "TADD",       REAL | INT, LONG,       ASCEND_TAKES_SCALAR | ASCEND_COMMUTES) \
    X(SUB,        "TSUB",       REAL | INT, LONG,       0) \
    X(MUL,        "TMUL",       REAL | INT, LONG,       ASCEND_TAKES_SCALAR | ASCEND_COMMUTES) \
    X(DIV,        "TDIV",       REAL,       WORD | LONG, 0) \
    X(MAX,        "TMAX",       REAL | INT, LONG,       ASCEND_TAKES_SCALAR) \
    X(MIN,        "TMIN",       REAL | INT, LONG,       ASCEND_TAKES_SCALAR) \
    X(AND,        "TAND",       INT,        0,          0) \
    X(OR,         "TOR",        INT,        0,          0) \
    X(XOR,        "TXOR",       INT,        0,          ASCEND_NEEDS_SCRATCH) \
    X(SHL,        "TSHL",       INT,        LONG,       ASCEND_TAKES_SCALAR) \
    X(SHR,        "TSHR",       INT | UINT, LONG,       ASCEND_TAKES_SCALAR) \
    X(ABS,        "TABS",       REAL,       0,          0) \
    X(EXP,        "TEXP",       REAL,       0,          0) \
    X(LOG,        "TLOG",       REAL,       0,          0) \
    X(SQRT,       "TSQRT",      REAL,       0,          0) \
    X(COMPARE,    "TCMP",       REAL | INT, LONG,       0) \
    X(SELECT,     "TSEL",       SHORT | WORD, LONG | BYTE, ASCEND_NEEDS_SCRATCH) \
    X(ROW_SUM,    "TROWSUM",    REAL | INT, 0,          ASCEND_NEEDS_SCRATCH | ASCEND_KNOWS_ROWS) \
    X(ROW_MAX,    "TROWMAX",    REAL | INT, 0,          ASCEND_NEEDS_SCRATCH | ASCEND_KNOWS_ROWS) \
    X(ROW_MIN,    "TROWMIN",    REAL | INT, 0,          ASCEND_NEEDS_SCRATCH | ASCEND_KNOWS_ROWS) \
    X(COL_SUM,    "TCOLSUM",    REAL,       0,          ASCEND_KNOWS_ROWS) \
    X(COL_MAX,    "TCOLMAX",    REAL,       0,          ASCEND_KNOWS_ROWS) \
    X(COL_MIN,    "TCOLMIN",    REAL,       0,          ASCEND_KNOWS_ROWS) \
    X(MATMUL,     "TMATMUL",    FACTOR,     FLOAT8,     0)
/* clang-format on */

#define ASCEND_AS_OP(id, ...) ASCEND_##id,
typedef enum {
    ASCEND_NO_OP,
    ASCEND_OPS(ASCEND_AS_OP)
    /* These touch no tile. */
    ASCEND_SET_FLAG,
    ASCEND_WAIT_FLAG,
    ASCEND_BARRIER,
    ASCEND_ASSIGN,
    ASCEND_LOOP,
    ASCEND_END,
    ASCEND_HAND_TO_VECTORS, /* What precedes it is the cube's, and what follows its vector cores'.
                             */
} ascend_op;
#undef ASCEND_AS_OP

typedef enum {
    ASCEND_PLAIN,
    ASCEND_EQUAL, /* Of a compare. */
    ASCEND_LESS,
    ASCEND_AT_MOST,
    ASCEND_TO_NEAREST, /* Of a convert. */
    ASCEND_DOWNWARD,
    ASCEND_UPWARD,
    ASCEND_TOWARD_ZERO,
    ASCEND_TIES_AWAY,
    ASCEND_RELU,       /* Of a store from L0C. */
    ASCEND_WHOLE_ROWS, /* Of a gather: one index for each row, and not for each element. */
} ascend_mode;

static inline bool ascend_touches_tiles(ascend_op op)
{
    return op > ASCEND_NO_OP && op < ASCEND_SET_FLAG;
}

/* These take an op that touches tiles. */
const char *ascend_op_name(ascend_op op);
bool ascend_has_trait(ascend_op op, ascend_trait trait);
/* `from` is the dtype that it works on, or that in global memory for a load. `to` is that of the
 * result, or that in global memory for a store. */
bool ascend_is_legal(const ascend_chip *chip, ascend_op op, ascend_mode mode, fus_dtype from,
                     fus_dtype to);
