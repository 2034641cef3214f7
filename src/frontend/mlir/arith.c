/* The arith and math dialects, on scalars and on tensors. */
#include "frontend/mlir/convert.h"

#include <string.h>

static void expect_kind(mlir_converter *converter, const char *what, const mlir_type *type,
                        bool is_float)
{
    if (fus_is(type->dtype, FUS_FLOAT) != is_float)
        mlir_reject(converter, FUS_INVALID, "%s: found %s, expected %s", what,
                    mlir_type_text(converter->arena, type), is_float ? "floats" : "integers");
}

static void expect_operands(mlir_converter *converter, bool are_floats)
{
    const mlir_type *first = mlir_operand_type(converter, 0);
    expect_kind(converter, "its operands", first, are_floats);
    for (uint32_t i = 1; i < mlir_operand_count(converter); i++) {
        const mlir_value *other = converter->frame.op->operands.items[i];
        mlir_expect_type(converter, other->name, &other->type, first);
    }
}

static void convert_floats(mlir_converter *converter)
{
    expect_operands(converter, true);
    mlir_convert_pointwise(converter);
}

static void convert_integers(mlir_converter *converter)
{
    expect_operands(converter, false);
    mlir_convert_pointwise(converter);
}

#define INTEGER_PREDICATES "eq ne slt sle sgt sge ult ule ugt uge"
#define FLOAT_PREDICATES "false oeq ogt oge olt ole one ord ueq ugt uge ult ule une uno true"

unsigned mlir_predicate_of(const mlir_op *op)
{
    enum { E = MLIR_IF_EQUAL, G = MLIR_IF_GREATER, L = MLIR_IF_LESS, N = MLIR_IF_UNORDERED };
    enum { S = MLIR_SIGNED, U = MLIR_UNSIGNED };
    static const unsigned predicates[2][16] = {
        {E, L | G, S | L, S | L | E, S | G, S | G | E, U | L, U | L | E, U | G, U | G | E},
        {0, E, G, G | E, L, L | E, L | G, L | G | E, N | E, N | G, N | G | E, N | L, N | L | E,
         N | L | G, N, N | L | G | E}};
    bool on_floats = strcmp(op->name, "arith.cmpf") == 0;
    int position = mlir_position_among(mlir_find_entry(&op->attributes, "predicate"),
                                       on_floats ? FLOAT_PREDICATES : INTEGER_PREDICATES);
    return position < 0 ? 0 : predicates[on_floats][position];
}

static void convert_cmpi(mlir_converter *converter)
{
    static const char *const functions[] = {"veq", "vne",  "vlt",  "vle",  "vgt",
                                            "vge", "vult", "vule", "vugt", "vuge"};
    int predicate = mlir_choice(converter, "predicate", INTEGER_PREDICATES, MLIR_REQUIRED);
    expect_operands(converter, false);
    mlir_set_result(converter, 0, mlir_emit_pointwise(converter, functions[predicate], 2));
}

static void convert_cmpf(mlir_converter *converter)
{
    static const char *const names[] = {"false", "oeq", "ogt", "oge", "olt", "ole", "one", "ord",
                                        "ueq",   "ugt", "uge", "ult", "ule", "une", "uno", "true"};
    int predicate = mlir_choice(converter, "predicate", FLOAT_PREDICATES, MLIR_REQUIRED);
    expect_operands(converter, true);
    fus_value_id truth = mlir_emit_pointwise(converter, "cmpf", 2);
    mlir_with_text(converter, "predicate", names[predicate]);
    mlir_set_result(converter, 0, truth);
}

static void convert_select(mlir_converter *converter)
{
    const bool has_memref = mlir_has_memref(&converter->frame.op->results);
    (has_memref ? mlir_select_memref : mlir_convert_pointwise)(converter);
}

static void convert_constant(mlir_converter *converter)
{
    const mlir_attribute *value = mlir_find_entry(&converter->frame.op->attributes, "value");
    if (!value || !value->literal) {
        mlir_reject(converter, FUS_INVALID, "expected a number or dense<...> as its value");
        return;
    }
    if (!value->literal->data) { /* Through an alias, which no function lists among its lacks. */
        mlir_reject(converter, FUS_UNSUPPORTED,
                    "Fusile does not support a dense_resource whose bytes the file leaves out");
        return;
    }
    const fus_shape *shape = &value->type->shape;
    fus_value_id constant = mlir_constant(converter, value->literal);
    if (value->literal->shape.rank < shape->rank)
        constant =
            MLIR_EMIT(converter, "mlir.splat", constant,
                      mlir_size_list(converter, shape->dims, shape->rank, FUS_UNKNOWN, NULL));
    mlir_set_result(converter, 0, constant);
}

