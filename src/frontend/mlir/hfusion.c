/* The hfusion dialect. */
#include "base/enums.h"
#include "frontend/mlir/convert.h"

/* Elementwise operators */

/* The variant is the key of the enum whose member the operator applies. */
static void convert_function(mlir_converter *converter)
{
    static const struct {
        int fallback;
        uint32_t count, first_converted;
    } kinds[] = {[FUS_ENUM_UNARY_FN] = {FUS_UNARY_FN_SQRT, 1, 0},
                 [FUS_ENUM_BINARY_FN] = {FUS_BINARY_FN_VAND, 2, 0},
                 [FUS_ENUM_TERNARY_FN] = {FUS_TERNARY_FN_FMA, 3, 0},
                 [FUS_ENUM_COMPARE_FN] = {FUS_COMPARE_FN_VEQ, 2, 2}};
    const char *key = converter->frame.op->definition->variant;
    fus_enum type = (fus_enum)fus_enum_keyed(key);
    int function = mlir_enumerator(converter, "fun", key, kinds[type].fallback);
    if (type == FUS_ENUM_TERNARY_FN && function == FUS_TERNARY_FN_SELECT)
        mlir_convert_select(converter);
    else
        mlir_convert_dps(converter, fus_enum_mnemonic(type, function), kinds[type].count,
                         kinds[type].first_converted);
}

static void set_matched(mlir_converter *converter, uint32_t result, fus_value_id x, uint32_t outs)
{
    mlir_set_result(converter, result, mlir_match(converter, x, mlir_operand(converter, outs)));
}

/* Hands an integer attribute on to the latest node, if the operator has it. */
static void pass_on(mlir_converter *converter, const char *name)
{
    if (mlir_has_attribute(converter, name))
        mlir_with_int(converter, name, mlir_integer(converter, name, 0));
}

static void convert_cast(mlir_converter *converter)
{
    fus_value_id x = MLIR_EMIT(converter, "hfusion.cast", mlir_dps_input(converter, 0, 1));
    mlir_with_int(converter, "to", mlir_operand_type(converter, 1)->dtype);
    mlir_with_int(converter, "round_mode",
                  mlir_enumerator(converter, "round_mode", "round_mode", FUS_ROUND_MODE_RINT));
    mlir_with_int(converter, "cast",
                  mlir_enumerator(converter, "cast", "type_fn", FUS_TYPE_FN_CAST_SIGNED));
    mlir_with_int(converter, "unsigned_mode",
                  mlir_enumerator(converter, "hfusion.unsigned_mode", "unsigned_mode",
                                  FUS_UNSIGNED_MODE_SI2SI));
    pass_on(converter, "enable_overflow");
    pass_on(converter, "enable_saturate");
    set_matched(converter, 0, x, 1);
}

static fus_value_id as_outs(mlir_converter *converter, fus_type_fn cast)
{
    return mlir_convert_to(converter, mlir_dps_input(converter, 0, 1),
                           mlir_operand_type(converter, 1)->dtype, cast);
}

static void convert_bitcast(mlir_converter *converter)
{
    set_matched(converter, 0, as_outs(converter, FUS_TYPE_FN_BITCAST), 1);
}

static fus_value_id stored(mlir_converter *converter)
{
    int kind = mlir_enumerator(converter, "atomic_kind", "atomic_kind", FUS_ATOMIC_KIND_NONE);
    fus_value_id contents = MLIR_EMIT(converter, "hfusion.atomic", mlir_operand(converter, 1),
                                      as_outs(converter, FUS_TYPE_FN_CAST_SIGNED));
    mlir_with_int(converter, "atomic_kind", kind);
    return contents;
}

static void convert_store(mlir_converter *converter)
{
    set_matched(converter, 0, stored(converter), 1);
}

/* The next three give the old contents, and tensors do not change: only the checks remain. */

static void convert_atomic_rmw(mlir_converter *converter)
{
    stored(converter);
    mlir_set_result(converter, 0, mlir_operand(converter, 1));
}

static void convert_atomic_cas(mlir_converter *converter)
{
    mlir_dps_input(converter, 0, 2);
    mlir_dps_input(converter, 1, 2);
    mlir_set_result(converter, 0, mlir_operand(converter, 2));
}

static void convert_atomic_xchg(mlir_converter *converter)
{
    mlir_dps_input(converter, 0, 1);
    if (mlir_operand_count(converter) > 2)
        mlir_dps_input(converter, 2, 1);
    mlir_set_result(converter, 0, mlir_operand(converter, 1));
}

