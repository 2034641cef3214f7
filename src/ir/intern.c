#include "ir/intern.h"

#include "ir/layout.h"
#include "ir/loop.h"

#include <inttypes.h>
#include <string.h>

fus_ref fus_reject(fus_graph *graph, fus_status status, const char *format, ...)
{
    if (fus_failed(graph))
        return FUS_NO_REF;
    va_list args;
    va_start(args, format);
    fus_vdescribe(graph->error, status, format, args);
    va_end(args);
    return FUS_NO_REF;
}

int64_t fus_fixed(fus_graph *graph, int64_t size)
{
    if (fus_varies(size))
        fus_reject(graph, FUS_UNSUPPORTED, "it needs to know a size that is open");
    return fus_fix(size);
}

void fus_fix_shape(fus_graph *graph, fus_ref x)
{
    const fus_shape *shape = &fus_at(graph, x)->shape;
    for (int a = 0; a < shape->rank; a++)
        fus_fixed(graph, shape->dims[a]);
}

bool fus_check_shape(fus_graph *graph, const fus_shape *shape)
{
    if (shape->rank < 0 || shape->rank > FUS_MAX_RANK)
        fus_reject(graph, FUS_UNSUPPORTED, "a tensor has rank %d; the limit is %d", shape->rank,
                   FUS_MAX_RANK);
    else if (!fus_shape_is_valid(shape))
        fus_reject(graph, FUS_INVALID,
                   "shape %s has a negative dimension or more than %" PRId64 " elements",
                   fus_shape_text(graph->arena, shape), FUS_MAX_ELEMENTS);
    return !fus_failed(graph);
}

bool fus_check_axis(fus_graph *graph, const char *op, fus_ref x, int axis)
{
    const fus_shape *shape = &fus_at(graph, x)->shape;
    if (axis < 0 || axis >= shape->rank)
        fus_reject(graph, FUS_INVALID, "%s: shape %s has no axis %d", op,
                   fus_shape_text(graph->arena, shape), axis);
    return !fus_failed(graph);
}

bool fus_check_kind(fus_graph *graph, const char *op, fus_dtype dtype, unsigned kinds)
{
    const char *expected = kinds == FUS_FLOAT     ? "a floating-point type"
                           : kinds & FUS_FLOAT    ? "a numeric type"
                           : kinds == FUS_INTEGER ? "an integer type"
                                                  : "an integer type or bool";
    if (!fus_dtype_name(dtype))
        fus_reject(graph, FUS_INVALID, "%s: %d is not a dtype", op, dtype);
    else if (!fus_is(dtype, kinds))
        fus_reject(graph, FUS_INVALID, "%s: found %s, expected %s", op, fus_dtype_name(dtype),
                   expected);
    return !fus_failed(graph);
}

bool fus_check_dtype(fus_graph *graph, const char *op, fus_ref x, fus_dtype expected)
{
    fus_dtype found = fus_at(graph, x)->dtype;
    if (found != expected)
        fus_reject(graph, FUS_INVALID, "%s: found %s, expected %s", op, fus_dtype_name(found),
                   fus_dtype_name(expected));
    return !fus_failed(graph);
}

static fus_hash hash_node(const fus_graph *graph, const fus_node *node)
{
    const int64_t fields[] = {node->op,       node->dtype, node->input, node->offset,
                              node->combiner, node->axes,  node->axis,  node->is_seldom,
                              node->loop,     node->format};
    fus_hash hash = node->view ? fus_view_hash(node->view) : node->hash;
    hash = fus_hash_extend(hash, fields, sizeof fields);
    hash = fus_hash_extend(hash, node->shape.dims, (size_t)node->shape.rank * sizeof(int64_t));
    for (uint32_t a = 0; a < node->arg_count; a++)
        hash = fus_hash_extend(hash, &fus_at(graph, node->args[a])->hash, sizeof hash);
    return hash;
}

void fus_expect_nodes(fus_graph *graph, size_t count)
{
    enum { MOST_EXPECTED = 1 << 14 };
    const uint32_t capacity = graph->nodes.count + (uint32_t)fus_min((int64_t)count, MOST_EXPECTED);
    fus_node *nodes = FUS_NEW(graph->arena, fus_node, capacity);
    graph->nodes.items = memcpy(nodes, graph->nodes.items, graph->nodes.count * sizeof *nodes);
    graph->nodes.capacity = capacity;
}

fus_ref fus_add_node(fus_graph *graph, fus_node node)
{
    static const max_align_t nothing;
    if (!fus_check_shape(graph, &node.shape) ||
        !fus_check_kind(graph, fus_op_info(node.op)->name, node.dtype, FUS_ANY_KIND))
        return FUS_NO_REF;
    if (fus_elements(&node.shape) == 0)
        node = (fus_node){
            .op = FUS_OP_CONST, .dtype = node.dtype, .shape = node.shape, .data = &nothing};

    const bool leaves_loop = node.op == FUS_OP_LOOP || fus_is_loop_result(&node);
    /* So no part of a loop is folded, even of one that carries nothing. */
    node.reads_input = node.op == FUS_OP_INPUT || node.op == FUS_OP_LOOP || node.loop;
    node.varies = fus_shape_varies(&node.shape) || (node.view && fus_view_varies(node.view));
    for (uint32_t a = 0; a < node.arg_count; a++) {
        if (!node.args[a].index)
            return fus_reject(graph, FUS_INTERNAL, "%s lacks operand %" PRIu32,
                              fus_op_info(node.op)->name, a);
        node.reads_input |= fus_at(graph, node.args[a])->reads_input;
        node.varies |= fus_at(graph, node.args[a])->varies;
        if (!leaves_loop && fus_at(graph, node.args[a])->loop > node.loop)
            node.loop = fus_at(graph, node.args[a])->loop;
    }
    node.is_constant = !node.reads_input && !node.varies;
    node.hash = hash_node(graph, &node);
    uint32_t known = fus_table_get(&graph->by_hash, node.hash);
    if (known != FUS_ABSENT)
        return (fus_ref){known};
    if (graph->nodes.count > FUS_MAX_NODES)
        return fus_reject(graph, FUS_UNSUPPORTED, "the graph has more than %d primitives",
                          FUS_MAX_NODES);

    node.args = fus_copy(graph->arena, node.args, node.arg_count, sizeof *node.args);
    if (node.view)
        node.view = fus_copy(graph->arena, node.view, 1, sizeof *node.view);
    node.origin = graph->origin;
    node.innermost = fus_infer_layout(graph, &node);
    fus_ref ref = {graph->nodes.count};
    FUS_PUSH(graph->arena, graph->nodes, node);
    fus_table_set(graph->arena, &graph->by_hash, node.hash, ref.index);
    return ref;
}

fus_ref fus_rebuild(fus_graph *graph, fus_ref x, const fus_ref *args)
{
    fus_node node = *fus_at(graph, x);
    if (node.op == FUS_OP_VIEW)
        return fus_view_of(graph, args[0], &node.shape, node.view,
                           node.arg_count > 1 ? args[1] : FUS_NO_REF);
    node.args = args;
    node.loop = 0;
    node.hash = (fus_hash){0};
    node.evaluated = NULL;
    return fus_add_node(graph, node);
}
