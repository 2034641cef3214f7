/* What a lowering sees of its node.
 *
 * Like the graph's builders, these record the first failure in the graph and return something
 * harmless, so a lowering is straight-line code. It tests fus_failed only before it computes in C
 * with what it has read. A message says what was found and what was expected; the node's place is
 * put in front of it later.
 */
#pragma once

#include "base/enums.h"
#include "program/held.h"
#include "program/operator.h"
#include "program/stage.h"

/* Where a node is in the loops around it. */
typedef struct fus_trip {
    fus_ref number; /* An i64. */
    const struct fus_trip *outer;
} fus_trip;

struct fus_lowering {
    const fus_call *call;
    const fus_ref *substitutes; /* If not NULL, they stand for its operands. */
    const fus_trip *trip;       /* NULL outside loops. */

    /* The same for all nodes: */
    fus_graph *graph;
    const fus_program *program;
    fus_ref *refs;              /* For each of the program's values. */
    const fus_call **producers; /* For each value, the lowered node whose first result it is. */
    const void *const *data;    /* For each of its inputs. */
    fus_staging staging;
    const fus_call **block_starts; /* For each body that has been passed, its first node. */
    int64_t bodies_lowered;
};

/* Lowers the nodes of one block that lie in a range. It stops at a failure or a question. */
void fus_lower_calls(fus_lowering *state, uint32_t block, const fus_call *first,
                     const fus_call *end);
/* What a value has been lowered to. */
fus_ref fus_value_ref(fus_lowering *state, fus_value_id id);

/* A node as a row's check and infer_shape see it: its graph only records a failure. */
typedef struct {
    fus_lowering node;
    fus_graph graph;
    fus_error error;
} fus_inspection;

fus_lowering *fus_inspect(fus_inspection *inspection, fus_program *program, const fus_call *node);
fus_status fus_verdict(const fus_inspection *inspection, fus_error *error);

/* Operands and results */

/* The position of the row's input with this name; FUS_ABSENT, an empty slot, if it has none. */
uint32_t fus_slot_named(const fus_lowering *node, const char *name);
/* FUS_NO_DTYPE if the slot is empty. */
fus_dtype fus_operand_dtype(const fus_lowering *node, uint32_t slot);
/* One for each of the node's inputs, as infer_shape takes them. */
const fus_shape *fus_operand_shapes(fus_lowering *node);
bool fus_has_operand(const fus_lowering *node, uint32_t slot);
/* Exporters write an empty tensor for an operand that they mean to leave out. */
bool fus_has_elements(fus_lowering *node, uint32_t slot);
/* FUS_NO_REF if the slot is empty. */
fus_ref fus_operand(fus_lowering *node, uint32_t slot);
/* The operand, widened to its carrier. */
fus_ref fus_wide_operand(fus_lowering *node, uint32_t slot);
/* An operand that must have one element, as a scalar. */
fus_ref fus_scalar_operand(fus_lowering *node, uint32_t slot);
/* The first two operands. Before opset 7, an attribute may say how they line up. */
void fus_operand_pair(fus_lowering *node, fus_ref *a, fus_ref *b);
/* Fails unless the operand's rank is in this range. */
bool fus_expect_rank(fus_lowering *node, uint32_t slot, int lowest, int highest);
/* The same for a shape that may be open. An unknown rank passes. */
bool fus_check_rank(fus_lowering *node, uint32_t slot, const fus_shape *shape, int lowest,
                    int highest);
bool fus_expect_shape(fus_lowering *node, uint32_t slot, const fus_shape *expected);

/* The dtype of the first output. */
fus_dtype fus_result_type(const fus_lowering *node);
/* Gives an output its value, cast to its dtype. Does nothing if the slot is empty. */
void fus_set_result(fus_lowering *node, uint32_t slot, fus_ref value);

/* Attributes. `fallback` stands for an absent one. */

int64_t fus_int_attribute(fus_lowering *node, const char *name, int64_t fallback);
double fus_float_attribute(fus_lowering *node, const char *name, double fallback);
/* As fus_int_attribute, but a value outside the range is refused. */
int64_t fus_bounded_int(fus_lowering *node, const char *name, int64_t fallback, int64_t lowest,
                        int64_t highest);
/* `count` integers in this range. If the attribute is absent or refused, all are `lowest`. */
const int64_t *fus_bounded_ints(fus_lowering *node, const char *name, int count, int64_t lowest,
                                int64_t highest);
/* 0 or 1. */
bool fus_flag(fus_lowering *node, const char *name, bool fallback);
/* The position of the attribute's text among `words`, of which the first is the fallback. */
int fus_choice(fus_lowering *node, const char *name, const char *words);
/* A member of the enum, which is given by its number or as text. */
int fus_enum_attribute(fus_lowering *node, const char *name, fus_enum type, int fallback);
/* NULL if it is absent, or fails by being of another kind. */
const fus_attribute *fus_attribute_of(fus_lowering *node, const char *name,
                                      fus_attribute_kind kind);

/* Known values. An operand is asked for now, which may end the stage: see program/stage.h. */

typedef struct {
    const int64_t *items;
    int count;
    bool is_given;
} fus_ints;

/* The attribute or the operand with this name: ONNX has turned many of the one into the other. */
fus_ints fus_known_ints(fus_lowering *node, const char *name);
/* The same, but they may be open sizes. */
fus_ints fus_known_sizes(fus_lowering *node, const char *name);
int64_t fus_known_int(fus_lowering *node, const char *name, int64_t fallback);
double fus_known_float(fus_lowering *node, uint32_t slot);
/* An operand that must be a list of `count` numbers. NULL after a failure. */
const double *fus_known_floats(fus_lowering *node, uint32_t slot, int count);
/* Fails if a list is given and does not have `count` items. */
bool fus_expect_count(fus_lowering *node, const char *name, fus_ints list, int count);

/* Axes. A negative one counts from the end. */

int fus_axis(fus_graph *graph, int64_t axis, int rank);
/* The attribute "axis", as an axis of x. */
int fus_axis_attribute(fus_lowering *node, fus_ref x, int64_t fallback);
fus_axes fus_axis_set(fus_graph *graph, fus_ints list, int rank);
/* The same, but refuses an axis that is listed twice. */
fus_axes fus_distinct_axes(fus_graph *graph, fus_ints list, int rank);
/* Writes the list named "axes" in its order, and returns its length. If there is none, it is the
 * first `fallback` axes. */
int fus_axis_list(fus_lowering *node, int rank, int fallback, int axes[FUS_MAX_RANK]);

/* The shape with these dimensions, which are checked. */
fus_shape fus_shape_from(fus_graph *graph, const int64_t *dims, int rank);

/* Lowerings that serve several families. Each applies the row's primitive. */

fus_ref fus_lower_unary(fus_graph *graph, fus_lowering *node);
fus_ref fus_lower_binary(fus_graph *graph, fus_lowering *node);

/* The rows of a binary operator that took attributes for broadcasting until opset 7. */
#define FUS_BROADCASTING_ROWS(name, since, dtypes, ...)                               \
    {name, since, dtypes, fus_slots_ab, .attributes = "axis broadcast", __VA_ARGS__}, \
    {                                                                                 \
        name, 7, dtypes, fus_slots_ab, __VA_ARGS__                                    \
    }
