/* HFusion's operators that an enum steers: conversions, and those that stand for another row. */
#include "ops/mlir/signless.h"
#include "ops/shared/composite.h"

#include <math.h>

/* Conversions */

static fus_type_fn type_fn(fus_lowering *node)
{
    return fus_enum_attribute(node, "cast", FUS_ENUM_TYPE_FN, FUS_TYPE_FN_CAST_SIGNED);
}

static fus_ref lower_convert(fus_graph *graph, fus_lowering *node)
{
    fus_type_fn how = type_fn(node);
    return fus_convert(graph, fus_operand(node, 0), fus_result_type(node), how);
}

static fus_ref lower_bitcast(fus_graph *graph, fus_lowering *node)
{
    return fus_convert(graph, fus_operand(node, 0), fus_result_type(node), FUS_TYPE_FN_BITCAST);
}

static fus_ref cast_to_float(fus_lowering *node, fus_ref x, fus_round_mode mode)
{
    fus_graph *graph = node->graph;
    fus_dtype from = fus_type_of(graph, x), to = fus_result_type(node);
    if (mode == FUS_ROUND_MODE_TRUNCWITHOVERFLOW)
        return fus_reject(graph, FUS_INVALID,
                          "round mode truncwithoverflow: found a cast to %s, expected an integer",
                          fus_dtype_name(to));
    if (from == to)
        return fus_round_to_integral(graph, fus_widen(graph, x), mode);
    bool saturates = fus_flag(node, "enable_saturate", false);
    fus_ref rounded = fus_round_cast(graph, x, to, mode, saturates);
    if (!saturates || !fus_is(from, FUS_FLOAT) || !fus_format_of(to)->has_infinity)
        return rounded;
    /* An infinity is exact, so it has not overflowed. */
    fus_ref size = fus_magnitude(graph, fus_widen(graph, x));
    fus_ref is_infinite = fus_with(graph, size, FUS_OP_EQ, INFINITY);
    return fus_select(graph, is_infinite, fus_cast(graph, x, to), rounded);
}

static fus_ref lower_cast(fus_graph *graph, fus_lowering *node)
{
    fus_round_mode mode =
        fus_enum_attribute(node, "round_mode", FUS_ENUM_ROUND_MODE, FUS_ROUND_MODE_RINT);
    fus_unsigned_mode signs =
        fus_enum_attribute(node, "unsigned_mode", FUS_ENUM_UNSIGNED_MODE, FUS_UNSIGNED_MODE_SI2SI);
    fus_type_fn how = type_fn(node);
    fus_ref x = fus_operand(node, 0);
    fus_dtype from = fus_type_of(graph, x), to = fus_result_type(node);
    if (how == FUS_TYPE_FN_BITCAST)
        return lower_bitcast(graph, node);
    if (from == FUS_BOOL || to == FUS_BOOL)
        return x;

    if (signs == FUS_UNSIGNED_MODE_SI2SI && how == FUS_TYPE_FN_CAST_UNSIGNED)
        signs = FUS_UNSIGNED_MODE_UI2UI;
    if (signs == FUS_UNSIGNED_MODE_UI2SI || signs == FUS_UNSIGNED_MODE_UI2UI)
        x = fus_as_unsigned(graph, x);
    if (fus_is(to, FUS_FLOAT))
        return cast_to_float(node, x, mode);
    if (signs == FUS_UNSIGNED_MODE_SI2UI || signs == FUS_UNSIGNED_MODE_UI2UI)
        to = fus_dtype_of(FUS_UNSIGNED, fus_dtype_size(to));
    bool wraps =
        fus_flag(node, "enable_overflow", true) || mode == FUS_ROUND_MODE_TRUNCWITHOVERFLOW;
    return fus_round_cast(graph, x, to, mode, fus_flag(node, "enable_saturate", false) || !wraps);
}

/* Functions that are chosen by an enum */

static fus_ref lower_select(fus_graph *graph, fus_lowering *node)
{
    fus_ref condition = fus_operand(node, 0), chosen = fus_operand(node, 1);
    return fus_select(graph, condition, chosen, fus_operand(node, 2));
}

/* Lowers the node by another row, which has the same number of slots, but may take fewer dtypes. */
static fus_ref lower_as(fus_graph *graph, fus_lowering *node, const char *name)
{
    fus_call call = *node->call;
    call.row = fus_find_operator(FUS_HFUSION_DOMAIN, name, call.opset);
    fus_dtype shared = fus_type_of(graph, fus_operand(node, 1 % call.inputs.count));
    for (uint32_t slot = 0; call.row->inputs[slot].name; slot++) {
        fus_dtypes allowed = call.row->inputs[slot].form;
        if (allowed & FUS_T)
            allowed = call.row->dtypes >> shared & 1 ? UINT64_C(1) << shared : call.row->dtypes;
        fus_dtype found = fus_type_of(graph, fus_operand(node, slot));
        if (!(allowed >> found & 1))
            return fus_reject(graph, FUS_INVALID, "input %s of %s: found %s, expected %s",
                              node->call->row->inputs[slot].name, name, fus_dtype_name(found),
                              fus_dtypes_text(graph->arena, allowed));
    }
    fus_lowering other = *node;
    other.call = &call;
    return call.row->lower(graph, &other);
}