/* Sets a result that a row gives in a dtype of its own. */
static void set_converted(mlir_converter *converter, uint32_t result, fus_value_id x)
{
    mlir_set_result(converter, result,
                    mlir_convert_to(converter, x, mlir_result_type(converter, result)->dtype,
                                    FUS_TYPE_FN_CAST_UNSIGNED));
}

static void convert_signbit(mlir_converter *converter)
{
    set_converted(converter, 0, mlir_emit_pointwise(converter, "signbit", 1));
}

/* Order */

static fus_value_id optional_operand(mlir_converter *converter, uint32_t index, bool is_there)
{
    return is_there ? mlir_operand(converter, index) : MLIR_NO_VALUE;
}

static int any_rank(mlir_converter *converter)
{
    return mlir_operand_rank(converter, 0, 1, FUS_MAX_RANK);
}

static void convert_reduce_with_index(mlir_converter *converter)
{
    int kind = mlir_enumerator(converter, "reduce_kind", "reduce_with_index_kind", MLIR_REQUIRED);
    bool has_indices = mlir_operand_count(converter) > 3;
    mlir_known start = mlir_known_operand(converter, 1 + has_indices);
    fus_value_id value = MLIR_EMIT(
        converter, "hfusion.reduce_with_index", mlir_operand(converter, 0), start.id,
        mlir_operand(converter, 2 + has_indices), optional_operand(converter, 1, has_indices));
    fus_value_id index = mlir_another_output(converter);
    mlir_with_int(converter, "axis", mlir_axis(converter, "dimensions", any_rank(converter)));
    mlir_with_int(converter, "reduce_kind", kind);
    pass_on(converter, "unsigned_src");
    mlir_with_int(converter, "has_start", !start.is_empty);
    pass_on(converter, "tie_break_left");
    mlir_set_result(converter, 0, value);
    set_converted(converter, 1, index);
}

static void convert_scan(mlir_converter *converter)
{
    const char *combiner = converter->frame.op->definition->variant;
    fus_dtype dtype = mlir_result_type(converter, 0)->dtype;
    if (fus_is(dtype, FUS_FLOAT) && !mlir_integer(converter, "propagate_nan", true))
        combiner = fus_format(converter->arena, "%snum", combiner);
    fus_value_id x =
        mlir_convert_to(converter, mlir_operand(converter, 0), dtype, FUS_TYPE_FN_CAST_SIGNED);
    x = MLIR_EMIT(converter, "mlir.scan", x);
    mlir_with_int(converter, "axis", mlir_axis(converter, "cum_dims", any_rank(converter)));
    mlir_with_text(converter, "combiner", combiner);
    pass_on(converter, "reverse");
    mlir_set_result(converter, 0, x);
}

static void convert_sort(mlir_converter *converter)
{
    int rank = any_rank(converter);
    if (mlir_axis(converter, "sort_axis", rank) != rank - 1)
        mlir_reject(converter, FUS_INVALID, "sort_axis: expected the last axis, %d", rank - 1);
    fus_value_id sorted = MLIR_EMIT(converter, "mlir.sort", mlir_operand(converter, 0));
    fus_value_id positions = mlir_another_output(converter);
    pass_on(converter, "descending");
    mlir_set_result(converter, 0, sorted);
    if (converter->frame.op->results.count > 1)
        set_converted(converter, 1, positions);
}

static void convert_flip(mlir_converter *converter)
{
    fus_value_id flipped = MLIR_EMIT(converter, "mlir.flip", mlir_operand(converter, 0));
    mlir_with_int(converter, "axis", mlir_axis(converter, "flip_axis", any_rank(converter)));
    mlir_set_result(converter, 0, flipped);
}

static void convert_interleave(mlir_converter *converter)
{
    any_rank(converter);
    mlir_set_result(converter, 0, mlir_emit_on_operands(converter, "mlir.interleave", 2));
}

static void convert_deinterleave(mlir_converter *converter)
{
    enum { ALL = 2 };
    any_rank(converter);
    const char *name = mlir_has_attribute(converter, "channel") ? "channel" : "channelIndex";
    int channel = mlir_choice(converter, name, "0 1 all", MLIR_REQUIRED);
    uint32_t count = channel == ALL && converter->frame.op->results.count > 1 ? 2 : 1;
    for (uint32_t i = 0; i < count; i++) {
        fus_value_id half = MLIR_EMIT(converter, "mlir.deinterleave", mlir_operand(converter, 0));
        mlir_with_int(converter, "channel", channel == ALL ? (int)i : channel);
        mlir_set_result(converter, i, half);
    }
}

