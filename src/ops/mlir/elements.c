/* In a loop nest, an index is a tensor over the loops. torch-mlir writes every broadcast of an open
 * shape, and every embedding, as such an extraction. Indices that only count along a loop are
 * therefore recognised: they make a view, or a gather of whole rows. */
#include "ops/mlir/elements.h"

#include "ops/shared/composite.h"
#include "program/lowering.h"
#include "reference/reference.h"

fus_ref fus_checked_position(fus_graph *graph, const fus_ref *indices, const fus_shape *shape)
{
    fus_ref position = fus_int(graph, FUS_I64, 0);
    for (int axis = 0; axis < shape->rank; axis++) {
        fus_require_within(graph, "index", indices[axis], 0, fus_minus(shape->dims[axis], 1));
        fus_ref outer = fus_with_int(graph, position, FUS_OP_MUL, shape->dims[axis]);
        position = axis == 0 ? indices[axis] : fus_add(graph, outer, indices[axis]);
    }
    return position;
}

/* The same for the operands from `first` on. In a loop nest, they are tensors. */
static fus_ref checked_position(fus_lowering *node, uint32_t first, const fus_shape *shape)
{
    fus_ref indices[FUS_MAX_RANK] = {0};
    for (int axis = 0; axis < shape->rank; axis++)
        indices[axis] = fus_operand(node, first + (uint32_t)axis);
    return fus_checked_position(node->graph, indices, shape);
}

/* The one value that a constant repeats, or NULL. */
static const void *repeated_value(fus_graph *graph, fus_ref x)
{
    const fus_node *node = fus_at(graph, x);
    if (node->op == FUS_OP_VIEW && node->arg_count == 1)
        node = fus_at(graph, x = node->args[0]);
    return node->is_constant && fus_elements(&node->shape) == 1 ? fus_evaluate(graph, x, NULL)
                                                                : NULL;
}

enum { ALWAYS_ZERO = -1, NO_COUNTER = -2 };

/* The axis along which the index counts from 0, if that is all that it does. */
static int counted_axis(fus_graph *graph, fus_ref index)
{
    const bool *choice;
    while (fus_at(graph, index)->op == FUS_OP_SELECT &&
           (choice = repeated_value(graph, fus_at(graph, index)->args[0])))
        index = fus_at(graph, index)->args[*choice ? 1 : 2];
    const int64_t *value = repeated_value(graph, index);
    if (value)
        return *value == 0 ? ALWAYS_ZERO : NO_COUNTER;
    const fus_shape shape = fus_shape_of(graph, index);
    for (int axis = 0; axis < shape.rank; axis++)
        if (shape.dims[axis] > 1 &&
            fus_positions(graph, shape.dims[axis], axis, shape.rank).index == index.index)
            return axis;
    return NO_COUNTER;
}

typedef struct {
    fus_shape space; /* That the indices broadcast to. */
    int axes[FUS_MAX_RANK];
} subscripts;

static subscripts read_subscripts(fus_lowering *node, int count)
{
    subscripts read = {0};
    for (int dim = 0; dim < count; dim++) {
        const fus_ref index = fus_operand(node, 1 + (uint32_t)dim);
        const fus_shape shape = fus_shape_of(node->graph, index);
        fus_broadcast_shape(node->graph, &read.space, &shape);
        read.axes[dim] = counted_axis(node->graph, index);
    }
    return read;
}

/* No node unless each index is in range, and has an axis of its own or is 0. */
static fus_ref extract_as_view(fus_graph *graph, fus_ref x, const subscripts *at)
{
    fus_view view = {.source = fus_shape_of(graph, x)};
    for (int dim = 0; dim < view.source.rank; dim++) {
        const int axis = at->axes[dim];
        if (axis == NO_COUNTER || view.source.dims[dim] == 0)
            return FUS_NO_REF;
        if (axis == ALWAYS_ZERO)
            continue;
        if (view.moves[axis].step || fus_below(view.source.dims[dim], at->space.dims[axis]))
            return FUS_NO_REF;
        view.moves[axis] = (fus_move){dim, 1};
    }
    return fus_view_of(graph, x, &at->space, &view, FUS_NO_REF);
}

/* Whether the last index runs through its whole axis, along the last loop, which no other uses. */
static bool takes_rows(fus_lowering *node, const fus_shape *source, const subscripts *at)
{
    const int last = at->space.rank - 1;
    if (source->rank < 2 || last < 0 || at->axes[source->rank - 1] != last ||
        source->dims[source->rank - 1] != at->space.dims[last])
        return false;
    for (uint32_t slot = 1; slot < (uint32_t)source->rank; slot++) {
        const fus_shape shape = fus_shape_of(node->graph, fus_operand(node, slot));
        if (shape.rank > 0 && shape.dims[shape.rank - 1] != 1)
            return false;
    }
    return true;
}

static fus_ref lower_extract(fus_graph *graph, fus_lowering *node)
{
    const fus_ref x = fus_operand(node, 0);
    fus_shape shape = fus_shape_of(graph, x);
    subscripts at = read_subscripts(node, shape.rank);
    const fus_ref view = fus_failed(graph) ? FUS_NO_REF : extract_as_view(graph, x, &at);
    if (view.index || fus_failed(graph))
        return view;
    const bool is_by_rows = takes_rows(node, &shape, &at);
    shape.rank -= is_by_rows;
    fus_ref position = checked_position(node, 1, &shape);
    if (fus_elements(&fus_at(graph, x)->shape) == 1)
        return fus_reshape(graph, x, &(fus_shape){0});
    if (is_by_rows)
        position = fus_squeeze(graph, fus_align(graph, position, 0, at.space.rank),
                               fus_bit(at.space.rank - 1));
    return fus_take(graph, fus_join_axes(graph, x, 0, shape.rank), position, 0);
}

static fus_ref lower_insert(fus_graph *graph, fus_lowering *node)
{
    fus_ref base = fus_operand(node, 1);
    fus_shape shape = fus_shape_of(graph, base);
    fus_ref positions = fus_reshape(graph, fus_iota(graph, fus_elements(&shape)), &shape);
    fus_ref is_chosen = fus_equal(graph, positions, checked_position(node, 2, &shape));
    return fus_select(graph, is_chosen, fus_operand(node, 0), base);
}

/* clang-format off */
#define INDICES {"indices", FUS_ONLY(I64) | FUS_OPTIONAL | FUS_VARIADIC}

const fus_operator fus_elements_operators[] = {
    {"extract", 1, FUS_ALL_DTYPES, FUS_SLOTS({"source", FUS_T}, INDICES),
     .domain = FUS_MLIR_DOMAIN, .lower = lower_extract},
    {"insert", 1, FUS_ALL_DTYPES, FUS_SLOTS({"source", FUS_T}, {"dest", FUS_T}, INDICES),
     .domain = FUS_MLIR_DOMAIN, .lower = lower_insert},
    {0},
};
/* clang-format on */
