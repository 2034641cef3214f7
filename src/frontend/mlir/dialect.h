/* The operators that the reader knows. Each dialect's file holds a table of them, beside the code
 * that converts them, so adding one touches nothing else. */
#pragma once

#include "frontend/mlir/tree.h"

/* What an operator is to the inference of a function's fusion kind. */
typedef enum {
    MLIR_OTHER,
    MLIR_POINTWISE,
    MLIR_FILL,
    MLIR_BROADCAST,
    MLIR_REDUCTION,
    MLIR_MATMUL,
    MLIR_MOVEMENT,
    MLIR_SLICE,
    MLIR_GLUE,   /* Joins groups, but is not counted. */
    MLIR_COPIED, /* Each group that needs it gets its own. */
} mlir_role;

/* What an operator does with memrefs. */
typedef enum {
    MLIR_BY_VALUE, /* If it has `outs`, it runs on their elements as tensors; else it takes none. */
    MLIR_BY_REFERENCE, /* Its conversion deals with them. */
    MLIR_STORES,       /* So does this one's, which writes its first operand to its second. */
} mlir_memory_use;

typedef struct mlir_converter mlir_converter; /* See convert.h. */

struct mlir_definition {
    const char *name;
    const char *syntax; /* What follows the name, in the notation of syntax.c. */
    void (*convert)(mlir_converter *converter); /* NULL for an operator that ends a region. */
    const char *variant;                        /* Tells apart those that share `convert`. */
    mlir_role role;
    mlir_memory_use memory;
};

/* Destination-passing style: the last operands give the results their shapes. */
#define MLIR_DPS "@ins @outs ?( -> @results )? =outs"
#define MLIR_YIELD "%* ?( : @types )?"

/* NULL if there is none. */
const mlir_definition *mlir_find_definition(const char *name);
/* Whether a name without a definition may be a real operator, and so is no misspelling. */
bool mlir_may_exist(const char *name);
