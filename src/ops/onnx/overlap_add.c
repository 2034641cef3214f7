/* The adjoints of sliding a window: windows are added back into the image that they came from. */
#include "ir/range.h"
#include "ir/rewrite.h"
#include "ops/conv/convolve.h"
#include "ops/shared/composite.h"

#include <inttypes.h>
#include <math.h>

/* In these, `windows` has the elements of [N, C, sizes..., stops...], and the result the shape
 * `image`. */

/* Without strides, each tap of the window is a whole image, a little to one side. */
static fus_ref add_shifted_taps(fus_graph *graph, fus_ref windows, const fus_window *window,
                                const fus_shape *image, int64_t taps)
{
    fus_shape shape = {3 + window->rank, {image->dims[0], image->dims[1], taps}};
    for (int a = 0; a < window->rank; a++)
        shape.dims[3 + a] = fus_stops(&window->axes[a], image->dims[2 + a]);
    windows = fus_reshape(graph, windows, &shape);
    const fus_ref zero = fus_like(graph, windows, 0);
    fus_ref sum = zero;
    for (int64_t tap = 0; tap < taps && !fus_failed(graph); tap++) {
        int64_t before[FUS_MAX_RANK] = {0}, after[FUS_MAX_RANK] = {0}, rest = tap;
        for (int a = window->rank; a-- > 0; rest /= window->axes[a].size) {
            const fus_slide *slide = &window->axes[a];
            before[2 + a] = rest % slide->size * slide->dilation - slide->before;
            after[2 + a] =
                fus_minus(fus_minus(image->dims[2 + a], before[2 + a]), shape.dims[3 + a]);
        }
        sum = fus_add(graph, sum,
                      fus_pad(graph, fus_entry(graph, windows, 2, tap), before, after, zero));
    }
    return sum;
}

/* The windows of an image of positions say where each element belongs; the padding belongs nowhere.
 */
static fus_ref scatter_windows(fus_graph *graph, fus_ref windows, const fus_window *window,
                               const fus_shape *image)
{
    fus_shape plane = *image;
    plane.dims[0] = plane.dims[1] = 1;
    int64_t area = fus_elements(&plane);
    fus_ref places = fus_reshape(graph, fus_iota(graph, area), &plane);
    places = fus_windows(graph, places, window, fus_int(graph, FUS_I64, -1));
    if (fus_failed(graph))
        return FUS_NO_REF;
    places = fus_join_axes(graph, places, 2, fus_rank_of(graph, places));

    fus_shape rows = {3, {image->dims[0], image->dims[1], area}};
    fus_ref zeros = fus_filled(graph, fus_type_of(graph, windows), &rows, 0);
    rows.dims[2] = fus_extent_of(graph, places, 2);
    places = fus_broadcast(graph, places, &rows);
    windows = fus_reshape(graph, windows, &rows);
    return fus_reshape(graph, fus_scatter(graph, zeros, places, windows, 2, FUS_OP_ADD), image);
}

static fus_ref fold(fus_graph *graph, fus_ref windows, const fus_window *window,
                    const fus_shape *image)
{
    enum { MOST_TAPS = 64 };
    int64_t taps = 1;
    for (int a = 0; a < window->rank && taps <= MOST_TAPS; a++)
        taps *= window->axes[a].stride == 1 ? window->axes[a].size : MOST_TAPS + 1;
    return taps <= MOST_TAPS && fus_elements(&fus_at(graph, windows)->shape) > 0
               ? add_shifted_taps(graph, windows, window, image, taps)
               : scatter_windows(graph, windows, window, image);
}

/* Finds the image over which the window has the stops of `x`, and pads the window to suit. A pad
 * is negative where the image reaches beyond all windows. */
static fus_shape transposed_image(fus_lowering *node, const fus_shape *x, int64_t channels,
                                  fus_window *window)
{
    const int64_t *extras = fus_bounded_ints(node, "output_padding", window->rank, 0, INT32_MAX);
    const int64_t *asked = fus_bounded_ints(node, "output_shape", window->rank, 1, INT32_MAX);
    bool is_asked = fus_find_attribute(node->call, "output_shape");
    fus_padding rule = fus_read_padding(node);
    int64_t dims[FUS_MAX_RANK] = {x->dims[0], channels};
    for (int a = 0; a < window->rank; a++) {
        fus_slide *slide = &window->axes[a];
        int64_t stops = fus_greater(fus_lesser(x->dims[2 + a], INT32_MAX), 1);
        if (stops != x->dims[2 + a])
            fus_reject(node->graph, FUS_INVALID,
                       "spatial axis %d: found size %" PRId64 ", expected 1 to %d", a,
                       x->dims[2 + a], INT32_MAX);
        stops = is_asked ? fus_fixed(node->graph, stops) : stops;
        /* These count from the end of the last stride. */
        const int64_t covered = fus_span(slide) - slide->stride, full = covered + extras[a];
        if (rule == FUS_PAD_NONE)
            slide->before = slide->after = 0;
        int64_t end = full - slide->before - slide->after;
        if (is_asked || rule == FUS_PAD_SAME_UPPER || rule == FUS_PAD_SAME_LOWER) {
            end = is_asked ? asked[a] - stops * slide->stride : 0;
            int64_t excess = fus_max(full - end, 0);
            slide->before = rule == FUS_PAD_SAME_UPPER ? excess / 2 : excess - excess / 2;
        }
        slide->after = covered - end - slide->before;
        dims[2 + a] = fus_advance(end, stops, slide->stride);
    }
    return fus_shape_from(node->graph, dims, x->rank);
}

