/* The operator table. Each file that ops/families.c lists holds some rows and their lowerings, and
 * adding an operator touches nothing else. Where an opset changed an operator's slots or dropped an
 * attribute, the operator has one row for each form.
 */
#pragma once

#include "program/program.h"

#define FUS_NEWEST_OPSET 29

/* Rows that only the MLIR reader uses. They trust it to have checked ranks and attributes. */
#define FUS_MLIR_DOMAIN "mlir"

/* A set of dtypes: bit i stands for the dtype with number i. */
typedef uint64_t fus_dtypes;

#define FUS_ONLY(id) (UINT64_C(1) << FUS_##id)
#define FUS_FLOATS (FUS_ONLY(F16) | FUS_ONLY(BF16) | FUS_ONLY(F32) | FUS_ONLY(F64))
#define FUS_FLOAT8S (FUS_ONLY(F8E4M3FN) | FUS_ONLY(F8E5M2) | FUS_ONLY(F8E8M0) | FUS_ONLY(HIF8))
#define FUS_ALL_FLOATS (FUS_FLOATS | FUS_FLOAT8S)
#define FUS_INDICES (FUS_ONLY(I32) | FUS_ONLY(I64))
#define FUS_SIGNED_INTS (FUS_ONLY(I8) | FUS_ONLY(I16) | FUS_INDICES)
#define FUS_UNSIGNED_INTS (FUS_ONLY(U8) | FUS_ONLY(U16) | FUS_ONLY(U32) | FUS_ONLY(U64))
#define FUS_BYTE_INTS (FUS_ONLY(I8) | FUS_ONLY(U8))
#define FUS_INTS (FUS_SIGNED_INTS | FUS_UNSIGNED_INTS)
#define FUS_NUMBERS (FUS_INTS | FUS_FLOATS)
#define FUS_ALL_DTYPES (FUS_NUMBERS | FUS_FLOAT8S | FUS_ONLY(BOOL))
#define FUS_COMPLEXES (FUS_ONLY(C64) | FUS_ONLY(C128))
#define FUS_FNUZ_FLOATS (FUS_ONLY(F8E4M3FNUZ) | FUS_ONLY(F8E5M2FNUZ))
#define FUS_CODED_DTYPES                                                            \
    (FUS_ONLY(I2) | FUS_ONLY(I4) | FUS_ONLY(U2) | FUS_ONLY(U4) | FUS_ONLY(F4E2M1) | \
     FUS_ONLY(F6E2M3) | FUS_ONLY(F6E3M2) | FUS_FNUZ_FLOATS)
/* For operators that make no new values. */
#define FUS_MOVABLE (FUS_ALL_DTYPES | FUS_CODED_DTYPES)

/* A slot's form is FUS_T, FUS_U or a set of dtypes, and may have the other marks. */
#define FUS_SEQUENCE (UINT64_C(1) << 58)  /* Of tensors, in place of one. */
#define FUS_ANY_VALUE (UINT64_C(1) << 59) /* A tensor, a sequence, or an empty optional value. */
#define FUS_T (UINT64_C(1) << 60)         /* All such slots share one of the row's dtypes. */
#define FUS_U (UINT64_C(1) << 61)         /* So do these. It is T unless an input differs. */
#define FUS_OPTIONAL (UINT64_C(1) << 62)  /* May be empty. */
#define FUS_VARIADIC (UINT64_C(1) << 63)  /* The last slot; stands for one or more. */
#define FUS_MARKS (FUS_SEQUENCE | FUS_ANY_VALUE | FUS_OPTIONAL | FUS_VARIADIC)

typedef struct {
    const char *name;
    uint64_t form;
} fus_slot_rule;

/* A list of slots ends with one that has no name. */
#define FUS_SLOTS(...) ((const fus_slot_rule[]){__VA_ARGS__, {0}})

extern const fus_slot_rule fus_slots_x[];  /* X, of dtype T. */
extern const fus_slot_rule fus_slots_ab[]; /* A and B, of dtype T. */

