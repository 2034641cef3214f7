#include "program/sizes.h"

#include "ir/formula.h"
#include "reference/reference.h"

enum { DEEPEST_LOOK = 16 };

fus_ref fus_size_list(fus_graph *graph, const fus_shape *shape, const int64_t *sizes)
{
    const int64_t count = fus_elements(shape);
    bool varies = false;
    for (int64_t i = 0; i < count; i++)
        varies |= fus_varies(sizes[i]);
    if (!varies)
        return fus_const(graph, FUS_I64, shape, sizes);
    fus_ref *parts = FUS_NEW(graph->arena, fus_ref, count);
    for (int64_t i = 0; i < count; i++)
        parts[i] = fus_align(graph, fus_int(graph, FUS_I64, sizes[i]), 0, 1);
    return fus_reshape(graph, fus_concat(graph, parts, (uint32_t)count, 0), shape);
}

typedef struct {
    fus_graph *graph;
    int depth;
    bool is_lost; /* It met something that it cannot follow, and its results mean nothing. */
} walk;

static int64_t give_up(walk *w)
{
    w->is_lost = true;
    return 0;
}

static int64_t element_of(walk *w, fus_ref x, int64_t position);

static int64_t viewed_element(walk *w, const fus_node *node, int64_t position)
{
    const fus_affine at = fus_view_position(node->view);
    int64_t source = at.origin;
    for (int a = node->shape.rank; a-- > 0; position /= node->shape.dims[a])
        source = fus_advance(source, position % node->shape.dims[a], at.strides[a]);
    return node->arg_count == 1 ? element_of(w, node->args[0], source) : give_up(w);
}

/* The element of x that is at `along` on the node's axis, and else where `position` is in it. */
static int64_t element_along(walk *w, const fus_node *node, int64_t position, fus_ref x,
                             int64_t along)
{
    const int64_t inner =
        fus_volume(&node->shape, fus_axis_range(node->axis + 1, node->shape.rank));
    const int64_t outer = position / inner / node->shape.dims[node->axis];
    along = fus_advance(along, outer, fus_extent_of(w->graph, x, node->axis));
    return element_of(w, x, fus_advance(position % inner, along, inner));
}

static int64_t joined_element(walk *w, const fus_node *node, int64_t position)
{
    const int64_t inner =
        fus_volume(&node->shape, fus_axis_range(node->axis + 1, node->shape.rank));
    int64_t along = position / inner % node->shape.dims[node->axis];
    const fus_ref *part = node->args;
    for (; !fus_below(along, fus_extent_of(w->graph, *part, node->axis)); part++)
        along = fus_minus(along, fus_extent_of(w->graph, *part, node->axis));
    return element_along(w, node, position, *part, along);
}

static int64_t gathered_element(walk *w, const fus_node *node, int64_t position)
{
    const int64_t index = element_of(w, node->args[1], position);
    const int64_t last = fus_minus(fus_extent_of(w->graph, node->args[0], node->axis), 1);
    return element_along(w, node, position, node->args[0], fus_lesser(fus_greater(index, 0), last));
}

static int64_t apply(walk *w, fus_op op, bool is_logic, int64_t a, int64_t b)
{
    switch (op) {
    case FUS_OP_ADD:
        return fus_plus(a, b);
    case FUS_OP_SUB:
        return fus_minus(a, b);
    case FUS_OP_NEG:
        return fus_minus(0, a);
    case FUS_OP_MUL:
        return fus_times(a, b);
    case FUS_OP_DIV:
        return a >= 0 && b > 0 ? fus_over(a, b) : give_up(w);
    case FUS_OP_REM:
        return a >= 0 && b > 0 ? fus_modulo(a, b) : give_up(w);
    case FUS_OP_MIN:
        return fus_lesser(a, b);
    case FUS_OP_MAX:
        return fus_greater(a, b);
    case FUS_OP_EQ:
        return fus_matches(a, b);
    case FUS_OP_LT:
        return fus_below(a, b);
    case FUS_OP_LE:
        return !fus_below(b, a);
    case FUS_OP_CAST:
        return is_logic ? a != 0 : a;
    case FUS_OP_NOT:
        return is_logic ? !a : give_up(w);
    case FUS_OP_AND:
        return is_logic ? a && b : give_up(w);
    case FUS_OP_OR:
        return is_logic ? a || b : give_up(w);
    case FUS_OP_XOR:
        return is_logic ? a != b : give_up(w);
    default:
        return give_up(w);
    }
}