/* No way of transposing a convolution puts zeros between the pixels and multiplies them. */

/* One product gives each pixel's window. */
static fus_ref fold_products(fus_graph *graph, fus_ref x, fus_ref filter, int64_t groups,
                             const fus_window *window, const fus_shape *image)
{
    const fus_shape input = fus_shape_of(graph, x), shape = fus_shape_of(graph, filter);
    int64_t pixels = fus_volume(&input, fus_axis_range(2, input.rank));
    int64_t members = input.dims[1] / groups, rows = fus_elements(&shape) / input.dims[1];
    x = fus_reshape(graph, x, &(fus_shape){4, {input.dims[0], groups, members, pixels}});
    filter = fus_reshape(graph, filter, &(fus_shape){3, {groups, members, rows}});
    return fold(graph, fus_matmul(graph, fus_swap_axes(graph, filter, 1, 2), x), window, image);
}

/* Outputs that are a stride apart are a phase. They take the same taps, so a phase is an ordinary
 * convolution. `y` has the channels of each phase in turn, and more pixels than are wanted. */
static fus_ref interleave_phases(fus_graph *graph, fus_ref y, const fus_window *window,
                                 const int64_t *skipped, const fus_shape *image)
{
    for (int a = 0; a < window->rank; a++) {
        y = fus_move_axis(graph, fus_split_axis(graph, y, 1, window->axes[a].stride), 1, 3 + a);
        y = fus_join_axes(graph, y, 2 + a, 4 + a);
    }
    /* No reader can fuse through a crop that cuts phases. */
    if (fus_at(graph, y)->innermost == fus_bit(1) &&
        !fus_shape_equal(&fus_at(graph, y)->shape, image))
        y = fus_store_channels_last(graph, y);
    for (int a = 0; a < window->rank; a++)
        y = fus_slice(graph, y, 2 + a, skipped[a], 1, image->dims[2 + a]);
    return y;
}

/* Whether phases put zeros around the image, which must not meet an infinite weight. */
static bool phases_pad(const fus_window *window)
{
    bool pads = false;
    for (int a = 0; a < window->rank; a++)
        pads |= fus_span(&window->axes[a]) > window->axes[a].stride || window->axes[a].after < 0;
    return pads;
}

/* All phases must have as many taps, and the zeros must be a small part of the image. */
static bool suits_one_product(const fus_window *window, const fus_shape *x)
{
    fus_shape grown = *x;
    for (int a = 0; a < window->rank; a++) {
        const fus_slide *slide = &window->axes[a];
        if (slide->dilation != 1 || slide->size % slide->stride != 0)
            return false;
        const int64_t cut = slide->before / slide->stride + slide->after / slide->stride;
        const int64_t border = slide->size / slide->stride - 1 - cut;
        grown.dims[2 + a] = fus_plus(grown.dims[2 + a], fus_max(border, 0));
    }
    const fus_axes spatial = fus_axis_range(2, x->rank);
    return fus_below(fus_times(4, fus_volume(&grown, spatial)),
                     fus_times(5, fus_volume(x, spatial)));
}

/* `phases` has the operands, with the filter's channels exchanged. */
static fus_ref convolve_all_phases(fus_graph *graph, fus_convolution phases,
                                   const fus_window *window, const fus_shape *image)
{
    int64_t skipped[FUS_MOST_SPATIAL_AXES] = {0};
    fus_ref filter = phases.filter;
    for (int a = window->rank; a-- > 0;) {
        const fus_slide *slide = &window->axes[a];
        const int64_t taps = slide->size / slide->stride;
        const int64_t first = fus_min(slide->before / slide->stride, taps - 1);
        const int64_t beyond =
            fus_ceil_div(slide->size - slide->stride - slide->after, slide->stride);
        phases.window.axes[a] = (fus_slide){taps, 1, 1, taps - 1 - first, fus_max(beyond, 0)};
        skipped[a] = slide->before - first * slide->stride;
        filter = fus_split_axis(graph, filter, 2 + a, taps);
        filter = fus_slice(graph, filter, 2 + a, taps - 1, -1, taps);
        filter = fus_join_axes(graph, fus_move_axis(graph, filter, 3 + a, 0), 0, 2);
    }
    phases.filter = fus_settle(graph, filter);
    return interleave_phases(graph, fus_convolve(graph, &phases), window, skipped, image);
}

