/* CANN's Conv2DV2 and ExtendConv2D, and the eight nodes that stand for them in its fusion IR.
 *
 * A node of that IR lists only the operands that it has. So all ten share one lowering, which finds
 * an operand by the name of its slot and never by its position.
 */
#include "ops/cann/conv2d_geometry.h"
#include "ops/cann/scale_word.h"
#include "ops/conv/convolve.h"

#include <inttypes.h>
#include <string.h>

#define WORDS (FUS_ONLY(U64) | FUS_ONLY(I64))
#define WIDE_FLOATS (FUS_ONLY(F32) | FUS_ONLY(F16) | FUS_ONLY(BF16))
#define BYTE_FLOATS (FUS_ONLY(HIF8) | FUS_ONLY(F8E4M3FN))

enum { CONV2D_SLOTS = 4, EXTENDED_SLOTS = 10 };

static const fus_slot_rule extended_slots[EXTENDED_SLOTS + 1] = {
    {"x", FUS_T},
    {"filter", FUS_T},
    {"bias", FUS_ONLY(I32) | FUS_ONLY(F16) | FUS_ONLY(F32) | FUS_OPTIONAL},
    {"offset_w", FUS_ONLY(I8) | FUS_OPTIONAL},
    {"scale0", WORDS | FUS_OPTIONAL},
    {"relu_weight0", FUS_ONLY(F32) | FUS_OPTIONAL},
    {"clip_value0", FUS_ALL_DTYPES | FUS_OPTIONAL},
    {"scale1", WORDS | FUS_OPTIONAL},
    {"relu_weight1", FUS_ONLY(F32) | FUS_OPTIONAL},
    {"clip_value1", FUS_ALL_DTYPES | FUS_OPTIONAL},
};

/* What each of the two outputs goes by. */
static const struct {
    const char *scale, *relu_weight, *clip_value, *enable_relu, *dtype;
} names[] = {{"scale0", "relu_weight0", "clip_value0", "enable_relu0", "dtype0"},
             {"scale1", "relu_weight1", "clip_value1", "enable_relu1", "dtype1"}};

static bool has_input(const fus_lowering *node, const char *name)
{
    return fus_has_operand(node, fus_slot_named(node, name));
}

static bool has_second_output(const fus_call *node)
{
    return node->outputs.count > 1 && node->outputs.items[1].index;
}

/* Dtypes */

/* CANN numbers dtypes in its own way. */
static fus_dtype dtype_coded(int64_t code, fus_dtype fallback)
{
    static const fus_dtype dtypes[] = {
        FUS_F32, FUS_F16, FUS_I8, [27] = FUS_BF16, [34] = FUS_HIF8, [36] = FUS_F8E4M3FN};
    if (code == -1)
        return fallback;
    return code >= 0 && code < FUS_COUNT(dtypes) ? dtypes[code] : FUS_NO_DTYPE;
}

static int64_t infer_output_dtype(const fus_call *node, uint32_t slot, int64_t declared)
{
    return dtype_coded(fus_peek_int(node, names[slot].dtype, -1), (fus_dtype)declared);
}

static fus_dtype output_dtype(fus_lowering *node, int output)
{
    uint64_t form = node->call->row->outputs[0].form;
    fus_dtype declared =
        form & FUS_T ? fus_operand_dtype(node, 0) : (fus_dtype)__builtin_ctzll(form);
    int64_t code = fus_int_attribute(node, names[output].dtype, -1);
    fus_dtype dtype = dtype_coded(code, declared);
    if (dtype == FUS_NO_DTYPE)
        fus_reject(node->graph, FUS_INVALID,
                   "attribute \"%s\": found %" PRId64 ", expected -1 (the dtype of x), 0 (float32)"
                   ", 1 (float16), 2 (int8), 27 (bfloat16), 34 (hifloat8) or 36 (float8_e4m3fn)",
                   names[output].dtype, code);
    return dtype;
}

static void expect_dtype(fus_lowering *node, const char *what, fus_dtype found, fus_dtypes allowed,
                         const char *given, fus_dtype given_dtype)
{
    if (found != FUS_NO_DTYPE && !(allowed >> found & 1))
        fus_reject(node->graph, FUS_INVALID, "%s: found %s, expected %s where %s is %s", what,
                   fus_dtype_name(found), fus_dtypes_text(node->graph->arena, allowed), given,
                   fus_dtype_name(given_dtype));
}

static void check_dtypes(fus_lowering *node, fus_dtype x)
{
    const fus_dtypes like_x = UINT64_C(1) << x;
    fus_dtypes bias = x == FUS_I8 ? FUS_ONLY(I32) : fus_is_float8(x) ? FUS_ONLY(F32) : like_x;
    expect_dtype(node, "input bias", fus_operand_dtype(node, fus_slot_named(node, "bias")), bias,
                 "x", x);

    fus_dtypes allowed =
        x == FUS_I8 || x == FUS_F16 ? FUS_ONLY(I8) | FUS_ONLY(F16) : WIDE_FLOATS | like_x;
    fus_dtype first = output_dtype(node, 0), second = output_dtype(node, 1);
    expect_dtype(node, "attribute \"dtype0\"", first, allowed, "x", x);
    if (fus_flag(node, "dual_output", false)) {
        expect_dtype(node, "attribute \"dtype1\"", second, allowed, "x", x);
        if (fus_is_float8(x))
            allowed = UINT64_C(1) << first;
        else if (x == FUS_I8 && first == FUS_F16)
            allowed = FUS_ONLY(I8);
        expect_dtype(node, "attribute \"dtype1\"", second, allowed, "y0", first);
    }
}

