#include "ops/conv/narrow_groups.h"

bool fus_has_narrow_groups(const fus_graph *graph, const fus_convolution *convolution)
{
    /* Up to FEW_TERMS, a depthwise filter is quicker without the copy. */
    enum { FEWEST_GROUPS = 8, WIDEST_GROUP = 8, FEW_TERMS = 9 };
    const fus_shape filter = fus_shape_of(graph, convolution->filter);
    const fus_window *window = &convolution->window;
    bool applies = fus_may_copy_image(graph, convolution) && window->rank <= 2 &&
                   fus_carrier(fus_type_of(graph, convolution->image)) == FUS_F32 &&
                   convolution->groups >= FEWEST_GROUPS &&
                   filter.dims[0] <= WIDEST_GROUP * convolution->groups &&
                   fus_elements(&filter) > FEW_TERMS * convolution->groups;
    /* The routine walks the terms in two loops, so a row of the window must be one stretch. */
    if (applies && window->rank == 2 && filter.dims[1] > 1)
        applies = window->axes[1].dilation == 1;
    for (int a = 0; applies && a < window->rank; a++)
        applies =
            fus_is_slim_padding(&window->axes[a], fus_extent_of(graph, convolution->image, 2 + a));
    return applies;
}

/* [N, groups * members, ...] as [N, members * groups, ...], padded, and stored channels last. */
static fus_ref copy_image(fus_graph *graph, const fus_convolution *convolution, fus_window *window)
{
    fus_ref x = fus_split_axis(graph, convolution->image, 1, convolution->groups);
    x = fus_join_axes(graph, fus_swap_axes(graph, x, 1, 2), 1, 3);
    x = fus_take_padding(graph, x, window, 0, fus_fill_of(graph, convolution));
    return fus_store_channels_last(graph, fus_widen(graph, x));
}

/* As [groups, sizes... * members, outputs of a group], stored with the groups last. */
static fus_ref copy_filter(fus_graph *graph, fus_ref filter, int64_t groups)
{
    const int last = fus_rank_of(graph, filter);
    filter = fus_split_axis(graph, fus_widen(graph, filter), 0, groups);
    for (int axis = 2; axis >= 0; axis--)
        filter = fus_move_axis(graph, filter, axis, last);
    filter = fus_join_axes(graph, fus_stored_copy(graph, filter), 0, last - 1);
    return fus_move_axis(graph, filter, 2, 0);
}

fus_ref fus_convolve_across_groups(fus_graph *graph, const fus_convolution *convolution)
{
    fus_window window = convolution->window;
    const int rank = window.rank;
    fus_ref x = copy_image(graph, convolution, &window);
    x = fus_windows(graph, x, &window, FUS_NO_REF);
    if (fus_failed(graph))
        return FUS_NO_REF;

    /* To [groups, N, stops..., sizes..., members]. */
    x = fus_split_axis(graph, x, 1, fus_extent_of(graph, convolution->filter, 1));
    for (int a = 0; a < rank; a++)
        x = fus_move_axis(graph, x, 3, 2 + 2 * rank);
    x = fus_swap_axes(graph, fus_move_axis(graph, x, 1, 2 + 2 * rank), 0, 1);
    fus_shape result = fus_shape_of(graph, x);
    x = fus_join_axes(graph, fus_join_axes(graph, x, 2 + rank, 3 + 2 * rank), 1, 2 + rank);

    x = fus_contract(graph, x, copy_filter(graph, convolution->filter, convolution->groups));
    result.rank = 3 + rank;
    result.dims[2 + rank] = fus_extent_of(graph, convolution->filter, 0) / convolution->groups;
    x = fus_move_axis(graph, fus_reshape(graph, x, &result), 2 + rank, 1);
    return fus_swap_axes(graph, fus_join_axes(graph, x, 0, 2), 0, 1);
}