enum { MOST_PHASES = 16 };

/* By how many pixels a phase is longer than the image that it is made from. */
static int64_t growth_of_phase(const fus_slide *slide)
{
    return fus_ceil_div(fus_span(slide) - slide->before - slide->after, slide->stride) - 1;
}

static bool suits_several_products(const fus_window *window, const fus_shape *x)
{
    fus_shape grown = *x;
    int64_t count = 1;
    for (int a = 0; a < window->rank; a++) {
        count = fus_min(count * window->axes[a].stride, MOST_PHASES + 1);
        grown.dims[2 + a] =
            fus_plus(grown.dims[2 + a], fus_max(growth_of_phase(&window->axes[a]), 0));
    }
    const fus_axes spatial = fus_axis_range(2, x->rank);
    return count <= MOST_PHASES &&
           fus_below(fus_volume(&grown, spatial), fus_times(2, fus_volume(x, spatial)));
}

/* The phase of this number, in which the last axis counts fastest. It may have no taps at all. */
static fus_ref convolve_phase(fus_graph *graph, fus_convolution phase, const fus_window *window,
                              int64_t number, const fus_shape *shape)
{
    int64_t skipped[FUS_MOST_SPATIAL_AXES] = {0};
    for (int a = window->rank; a-- > 0; number /= window->axes[a].stride) {
        const fus_slide *slide = &window->axes[a];
        const int64_t place = number % slide->stride + slide->before;
        int64_t last = slide->size - 1, spacing = 1;
        while (last >= 0 && (place - last * slide->dilation) % slide->stride != 0)
            last--;
        if (last < 0)
            return fus_filled(graph, fus_carrier(fus_type_of(graph, phase.image)), shape, 0);
        while (spacing * slide->dilation % slide->stride != 0)
            spacing++;
        fus_slide *own = &phase.window.axes[a];
        *own = (fus_slide){last / spacing + 1, 1, spacing * slide->dilation / slide->stride, 0, 0};
        const int64_t start = (place - last * slide->dilation) / slide->stride;
        own->before = fus_max(-start, 0);
        own->after = fus_max(start + growth_of_phase(slide) + fus_span(own) - 1, 0);
        skipped[a] = fus_max(start, 0);
        phase.filter = fus_slice(graph, phase.filter, 2 + a, last, -spacing, own->size);
    }
    phase.filter = fus_settle(graph, phase.filter);
    if (fus_at(graph, phase.image)->innermost && !fus_at(graph, phase.filter)->is_constant)
        phase.filter = fus_with_channels_last(graph, phase.filter); /* So that all phases agree. */
    fus_ref y = fus_convolve(graph, &phase);
    for (int a = 0; a < window->rank; a++)
        y = fus_slice(graph, y, 2 + a, skipped[a], 1, shape->dims[2 + a]);
    return y;
}

static fus_ref convolve_each_phase(fus_graph *graph, fus_convolution operands,
                                   const fus_window *window, const fus_shape *image)
{
    fus_shape shape = *image;
    uint32_t count = 1;
    for (int a = 0; a < window->rank; a++) {
        count *= (uint32_t)window->axes[a].stride;
        shape.dims[2 + a] = fus_plus(fus_extent_of(graph, operands.image, 2 + a),
                                     growth_of_phase(&window->axes[a]));
    }
    if (image->dims[1] >= FUS_ENOUGH_COLUMNS && fus_may_copy_image(graph, &operands))
        operands.image = fus_with_channels_last(graph, operands.image);
    fus_ref phases[MOST_PHASES];
    for (uint32_t p = 0; p < count; p++)
        phases[p] = convolve_phase(graph, operands, window, p, &shape);
    return interleave_phases(graph, fus_concat(graph, phases, count, 1), window,
                             (int64_t[FUS_MOST_SPATIAL_AXES]){0}, image);
}

