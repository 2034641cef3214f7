#include "ops/conv/window.h"

#include "ir/words.h"
#include "program/sizes.h"

#include <inttypes.h>

bool fus_is_for_cpu(const fus_graph *graph)
{
    return !graph->keeps_convolutions && !fus_has_matrix_unit(graph);
}

void fus_choose_padding(fus_slide *slide, fus_padding rule, int64_t extent)
{
    if (rule == FUS_PAD_AS_GIVEN)
        return;
    const int64_t overhang = fus_pin(fus_modulo(-extent, slide->stride));
    int64_t total =
        rule == FUS_PAD_NONE ? 0 : fus_max(fus_span(slide) - slide->stride + overhang, 0);
    slide->before = rule == FUS_PAD_SAME_LOWER ? total - total / 2 : total / 2;
    slide->after = total - slide->before;
}

fus_ref fus_windows(fus_graph *graph, fus_ref image, const fus_window *window, fus_ref fill)
{
    fus_view view = {.source = fus_shape_of(graph, image), .moves = {{0, 1}, {1, 1}}};
    fus_shape space = {2 + 2 * window->rank, {view.source.dims[0], view.source.dims[1]}};
    for (int a = 0; a < window->rank && !fus_failed(graph); a++) {
        const fus_slide *slide = &window->axes[a];
        int dim = 2 + a, stop_axis = dim + window->rank;
        int64_t extent = view.source.dims[dim];
        if (fus_slack(slide, extent) < 0) {
            fus_refute();
            return fus_reject(graph, FUS_INVALID,
                              "spatial axis %d: found size %" PRId64
                              " with padding, expected at least the window's span of %" PRId64,
                              a, fus_estimate(extent) + slide->before + slide->after,
                              fus_span(slide));
        }
        view.origin[dim] = -slide->before;
        space.dims[dim] = slide->size;
        view.moves[dim] = (fus_move){dim, slide->dilation};
        space.dims[stop_axis] = fus_stops(slide, extent);
        view.moves[stop_axis] = (fus_move){dim, slide->stride};
    }
    return fus_view_of(graph, image, &space, &view, fill);
}

fus_ref fus_tap_of(fus_graph *graph, fus_ref windows, int64_t tap)
{
    const fus_shape all = fus_shape_of(graph, windows);
    const int rank = all.rank / 2 - 1;
    fus_view view = {.source = all, .moves = {{0, 1}, {1, 1}}};
    fus_shape space = {2 + rank, {all.dims[0], all.dims[1]}};
    for (int a = 1 + rank; a >= 2; tap /= all.dims[a--]) {
        view.origin[a] = tap % all.dims[a];
        view.moves[a] = (fus_move){a + rank, 1};
        space.dims[a] = all.dims[a + rank];
    }
    return fus_view_of(graph, windows, &space, &view, FUS_NO_REF);
}

fus_ref fus_store_channels_last(fus_graph *graph, fus_ref image)
{
    const int last = fus_rank_of(graph, image) - 1;
    return fus_move_axis(graph, fus_stored_copy(graph, fus_move_axis(graph, image, 1, last)), last,
                         1);
}

fus_ref fus_with_channels_last(fus_graph *graph, fus_ref image)
{
    enum { FEW_CHANNELS = 8 };
    const fus_node *node = fus_at(graph, image);
    const bool gains = node->innermost != fus_bit(1) && node->shape.dims[1] >= FEW_CHANNELS &&
                       fus_volume(&node->shape, fus_axis_range(2, node->shape.rank)) > 1;
    return gains ? fus_store_channels_last(graph, image) : image;
}

bool fus_is_slim_padding(const fus_slide *slide, int64_t extent)
{
    const int64_t padding = slide->before + slide->after;
    return padding < fus_span(slide) && !fus_below(extent, padding - slide->size);
}

fus_ref fus_take_padding(fus_graph *graph, fus_ref image, fus_window *window, int first,
                         fus_ref fill)
{
    int64_t before[FUS_MAX_RANK] = {0}, after[FUS_MAX_RANK] = {0};
    bool is_padded = false;
    for (int a = first; a < window->rank; a++) {
        fus_slide *slide = &window->axes[a];
        if (!fus_is_slim_padding(slide, fus_extent_of(graph, image, 2 + a)))
            continue;
        is_padded |= slide->before + slide->after > 0;
        before[2 + a] = slide->before;
        after[2 + a] = slide->after;
        slide->before = slide->after = 0;
    }
    return is_padded ? fus_pad(graph, image, before, after, fill) : image;
}

void fus_pad_ahead(fus_graph *graph, fus_ref *image, fus_window *window, int first, fus_ref fill)
{
    const bool has_channels_last = fus_at(graph, *image)->innermost == fus_bit(1);
    fus_ref padded = fus_take_padding(graph, *image, window, first, fill);
    if (padded.index != image->index)
        *image = (has_channels_last ? fus_store_channels_last : fus_stored_copy)(graph, padded);
}

