/* Fourier transforms, and the windows and filters that go with them. */
#include "ir/rewrite.h"
#include "ops/shared/composite.h"
#include "ops/shared/fourier.h"
#include "program/lowering.h"

#include <inttypes.h>
#include <math.h>

/* Windows: sums of cosines, computed in f64 */

/* Of the cosines of 0, 1 and 2 turns over the window. */
static fus_ref cosine_sum(fus_graph *graph, fus_lowering *node, const double weights[3])
{
    int64_t size = fus_known_int(node, "size", 0);
    fus_shape shape = fus_shape_from(graph, &size, 1);
    double period = (double)shape.dims[0] - !fus_flag(node, "periodic", true);
    fus_ref positions = fus_cast(graph, fus_iota(graph, shape.dims[0]), FUS_F64);
    fus_ref sum = fus_like(graph, positions, weights[0]);
    for (int turns = 1; turns < 3; turns++) {
        fus_ref angles = fus_with(graph, positions, FUS_OP_MUL, 2 * M_PI * turns / period);
        fus_ref cosines = fus_unary(graph, FUS_OP_COS, angles);
        sum = fus_add(graph, sum, fus_with(graph, cosines, FUS_OP_MUL, weights[turns]));
    }
    return sum;
}

static fus_ref lower_hann(fus_graph *graph, fus_lowering *node)
{
    return cosine_sum(graph, node, (const double[]){0.5, -0.5, 0});
}

static fus_ref lower_hamming(fus_graph *graph, fus_lowering *node)
{
    const bool is_exact = node->call->opset < 29;
    const double alpha = fus_float_attribute(node, "alpha", is_exact ? 25.0 / 46 : 0.54F);
    const double beta = fus_float_attribute(node, "beta", is_exact ? 21.0 / 46 : 0.46F);
    return cosine_sum(graph, node, (const double[]){alpha, -beta, 0});
}

static fus_ref lower_blackman(fus_graph *graph, fus_lowering *node)
{
    return cosine_sum(graph, node, (const double[]){0.42, -0.5, 0.08});
}

static int64_t window_dtype(const fus_call *node, uint32_t slot, int64_t declared)
{
    (void)slot;
    return fus_peek_int(node, "output_datatype", declared);
}

/* Transforms */

static int64_t positive_length(fus_lowering *node, const char *name, int64_t fallback)
{
    const int64_t length = fus_fixed(node->graph, fus_known_int(node, name, fallback));
    if (length < 1 || length > FUS_MAX_ELEMENTS)
        fus_reject(node->graph, FUS_INVALID, "%s: found %" PRId64 ", expected a positive length",
                   name, length);
    return fus_failed(node->graph) ? 1 : length;
}

/* Whether the signal's last axis holds pairs, and not single real numbers. */
static bool is_complex(fus_graph *graph, fus_ref signal)
{
    const fus_shape shape = fus_shape_of(graph, signal);
    const int64_t parts = fus_fixed(graph, shape.dims[shape.rank - 1]);
    if (parts != 1 && parts != 2)
        fus_reject(graph, FUS_INVALID, "found shape %s, expected a last axis of 1 or 2",
                   fus_shape_text(graph->arena, &shape));
    return parts == 2;
}

/* Cut short, or filled up with zeros. */
static fus_ref with_length(fus_graph *graph, fus_ref x, int axis, int64_t length)
{
    int64_t before[FUS_MAX_RANK] = {0}, after[FUS_MAX_RANK] = {0};
    after[axis] = fus_minus(length, fus_extent_of(graph, x, axis));
    return fus_pad(graph, x, before, after, fus_like(graph, x, 0));
}

/* A real signal's spectrum mirrors its first half, as complex conjugates. */
static fus_ref whole_spectrum(fus_graph *graph, fus_ref half, int axis, int64_t length)
{
    half = with_length(graph, half, axis, length / 2 + 1);
    fus_ref signs = fus_const(graph, FUS_I8, &(fus_shape){1, {2}}, (int8_t[]){1, -1});
    fus_ref mirror = fus_slice(graph, half, axis, (length - 1) / 2, -1, (length - 1) / 2);
    mirror = fus_mul(graph, mirror, fus_cast(graph, signs, fus_type_of(graph, half)));
    return fus_concat(graph, (const fus_ref[]){half, mirror}, 2, axis);
}