/* PyTorch does not say whether an infinite weight meets the zeros around an image. */
static fus_ref convolve_transposed(fus_lowering *node, int64_t groups, const fus_window *window,
                                   const fus_shape *image)
{
    fus_graph *graph = node->graph;
    fus_ref x = fus_operand(node, 0), filter = fus_operand(node, 1);
    const fus_shape input = fus_shape_of(graph, x);
    const bool has_phases = node->call->row->domain || !phases_pad(window) ||
                            isfinite(fus_magnitudes_of(graph, filter).greatest);
    if (groups == 1 || groups != input.dims[1])
        fus_apply_precision(graph, FUS_IN_CONVOLUTIONS, &x, &filter);
    const bool is_one_product = groups == 1 && suits_one_product(window, &input);
    if (!has_phases || fus_elements(image) == 0 ||
        !(is_one_product || suits_several_products(window, &input)))
        return fold_products(graph, x, filter, groups, window, image);

    fus_ref turned = fus_swap_axes(graph, fus_split_axis(graph, filter, 0, groups), 1, 2);
    fus_convolution operands = {x, fus_join_axes(graph, turned, 0, 2), .groups = groups,
                                .window.rank = window->rank};
    fus_read_training(node, &operands);
    return (is_one_product ? convolve_all_phases : convolve_each_phase)(graph, operands, window,
                                                                        image);
}

static fus_ref lower_conv_transpose(fus_graph *graph, fus_lowering *node)
{
    fus_ref x = fus_operand(node, 0), filter = fus_operand(node, 1);
    fus_shape input = fus_shape_of(graph, x), shape = fus_shape_of(graph, filter);
    fus_window window;
    if (!fus_read_filter_window(node, 1, &window))
        return FUS_NO_REF;
    int64_t groups = fus_bounded_int(node, "group", 1, 1, INT32_MAX), channels = input.dims[1];
    if (channels == 0 || channels != shape.dims[0] || channels % groups != 0)
        return fus_reject(graph, FUS_INVALID,
                          "found %" PRId64 " input channels, expected the filter's %" PRId64
                          ", in %" PRId64 " equal groups",
                          channels, shape.dims[0], groups);
    fus_shape image = transposed_image(node, &input, shape.dims[1] * groups, &window);
    if (fus_failed(graph))
        return FUS_NO_REF;

    fus_ref y = convolve_transposed(node, groups, &window, &image);
    if (!fus_has_operand(node, 2) || !fus_expect_shape(node, 2, &(fus_shape){1, {image.dims[1]}}))
        return y;
    return fus_add(graph, y, fus_align(graph, fus_wide_operand(node, 2), 1, image.rank));
}

static fus_ref lower_columns_to_image(fus_graph *graph, fus_lowering *node)
{
    fus_fix_shape(graph, fus_operand(node, 0));
    fus_ints extents = fus_known_ints(node, "image_shape");
    fus_ints sizes = fus_known_ints(node, "block_shape");
    if (extents.count < 1 || extents.count > FUS_MOST_SPATIAL_AXES)
        fus_reject(graph, FUS_INVALID, "image_shape: found %d values, expected 1 to %d",
                   extents.count, FUS_MOST_SPATIAL_AXES);
    if (!fus_expect_count(node, "block_shape", sizes, extents.count))
        return FUS_NO_REF;
    fus_shape block = fus_shape_from(graph, sizes.items, sizes.count);
    int64_t area = fus_elements(&block);
    if (area < 1 || area > INT32_MAX)
        return fus_reject(graph, FUS_INVALID, "block_shape: found %s, expected 1 to %d elements",
                          fus_shape_text(graph->arena, &block), INT32_MAX);

    fus_ref columns = fus_wide_operand(node, 0);
    fus_shape expected = fus_shape_of(graph, columns);
    int64_t dims[FUS_MAX_RANK] = {expected.dims[0], expected.dims[1] / area};
    for (int a = 0; a < extents.count; a++)
        dims[2 + a] = extents.items[a];
    fus_shape image = fus_shape_from(graph, dims, 2 + extents.count);
    fus_window window = fus_read_window(node, block.rank, block.dims);
    for (int a = 0; a < block.rank; a++)
        block.dims[a] = fus_max(fus_stops(&window.axes[a], image.dims[2 + a]), 0);
    expected = (fus_shape){
        3, {dims[0], dims[1] * area, fus_volume(&block, fus_axis_range(0, block.rank))}};
    return fus_expect_shape(node, 0, &expected) ? fold(graph, columns, &window, &image)
                                                : FUS_NO_REF;
}

/* clang-format off */
const fus_operator fus_overlap_add_operators[] = {
    {"ConvTranspose", 1, FUS_FLOATS, fus_convolution_slots,
     .attributes = "auto_pad dilations group kernel_shape output_padding output_shape pads strides",
     .lower = lower_conv_transpose},
    {"conv_transpose", 1, FUS_NUMBERS, fus_convolution_slots,
     .attributes = "dilations group output_padding pads strides training",
     .lower = lower_conv_transpose, .domain = "aten"},
    {"Col2Im", 18, FUS_NUMBERS,
     FUS_SLOTS({"input", FUS_T}, {"image_shape", FUS_ONLY(I64)}, {"block_shape", FUS_ONLY(I64)}),
     .attributes = "dilations pads strides", .lower = lower_columns_to_image},
    {0},
};
/* clang-format on */
