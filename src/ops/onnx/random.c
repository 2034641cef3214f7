/* Random numbers, from a counter: element i is the i-th output of SplitMix64 (Steele, Lea and
 * Flood), which is a function of i and a key. So they fuse like any arithmetic, and do not depend
 * on threads. The key comes from the node's seed, or else from the run's: see fus_program.has_seed.
 */
#include "ops/shared/composite.h"
#include "program/lowering.h"

#include <float.h>
#include <math.h>

static fus_ref times(fus_graph *graph, fus_ref x, uint64_t factor)
{
    return fus_with_int(graph, x, FUS_OP_MUL, (int64_t)factor);
}

static fus_ref xor_shifted(fus_graph *graph, fus_ref x, int shift)
{
    return fus_binary(graph, FUS_OP_XOR, x, fus_with_int(graph, x, FUS_OP_SHR, shift));
}

static fus_ref split_mix(fus_graph *graph, fus_ref key, fus_ref counter)
{
    fus_ref x = fus_add(graph, key, times(graph, counter, 0x9e3779b97f4a7c15));
    x = times(graph, xor_shifted(graph, x, 30), 0xbf58476d1ce4e5b9);
    x = times(graph, xor_shifted(graph, x, 27), 0x94d049bb133111eb);
    return xor_shifted(graph, x, 31);
}

/* A node that needs several independent tensors numbers them. Each trip of a loop has its own key.
 */
static fus_ref key_of(fus_lowering *node, uint32_t stream)
{
    fus_graph *graph = node->graph;
    const fus_attribute *given = fus_find_attribute(node->call, "seed");
    int64_t number = stream + 1;
    fus_ref seed;
    if (!given) {
        seed = node->refs[fus_seed_value(node->program).index];
        number += (int64_t)node->call->position << 32;
        graph->draws++;
    } else if (given->kind == FUS_HOLDS_INTS) {
        seed = fus_int(graph, FUS_U64, fus_peek_int(node->call, "seed", 0));
    } else {
        seed = fus_bitcast(graph, fus_float(graph, FUS_F64, fus_float_attribute(node, "seed", 0)),
                           FUS_U64);
    }
    fus_ref key = split_mix(graph, seed, fus_int(graph, FUS_U64, number));
    for (const fus_trip *trip = node->trip; trip; trip = trip->outer)
        key = split_mix(graph, key, fus_cast(graph, trip->number, FUS_U64));
    return key;
}

/* In [0, 1), as f64 if the dtype is, and else as f32. */
static fus_ref uniform(fus_lowering *node, const fus_shape *shape, fus_dtype dtype, uint32_t stream)
{
    fus_graph *graph = node->graph;
    const bool is_double = dtype == FUS_F64;
    const int digits = is_double ? DBL_MANT_DIG : FLT_MANT_DIG;
    fus_ref counter = fus_cast(graph, fus_iota(graph, fus_elements(shape)), FUS_U64);
    fus_ref bits = fus_with_int(graph, split_mix(graph, key_of(node, stream), counter), FUS_OP_SHR,
                                64 - digits);
    fus_ref whole = fus_cast(graph, fus_cast(graph, bits, is_double ? FUS_I64 : FUS_I32),
                             is_double ? FUS_F64 : FUS_F32);
    return fus_reshape(graph, fus_with(graph, whole, FUS_OP_MUL, ldexp(1, -digits)), shape);
}

/* True with that probability. */
static fus_ref coin_flips(fus_lowering *node, const fus_shape *shape, fus_ref chance)
{
    fus_ref draws = uniform(node, shape, fus_type_of(node->graph, chance), 0);
    return fus_less(node->graph, draws, fus_widen(node->graph, chance));
}

static fus_shape shape_to_fill(fus_lowering *node)
{
    if (!fus_is(fus_result_type(node), FUS_FLOAT))
        fus_reject(node->graph, FUS_INVALID, "found %s for the output, expected a float",
                   fus_dtype_name(fus_result_type(node)));
    if (fus_has_operand(node, 0))
        return fus_shape_of(node->graph, fus_operand(node, 0));
    const fus_ints dims = fus_known_ints(node, "shape");
    return fus_shape_from(node->graph, dims.items, dims.count);
}

static fus_ref lower_uniform(fus_graph *graph, fus_lowering *node)
{
    const fus_shape shape = shape_to_fill(node);
    const fus_dtype dtype = fus_result_type(node);
    const double low = fus_float_attribute(node, "low", 0),
                 high = fus_float_attribute(node, "high", 1);
    fus_ref x = fus_with(graph, uniform(node, &shape, dtype, 0), FUS_OP_MUL, high - low);
    x = fus_cast(graph, fus_with(graph, x, FUS_OP_ADD, low), dtype);
    /* Rounding can reach the open end. */
    return fus_select(graph, fus_with(graph, x, FUS_OP_EQ, high), fus_like(graph, x, low), x);
}

/* By Box and Muller's transform. */
static fus_ref lower_normal(fus_graph *graph, fus_lowering *node)
{
    const fus_shape shape = shape_to_fill(node);
    fus_ref first = uniform(node, &shape, fus_result_type(node), 0);
    fus_ref second = uniform(node, &shape, fus_result_type(node), 1);
    fus_ref logarithm =
        fus_unary(graph, FUS_OP_LOG, fus_sub(graph, fus_like(graph, first, 1), first));
    fus_ref radius = fus_unary(graph, FUS_OP_SQRT, fus_with(graph, logarithm, FUS_OP_MUL, -2));
    fus_ref cosine = fus_unary(graph, FUS_OP_COS, fus_with(graph, second, FUS_OP_MUL, 2 * M_PI));
    fus_ref x = fus_with(graph, fus_mul(graph, radius, cosine), FUS_OP_MUL,
                         fus_float_attribute(node, "scale", 1));
    return fus_with(graph, x, FUS_OP_ADD, fus_float_attribute(node, "mean", 0));
}

