/* Comparisons, logic, bits and selection. */
#include "ops/shared/composite.h"
#include "program/lowering.h"

#include <math.h>

/* a > b is b < a. */
static fus_ref lower_reversed(fus_graph *graph, fus_lowering *node)
{
    fus_ref first;
    fus_ref second;
    fus_operand_pair(node, &first, &second);
    return fus_binary(graph, node->call->row->primitive, second, first);
}

static fus_ref lower_is_nan(fus_graph *graph, fus_lowering *node)
{
    return fus_is_nan(graph, fus_operand(node, 0));
}

static fus_ref lower_is_inf(fus_graph *graph, fus_lowering *node)
{
    fus_ref x = fus_wide_operand(node, 0);
    bool positive = fus_flag(node, "detect_positive", true);
    bool negative = fus_flag(node, "detect_negative", true);
    if (positive && negative)
        return fus_with(graph, fus_magnitude(graph, x), FUS_OP_EQ, INFINITY);
    if (positive || negative)
        return fus_with(graph, x, FUS_OP_EQ, positive ? INFINITY : -INFINITY);
    fus_shape shape = fus_shape_of(graph, x);
    return fus_filled(graph, FUS_BOOL, &shape, 0);
}

static fus_ref lower_bit_shift(fus_graph *graph, fus_lowering *node)
{
    fus_op shift = fus_choice(node, "direction", "LEFT RIGHT") == 0 ? FUS_OP_SHL : FUS_OP_SHR;
    fus_ref x = fus_operand(node, 0);
    return fus_binary(graph, shift, x, fus_operand(node, 1));
}

static fus_ref lower_where(fus_graph *graph, fus_lowering *node)
{
    fus_ref condition = fus_operand(node, 0);
    fus_ref x = fus_operand(node, 1);
    return fus_select(graph, condition, x, fus_operand(node, 2));
}

static const fus_slot_rule truth[] = {{"C", FUS_ONLY(BOOL)}, {0}};

#define BINARY(op) .lower = fus_lower_binary, .primitive = FUS_OP_##op
#define REVERSED(op) .lower = lower_reversed, .primitive = FUS_OP_##op

/* clang-format off */
const fus_operator fus_logic_operators[] = {
    FUS_BROADCASTING_ROWS("Equal",   1, FUS_ALL_DTYPES, .outputs = truth, BINARY(EQ)),
    FUS_BROADCASTING_ROWS("Less",    1, FUS_NUMBERS,    .outputs = truth, BINARY(LT)),
    FUS_BROADCASTING_ROWS("Greater", 1, FUS_NUMBERS,    .outputs = truth, REVERSED(LT)),
    {"LessOrEqual",    12, FUS_NUMBERS, fus_slots_ab, truth, BINARY(LE)},
    {"GreaterOrEqual", 12, FUS_NUMBERS, fus_slots_ab, truth, REVERSED(LE)},
    {"IsNaN",          9,  FUS_ALL_FLOATS | FUS_FNUZ_FLOATS, fus_slots_x,  truth, .lower = lower_is_nan},
    {"IsInf",          10, FUS_ALL_FLOATS | FUS_FNUZ_FLOATS, fus_slots_x,  truth, .lower = lower_is_inf,
     .attributes = "detect_negative detect_positive"},

    FUS_BROADCASTING_ROWS("And", 1, FUS_ONLY(BOOL), BINARY(AND)),
    FUS_BROADCASTING_ROWS("Or",  1, FUS_ONLY(BOOL), BINARY(OR)),
    FUS_BROADCASTING_ROWS("Xor", 1, FUS_ONLY(BOOL), BINARY(XOR)),
    {"Not", 1, FUS_ONLY(BOOL), fus_slots_x, .lower = fus_lower_unary, .primitive = FUS_OP_NOT},

    {"BitwiseAnd", 18, FUS_INTS, fus_slots_ab, BINARY(AND)},
    {"BitwiseOr",  18, FUS_INTS, fus_slots_ab, BINARY(OR)},
    {"BitwiseXor", 18, FUS_INTS, fus_slots_ab, BINARY(XOR)},
    {"BitwiseNot", 18, FUS_INTS, fus_slots_x, .lower = fus_lower_unary, .primitive = FUS_OP_NOT},
    {"BitShift",   11, FUS_INTS, fus_slots_ab, .required = "direction",
     .lower = lower_bit_shift},

    {"Where", 9, FUS_MOVABLE,
     FUS_SLOTS({"condition", FUS_ONLY(BOOL)}, {"X", FUS_T}, {"Y", FUS_T}), .lower = lower_where},
    {0},
};
/* clang-format on */
