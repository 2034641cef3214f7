/* The linalg dialect, but for its contractions. */
#include "frontend/mlir/nest.h"
#include "program/operator.h"

#include <inttypes.h>

/* Elementwise operators */

#define UNARY_NAMES "exp log abs ceil floor negf reciprocal round sqrt rsqrt square tanh erf"
#define BINARY_NAMES \
    "add sub mul div div_unsigned max_signed min_signed max_unsigned min_unsigned powf"

/* The function that a named operator's variant, or else the attribute, picks among `names`. */
static int chosen_function(mlir_converter *converter, const char *names, const char *shorthand)
{
    const char *variant = converter->frame.op->definition->variant;
    if (variant)
        return fus_word_position(names, variant);
    return mlir_choice(converter, mlir_has_attribute(converter, "fun") ? "fun" : shorthand, names,
                       0);
}

static void convert_unary(mlir_converter *converter)
{
    static const char *const rows[] = {"exp",   "log",  "abs",   "ceil",   "floor", "neg", "rec",
                                       "round", "sqrt", "rsqrt", "square", "tanh",  "erf"};
    mlir_convert_dps(converter, rows[chosen_function(converter, UNARY_NAMES, "unary_fn")], 1, 0);
}

static void convert_binary(mlir_converter *converter)
{
    static const struct {
        const char *usual, *on_floats, *on_bools;
    } rows[] = {
        {"add", .on_bools = "vor"}, {"sub"},          {"mul"}, {"div"}, {"divui"}, {"max"}, {"min"},
        {"maxui", "max"},           {"minui", "min"}, {"powf"}};
    int row = chosen_function(converter, BINARY_NAMES, "binary_fn");
    fus_dtype dtype = mlir_operand_type(converter, 2)->dtype;
    const char *special = fus_is(dtype, FUS_FLOAT) ? rows[row].on_floats
                          : dtype == FUS_BOOL      ? rows[row].on_bools
                                                   : NULL;
    mlir_convert_dps(converter, special ? special : rows[row].usual, 2, 0);
}

static void convert_softmax(mlir_converter *converter)
{
    int rank = mlir_operand_rank(converter, 0, 1, FUS_MAX_RANK);
    int axis = mlir_axis(converter, "dimension", rank);
    fus_value_id result = MLIR_EMIT(converter, "Softmax", mlir_dps_input(converter, 0, 1));
    mlir_with_int(converter, "axis", axis);
    mlir_set_result(converter, 0, result);
}

/* Loop nests */

static void convert_nest(mlir_converter *converter, const mlir_map *maps)
{
    mlir_nest nest = mlir_open_nest(converter, maps);
    if (!mlir_rejected(converter))
        mlir_convert_body(converter, &nest);
}

static void convert_generic(mlir_converter *converter)
{
    const mlir_map *maps = mlir_indexing_maps(converter);
    const mlir_attribute *kinds = mlir_attribute_of(converter, "iterator_types", MLIR_ARRAY, true);
    if (maps && kinds && mlir_operand_count(converter) > 0 &&
        kinds->entries.count != maps[0].variable_count)
        mlir_reject(converter, FUS_INVALID,
                    "iterator_types: found %" PRIu32 ", expected %" PRIu32 ", one for each loop",
                    kinds->entries.count, maps[0].variable_count);
    convert_nest(converter, maps);
}

/* Maps under which the inputs follow every loop, and the outputs all but the `reduced` ones. */
static const mlir_map *reducing_maps(mlir_converter *converter, int rank, fus_axes reduced)
{
    uint32_t count = mlir_operand_count(converter);
    mlir_map *maps = FUS_NEW(converter->arena, mlir_map, count);
    for (uint32_t i = 0; i < count; i++) {
        bool is_output = i + converter->frame.op->results.count >= count;
        maps[i] = mlir_projection(converter->arena, rank, is_output ? ~reduced : ~0U);
    }
    return maps;
}

static void convert_map(mlir_converter *converter)
{
    convert_nest(converter,
                 reducing_maps(converter, mlir_operand_type(converter, 0)->shape.rank, 0));
}