/* The variant spells the source and the target, each as f, s(igned) or u(nsigned). */
static void convert_cast(mlir_converter *converter)
{
    const char *sides = converter->frame.op->definition->variant;
    const mlir_type *target = mlir_result_type(converter, 0);
    expect_kind(converter, "its operand", mlir_operand_type(converter, 0), sides[0] == 'f');
    expect_kind(converter, "its result", target, sides[1] == 'f');
    fus_type_fn cast =
        sides[0] == 'u' || sides[1] == 'u' ? FUS_TYPE_FN_CAST_UNSIGNED : FUS_TYPE_FN_CAST_SIGNED;
    mlir_set_result(converter, 0,
                    mlir_convert_to(converter, mlir_operand(converter, 0), target->dtype, cast));
}

static void convert_truncf(mlir_converter *converter)
{
    static const fus_round_mode modes[] = {FUS_ROUND_MODE_RINT, FUS_ROUND_MODE_FLOOR,
                                           FUS_ROUND_MODE_CEIL, FUS_ROUND_MODE_TRUNC,
                                           FUS_ROUND_MODE_ROUND};
    int mode = mlir_choice(converter, "roundingmode",
                           "to_nearest_even downward upward toward_zero to_nearest_away", 0);
    const mlir_type *source = mlir_operand_type(converter, 0);
    const mlir_type *target = mlir_result_type(converter, 0);
    expect_kind(converter, "its operand", source, true);
    expect_kind(converter, "its result", target, true);
    if (fus_dtype_size(target->dtype) >= fus_dtype_size(source->dtype))
        mlir_reject(converter, FUS_INVALID, "its result is no narrower than its operand");
    fus_value_id rounded = mlir_emit_pointwise(converter, "cast", 1);
    mlir_with_int(converter, "to", target->dtype);
    mlir_with_int(converter, "round_mode", modes[mode]);
    mlir_set_result(converter, 0, rounded);
}

static void convert_bitcast(mlir_converter *converter)
{
    mlir_set_result(converter, 0,
                    mlir_convert_to(converter, mlir_operand(converter, 0),
                                    mlir_result_type(converter, 0)->dtype, FUS_TYPE_FN_BITCAST));
}

/* clang-format off */
#define TYPED " @flags : @first_type"
#define UNARY "%" TYPED " =first"
#define BINARY "% , %" TYPED " =first"
#define CAST "%" TYPED " to @results"
#define COMPARISON "@predicate , % , %" TYPED " =truth"
#define LIBM(name) {"math." #name, UNARY, convert_floats, #name}
#define TEST(name) {"math." #name, "%" TYPED " =truth", convert_floats, #name}

