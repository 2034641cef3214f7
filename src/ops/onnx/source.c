/* Constants, sequences, casts and copies. */
#include "ops/shared/convert.h"
#include "program/lowering.h"
#include "program/sizes.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static fus_ref lower_identity(fus_graph *graph, fus_lowering *node)
{
    (void)graph;
    return fus_operand(node, 0);
}

static fus_ref cast_to_e8m0(fus_graph *graph, fus_lowering *node, fus_ref x, bool saturates)
{
    static const fus_round_mode modes[] = {FUS_ROUND_MODE_CEIL, FUS_ROUND_MODE_FLOOR,
                                           FUS_ROUND_MODE_ROUND};
    fus_round_mode mode = modes[fus_choice(node, "round_mode", "up down nearest")];
    fus_ref rounded = fus_round_cast(graph, x, FUS_F8E8M0, mode, saturates);
    if (saturates)
        return rounded;
    fus_ref real = fus_cast(graph, x, fus_type_of(graph, x) == FUS_F64 ? FUS_F64 : FUS_F32);
    fus_ref is_tiny = fus_with(graph, real, FUS_OP_LT, 0x1p-127);
    return fus_select(graph, is_tiny, fus_like(graph, rounded, NAN), rounded);
}

/* The optional attributes bear only on 8-bit floats. */
static fus_ref lower_cast(fus_graph *graph, fus_lowering *node)
{
    fus_ref x = fus_operand(node, 0);
    fus_dtype to = fus_result_type(node);
    if (fus_is(to, FUS_CODED))
        return fus_round_to_coded(graph, x, to, fus_flag(node, "saturate", true));
    bool saturates = fus_is_float8(to) && fus_flag(node, "saturate", true);
    if (to == FUS_F8E8M0)
        return cast_to_e8m0(graph, node, x, saturates);
    return saturates ? fus_saturating_cast(graph, x, to) : fus_cast(graph, x, to);
}

static fus_ref lower_bit_cast(fus_graph *graph, fus_lowering *node)
{
    fus_ref x = fus_operand(node, 0);
    fus_dtype to = (fus_dtype)fus_int_attribute(node, "to", 0);
    if (to == FUS_BOOL)
        return fus_reject(graph, FUS_UNSUPPORTED, "Fusile does not support a bit cast to bool");
    return fus_bitcast(graph, fus_type_of(graph, x) == FUS_BOOL ? fus_cast(graph, x, FUS_U8) : x,
                       to);
}

/* The dtype of the attribute that holds the value, whatever its name. */
static int64_t dtype_from_value(const fus_call *node, uint32_t slot, int64_t declared)
{
    (void)slot;
    if (node->attributes.count == 0)
        return declared;
    const fus_attribute *value = &node->attributes.items[0];
    if (value->kind == FUS_HOLDS_LITERAL)
        return value->literal->dtype;
    return value->kind == FUS_HOLDS_INTS ? FUS_I64 : FUS_F32;
}

static fus_ref lower_constant(fus_graph *graph, fus_lowering *node)
{
    if (node->call->attributes.count != 1)
        return fus_reject(graph, FUS_INVALID, "found %" PRIu32 " attributes, expected one value",
                          node->call->attributes.count);
    const char *name = node->call->attributes.items[0].name;
    if (strcmp(name, "value_int") == 0)
        return fus_int(graph, FUS_I64, fus_int_attribute(node, name, 0));
    if (strcmp(name, "value_float") == 0)
        return fus_float(graph, FUS_F32, fus_float_attribute(node, name, 0));
    if (strcmp(name, "value") == 0 || strcmp(name, "sparse_value") == 0) {
        const fus_attribute *value = fus_attribute_of(node, name, FUS_HOLDS_LITERAL);
        return value ? fus_literal_ref(graph, value->literal) : FUS_NO_REF;
    }
    bool is_ints = strcmp(name, "value_ints") == 0;
    const fus_attribute *list =
        fus_attribute_of(node, name, is_ints ? FUS_HOLDS_INTS : FUS_HOLDS_FLOATS);
    if (!list)
        return FUS_NO_REF;
    fus_shape shape = {1, {(int64_t)list->count}};
    return is_ints ? fus_const(graph, FUS_I64, &shape, list->ints)
                   : fus_const(graph, FUS_F64, &shape, list->floats);
}

static fus_ref lower_constant_of_shape(fus_graph *graph, fus_lowering *node)
{
    fus_ints dims = fus_known_sizes(node, "input");
    fus_shape shape = fus_shape_from(graph, dims.items, dims.count);
    const fus_attribute *value = fus_attribute_of(node, "value", FUS_HOLDS_LITERAL);
    if (!value)
        return fus_filled(graph, FUS_F32, &shape, 0);
    if (fus_elements(&value->literal->shape) != 1)
        return fus_reject(graph, FUS_INVALID,
                          "attribute \"value\": found shape %s, expected one element",
                          fus_shape_text(graph->arena, &value->literal->shape));
    fus_ref scalar = fus_reshape(graph, fus_literal_ref(graph, value->literal), &(fus_shape){0});
    return fus_broadcast(graph, scalar, &shape);
}

static fus_ref lower_eye_like(fus_graph *graph, fus_lowering *node)
{
    fus_expect_rank(node, 0, 2, 2);
    fus_shape shape = fus_shape_of(graph, fus_operand(node, 0));
    fus_ref rows = fus_positions(graph, shape.dims[0], 0, 2);
    fus_ref diagonals = fus_sub(graph, fus_positions(graph, shape.dims[1], 1, 2), rows);
    return fus_with_int(graph, diagonals, FUS_OP_EQ, fus_int_attribute(node, "k", 0));
}