static fus_ref lower_dft(fus_graph *graph, fus_lowering *node)
{
    if (!fus_expect_rank(node, 0, 2, FUS_MAX_RANK))
        return FUS_NO_REF;
    fus_ref x = fus_wide_operand(node, 0);
    const int last = fus_rank_of(graph, x) - 1;
    const int axis =
        fus_axis(graph, fus_known_int(node, "axis", node->call->opset < 20 ? 1 : -2), last + 1);
    const bool is_inverse = fus_flag(node, "inverse", false),
               is_half = fus_flag(node, "onesided", false);
    if (axis == last)
        fus_reject(graph, FUS_INVALID, "found axis %d, which holds the parts of numbers", axis);
    if (is_complex(graph, x) != is_inverse && is_half)
        fus_reject(graph, FUS_INVALID, "a one-sided %s",
                   is_inverse ? "inverse takes complex numbers" : "transform takes real numbers");
    const int64_t extent = fus_extent_of(graph, x, axis);
    const int64_t length =
        positive_length(node, "dft_length", is_half && is_inverse ? fus_reach(extent, 2) : extent);
    x = is_half && is_inverse ? whole_spectrum(graph, x, axis, length)
                              : with_length(graph, x, axis, length);
    x = fus_fourier(graph, x, axis, is_inverse);
    if (is_half)
        x = is_inverse ? fus_slice(graph, x, last, 0, 1, 1)
                       : fus_slice(graph, x, axis, 0, 1, length / 2 + 1);
    return is_inverse ? fus_with(graph, x, FUS_OP_DIV, (double)length) : x;
}

/* Exporters write the phase as atan(y / x), plus pi if y > 0 and else minus pi. So a bin that is
 * exactly real, as the first and the middle one are, would get -pi where atan2 gives pi, and NaN
 * if x cancels too. ONNX Runtime's rounding errors hide that. Here y is raised from 0 instead, by
 * far less than any rounding error of its frame. A sum of the samples could overflow. */
static fus_ref above_real_axis(fus_graph *graph, fus_ref spectra, fus_ref frames, fus_axes samples)
{
    const fus_ref peak =
        fus_reduce(graph, FUS_OP_MAX, fus_unary(graph, FUS_OP_ABS, frames), samples);
    const fus_ref is_imaginary = fus_cast(graph, fus_iota(graph, 2), FUS_BOOL);
    const fus_ref is_zero = fus_with(graph, spectra, FUS_OP_EQ, 0);
    return fus_select(graph, fus_and(graph, is_imaginary, is_zero),
                      fus_with(graph, peak, FUS_OP_MUL, 0x1p-64), spectra);
}

static fus_ref lower_stft(fus_graph *graph, fus_lowering *node)
{
    enum { SIGNAL, WINDOW = 2, SAMPLE = 2 };
    const bool has_window = fus_has_operand(node, WINDOW);
    /* PyTorch leaves out the last axis of a real signal, and ONNX Runtime takes that. */
    if (!fus_expect_rank(node, SIGNAL, 2, 3))
        return FUS_NO_REF;
    fus_ref x = fus_align(graph, fus_wide_operand(node, SIGNAL), 0, 3);
    fus_ref window = fus_wide_operand(node, WINDOW);
    const fus_shape shape = fus_shape_of(graph, x);
    const int64_t step = positive_length(node, "frame_step", 0);
    const int64_t length = positive_length(
        node, "frame_length", has_window ? fus_extent_of(graph, window, 0) : shape.dims[1]);
    if (has_window)
        fus_expect_shape(node, WINDOW, &(fus_shape){1, {length}});
    if (fus_below(shape.dims[1], length))
        fus_reject(graph, FUS_INVALID,
                   "found %" PRId64 " samples, expected a frame of %" PRId64 " or more",
                   fus_estimate(shape.dims[1]), length);
    if (fus_failed(graph))
        return FUS_NO_REF;
    const int64_t frames = fus_over(fus_plus(shape.dims[1], step - length), step);
    const fus_shape framed = {4, {shape.dims[0], frames, length, is_complex(graph, x) ? 2 : 1}};
    const fus_view view = {shape, .moves = {{0, 1}, {1, step}, {1, 1}, {2, 1}}};
    x = fus_view_of(graph, x, &framed, &view, FUS_NO_REF);
    if (has_window)
        x = fus_mul(graph, x, fus_align(graph, window, SAMPLE, framed.rank));
    fus_ref spectra = fus_fourier(graph, x, SAMPLE, false);
    if (fus_flag(node, "onesided", true))
        spectra = fus_slice(graph, spectra, SAMPLE, 0, 1, length / 2 + 1);
    if (framed.dims[3] != 1 || !fus_may_rewrite(graph, FUS_REWRITE_LIFTED_BINS))
        return spectra;
    return above_real_axis(graph, spectra, x, fus_bit(SAMPLE));
}