const mlir_definition mlir_arith_ops[] = {
    {"arith.constant",   "@constant", convert_constant, .role = MLIR_COPIED},
    {"arith.addf",       BINARY, convert_floats, "add"},
    {"arith.subf",       BINARY, convert_floats, "sub"},
    {"arith.mulf",       BINARY, convert_floats, "mul"},
    {"arith.divf",       BINARY, convert_floats, "div"},
    {"arith.remf",       BINARY, convert_floats, "mod"},
    {"arith.negf",       UNARY,  convert_floats, "neg"},
    {"arith.maximumf",   BINARY, convert_floats, "maxf"},
    {"arith.minimumf",   BINARY, convert_floats, "minf"},
    {"arith.maxnumf",    BINARY, convert_floats, "maxnumf"},
    {"arith.minnumf",    BINARY, convert_floats, "minnumf"},

    {"arith.addi",       BINARY, convert_integers, "add"},
    {"arith.subi",       BINARY, convert_integers, "sub"},
    {"arith.muli",       BINARY, convert_integers, "mul"},
    {"arith.divsi",      BINARY, convert_integers, "div"},
    {"arith.divui",      BINARY, convert_integers, "divui"},
    {"arith.ceildivsi",  BINARY, convert_integers, "ceildivsi"},
    {"arith.ceildivui",  BINARY, convert_integers, "ceildivui"},
    {"arith.floordivsi", BINARY, convert_integers, "floordivsi"},
    {"arith.remsi",      BINARY, convert_integers, "mod"},
    {"arith.remui",      BINARY, convert_integers, "modui"},
    {"arith.maxsi",      BINARY, convert_integers, "max"},
    {"arith.minsi",      BINARY, convert_integers, "min"},
    {"arith.maxui",      BINARY, convert_integers, "maxui"},
    {"arith.minui",      BINARY, convert_integers, "minui"},
    {"arith.andi",       BINARY, convert_integers, "vand"},
    {"arith.ori",        BINARY, convert_integers, "vor"},
    {"arith.xori",       BINARY, convert_integers, "vxor"},
    {"arith.shli",       BINARY, convert_integers, "shli"},
    {"arith.shrsi",      BINARY, convert_integers, "shrsi"},
    {"arith.shrui",      BINARY, convert_integers, "shrui"},
    {"arith.mulsi_extended", BINARY " =first",     convert_integers, "mulext"},
    {"arith.mului_extended", BINARY " =first",     convert_integers, "mulextui"},
    {"arith.addui_extended", "% , % : @results",   convert_integers, "addui_extended"},

    {"arith.cmpi",   COMPARISON, convert_cmpi},
    {"arith.cmpf",   COMPARISON, convert_cmpf},
    {"arith.select", "% , % , % : @select_types", convert_select, "select",
     .memory = MLIR_BY_REFERENCE},

    {"arith.extf",         CAST, convert_cast, "ff"},
    {"arith.extsi",        CAST, convert_cast, "ss"},
    {"arith.extui",        CAST, convert_cast, "uu"},
    {"arith.trunci",       CAST, convert_cast, "ss"},
    {"arith.sitofp",       CAST, convert_cast, "sf"},
    {"arith.uitofp",       CAST, convert_cast, "uf"},
    {"arith.fptosi",       CAST, convert_cast, "fs"},
    {"arith.fptoui",       CAST, convert_cast, "fu"},
    {"arith.index_cast",   CAST, convert_cast, "ss"},
    {"arith.index_castui", CAST, convert_cast, "uu"},
    {"arith.bitcast",      CAST, convert_bitcast},
    {"tensor.bitcast",     CAST, convert_bitcast},
    {"arith.truncf",       "% @rounding" TYPED " to @results", convert_truncf},

    LIBM(acos), LIBM(acosh), LIBM(asin), LIBM(asinh), LIBM(atan), LIBM(atanh), LIBM(cbrt),
    LIBM(ceil), LIBM(cos), LIBM(cosh), LIBM(erf), LIBM(erfc), LIBM(exp), LIBM(exp2), LIBM(expm1),
    LIBM(floor), LIBM(log), LIBM(log10), LIBM(log1p), LIBM(log2), LIBM(round), LIBM(rsqrt),
    LIBM(sin), LIBM(sinh), LIBM(sqrt), LIBM(tan), LIBM(tanh), LIBM(trunc),
    TEST(isfinite), TEST(isinf), TEST(isnan), TEST(isnormal),
    {"math.absf",      UNARY,  convert_floats, "abs"},
    {"math.roundeven", UNARY,  convert_floats, "nearbyint"},
    {"math.atan2",     BINARY, convert_floats, "atan2"},
    {"math.copysign",  BINARY, convert_floats, "copysign"},
    {"math.powf",      BINARY, convert_floats, "powf"},
    {"math.fma",       "% , " BINARY, convert_floats, "fma"},
    {"math.fpowi",     "% , % @flags : @types =first", mlir_convert_pointwise, "fpowi"},
    {"math.absi",      UNARY,  convert_integers, "absi"},
    {"math.ctlz",      UNARY,  convert_integers, "ctlz"},
    {"math.cttz",      UNARY,  convert_integers, "cttz"},
    {"math.ctpop",     UNARY,  convert_integers, "ctpop"},
    {"math.ipowi",     BINARY, convert_integers, "powi"},
    {0},
};
/* clang-format on */
