/* Converting the tree into a program: what the conversion of one operator sees.
 *
 * An operator becomes a few nodes, which carry its name and place. Scalars are tensors of rank 0,
 * calls are inlined, and the body of a loop nest is converted once, on tensors that span the loops.
 * All that ranks and attributes decide is checked here; sizes are checked when the nodes are
 * lowered.
 *
 * As in the parser, the first failure is kept and each function then returns something harmless.
 */
#pragma once

#include "base/integer.h"
#include "frontend/mlir/dialect.h"
#include "frontend/mlir/scanner.h"

#include <fusile/hfusion.h>
#include <limits.h>

typedef struct mlir_view mlir_view; /* See memory.h. */
typedef struct mlir_buffer mlir_buffer;

/* What is known of a converted value. */
typedef struct {
    fus_value_id id;
    bool is_empty;         /* It comes from tensor.empty, so a reduction does not start from it. */
    fus_axes loops;        /* Those that it depends on. */
    const mlir_view *view; /* Of a memref, in place of the id. */
} mlir_known;

typedef struct {
    const mlir_op *op;
    const char *name, *place, *excerpt;
    uint32_t operands_used, results_set;
} mlir_frame;

/* The loop nest whose body is being converted; see ops/mlir/linalg.c. */
typedef struct {
    fus_value_id space; /* No value outside a nest. */
    int count;
    fus_axes stepped; /* Loops that are unrolled, and which of their steps this is. */
    int64_t step;
    fus_value_id taken; /* Under an scf.if, the points that are in this branch. */
} mlir_loops;

/* Where new nodes stand in the control flow; see control.c. */
typedef struct {
    uint32_t block;      /* As in a fus_call, */
    fus_value_id guard;  /* and likewise. */
    fus_value_id active; /* Whether an instance gets here. No value if all do. */
} mlir_scope;

typedef struct {
    fus_value_id id;
    const mlir_value *value;
} mlir_result;

struct mlir_converter {
    mlir_scanner *in;
    fus_arena *arena; /* For what the program does not keep. */
    fus_program *program;
    const mlir_module *module;
    mlir_known *known; /* For each value of the module. */
    mlir_frame frame;
    mlir_loops loops;
    mlir_scope scope;
    FUS_LIST(mlir_buffer) buffers;
    int64_t grid[3], instances; /* There is one, unless it is a kernel. */
    fus_table varying;          /* The values that have an axis of instances. */
    uint32_t latest;            /* The node. If one follows it, that runs it for each instance. */
    fus_table hints_kept;       /* A callee may be inlined many times. */
    uint32_t converted;         /* Operators so far. */
    FUS_LIST(mlir_result)
    results; /* Their dtypes are checked once the program has inferred them. */
};

void mlir_reject(mlir_converter *converter, fus_status status, const char *format, ...)
    FUS_PRINTF(3, 4);

static inline bool mlir_rejected(const mlir_converter *converter)
{
    return mlir_failed(converter->in);
}

/* For an operator that has no effect on a CPU. */
void mlir_convert_nothing(mlir_converter *converter);

/* Regions */

/* Makes the operator the current one. Returns what to make the frame again afterwards. */
mlir_frame mlir_enter_op(mlir_converter *converter, const mlir_op *op);
void mlir_leave_op(mlir_converter *converter, mlir_frame outer);
/* Checks that the region takes `count` arguments, and gives them these values. */
void mlir_bind_arguments(mlir_converter *converter, const mlir_region *region,
                         const mlir_known *values, uint32_t count);
/* The values that the region yields or returns. NULL, and a failure, unless there are `count`. */
mlir_value *const *mlir_yielded(mlir_converter *converter, const mlir_region *region,
                                uint32_t count);
/* Converts all but the last operator, as the body of these loops. */
void mlir_convert_region(mlir_converter *converter, const mlir_region *region, mlir_loops loops);

/* Operands and results. An operand that is never asked for, or a result never set, is an error. */

