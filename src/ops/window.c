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
