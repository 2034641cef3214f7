/* A kernel's body in the terms of the ISA, before any tile is chosen: values that are each one
 * instruction, shared as they are built.
 *
 * What the chip lacks is a value too, which spreads to its users. It is refused only if a store
 * turns out to need it.
 */
#pragma once

#include "fuse/kernel.h"
#include "target/ascend/isa.h"

typedef uint32_t ascend_id; /* Of a value; 0 is none. */

typedef enum {
    ASCEND_IS_LACKING,
    ASCEND_IS_CONSTANT,
    ASCEND_IS_POSITION, /* An int32 that is affine in the axes. */
    ASCEND_IS_LOADED,
    ASCEND_IS_GATHERED, /* As FUS_GATHER, by args[0]. args[1] is the whole position. */
    ASCEND_IS_CARRIED,  /* args[0] at the first point of the serial axes: see ascend_carry. */
    ASCEND_IS_ALIAS,    /* The bits of args[0], as another type of their width. */
    ASCEND_IS_COMPUTED,
    ASCEND_IS_REDUCED, /* args[0], combined by `op` over the serial axes. */
} ascend_value_kind;

typedef struct {
    ascend_value_kind kind;
    ascend_op op;
    ascend_mode mode;
    fus_dtype dtype; /* Bool for the mask of a compare. */
    ascend_id args[3];
    uint32_t buffer;
    uint64_t bits;
    fus_affine at;
    int64_t limit, stride; /* Of a gather. No limit means that `at` may lie outside the buffer. */

    /* These follow from the above: */
    fus_axes varies;
    int depth;        /* Of the reductions that lead to it. */
    const char *lack; /* The label of a gap that it depends on, or NULL. */
} ascend_value;

typedef struct {
    ascend_id value;
    uint32_t buffer;
    fus_affine at;
} ascend_store;

/* At each later point of the serial axes, and after the last, a carried value is what `next` was at
 * the point before. */
typedef struct {
    ascend_id carried, next;
} ascend_carry;

/* A statement that the chip has no way to compute. */
typedef struct {
    fus_op primitive;
    const char *label;
} ascend_gap;

typedef struct {
    fus_arena *arena;
    const ascend_settings *settings;
    fus_shape space;
    fus_axes serial;
    const char *name;              /* Starts those of its parameters and variables. */
    FUS_LIST(ascend_value) values; /* Operands precede their users. */
    FUS_LIST(ascend_store) stores;
    FUS_LIST(ascend_carry) carries;
    FUS_LIST(ascend_gap) gaps;
    bool keeps_order; /* The terms of its reductions are taken one after another. */

    /* While it is built: */
    fus_table by_hash;
    const char *label; /* The primitive that is being translated, with its dtype. */
} ascend_body;

static inline const ascend_value *ascend_at(const ascend_body *body, ascend_id id)
{
    return &body->values.items[id];
}

static inline fus_dtype ascend_type_of(const ascend_body *body, ascend_id id)
{
    return ascend_at(body, id)->dtype;
}

ascend_id ascend_add_value(ascend_body *body, ascend_value value);
ascend_id ascend_lack(ascend_body *body, fus_dtype dtype);
ascend_id ascend_constant(ascend_body *body, fus_dtype dtype, uint64_t bits);
ascend_id ascend_real(ascend_body *body, double value);
/* A constant of the type of `like`. */
ascend_id ascend_like(ascend_body *body, ascend_id like, double value);

ascend_id ascend_unary(ascend_body *body, ascend_op op, ascend_id x);
ascend_id ascend_binary(ascend_body *body, ascend_op op, ascend_id a, ascend_id b);
ascend_id ascend_with(ascend_body *body, ascend_id x, ascend_op op, double constant);
ascend_id ascend_alias(ascend_body *body, ascend_id x, fus_dtype dtype);
ascend_id ascend_convert(ascend_body *body, ascend_id x, fus_dtype dtype, ascend_mode rounding);
ascend_id ascend_reduce(ascend_body *body, ascend_op combiner, ascend_id x);

/* A truth is a float32 that is 1 or 0, since a packed mask can be neither broadcast nor stored. One
 * that goes straight from a compare to a select is never made. */
ascend_id ascend_compare(ascend_body *body, ascend_id a, ascend_mode relation, ascend_id b);
ascend_id ascend_compare_with(ascend_body *body, ascend_id x, ascend_mode relation, double bound);
ascend_id ascend_choose(ascend_body *body, ascend_id truth, ascend_id a, ascend_id b);

/* For each value, whether a store needs it. */
bool *ascend_live_values(const ascend_body *body);