typedef struct fus_lowering fus_lowering; /* See program/lowering.h. */

struct fus_operator {
    const char *name;
    int since;         /* The first opset of the row, which lasts until the operator's next row. */
    fus_dtypes dtypes; /* What T and U may be. */
    const fus_slot_rule *inputs;
    const fus_slot_rule
        *outputs; /* Each is T, U or one dtype. NULL means one output, of dtype T. */

    /* Names, with spaces between. The node must have the first, and may have the second. */
    const char *required, *attributes;

    /* For outputs whose dtype depends on attributes: given ONNX's number for the dtype that the
     * slot declares, returns the true one. It sees no shapes and no data. May be NULL. */
    int64_t (*infer_dtype)(const fus_call *node, uint32_t slot, int64_t declared);

    /* Builds the first output. It is then cast to its slot's dtype, so a lowering that computes in
     * a wider type rounds exactly once. */
    fus_ref (*lower)(fus_graph *graph, fus_lowering *node);
    fus_op primitive; /* Tells apart the rows that share a lowering. */

    /* For a product whose second input, of this rank, is one matrix of weights: the axis that it
     * sums over, else FUS_NO_AXIS. A target may then pack those weights where they lie. */
    int (*terms_axis)(const fus_call *node, int rank);

    /* For an operator that takes compact weights: the panels in which a product reads an input, but
     * for their width. They have no depth if it does not. `terms_axis` is the axis of the node's
     * result that its readers sum over, if all are such products. May be NULL. */
    fus_panels (*wants_panels)(const fus_program *program, const fus_call *node, uint32_t slot,
                               int terms_axis);

    /* Whether the node may draw random numbers that must differ from run to run. May be NULL. */
    bool (*needs_seed)(const fus_call *node);

    /* The optional attributes that mean something when empty. In a file, others are then absent. */
    const char *may_be_empty;

    const char *domain; /* NULL for ONNX's own. */

    /* These may be NULL. They read the node and reject it as a lowering does, but build nothing. */

    /* Refuses, when the model is loaded, attributes and dtypes that do not go together. */
    void (*check)(fus_lowering *node);
    /* The shape of every output, given one for each input. Ranks and dimensions may be FUS_UNKNOWN.
     * It sees no dtypes. */
    fus_shape (*infer_shape)(fus_lowering *node, const fus_shape *shapes);
};

typedef struct {
    const char *title;
    const fus_operator *rows; /* The last has no name. */
    /* Its lowerings keep to ir/size.h. Any other's operands have their shapes fixed. */
    bool takes_open_sizes;
} fus_family;

/* The last has no title. */
extern const fus_family fus_families[];

/* The row in force at `opset`. If the operator starts later, its first row; if it has none, NULL.
 */
const fus_operator *fus_find_operator(const char *domain, const char *name, int64_t opset);

bool fus_takes_open_sizes(const fus_operator *row);

/* The slot that takes a node's input or output number `index`; NULL if there are not so many. */
const fus_slot_rule *fus_slot_at(const fus_slot_rule *slots, uint32_t index);
const fus_slot_rule *fus_output_slots(const fus_operator *row);

/* "int32 or int64". */
const char *fus_dtypes_text(fus_arena *arena, fus_dtypes dtypes);

/* The position of `word` among `words`, which have spaces between and may be NULL; else -1. */
int fus_word_position(const char *words, const char *word);

/* Outside a lowering: the attribute's value, or `fallback`. One of the wrong kind gives 0. */
int64_t fus_peek_int(const fus_call *node, const char *name, int64_t fallback);
/* The infer_dtype of a cast: the attribute "to". */
int64_t fus_dtype_from_to(const fus_call *node, uint32_t slot, int64_t declared);
/* The attribute "dtype", if there is one. */
int64_t fus_dtype_from_dtype(const fus_call *node, uint32_t slot, int64_t declared);