static int64_t known_size(fus_lowering *node, const char *name)
{
    const fus_ints list = fus_known_sizes(node, name);
    return fus_expect_count(node, name, list, 1) && list.count == 1 ? list.items[0] : 0;
}

static int64_t checked_length(fus_graph *graph, double length)
{
    if (!isfinite(length))
        fus_reject(graph, FUS_INVALID,
                   "the range has no end: expected finite bounds and a delta other than 0");
    if (length > 0x1p53)
        fus_reject(graph, FUS_INVALID, "found %g elements, expected at most 2^53", length);
    return fus_failed(graph) ? 0 : (int64_t)fmax(length, 0);
}

static int64_t count_steps(fus_graph *graph, int64_t start, int64_t limit, int64_t delta)
{
    const int64_t low = delta > 0 ? start : limit, high = delta > 0 ? limit : start;
    if (delta == 0)
        return checked_length(graph, INFINITY);
    if (!fus_below(low, high))
        return 0;
    /* Unsigned, because a span may not fit in int64. */
    const uint64_t stride = delta > 0 ? (uint64_t)delta : -(uint64_t)delta;
    if (fus_varies(low) || fus_varies(high))
        return fus_over_up(fus_minus(high, low), stride < INT64_MAX ? (int64_t)stride : INT64_MAX);
    const uint64_t steps = ((uint64_t)high - (uint64_t)low - 1) / stride + 1;
    return checked_length(graph, (double)steps);
}

enum { EXACT_IN_FLOAT = 1 << 24 };

static bool is_small_integer(double x)
{
    return x == floor(x) && fabs(x) < EXACT_IN_FLOAT;
}

/* The open size that x is an exact cast of, as in arange(n, dtype=float). Else NULL. */
static const int64_t *size_behind(fus_graph *graph, fus_ref x)
{
    const fus_node *cast = fus_at(graph, x);
    if (cast->op != FUS_OP_CAST || (cast->dtype != FUS_F32 && cast->dtype != FUS_F64))
        return NULL;
    const int64_t *size = fus_sizes_in(graph, cast->args[0]);
    return size && fus_surely_below(llabs(*size), EXACT_IN_FLOAT) ? size : NULL;
}

static int64_t range_length(fus_lowering *node, bool is_float)
{
    fus_graph *graph = node->graph;
    if (!is_float) {
        const int64_t start = known_size(node, "start"), limit = known_size(node, "limit");
        return count_steps(graph, start, limit, fus_known_int(node, "delta", 0));
    }
    const double start = fus_known_float(node, 0), delta = fus_known_float(node, 2);
    const int64_t *limit = size_behind(graph, fus_scalar_operand(node, 1));
    if (limit && is_small_integer(start) && is_small_integer(delta))
        return count_steps(graph, (int64_t)start, *limit, (int64_t)delta);
    return checked_length(graph, ceil((fus_known_float(node, 1) - start) / delta));
}

static fus_ref lower_range(fus_graph *graph, fus_lowering *node)
{
    bool is_float = fus_is(fus_type_of(graph, fus_operand(node, 0)), FUS_FLOAT);
    const int64_t length = range_length(node, is_float);
    if (!is_float && known_size(node, "start") == 0 && fus_known_int(node, "delta", 0) == 1)
        return fus_iota(graph, length);
    fus_dtype dtype = is_float ? FUS_F64 : FUS_I64;
    fus_ref start = fus_cast(graph, fus_scalar_operand(node, 0), dtype);
    fus_ref delta = fus_cast(graph, fus_scalar_operand(node, 2), dtype);
    fus_ref steps = fus_cast(graph, fus_iota(graph, length), dtype);
    return fus_add(graph, start, fus_mul(graph, steps, delta));
}

static const fus_slot_rule none[] = {{0}};
static const fus_slot_rule floats[] = {{"output", FUS_ONLY(F32)}, {0}};

/* clang-format off */
const fus_operator fus_source_operators[] = {
    {"Identity", 1, FUS_MOVABLE | FUS_COMPLEXES, FUS_SLOTS({"X", FUS_T | FUS_ANY_VALUE}),
     .lower = lower_identity},
    {"Cast", 6, FUS_MOVABLE, fus_slots_x, .required = "to", .attributes = "saturate round_mode",
     .infer_dtype = fus_dtype_from_to, .lower = lower_cast},
    {"CastLike", 15, FUS_MOVABLE, FUS_SLOTS({"input", FUS_MOVABLE}, {"target_type", FUS_T}),
     .attributes = "saturate round_mode", .lower = lower_cast},
    {"BitCast", 26, FUS_ALL_DTYPES, fus_slots_x, .required = "to",
     .infer_dtype = fus_dtype_from_to, .lower = lower_bit_cast},

    {"Constant", 1, FUS_MOVABLE | FUS_COMPLEXES, none, floats,
     .attributes = "value value_int value_ints value_float value_floats sparse_value",
     .may_be_empty = "value_ints value_floats",
     .infer_dtype = dtype_from_value, .lower = lower_constant},
    {"ConstantOfShape", 9, FUS_MOVABLE, FUS_SLOTS({"input", FUS_ONLY(I64)}), floats, .attributes = "value",
     .infer_dtype = dtype_from_value, .lower = lower_constant_of_shape},
    {"EyeLike", 9, FUS_ALL_DTYPES, fus_slots_x, .attributes = "dtype k",
     .infer_dtype = fus_dtype_from_dtype, .lower = lower_eye_like},
    /* Floats are computed in f64, which is as wide as stash_type can ask for. */
    {"Range", 11, FUS_FLOATS | FUS_SIGNED_INTS,
     FUS_SLOTS({"start", FUS_T}, {"limit", FUS_T}, {"delta", FUS_T}),
     .attributes = "stash_type", .lower = lower_range},
    {0},
};
/* clang-format on */