static fus_ref lower_bernoulli(fus_graph *graph, fus_lowering *node)
{
    const fus_shape shape = fus_shape_of(graph, fus_operand(node, 0));
    return coin_flips(node, &shape, fus_operand(node, 0));
}

/* A sample's class is the number of classes whose running weight its draw has reached. */
static fus_ref lower_multinomial(fus_graph *graph, fus_lowering *node)
{
    enum { BATCH, SAMPLE, CLASS };
    const int64_t samples = fus_bounded_int(node, "sample_size", 1, 0, INT32_MAX);
    fus_ref scores = fus_wide_operand(node, 0);
    if (!fus_expect_rank(node, 0, 2, 2))
        return FUS_NO_REF;
    if (fus_extent_of(graph, scores, 1) == 0)
        return fus_reject(graph, FUS_INVALID, "found no classes to choose from");
    scores = fus_join_axes(graph, scores, SAMPLE, SAMPLE);
    fus_ref weights = fus_cast(graph, fus_softmax(graph, scores, fus_bit(CLASS)), FUS_F64);
    fus_ref running = fus_scan(graph, FUS_OP_ADD, weights, CLASS);
    fus_ref total =
        fus_slice(graph, running, CLASS, fus_minus(fus_extent_of(graph, scores, CLASS), 1), 1, 1);
    const fus_shape shape = {3, {fus_extent_of(graph, scores, BATCH), samples, 1}};
    fus_ref draws = fus_mul(graph, uniform(node, &shape, FUS_F64, 0), total);
    fus_ref passed = fus_cast(graph, fus_binary(graph, FUS_OP_LE, running, draws), FUS_I64);
    return fus_squeeze(graph, fus_sum(graph, passed, fus_bit(CLASS)), fus_bit(CLASS));
}

static bool has_no_seed(const fus_call *node)
{
    return !fus_find_attribute(node, "seed");
}

static bool may_drop(const fus_call *node)
{
    return node->opset < 7 ? !fus_peek_int(node, "is_test", 0)
                           : node->inputs.count > 2 && has_no_seed(node);
}

static fus_ref lower_dropout(fus_graph *graph, fus_lowering *node)
{
    const bool is_training = node->call->opset < 7 ? !fus_flag(node, "is_test", false)
                                                   : fus_known_int(node, "training_mode", 0);
    const double ratio = !is_training               ? 0
                         : fus_has_operand(node, 1) ? fus_known_float(node, 1)
                                                    : fus_float_attribute(node, "ratio", 0.5);
    if (!(ratio >= 0 && ratio < 1))
        return fus_reject(graph, FUS_INVALID, "ratio: found %g, expected at least 0 and below 1",
                          ratio);
    fus_ref x = fus_operand(node, 0);
    const fus_shape shape = fus_shape_of(graph, x);
    fus_ref is_kept = ratio == 0 ? fus_filled(graph, FUS_BOOL, &shape, 1)
                                 : coin_flips(node, &shape, fus_float(graph, FUS_F32, 1 - ratio));
    fus_set_result(node, 1, is_kept);
    if (ratio == 0)
        return x;
    x = fus_with(graph, fus_widen(graph, x), FUS_OP_MUL, 1 / (1 - ratio));
    return fus_mul(graph, x, fus_cast(graph, is_kept, fus_type_of(graph, x)));
}

/* clang-format off */
#define DRAWS(function, own)                                                                  \
    .attributes = own "dtype seed", .infer_dtype = fus_dtype_from_dtype, .lower = function, \
    .needs_seed = has_no_seed
#define OF_SHAPE \
    0, (const fus_slot_rule[]){{0}}, FUS_SLOTS({"output", FUS_ONLY(F32)}), .required = "shape"

const fus_operator fus_random_operators[] = {
    {"RandomNormal",      1,  OF_SHAPE,                    DRAWS(lower_normal, "mean scale ")},
    {"RandomNormalLike",  1,  FUS_ALL_DTYPES, fus_slots_x, DRAWS(lower_normal, "mean scale ")},
    {"RandomUniform",     1,  OF_SHAPE,                    DRAWS(lower_uniform, "high low ")},
    {"RandomUniformLike", 1,  FUS_ALL_DTYPES, fus_slots_x, DRAWS(lower_uniform, "high low ")},
    {"Bernoulli",         15, FUS_FLOATS,     fus_slots_x, DRAWS(lower_bernoulli, "")},
    {"Multinomial",       7,  FUS_FLOATS,     fus_slots_x, FUS_SLOTS({"output", FUS_ONLY(I32)}),
     DRAWS(lower_multinomial, "sample_size ")},

    {"Dropout", 6, FUS_FLOATS, fus_slots_x,
     FUS_SLOTS({"output", FUS_T}, {"mask", FUS_T | FUS_OPTIONAL}),
     .attributes = "ratio is_test", .lower = lower_dropout, .needs_seed = may_drop},
    {"Dropout", 10, FUS_FLOATS,
     FUS_SLOTS({"data", FUS_T}, {"ratio", FUS_FLOATS | FUS_OPTIONAL},
               {"training_mode", FUS_ONLY(BOOL) | FUS_OPTIONAL}),
     FUS_SLOTS({"output", FUS_T}, {"mask", FUS_ONLY(BOOL) | FUS_OPTIONAL}),
     .attributes = "ratio seed", .lower = lower_dropout, .needs_seed = may_drop},
    {0},
};
/* clang-format on */