static void convert_reduce(mlir_converter *converter)
{
    int rank = mlir_operand_type(converter, 0)->shape.rank;
    mlir_ints axes = mlir_axes(converter, "dimensions", rank);
    if (mlir_operand_count(converter) != 2 * converter->frame.op->results.count)
        mlir_reject(converter, FUS_INVALID, "expected as many operands in outs as in ins");
    convert_nest(converter, reducing_maps(converter, rank, mlir_axis_set(&axes)));
}

static void convert_movement(mlir_converter *converter, mlir_map input, mlir_map output)
{
    if (mlir_operand_count(converter) != 2)
        mlir_reject(converter, FUS_INVALID, "expected one operand in ins and one in outs");
    mlir_nest nest = mlir_open_nest(converter, (mlir_map[]){input, output});
    if (!mlir_rejected(converter))
        mlir_write(converter, &nest, 0, mlir_read(converter, &nest, 0).id);
}

static void convert_broadcast(mlir_converter *converter)
{
    int rank = mlir_operand_type(converter, 1)->shape.rank;
    mlir_ints added = mlir_axes(converter, "dimensions", rank);
    convert_movement(converter, mlir_projection(converter->arena, rank, ~mlir_axis_set(&added)),
                     mlir_projection(converter->arena, rank, ~0U));
}

static void convert_transpose(mlir_converter *converter)
{
    int rank = mlir_operand_type(converter, 0)->shape.rank;
    mlir_ints permutation = mlir_axes(converter, "permutation", rank);
    if (permutation.count != rank)
        mlir_reject(converter, FUS_INVALID, "permutation: found %d axes, expected %d",
                    permutation.count, rank);
    convert_movement(converter, mlir_projection(converter->arena, rank, ~0U),
                     mlir_map_onto(converter->arena, rank, &permutation));
}

static void convert_index(mlir_converter *converter)
{
    mlir_ints loop = mlir_axes(converter, "dim", converter->loops.count);
    mlir_known index = mlir_loop_index(converter, converter->loops, (int)loop.items[0]);
    mlir_set_result(converter, 0, index.id)->loops = index.loops;
}

/* clang-format off */
#define UNARY(name) {"linalg." #name, MLIR_DPS, convert_unary, #name}
#define BINARY(name, function) {"linalg." #name, MLIR_DPS, convert_binary, #function}

const mlir_definition mlir_linalg_ops[] = {
    {"linalg.elemwise_unary",  MLIR_DPS, convert_unary,  .role = MLIR_POINTWISE},
    {"linalg.elemwise_binary", MLIR_DPS, convert_binary, .role = MLIR_POINTWISE},
    {"linalg.fill",            MLIR_DPS, mlir_convert_copy, .role = MLIR_FILL, .memory = MLIR_STORES},
    {"linalg.copy",            MLIR_DPS, mlir_convert_copy, .memory = MLIR_STORES},
    {"linalg.select",          MLIR_DPS, mlir_convert_select},
    {"linalg.softmax",         "dimension ( $dimension ) " MLIR_DPS, convert_softmax},

    {"linalg.broadcast", "@ins @outs dimensions= =outs",  convert_broadcast, .role = MLIR_BROADCAST},
    {"linalg.transpose", "@ins @outs permutation= =outs", convert_transpose, .role = MLIR_MOVEMENT},
    {"linalg.reduce",    "@combiner @ins @outs dimensions= @region =outs", convert_reduce,
     .role = MLIR_REDUCTION},
    {"linalg.map",       "@combiner @ins @outs @region =outs", convert_map},
    {"linalg.generic",   "@dictionary @ins @outs ?( attrs = @dictionary )? @region "
                         "?( -> @results )? =outs", convert_generic},
    {"linalg.index",     "$dim : @results", convert_index},
    {"linalg.yield",     MLIR_YIELD},

    UNARY(exp), UNARY(log), UNARY(abs), UNARY(ceil), UNARY(floor), UNARY(negf), UNARY(reciprocal),
    UNARY(round), UNARY(sqrt), UNARY(rsqrt), UNARY(square), UNARY(tanh), UNARY(erf),
    BINARY(add, add), BINARY(sub, sub), BINARY(mul, mul), BINARY(div, div), BINARY(powf, powf),
    BINARY(div_unsigned, div_unsigned), BINARY(max, max_signed), BINARY(min, min_signed),
    {0},
};
/* clang-format on */