uint32_t mlir_operand_count(const mlir_converter *converter);
mlir_known mlir_known_operand(mlir_converter *converter, uint32_t index);
fus_value_id mlir_operand(mlir_converter *converter, uint32_t index);
/* One that must have type index. */
fus_value_id mlir_index_operand(mlir_converter *converter, uint32_t index);
const mlir_type *mlir_operand_type(mlir_converter *converter, uint32_t index);
const mlir_type *mlir_result_type(mlir_converter *converter, uint32_t index);
/* The operand's rank. Fails unless it is in this range. */
int mlir_operand_rank(mlir_converter *converter, uint32_t index, int lowest, int highest);
void mlir_expect_type(mlir_converter *converter, const char *what, const mlir_type *found,
                      const mlir_type *expected);
/* The value is held to the result's declared type. */
mlir_known *mlir_set_result(mlir_converter *converter, uint32_t index, fus_value_id value);
/* The same, for a value that may be a memref. */
void mlir_set_known(mlir_converter *converter, uint32_t index, mlir_known known);

/* Attributes. MLIR_REQUIRED as a fallback makes an absent one an error. */

#define MLIR_REQUIRED INT_MIN

typedef struct {
    int64_t items[FUS_MAX_RANK];
    int count;
} mlir_ints;

/* NULL if it is absent, or fails by being of another kind. */
const mlir_attribute *mlir_attribute_of(mlir_converter *converter, const char *name, unsigned kind,
                                        bool is_required);
bool mlir_has_attribute(const mlir_converter *converter, const char *name);
int64_t mlir_integer(mlir_converter *converter, const char *name, int64_t fallback);
/* An array, a dense tensor or one integer; a splat is one integer. */
mlir_ints mlir_integers_in(mlir_converter *converter, const char *name, const mlir_attribute *list);
mlir_ints mlir_integers(mlir_converter *converter, const char *name);
/* Fails unless there are `count`. */
mlir_ints mlir_integers_for(mlir_converter *converter, const char *name, int count);
/* `count` indices: an attribute's integers, some of which stand for the operands from *next on. */
void mlir_mixed_indices(mlir_converter *converter, const char *name, int count, uint32_t *next,
                        fus_value_id *indices);
/* Distinct axes of a tensor of `rank`; none after a failure. */
mlir_ints mlir_axes(mlir_converter *converter, const char *name, int rank);
/* Negative items stand for no axis. */
fus_axes mlir_axis_set(const mlir_ints *axes);
/* One axis. A negative one counts from the end. */
int mlir_axis(mlir_converter *converter, const char *name, int rank);
/* The position of an attribute among `words`, which it may also give as a number; else -1. */
int mlir_position_among(const mlir_attribute *attribute, const char *words);
/* The same for one of the operator's, which fails if it has none. */
int mlir_choice(mlir_converter *converter, const char *name, const char *words, int fallback);
/* The attribute with this name or, in the shorthand, with the enum's `key`. */
int mlir_enumerator(mlir_converter *converter, const char *name, const char *key, int fallback);

/* Nodes. `op` is "hfusion.name", "mlir.name" or one of ONNX's. */

#define MLIR_NO_VALUE ((fus_value_id){0})
#define MLIR_IDS(...)                    \
    (const fus_value_id[]){__VA_ARGS__}, \
        sizeof((const fus_value_id[]){__VA_ARGS__}) / sizeof(fus_value_id)
#define MLIR_EMIT(converter, op, ...) mlir_emit(converter, op, MLIR_IDS(__VA_ARGS__))

fus_value_id mlir_emit(mlir_converter *converter, const char *op, const fus_value_id *inputs,
                       uint32_t count);
/* The inputs are the operator's first `count` operands. */
fus_value_id mlir_emit_on_operands(mlir_converter *converter, const char *op, uint32_t count);
/* These add to the latest node. */
fus_value_id mlir_another_output(mlir_converter *converter);
void mlir_with_ints(mlir_converter *converter, const char *name, const int64_t *values, int count);
void mlir_with_int(mlir_converter *converter, const char *name, int64_t value);
void mlir_with_text(mlir_converter *converter, const char *name, const char *text);

/* Instances. A kernel is converted once, and its instances run in step. A value that differs among
 * them varies: it has one more axis, in front. mlir_emit hides that, by having the node run for
 * each instance. See ops/mlir/instances.h. */

bool mlir_varies(const mlir_converter *converter, fus_value_id x);
bool mlir_any_varies(const mlir_converter *converter, const fus_value_id *values, uint32_t count);
/* A node that sees the axis. `varies` says whether its first result has it. */
fus_value_id mlir_emit_for_all(mlir_converter *converter, const char *op,
                               const fus_value_id *inputs, uint32_t count, bool varies);