bool fus_keeps_rows(const fus_shape *image, const fus_window *window)
{
    if (window->rank != 2)
        return false;
    const fus_slide *down = &window->axes[0], *across = &window->axes[1];
    return down->stride == 1 && across->stride == 1 && across->size > 1 &&
           fus_slack(down, image->dims[2]) >= 0 && image->dims[3] > 1 && fus_slack(across, 1) == 0;
}

fus_ref fus_flat_windows(fus_graph *graph, fus_ref image, const fus_window *window, fus_ref fill)
{
    const fus_shape shape = fus_shape_of(graph, image);
    const fus_slide *down = &window->axes[0], *across = &window->axes[1];
    const int64_t height = shape.dims[2], width = shape.dims[3], stops = fus_stops(down, height);
    const fus_view plane = {
        .source = {3, {shape.dims[0], shape.dims[1], fus_times(height, width)}},
        .origin = {0, 0, fus_advance(-across->before, -down->before, width)},
        .moves = {
            {0, 1}, {1, 1}, {2, fus_times(down->dilation, width)}, {2, across->dilation}, {2, 1}}};
    fus_shape space = {
        5, {shape.dims[0], shape.dims[1], down->size, across->size, fus_times(stops, width)}};
    fus_ref wrapped = fus_view_of(graph, image, &space, &plane, fill);

    /* A comparison, unlike a view, is stored, and so is one run too. */
    const fus_view columns = {.source = {1, {width}},
                              .origin = {-across->before},
                              .moves = {{0, across->dilation}, {0, 0}, {0, 1}}};
    fus_ref column =
        fus_view_of(graph, fus_iota(graph, width), &(fus_shape){3, {across->size, stops, width}},
                    &columns, fus_int(graph, FUS_I64, -1));
    fus_ref is_padding = fus_binary(graph, FUS_OP_LT, fus_join_axes(graph, column, 1, 3),
                                    fus_int(graph, FUS_I64, 0));
    space.dims[4] = stops;
    space.dims[space.rank++] = width;
    return fus_reshape(graph, fus_select(graph, is_padding, fill, wrapped), &space);
}

bool fus_expect_image(fus_lowering *node)
{
    return fus_expect_rank(node, 0, 3, 2 + FUS_MOST_SPATIAL_AXES);
}

fus_padding fus_read_padding(fus_lowering *node)
{
    return fus_choice(node, "auto_pad", "NOTSET VALID SAME_UPPER SAME_LOWER");
}

fus_window fus_read_window(fus_lowering *node, int rank, const int64_t *sizes)
{
    if (fus_find_attribute(node->call, "kernel_shape"))
        sizes = fus_bounded_ints(node, "kernel_shape", rank, 1, INT32_MAX);
    const int64_t *strides = fus_bounded_ints(node, "strides", rank, 1, INT32_MAX);
    const int64_t *dilations = fus_bounded_ints(node, "dilations", rank, 1, INT32_MAX);
    const int64_t *pads = fus_bounded_ints(node, "pads", 2 * rank, 0, INT32_MAX);
    fus_window window = {.rank = rank};
    for (int a = 0; a < rank; a++)
        window.axes[a] = (fus_slide){sizes[a], strides[a], dilations[a], pads[a], pads[rank + a]};
    return window;
}

void fus_fix_filter(fus_graph *graph, fus_ref filter)
{
    fus_fix_shape(graph, filter);
    if (!fus_at(graph, filter)->reads_input)
        fus_fix_all_behind(graph, filter); /* Constants take other ways. */
}

bool fus_read_filter_window(fus_lowering *node, uint32_t slot, fus_window *window)
{
    int rank = fus_rank_of(node->graph, fus_operand(node, 0));
    if (!fus_expect_image(node) || !fus_expect_rank(node, slot, rank, rank))
        return false;
    fus_fixed(node->graph, fus_extent_of(node->graph, fus_operand(node, 0), 1));
    fus_fix_filter(node->graph, fus_operand(node, slot));
    fus_shape filter = fus_shape_of(node->graph, fus_operand(node, slot));
    for (int a = 2; a < rank; a++)
        filter.dims[a] = fus_clamp(filter.dims[a], 1, INT32_MAX);
    *window = fus_read_window(node, rank - 2, filter.dims + 2);
    for (int a = 2; a < rank; a++)
        filter.dims[a] = window->axes[a - 2].size;
    return fus_expect_shape(node, slot, &filter);
}

void fus_pad_window(fus_lowering *node, fus_window *window)
{
    fus_shape image = fus_shape_of(node->graph, fus_operand(node, 0));
    fus_padding rule = fus_read_padding(node);
    for (int a = 0; a < window->rank; a++)
        fus_choose_padding(&window->axes[a], rule, image.dims[2 + a]);
}