/* The row's one attribute names the function. */
static fus_ref lower_member(fus_graph *graph, fus_lowering *node)
{
    static const struct {
        fus_enum type;
        int fallback;
    } kinds[] = {{FUS_ENUM_UNARY_FN, FUS_UNARY_FN_SQRT},
                 {FUS_ENUM_BINARY_FN, FUS_BINARY_FN_VAND},
                 {FUS_ENUM_TERNARY_FN, FUS_TERNARY_FN_FMA},
                 {FUS_ENUM_COMPARE_FN, FUS_COMPARE_FN_VEQ}};
    const fus_operator *row = node->call->row;
    int k = fus_word_position("elemwise_unary elemwise_binary elemwise_ternary compare", row->name);
    int member = fus_enum_attribute(node, row->attributes, kinds[k].type, kinds[k].fallback);
    return lower_as(graph, node, fus_enum_mnemonic(kinds[k].type, member));
}

/* What memory would hold after the update. */
static fus_ref lower_atomic(fus_graph *graph, fus_lowering *node)
{
    static const char *const combiners[] = {
        [FUS_ATOMIC_KIND_ADD] = "add",    [FUS_ATOMIC_KIND_MAX] = "max",
        [FUS_ATOMIC_KIND_MIN] = "min",    [FUS_ATOMIC_KIND_AND] = "vand",
        [FUS_ATOMIC_KIND_OR] = "vor",     [FUS_ATOMIC_KIND_XOR] = "vxor",
        [FUS_ATOMIC_KIND_UMAX] = "maxui", [FUS_ATOMIC_KIND_UMIN] = "minui"};
    fus_atomic_kind kind =
        fus_enum_attribute(node, "atomic_kind", FUS_ENUM_ATOMIC_KIND, FUS_ATOMIC_KIND_NONE);
    if ((kind == FUS_ATOMIC_KIND_CAS) != fus_has_operand(node, 2))
        return fus_reject(graph, FUS_INVALID, "atomic kind %s %s an expected value",
                          fus_enum_mnemonic(FUS_ENUM_ATOMIC_KIND, kind),
                          kind == FUS_ATOMIC_KIND_CAS ? "needs" : "does not take");
    if (combiners[kind])
        return lower_as(graph, node, combiners[kind]);
    fus_ref old = fus_operand(node, 0), value = fus_operand(node, 1);
    fus_ref is_stored = kind == FUS_ATOMIC_KIND_CAS ? fus_equal(graph, old, fus_operand(node, 2))
                                                    : fus_int(graph, FUS_BOOL, 1);
    return fus_select(graph, is_stored, value, old);
}

#define ROW(name, ...)                                                     \
    {                                                                      \
        name, 1, FUS_ALL_DTYPES, __VA_ARGS__, .domain = FUS_HFUSION_DOMAIN \
    }
#define CONVERSION(name, ...) \
    ROW(name, fus_slots_x, .required = "to", .infer_dtype = fus_dtype_from_to, __VA_ARGS__)

/* clang-format off */
const fus_operator fus_hfusion_enum_operators[] = {
    CONVERSION("convert", .attributes = "cast", .lower = lower_convert),
    CONVERSION("cast",    .attributes = "round_mode cast unsigned_mode enable_overflow enable_saturate",
               .lower = lower_cast),
    CONVERSION("bitcast", .lower = lower_bitcast),
    ROW("select", FUS_SLOTS({"condition", FUS_ONLY(BOOL)}, {"A", FUS_T}, {"B", FUS_T}),
        .lower = lower_select),

    ROW("elemwise_unary",   fus_slots_x,  .attributes = "fun", .lower = lower_member),
    ROW("elemwise_binary",  fus_slots_ab, .attributes = "fun", .lower = lower_member),
    ROW("elemwise_ternary", FUS_SLOTS({"A", FUS_ALL_DTYPES}, {"B", FUS_T}, {"C", FUS_T}),
        .attributes = "fun", .lower = lower_member),
    ROW("compare", fus_slots_ab, FUS_SLOTS({"Y", FUS_ONLY(BOOL)}), .attributes = "compare_fn",
        .lower = lower_member),
    ROW("atomic", FUS_SLOTS({"old", FUS_T}, {"value", FUS_T}, {"expected", FUS_T | FUS_OPTIONAL}),
        .attributes = "atomic_kind", .lower = lower_atomic),
    {0},
};
/* clang-format on */