fus_value_id mlir_another_output_for_all(mlir_converter *converter, bool varies);
/* Tells such a node, the latest, what the grid is and which of its inputs vary. */
void mlir_with_grid(mlir_converter *converter);
/* x with the whole axis, if there is a grid. */
fus_value_id mlir_spread(mlir_converter *converter, fus_value_id x);
/* Makes a run fail where an instance gets here, and `holds` is false. */
void mlir_require(mlir_converter *converter, fus_value_id holds, const char *message);

fus_value_id mlir_truth(mlir_converter *converter, bool truth);
/* The literal lives in the program's arena. */
fus_value_id mlir_constant(mlir_converter *converter, const fus_literal *literal);
fus_value_id mlir_zero(mlir_converter *converter, fus_dtype dtype);
fus_value_id mlir_index(mlir_converter *converter, int64_t value);
/* An i64 vector. Each item that is `marker` takes the operand *next, which then moves on. */
fus_value_id mlir_size_list(mlir_converter *converter, const int64_t *items, int count,
                            int64_t marker, uint32_t *next);
/* The implicit conversion between element types. */
fus_value_id mlir_convert_to(mlir_converter *converter, fus_value_id x, fus_dtype dtype,
                             fus_type_fn cast);
/* x, which has the shape of `model` or is a scalar, in that shape. */
fus_value_id mlir_match(mlir_converter *converter, fus_value_id x, fus_value_id model);

/* affine_dialect.c */

fus_value_id mlir_evaluate(mlir_converter *converter, const mlir_affine *x,
                           const fus_value_id *variables);
/* The results of the attribute "map" on the operands from `first` on. Returns their number. */
int mlir_apply_map(mlir_converter *converter, uint32_t first, fus_value_id results[FUS_MAX_RANK]);

/* control.c */

/* An operator that fails the run where its operand is false. */
void mlir_assert(mlir_converter *converter, const mlir_attribute *message);

/* tensor.c */

/* `whole` with the first operand in the slice that the operands after the second describe. */
fus_value_id mlir_insert_slice(mlir_converter *converter, fus_value_id whole);
/* The axes of size 1 that the type of a slice leaves out. */
mlir_ints mlir_omitted_axes(mlir_converter *converter, const fus_shape *slice);
/* The attribute "reassociation": for each axis of the lower rank, a set of the `rank` axes. */
mlir_ints mlir_groups(mlir_converter *converter, int rank);

/* arith.c */

/* The outcomes for which a comparison is true, and how it orders integers. */
enum {
    MLIR_IF_EQUAL = 1,
    MLIR_IF_GREATER = 2,
    MLIR_IF_LESS = 4,
    MLIR_IF_UNORDERED = 8,
    MLIR_SIGNED = 16,
    MLIR_UNSIGNED = 32,
};

/* Of arith.cmpi or arith.cmpf; 0 if it has no valid predicate. */
unsigned mlir_predicate_of(const mlir_op *op);

/* elementwise.c */

/* Applies a row of domain "hfusion" to the `count` inputs of an operator that has one `outs`. Those
 * from `first_converted` on first take its element type. Without a function, it is a copy. */
void mlir_convert_dps(mlir_converter *converter, const char *function, uint32_t count,
                      uint32_t first_converted);
void mlir_convert_copy(mlir_converter *converter);
void mlir_convert_select(mlir_converter *converter);
/* One of its inputs, checked against the shape of `outs`. */
fus_value_id mlir_dps_input(mlir_converter *converter, uint32_t index, uint32_t count);
/* Applies such a row to the first `count` operands, which have one shape or are scalars. */
fus_value_id mlir_emit_pointwise(mlir_converter *converter, const char *function, uint32_t count);
/* Converts an operator without `outs`, with one or two results, whose variant names such a row. */
void mlir_convert_pointwise(mlir_converter *converter);
/* arith.select, between two views of one buffer. */
void mlir_select_memref(mlir_converter *converter);

/* hints.c */

/* Notes the hints among these attributes, which are on the thing called `target`. */
void mlir_keep_hints(mlir_converter *converter, const mlir_entries *attributes, const char *target);