/* Positions */

static void convert_arange(mlir_converter *converter)
{
    uint32_t rank = (uint32_t)mlir_result_type(converter, 0)->shape.rank;
    bool has_offset = mlir_operand_count(converter) > rank + 1;
    uint32_t outs = has_offset + rank;
    mlir_operand_rank(converter, outs, (int)rank, (int)rank);
    fus_value_id inputs[2 + FUS_MAX_RANK] = {mlir_operand(converter, outs),
                                             has_offset ? mlir_operand(converter, 0)
                                                        : mlir_index(converter, 0)};
    for (uint32_t axis = 0; axis < rank; axis++)
        inputs[2 + axis] = mlir_operand(converter, has_offset + axis);
    fus_value_id sums = mlir_emit(converter, "mlir.arange", inputs, 2 + rank);
    mlir_set_result(converter, 0,
                    mlir_convert_to(converter, sums, mlir_operand_type(converter, outs)->dtype,
                                    FUS_TYPE_FN_CAST_SIGNED));
}

static void convert_gather(mlir_converter *converter)
{
    fus_value_id gathered = mlir_emit_on_operands(converter, "mlir.gather", 3);
    mlir_with_int(converter, "axis", mlir_axis(converter, "axis", any_rank(converter)));
    mlir_set_result(converter, 0, gathered);
}

static void convert_histogram(mlir_converter *converter)
{
    fus_value_id counts =
        MLIR_EMIT(converter, "mlir.histogram", mlir_operand(converter, 0),
                  optional_operand(converter, 1, mlir_operand_count(converter) > 1));
    mlir_with_int(converter, "bins", mlir_integer(converter, "num_bins", MLIR_REQUIRED));
    set_converted(converter, 0, counts);
}

static void convert_gather_mask(mlir_converter *converter)
{
    fus_value_id packed = mlir_emit_on_operands(converter, "mlir.gather_mask", 3);
    fus_value_id count = mlir_another_output(converter);
    mlir_set_result(converter, 0, packed);
    set_converted(converter, 1, mlir_match(converter, count, mlir_operand(converter, 3)));
}

static void convert_scatter_store(mlir_converter *converter)
{
    bool has_mask = mlir_operand_count(converter) > 4;
    mlir_set_result(converter, 0,
                    MLIR_EMIT(converter, "mlir.scatter_store",
                              mlir_operand(converter, 3 + has_mask), mlir_operand(converter, 0),
                              mlir_operand(converter, 1),
                              optional_operand(converter, 3, has_mask)));
}

/* Products */

/* The variant is the number of spatial axes. */
static void convert_convolution(mlir_converter *converter)
{
    static const char *const names[] = {"stride", "padding", "dilation", "groups"};
    int spatial = *converter->frame.op->definition->variant - '0';
    uint32_t outs = mlir_operand_count(converter) > 3 ? 3 : 2;
    mlir_operand_rank(converter, 0, spatial + 1, spatial + 2);
    mlir_operand_rank(converter, 1, spatial + 2, spatial + 2);
    fus_value_id inputs[3];
    for (uint32_t i = 0; i < outs; i++)
        inputs[i] =
            mlir_convert_to(converter, mlir_operand(converter, i),
                            mlir_operand_type(converter, outs)->dtype, FUS_TYPE_FN_CAST_SIGNED);
    fus_value_id result = mlir_emit(converter, "mlir.convolution", inputs, outs);
    for (int i = 0; i < FUS_COUNT(names); i++) {
        if (!mlir_has_attribute(converter, names[i]))
            continue;
        mlir_ints list = mlir_integers(converter, names[i]);
        if (list.count != 1 && list.count != spatial)
            mlir_reject(converter, FUS_INVALID, "%s: found %d values, expected 1 or %d", names[i],
                        list.count, spatial);
        mlir_with_ints(converter, names[i], list.items, list.count);
    }
    set_matched(converter, 0, result, outs);
}

static void convert_matmul_mx(mlir_converter *converter)
{
    enum { OPERANDS = 5 };
    for (uint32_t i = 0; i < OPERANDS; i++)
        mlir_operand_rank(converter, i, 2, 2);
    fus_value_id product = mlir_emit_on_operands(converter, "mlir.matmul_mx", OPERANDS);
    pass_on(converter, "lhsFormat");
    pass_on(converter, "rhsFormat");
    mlir_set_result(converter, 0, product);
}