/* Attributes and slots */

static void check_round_mode(fus_lowering *node)
{
    static const char *const modes[] = {"rint", "round"};
    int mode = fus_choice(node, "round_mode", "rint round");
    fus_dtype dtype = output_dtype(node, 0);
    if (fus_is_extended(node) && fus_dtype_size(dtype) == 1 && mode != (dtype == FUS_HIF8))
        fus_reject(node->graph, FUS_INVALID,
                   "attribute \"round_mode\": found \"%s\", expected \"%s\" where y0 is %s",
                   modes[mode], modes[!mode], fus_dtype_name(dtype));
}

static void check_absent_slots(fus_lowering *node)
{
    const fus_attribute *listed = fus_attribute_of(node, "nullptr_inputs_index", FUS_HOLDS_INTS);
    if (!listed)
        return;
    fus_shape absent = {0}; /* As a shape, for its text. */
    for (int slot = 0; slot < (fus_is_extended(node) ? EXTENDED_SLOTS : CONV2D_SLOTS); slot++)
        if (!has_input(node, extended_slots[slot].name))
            absent.dims[absent.rank++] = slot;
    bool agrees = listed->count == (size_t)absent.rank;
    for (int i = 0; agrees && i < absent.rank; i++) {
        agrees = false;
        for (size_t j = 0; j < listed->count; j++)
            agrees |= listed->ints[j] == absent.dims[i];
    }
    if (!agrees)
        fus_reject(node->graph, FUS_INVALID,
                   "attribute \"nullptr_inputs_index\": expected the absent slots, which are %s",
                   fus_shape_text(node->graph->arena, &absent));
}

static void check_slots(fus_lowering *node)
{
    for (int output = 0; output < FUS_COUNT(names); output++)
        if (has_input(node, names[output].clip_value))
            fus_reject(node->graph, FUS_UNSUPPORTED, "input %s is not supported: leave it empty",
                       names[output].clip_value);
    const char *second = has_input(node, "scale1")               ? "input scale1"
                         : has_input(node, "relu_weight1")       ? "input relu_weight1"
                         : fus_flag(node, "enable_relu1", false) ? "attribute \"enable_relu1\""
                         : has_second_output(node->call)         ? "output y1"
                                                                 : NULL;
    if (!fus_flag(node, "dual_output", false) && second)
        fus_reject(node->graph, FUS_INVALID, "%s needs attribute \"dual_output\" to be 1", second);
    check_absent_slots(node);
}

static void check(fus_lowering *node)
{
    enum { MOST_SHIFT = 58 };
    const fus_dtype x = fus_operand_dtype(node, 0);
    check_slots(node);
    check_dtypes(node, x);
    check_round_mode(node);
    if (fus_conv2d_attributes(node).has_channels_last && fus_is_float8(x))
        fus_reject(node->graph, FUS_INVALID,
                   "attribute \"data_format\": found \"NHWC\", expected \"NCHW\" where x is %s",
                   fus_dtype_name(x));
    int64_t fill = fus_bounded_int(node, "offset_x", 0, INT8_MIN, INT8_MAX);
    if (fill != 0 && x != FUS_I8)
        fus_reject(node->graph, FUS_INVALID,
                   "attribute \"offset_x\": found %" PRId64 ", expected 0 where x is %s", fill,
                   fus_dtype_name(x));
    fus_bounded_int(node, "fixed_shift_value", 0, 0, x == FUS_I8 ? MOST_SHIFT / 2 : MOST_SHIFT);
    fus_flag(node, "enable_hf32", false);
    fus_flag(node, "enable_relu0", false);
}

static fus_shape infer_shape(fus_lowering *node, const fus_shape *shapes)
{
    check_slots(node);
    return fus_conv2d_geometry_of(node, shapes).result;
}

/* Lowering */

static fus_ref along_channels(fus_lowering *node, const char *name, int channel_axis)
{
    fus_ref values = fus_operand(node, fus_slot_named(node, name));
    return values.index ? fus_align(node->graph, values, channel_axis, 4) : FUS_NO_REF;
}

static fus_ref make_output(fus_lowering *node, int output, fus_ref sums, int channel_axis)
{
    fus_output_stage stage = {.dtype = output_dtype(node, output),
                              .has_relu = fus_flag(node, names[output].enable_relu, false)};
    stage.words = along_channels(node, names[output].scale, channel_axis);
    stage.relu_weight = along_channels(node, names[output].relu_weight, channel_axis);
    /* To check words that change from run to run would take a kernel of its own. */
    if (stage.words.index && fus_at(node->graph, stage.words)->is_constant)
        fus_require_usable_words(node->graph, stage.words, names[output].scale);
    return fus_apply_output_stage(node->graph, sums, &stage);
}