/* Triangles that each reach from the peak of one neighbour to that of the other. The peaks are on
 * whole bins, evenly spaced on the mel scale, which is a multiple of log(1 + hertz / 700). */
static fus_ref lower_mel_weights(fus_graph *graph, fus_lowering *node)
{
    enum { LOWEST = 3, HIGHEST, KNEE_HERTZ = 700 };
    const int64_t bands = positive_length(node, "num_mel_bins", 0);
    const int64_t length = positive_length(node, "dft_length", 0);
    const int64_t rate = positive_length(node, "sample_rate", 0);
    const double low = log1p(fus_known_float(node, LOWEST) / KNEE_HERTZ);
    const double high = log1p(fus_known_float(node, HIGHEST) / KNEE_HERTZ);
    fus_ref peaks = fus_cast(graph, fus_iota(graph, bands + 2), FUS_F64);
    peaks = fus_with(graph, peaks, FUS_OP_MUL, (high - low) / (double)(bands + 2));
    peaks = fus_unary(graph, FUS_OP_EXPM1, fus_with(graph, peaks, FUS_OP_ADD, low));
    peaks = fus_with(graph, peaks, FUS_OP_MUL, KNEE_HERTZ * (double)(length + 1) / (double)rate);
    peaks = fus_unary(graph, FUS_OP_FLOOR, peaks);

    fus_ref bins = fus_cast(graph, fus_positions(graph, length / 2 + 1, 0, 2), FUS_F64);
    fus_ref peak = fus_slice(graph, peaks, 0, 1, 1, bands);
    fus_ref foot =
        fus_select(graph, fus_less(graph, bins, peak), fus_slice(graph, peaks, 0, 0, 1, bands),
                   fus_slice(graph, peaks, 0, 2, 1, bands));
    fus_ref fall = fus_div(graph, fus_sub(graph, bins, peak), fus_sub(graph, foot, peak));
    fus_ref one = fus_like(graph, bins, 1);
    fus_ref slope = fus_sub(graph, one, fus_unary(graph, FUS_OP_ABS, fall));
    return fus_select(graph, fus_equal(graph, bins, peak), one,
                      fus_with(graph, slope, FUS_OP_MAX, 0));
}

static const fus_slot_rule floats[] = {{"output", FUS_ONLY(F32)}, {0}};

/* clang-format off */
#define WINDOW(name, since, function, own)                     \
    {name, since, FUS_INDICES, FUS_SLOTS({"size", FUS_T}), floats, \
     .attributes = own "output_datatype periodic", .infer_dtype = window_dtype, .lower = function}
#define LENGTH (FUS_INDICES | FUS_OPTIONAL)

const fus_operator fus_signal_operators[] = {
    WINDOW("BlackmanWindow", 17, lower_blackman, ""),
    WINDOW("HammingWindow",  17, lower_hamming,  ""),
    WINDOW("HammingWindow",  29, lower_hamming,  "alpha beta "),
    WINDOW("HannWindow",     17, lower_hann,     ""),

    {"DFT", 17, FUS_FLOATS, FUS_SLOTS({"input", FUS_T}, {"dft_length", LENGTH}),
     .attributes = "axis inverse onesided", .lower = lower_dft},
    {"DFT", 20, FUS_FLOATS,
     FUS_SLOTS({"input", FUS_T}, {"dft_length", LENGTH}, {"axis", FUS_ONLY(I64) | FUS_OPTIONAL}),
     .attributes = "inverse onesided", .lower = lower_dft},
    {"STFT", 17, FUS_FLOATS,
     FUS_SLOTS({"signal", FUS_T}, {"frame_step", FUS_INDICES}, {"window", FUS_T | FUS_OPTIONAL},
               {"frame_length", LENGTH}),
     .attributes = "onesided", .lower = lower_stft},
    {"MelWeightMatrix", 17, FUS_INDICES,
     FUS_SLOTS({"num_mel_bins", FUS_T}, {"dft_length", FUS_T}, {"sample_rate", FUS_T},
               {"lower_edge_hertz", FUS_FLOATS}, {"upper_edge_hertz", FUS_FLOATS}),
     floats, .attributes = "output_datatype", .infer_dtype = window_dtype,
     .lower = lower_mel_weights},
    {0},
};
/* clang-format on */
