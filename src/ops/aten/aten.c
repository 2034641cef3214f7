/* What PyTorch's and NumPy's operators need and ONNX has no way to say. */
#include "ops/shared/composite.h"
#include "program/lowering.h"

#include <inttypes.h>

/* The operand "window" is a size, a step and a dilation. The axis comes to count the windows, and a
 * new last one runs through each. Repeated on a flat tensor, this gives any strided view of it. */
static fus_ref lower_unfold(fus_graph *graph, fus_lowering *node)
{
    fus_ref x = fus_operand(node, 0);
    fus_ints window = fus_known_sizes(node, "window");
    int axis = fus_axis_attribute(node, x, 0);
    if (!fus_expect_rank(node, 0, 1, FUS_MAX_RANK - 1) ||
        !fus_expect_count(node, "window", window, 3) || fus_failed(graph))
        return FUS_NO_REF;

    fus_shape shape = fus_shape_of(graph, x);
    int64_t size = window.items[0], step = window.items[1], dilation = window.items[2];
    int64_t extent = shape.dims[axis], reach;
    if (size < 1 || step < 1 || dilation < 0 ||
        __builtin_mul_overflow(fus_estimate(size) - 1, fus_estimate(dilation), &reach) ||
        reach >= fus_estimate(extent))
        return fus_reject(graph, FUS_INVALID,
                          "window: found size %" PRId64 ", step %" PRId64 " and dilation %" PRId64
                          ", expected one that moves forward and fits an axis of size %" PRId64,
                          size, step, dilation, extent);

    fus_view view = fus_identity_view(&shape);
    view.moves[axis] = (fus_move){axis, step};
    view.moves[shape.rank] = (fus_move){axis, dilation};
    shape.dims[axis] = fus_over_up(fus_advance(extent, fus_minus(1, size), dilation), step);
    shape.dims[shape.rank++] = size;
    return fus_view_of(graph, x, &shape, &view, FUS_NO_REF);
}

static fus_ref lower_floor_divide(fus_graph *graph, fus_lowering *node)
{
    fus_ref a = fus_operand(node, 0);
    fus_ref b = fus_operand(node, 1);
    return fus_checked_division(graph, fus_floor_quotient(graph, a, b), b);
}

static fus_ref lower_remainder(fus_graph *graph, fus_lowering *node)
{
    fus_ref a = fus_operand(node, 0);
    fus_ref b = fus_operand(node, 1);
    return fus_checked_division(graph, fus_floor_mod(graph, a, b), b);
}

static int64_t other_view_dtype(const fus_call *node, uint32_t slot, int64_t declared)
{
    (void)node;
    (void)slot;
    const fus_dtype dtype = (fus_dtype)declared;
    return fus_is(dtype, FUS_COMPLEX) ? fus_carrier(dtype)
                                      : fus_dtype_of(FUS_COMPLEX, 2 * fus_dtype_size(dtype));
}

/* A graph holds complex numbers as pairs, so only the dtype changes. */
static fus_ref lower_view_of_pairs(fus_graph *graph, fus_lowering *node)
{
    fus_ref x = fus_operand(node, 0);
    fus_shape shape = fus_shape_of(graph, x);
    if (!fus_expect_rank(node, 0, 1, FUS_MAX_RANK))
        return FUS_NO_REF;
    fus_fixed(graph, shape.dims[shape.rank - 1]);
    shape.dims[shape.rank - 1] = 2;
    return fus_expect_shape(node, 0, &shape) ? x : FUS_NO_REF;
}

/* clang-format off */
const fus_operator fus_aten_operators[] = {
    {"unfold", 1, FUS_ALL_DTYPES, FUS_SLOTS({"X", FUS_T}, {"window", FUS_ONLY(I64)}),
     .required = "axis", .lower = lower_unfold, .domain = "aten"},
    {"floor_divide", 1, FUS_NUMBERS, fus_slots_ab, .lower = lower_floor_divide, .domain = "aten"},
    {"remainder",    1, FUS_NUMBERS, fus_slots_ab, .lower = lower_remainder,    .domain = "aten"},
    {"view_as_real", 1, FUS_COMPLEXES, fus_slots_x, .infer_dtype = other_view_dtype,
     .lower = lower_view_of_pairs, .domain = "aten"},
    {"view_as_complex", 1, FUS_ONLY(F32) | FUS_ONLY(F64), fus_slots_x,
     FUS_SLOTS({"Y", FUS_T | FUS_COMPLEXES}),
     .infer_dtype = other_view_dtype, .lower = lower_view_of_pairs, .domain = "aten"},
    {0},
};
/* clang-format on */
