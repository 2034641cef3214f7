#include "ops/cann/scale_word.h"

#include <float.h>
#include <math.h>

enum { DROPPED_BITS = 13, OFFSET_POSITION = 37, OFFSET_BITS = 9, SIGNED_POSITION = 46 };
enum { HALF_STEP = 1 << (DROPPED_BITS - 1), OFFSET_LIMIT = 1 << (OFFSET_BITS - 1) };

static fus_ref clamp(fus_graph *graph, fus_ref x, double lowest, double highest)
{
    return fus_with(graph, fus_with(graph, x, FUS_OP_MAX, lowest), FUS_OP_MIN, highest);
}

/* Rounds to even, and saturates to nine bits, as an i32. NaN gives 0. */
static fus_ref round_to_nine_bits(fus_graph *graph, fus_ref x)
{
    x = clamp(graph, fus_unary(graph, FUS_OP_RINT, x), -OFFSET_LIMIT, OFFSET_LIMIT - 1);
    return fus_cast(graph, x, FUS_I32);
}

/* The f32 that has the top 19 bits of a u32. */
static fus_ref from_top_bits(fus_graph *graph, fus_ref bits)
{
    bits = fus_with_int(graph, bits, FUS_OP_AND, -(1 << DROPPED_BITS));
    return fus_bitcast(graph, bits, FUS_F32);
}

static fus_ref multipliers_of(fus_graph *graph, fus_ref words)
{
    return from_top_bits(graph, fus_cast(graph, words, FUS_U32));
}

/* The field goes to the top of an i32, and comes down again with its sign. */
static fus_ref offsets_of(fus_graph *graph, fus_ref words)
{
    fus_ref top = fus_with_int(graph, words, FUS_OP_SHR, OFFSET_POSITION + OFFSET_BITS - 32);
    return fus_with_int(graph, fus_cast(graph, top, FUS_I32), FUS_OP_SHR, 32 - OFFSET_BITS);
}

fus_ref fus_round_to_hf32(fus_graph *graph, fus_ref x)
{
    fus_ref bits = fus_bitcast(graph, x, FUS_U32);
    return from_top_bits(graph, fus_with_int(graph, bits, FUS_OP_ADD, HALF_STEP));
}

static void require_usable(fus_graph *graph, fus_ref scales, const char *slot_name)
{
    fus_ref size = fus_unary(graph, FUS_OP_ABS, scales);
    fus_ref is_normal = fus_equal(graph, size, clamp(graph, size, FLT_MIN, FLT_MAX));
    fus_require(graph, fus_or(graph, is_normal, fus_with(graph, size, FUS_OP_EQ, 0)), FUS_NO_REF,
                fus_format(graph->arena,
                           "input %s: found a scale that is infinite, NaN or subnormal, expected "
                           "zero or a normal float32",
                           slot_name),
                NULL);
}

void fus_require_usable_words(fus_graph *graph, fus_ref words, const char *slot_name)
{
    require_usable(graph, multipliers_of(graph, words), slot_name);
}

fus_ref fus_pack_scale_words(fus_graph *graph, fus_ref scales, fus_ref offsets, bool rounds_scales)
{
    require_usable(graph, scales, "scale");
    fus_ref bits = fus_bitcast(graph, scales, FUS_U32);
    if (rounds_scales) {
        fus_ref kept = fus_with_int(graph, bits, FUS_OP_SHR, DROPPED_BITS);
        bits = fus_add(graph, bits, fus_with_int(graph, kept, FUS_OP_AND, 1)); /* Ties to even. */
        bits = fus_with_int(graph, bits, FUS_OP_ADD, HALF_STEP - 1);
        require_usable(graph, from_top_bits(graph, bits), "scale");
    }
    bits = fus_bitcast(graph, from_top_bits(graph, bits), FUS_U32);
    fus_ref field =
        fus_with_int(graph, round_to_nine_bits(graph, offsets), FUS_OP_AND, (1 << OFFSET_BITS) - 1);
    field = fus_with_int(graph, fus_cast(graph, field, FUS_U64), FUS_OP_SHL, OFFSET_POSITION);
    field = fus_with_int(graph, field, FUS_OP_OR, INT64_C(1) << SIGNED_POSITION);
    return fus_or(graph, fus_cast(graph, bits, FUS_U64), field);
}

/* The sign of the sum, not of the product, chooses the multiplier. */
static fus_ref apply_multipliers(fus_graph *graph, fus_ref x, const fus_output_stage *stage)
{
    fus_ref multipliers =
        stage->words.index ? multipliers_of(graph, stage->words) : fus_like(graph, x, 1);
    if (stage->has_relu) {
        fus_ref below = stage->relu_weight.index
                            ? from_top_bits(graph, fus_bitcast(graph, stage->relu_weight, FUS_U32))
                            : fus_like(graph, x, 0);
        multipliers = fus_select(graph, fus_with(graph, x, FUS_OP_LT, 0), below, multipliers);
    }
    return fus_mul(graph, x, multipliers);
}

fus_ref fus_apply_output_stage(fus_graph *graph, fus_ref sums, const fus_output_stage *stage)
{
    fus_ref x = fus_cast(graph, sums, FUS_F32);
    fus_ref scaled = apply_multipliers(graph, x, stage);
    if (stage->dtype == FUS_I8) {
        fus_ref steps = round_to_nine_bits(graph, scaled);
        if (stage->words.index)
            steps = fus_add(graph, steps, offsets_of(graph, stage->words));
        return fus_cast(graph, clamp(graph, steps, INT8_MIN, INT8_MAX), FUS_I8);
    }
    if (stage->dtype == FUS_F32 || stage->dtype == FUS_BF16)
        return fus_cast(graph, scaled, stage->dtype);

    /* Only what began as a finite sum saturates. */
    double largest = fus_largest_float(stage->dtype);
    fus_ref limited = clamp(graph, scaled, -largest, largest);
    if (fus_is(fus_type_of(graph, sums), FUS_FLOAT)) {
        fus_ref is_finite = fus_with(graph, fus_unary(graph, FUS_OP_ABS, x), FUS_OP_LT, INFINITY);
        limited = fus_select(graph, is_finite, limited, scaled);
    }
    return fus_cast(graph, limited, stage->dtype);
}
