#include "ops/window.h"

#include <inttypes.h>

void fus_choose_padding(fus_slide *slide, fus_padding rule, int64_t extent)
{
    if (rule == FUS_PAD_AS_GIVEN)
        return;
    int64_t last_start = (fus_ceil_div(extent, slide->stride) - 1) * slide->stride;
    int64_t total = rule == FUS_PAD_NONE ? 0 : fus_max(last_start + fus_span(slide) - extent, 0);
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
        if (fus_slack(slide, extent) < 0)
            return fus_reject(graph, FUS_INVALID,
                              "spatial axis %d: found size %" PRId64
                              " with padding, expected at least the window's span of %" PRId64,
                              a, extent + slide->before + slide->after, fus_span(slide));
        view.origin[dim] = -slide->before;
        space.dims[dim] = slide->size;
        view.moves[dim] = (fus_move){dim, slide->dilation};
        space.dims[stop_axis] = fus_stops(slide, extent);
        view.moves[stop_axis] = (fus_move){dim, slide->stride};
    }
    return fus_view_of(graph, image, &space, &view, fill);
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

bool fus_read_filter_window(fus_lowering *node, uint32_t slot, fus_window *window)
{
    int rank = fus_rank_of(node->graph, fus_operand(node, 0));
    if (!fus_expect_image(node) || !fus_expect_rank(node, slot, rank, rank))
        return false;
    fus_shape filter = fus_shape_of(node->graph, fus_operand(node, slot));
    for (int a = 2; a < rank; a++)
        filter.dims[a] = fus_clamp(filter.dims[a], 1, INT32_MAX);
    *window = fus_read_window(node, rank - 2, filter.dims + 2);
    for (int a = 2; a < rank; a++)
        filter.dims[a] = window->axes[a - 2].size;
    return fus_expect_shape(node, slot, &filter);
}