static fus_ref accumulate(fus_graph *graph, fus_lowering *node, const fus_conv2d_geometry *geometry)
{
    fus_convolution convolution = {.is_one_kernel = true,
                                   .has_channels_last = geometry->has_channels_last,
                                   .groups = geometry->groups,
                                   .window = geometry->window};
    convolution.image = fus_operand(node, 0);
    convolution.filter = fus_operand(node, 1);
    fus_dtype dtype = fus_operand_dtype(node, 0);
    if (fus_volume(&geometry->result, fus_axis_range(0, 4)) == 0)
        return fus_filled(graph, fus_carrier(dtype), &geometry->result, 0);
    if (dtype == FUS_F32 && fus_flag(node, "enable_hf32", false)) {
        convolution.image = fus_round_to_hf32(graph, convolution.image);
        convolution.filter = fus_round_to_hf32(graph, convolution.filter);
    }
    convolution.fill = fus_int(graph, dtype, fus_int_attribute(node, "offset_x", 0));
    fus_ref bias = fus_operand(node, fus_slot_named(node, "bias"));
    if (bias.index)
        convolution.bias = fus_join_axes(graph, bias, 0, fus_rank_of(graph, bias));
    return fus_convolve(graph, &convolution);
}

static fus_ref lower(fus_graph *graph, fus_lowering *node)
{
    /* The batch and the image may be open. */
    const int channel_axis = fus_conv2d_attributes(node).channel_axis;
    fus_fixed(graph, fus_shape_of(graph, fus_operand(node, 0)).dims[channel_axis]);
    for (uint32_t slot = 1; slot < node->call->inputs.count; slot++)
        fus_fix_filter(graph, fus_operand(node, slot));
    if (fus_failed(graph))
        return FUS_NO_REF;
    fus_conv2d_geometry geometry = fus_conv2d_geometry_of(node, fus_operand_shapes(node));
    if (fus_failed(graph))
        return FUS_NO_REF;
    fus_ref sums = accumulate(graph, node, &geometry);
    if (has_second_output(node->call))
        fus_set_result(node, 1, make_output(node, 1, sums, geometry.channel_axis));
    return make_output(node, 0, sums, geometry.channel_axis);
}

#define PLAIN                                                                            \
    "pads dilations groups data_format offset_x pad_mode enable_hf32 fixed_shift_value " \
    "nullptr_inputs_index"
#define EXTENDED PLAIN " round_mode enable_relu0"

/* clang-format off */
#define ROW(name, dtypes, inputs, outputs, attributes, ...)                          \
    {name, 1, dtypes, inputs, outputs, "strides", attributes, .check = check,        \
     .infer_shape = infer_shape, .lower = lower, .domain = "cann", __VA_ARGS__}
#define IR_ROW(name, dtype, attributes, ...)                                         \
    ROW(name, FUS_ONLY(dtype), FUS_SLOTS({"x", FUS_T}, {"filter", FUS_T}, __VA_ARGS__), \
        FUS_SLOTS({"y", FUS_ONLY(F16)}), attributes, )

const fus_operator fus_conv2d_operators[] = {
    ROW("Conv2DV2", WIDE_FLOATS | FUS_ONLY(HIF8),
        FUS_SLOTS({"x", FUS_T}, {"filter", FUS_T}, {"bias", WIDE_FLOATS | FUS_OPTIONAL},
                  {"offset_w", FUS_ONLY(I8) | FUS_OPTIONAL}),
        FUS_SLOTS({"y", FUS_T}), PLAIN, ),
    ROW("ExtendConv2D", FUS_ONLY(I8) | FUS_ONLY(F16) | BYTE_FLOATS, extended_slots,
        FUS_SLOTS({"y0", FUS_T}, {"y1", FUS_T | FUS_OPTIONAL}),
        EXTENDED " enable_relu1 dual_output dtype0 dtype1", .infer_dtype = infer_output_dtype),

    /* The IR's node ExtendConv2D is the row above, with x and filter alone. */
    IR_ROW("Conv2D",                F16, PLAIN,    {0}),
    IR_ROW("Conv2DBias",            F16, PLAIN,    {"bias", FUS_T}),
    IR_ROW("Conv2DOffset",          F16, PLAIN,    {"offset_w", FUS_ONLY(I8)}),
    IR_ROW("Conv2DOffsetBias",      F16, PLAIN,    {"bias", FUS_T}, {"offset_w", FUS_ONLY(I8)}),
    IR_ROW("ExtendConv2DBias",      F16, EXTENDED, {"bias", FUS_T}),
    IR_ROW("ExtendConv2DScale",     I8,  EXTENDED, {"scale0", WORDS}),
    IR_ROW("ExtendConv2DBiasScale", I8,  EXTENDED, {"bias", FUS_ONLY(I32)}, {"scale0", WORDS}),
    {0},
};
/* clang-format on */