/* clang-format off */
#define PLAIN "%* : @types -> @results"
#define FUNCTION(name) {"hfusion." #name, PLAIN, mlir_convert_pointwise, #name}
#define WIDE_PRODUCT(name) \
    {"hfusion." #name, "% , % : @first_type =first =first", mlir_convert_pointwise, #name}
#define SCAN "% : @first_type cum_dims= ?( reverse= )? ?( propagate_nan= )? -> @results"
#define STORES .memory = MLIR_STORES
#define RESULTS " ?( -> @results )? =outs"

const mlir_definition mlir_hfusion_ops[] = {
    {"hfusion.elemwise_unary",   MLIR_DPS, convert_function, "unary_fn",   .role = MLIR_POINTWISE},
    {"hfusion.elemwise_binary",  MLIR_DPS, convert_function, "binary_fn",  .role = MLIR_POINTWISE},
    {"hfusion.elemwise_ternary", MLIR_DPS, convert_function, "ternary_fn"},
    {"hfusion.compare",          MLIR_DPS, convert_function, "compare_fn", .role = MLIR_POINTWISE},
    {"hfusion.select",           MLIR_DPS, mlir_convert_select, .role = MLIR_POINTWISE},
    {"hfusion.cast",             MLIR_DPS, convert_cast,    .role = MLIR_POINTWISE},
    {"hfusion.bitcast",          MLIR_DPS, convert_bitcast, .role = MLIR_POINTWISE},
    {"hfusion.load",             MLIR_DPS, mlir_convert_copy, .role = MLIR_GLUE, STORES},
    {"hfusion.store",            MLIR_DPS, convert_store,   .role = MLIR_GLUE, STORES},
    {"hfusion.atomic_rmw",       MLIR_DPS, convert_atomic_rmw, STORES},
    {"hfusion.atomic_cas",       MLIR_DPS, convert_atomic_cas, "cas", STORES},
    {"hfusion.atomic_xchg",      "@ins @outs ?( mask @group )?" RESULTS, convert_atomic_xchg,
     "xchg", STORES},

    FUNCTION(isnan), FUNCTION(isinf), FUNCTION(isfinite), FUNCTION(hypot), FUNCTION(nextafter),
    FUNCTION(erfinv), FUNCTION(cyl_bessel_i0), WIDE_PRODUCT(mulext), WIDE_PRODUCT(mulextui),
    {"hfusion.signbit", PLAIN, convert_signbit},

    {"hfusion.reduce_with_index", "$reduce_kind @ins @outs dimensions=" RESULTS,
     convert_reduce_with_index, .role = MLIR_REDUCTION},
    {"hfusion.cumsum",  SCAN, convert_scan, "add"},
    {"hfusion.cumprod", SCAN, convert_scan, "mul"},
    {"hfusion.cummax",  SCAN, convert_scan, "max"},
    {"hfusion.cummin",  SCAN, convert_scan, "min"},
    {"hfusion.sort",         "@ins ?( descending= )? sort_axis= -> @results", convert_sort},
    {"hfusion.flip",         "% : @first_type flip_axis= -> @results", convert_flip},
    {"hfusion.interleave",   PLAIN, convert_interleave, .role = MLIR_MOVEMENT},
    {"hfusion.deinterleave", "% channel < $channel > : @first_type -> @results",
     convert_deinterleave, .role = MLIR_MOVEMENT},

    {"hfusion.arange",        "?( offset [ % ] )? strides [ %* ] @outs" RESULTS, convert_arange},
    {"hfusion.gather",        "@ins @outs axis=" RESULTS, convert_gather},
    {"hfusion.histogram",     "% , $num_bins ?( , % )? : @types -> @results", convert_histogram},
    {"hfusion.gather_mask",   MLIR_DPS, convert_gather_mask},
    {"hfusion.scatter_store", MLIR_DPS, convert_scatter_store},

    {"hfusion.conv1d",    MLIR_DPS, convert_convolution, "1"},
    {"hfusion.conv2d",    MLIR_DPS, convert_convolution, "2"},
    {"hfusion.conv3d",    MLIR_DPS, convert_convolution, "3"},
    {"hfusion.matmul_mx", MLIR_DPS, convert_matmul_mx},

    {"hfusion.print",   "$prefix % : @first_type", mlir_convert_nothing, .memory = MLIR_BY_REFERENCE},
    {"hfusion.barrier", "", mlir_convert_nothing},
    {0},
};
/* clang-format on */
