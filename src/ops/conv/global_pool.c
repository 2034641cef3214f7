/* A channel's pixels are the last axes of an image, and so a row to fus_reduce. But with channels
 * last they lie far apart, and whatever computes them would have to run its lanes across the grain.
 * So such an image is reduced by columns: along each of its lines, which threads can share out, and
 * then over the lines. */
#include "ops/conv/global_pool.h"

#include "ops/conv/window.h"
#include "ops/shared/composite.h"

fus_ref fus_pool_globally(fus_graph *graph, fus_op combiner, fus_ref x, fus_axes axes)
{
    const fus_node image = *fus_at(graph, x);
    const int last = image.shape.rank - 1;
    if (last < 3 || axes != fus_axis_range(2, last + 1) || image.innermost != fus_bit(1) ||
        !fus_is_for_cpu(graph))
        return fus_reduce(graph, combiner, x, axes);
    x = fus_widen(graph, fus_move_axis(graph, x, 1, last));
    /* All but the shortest columns are summed so anyway, and a family need not end at those. */
    if (combiner == FUS_OP_ADD && fus_type_of(graph, x) == FUS_F32)
        x = fus_cast(graph, x, FUS_F64);
    x = fus_reduce(graph, combiner, x, fus_bit(last - 1));
    x = fus_reduce(graph, combiner, x, fus_axis_range(1, last - 1));
    return fus_cast(graph, fus_move_axis(graph, x, last, 1), image.dtype);
}

fus_ref fus_average_globally(fus_graph *graph, fus_ref x, fus_axes axes)
{
    return fus_with_int(graph, fus_pool_globally(graph, FUS_OP_ADD, x, axes), FUS_OP_DIV,
                        fus_volume(&fus_at(graph, x)->shape, axes));
}