/* Only to one result. */
static int64_t reduced_element(walk *w, const fus_node *node)
{
    const int64_t count = fus_elements(&fus_at(w->graph, node->args[0])->shape);
    if (fus_elements(&node->shape) != 1 || fus_varies(count) || count > FUS_LONGEST_SIZE_LIST)
        return give_up(w);
    int64_t total = element_of(w, node->args[0], 0);
    for (int64_t i = 1; i < count; i++)
        total = apply(w, node->combiner, node->dtype == FUS_BOOL, total,
                      element_of(w, node->args[0], i));
    return total;
}

static int64_t computed_element(walk *w, const fus_node *node, int64_t position)
{
    if (node->op == FUS_OP_VIEW)
        return viewed_element(w, node, position);
    if (node->op == FUS_OP_CONCAT)
        return joined_element(w, node, position);
    if (node->op == FUS_OP_GATHER)
        return gathered_element(w, node, position);
    if (node->op == FUS_OP_REDUCE)
        return reduced_element(w, node);
    if (!fus_is_scalar_op(node->op))
        return give_up(w);
    const int64_t a = element_of(w, node->args[0], position);
    if (node->op == FUS_OP_SELECT)
        return element_of(w, node->args[a ? 1 : 2], position);
    const int64_t b = node->arg_count > 1 ? element_of(w, node->args[1], position) : 0;
    return apply(w, node->op, node->dtype == FUS_BOOL, a, b);
}

static bool is_short_list(const fus_node *node)
{
    return (node->dtype == FUS_I64 || node->dtype == FUS_I32 || node->dtype == FUS_BOOL) &&
           !fus_shape_varies(&node->shape) && fus_elements(&node->shape) <= FUS_LONGEST_SIZE_LIST;
}

static int64_t element_of(walk *w, fus_ref x, int64_t position)
{
    const fus_node node = *fus_at(w->graph, x);
    if (node.op == FUS_OP_IOTA)
        return position;
    if (w->is_lost || w->depth == DEEPEST_LOOK || fus_varies(position) || !is_short_list(&node))
        return give_up(w);
    if (node.is_constant) {
        const int64_t *values = fus_evaluate(w->graph, fus_cast(w->graph, x, FUS_I64), NULL);
        return values ? values[position] : give_up(w);
    }
    w->depth++;
    const int64_t element = computed_element(w, &node, position);
    w->depth--;
    const bool wraps = node.dtype == FUS_I32 && !(fus_surely_below(INT32_MIN, element) &&
                                                  fus_surely_below(element, INT32_MAX));
    return wraps ? give_up(w) : element;
}

const int64_t *fus_sizes_in(fus_graph *graph, fus_ref x)
{
    const fus_node *node = fus_at(graph, x);
    if (fus_failed(graph) || !node->varies || node->reads_input || !is_short_list(node))
        return NULL;
    const int64_t count = fus_elements(&node->shape);
    int64_t *sizes = FUS_NEW(graph->arena, int64_t, count);
    walk w = {.graph = graph};
    for (int64_t i = 0; i < count; i++)
        sizes[i] = element_of(&w, x, i);
    return w.is_lost ? NULL : sizes;
}

fus_ref fus_fold_sizes(fus_graph *graph, fus_ref x)
{
    const int64_t *sizes = fus_sizes_in(graph, x);
    if (!sizes)
        return x;
    const fus_node node = *fus_at(graph, x);
    return fus_cast(graph, fus_size_list(graph, &node.shape, sizes), node.dtype);
}

void fus_fix_all_behind(fus_graph *graph, fus_ref x)
{
    bool *is_behind = FUS_NEW(graph->arena, bool, x.index + 1);
    is_behind[x.index] = true;
    for (uint32_t i = x.index; i > 0; i--) {
        const fus_node *node = &graph->nodes.items[i];
        if (!is_behind[i] || !node->varies || node->evaluated)
            continue;
        fus_fix_shape(graph, (fus_ref){i});
        for (int a = 0; node->view && a < FUS_MAX_RANK; a++) {
            fus_fixed(graph, node->view->source.dims[a]);
            fus_fixed(graph, node->view->origin[a]);
            fus_fixed(graph, node->view->moves[a].step);
        }
        for (uint32_t a = 0; a < node->arg_count; a++)
            is_behind[node->args[a].index] = true;
    }
}

void fus_fix_computed_sizes(fus_graph *graph, bool (*test)(const fus_node *node))
{
    const bool *is_live = fus_live_nodes(graph, graph->arena);
    for (uint32_t n = 1; n < graph->nodes.count; n++) {
        const fus_node *node = &graph->nodes.items[n];
        if (is_live[n] && node->varies && !node->reads_input && node->op != FUS_OP_VIEW &&
            (!test || test(node)))
            fus_fix_all_behind(graph, (fus_ref){n});
    }
}
