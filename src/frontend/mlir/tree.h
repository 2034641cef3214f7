/* MLIR as it is parsed: operators with operands, attributes and regions. An operator is the same
 * tree whether it was written in its own syntax or in the generic form. */
#pragma once

#include "program/program.h"

/* In a list of sizes or offsets, stands for the operator's next operand. */
#define MLIR_DYNAMIC INT64_MIN

/* A pointer to a copy of one value, in the arena. */
#define MLIR_KEEP(arena, type, ...) \
    ((type *)fus_copy(arena, (type[]){__VA_ARGS__}, 1, sizeof(type)))

/* A scalar has rank 0. An integer without a sign has the signed dtype. */
typedef struct {
    fus_dtype dtype;
    fus_shape shape; /* Dimensions may be FUS_UNKNOWN. */
    bool is_tensor, is_index;
    bool is_memref, has_layout; /* A memref of unknown rank has one open axis. */
    bool is_vector;             /* Only attributes may be. So it has a lack, but its shape holds. */
    const char *lack; /* If Fusile has no such type, its name; the rest is then meaningless. */
} mlir_type;

typedef FUS_LIST(mlir_type) mlir_types;

typedef struct mlir_affine {
    enum {
        MLIR_CONSTANT,
        MLIR_VARIABLE, /* Dimensions come first, then symbols. */
        MLIR_SUM,
        MLIR_PRODUCT,
        MLIR_MOD,
        MLIR_FLOORDIV,
        MLIR_CEILDIV,
    } kind;
    int64_t value; /* The constant, or the variable's number. */
    const struct mlir_affine *left, *right;
} mlir_affine;

typedef struct {
    uint32_t variable_count;
    FUS_LIST(const mlir_affine *) results;
} mlir_map;

typedef struct mlir_attribute mlir_attribute;

typedef struct {
    const char *name; /* NULL in an array. */
    const mlir_attribute *value;
    const char *at, *end; /* The text of the value. */
} mlir_entry;

typedef FUS_LIST(mlir_entry) mlir_entries;

struct mlir_attribute {
    enum {
        MLIR_OPAQUE,  /* Nothing that Fusile reads. */
        MLIR_INTEGER, /* `integer`; true is 1. */
        MLIR_TEXT,    /* `text`: a string, a symbol, a word, or the word in #dialect.tag<word>. */
        MLIR_ARRAY,   /* `entries`. */
        MLIR_DICTIONARY,
        MLIR_MAP,
        MLIR_SIGNATURE, /* `results`. */
    } kind;
    int64_t integer;
    const char *text, *tag;
    mlir_entries entries;
    mlir_map map;
    mlir_types results;

    /* Of a number or a dense tensor, whatever its kind; else NULL. A splat has rank 0. */
    const fus_literal *literal;
    const mlir_type *type;
};

typedef struct mlir_op mlir_op;

typedef struct {
    const char *name;
    mlir_type type;
    uint32_t index; /* Among all values of the file. */
    uint32_t use_count;
    uint32_t store_count;    /* The uses that only write it to memory. */
    const mlir_op *producer; /* NULL for an argument. */
} mlir_value;

typedef FUS_LIST(mlir_value *) mlir_values;

/* One block. */
typedef struct {
    mlir_values arguments;
    FUS_LIST(const mlir_op *) ops;
} mlir_region;

typedef struct mlir_definition mlir_definition; /* See dialect.h. */

struct mlir_op {
    const char *name, *at;
    const mlir_definition *definition; /* NULL if Fusile lacks the operator. */
    mlir_values operands, results;
    mlir_entries attributes;
    const mlir_region *region, *second_region; /* NULL if there is none. */
    uint32_t spare_values; /* If it takes a memref, the index of two unused values per operand. */
    uint32_t out_count;    /* Of the operands in `outs`, if its own syntax has that. */
};

typedef struct {
    const char *text, *at;
} mlir_lack;

typedef struct {
    const char *name;
    const mlir_op *op; /* It has no region if it is only declared. */
    FUS_LIST(const mlir_op *) calls;
    FUS_LIST(mlir_lack) lacks; /* If there are any, its tree is incomplete. */
} mlir_function;

typedef struct {
    FUS_LIST(mlir_function) functions;
    fus_table functions_by_name;
    uint32_t value_count;
} mlir_module;

/* NULL if there is none. */
const mlir_attribute *mlir_find_entry(const mlir_entries *entries, const char *name);
const mlir_function *mlir_find_function(const mlir_module *module, const char *name);

bool mlir_has_memref(const mlir_values *values);
bool mlir_same_type(const mlir_type *a, const mlir_type *b);
mlir_type mlir_element_type(const mlir_type *type);
/* The tensor that holds the elements of a memref. Any other type stays as it is. */
mlir_type mlir_value_type(const mlir_type *type);
bool mlir_is_dynamic(const mlir_type *type);
/* As MLIR spells it. */
const char *mlir_type_text(fus_arena *arena, const mlir_type *type);
