/* A sequence or an optional value enters and leaves a model as two vectors. One has all its
 * elements. The other, its layout, has the rank and then the dimensions of each tensor; or only -1,
 * if the value is not there. The ONNX reader puts these operators at such ports. */
#include "ir/formula.h"
#include "program/lowering.h"
#include "program/sizes.h"

#include <inttypes.h>

enum { NOT_THERE = -1 };

/* The flat tensors that the layout describes, which must take up all the elements. */
static fus_refs cut_up(fus_graph *graph, fus_ref elements, fus_ints layout)
{
    fus_refs items = {0};
    int64_t start = 0;
    for (int at = 0; at < layout.count && !fus_failed(graph); at++) {
        const int64_t rank = layout.items[at];
        if (rank < 0 || rank >= layout.count - at) {
            fus_reject(graph, FUS_INVALID, "layout: found rank %" PRId64 " with %d values after it",
                       rank, layout.count - at - 1);
            break;
        }
        const fus_shape shape = fus_shape_from(graph, &layout.items[at + 1], (int)rank);
        const fus_ref part = fus_slice(graph, elements, 0, start, 1, fus_elements(&shape));
        FUS_PUSH(graph->arena, items, fus_reshape(graph, part, &shape));
        start += fus_elements(&shape);
        at += (int)rank;
    }
    if (start != fus_extent_of(graph, elements, 0))
        fus_reject(graph, FUS_INVALID, "found %" PRId64 " elements, but the layout has %" PRId64,
                   fus_extent_of(graph, elements, 0), start);
    return items;
}

static fus_ref lower_open(fus_graph *graph, fus_lowering *node)
{
    const fus_ints layout = fus_known_ints(node, "layout");
    if (!fus_expect_rank(node, 0, 1, 1))
        return FUS_NO_REF;
    if (fus_flag(node, "optional", false) && layout.count == 1 && layout.items[0] == NOT_THERE)
        return fus_absent(graph, fus_result_type(node));
    const fus_refs items = cut_up(graph, fus_operand(node, 0), layout);
    if (fus_flag(node, "sequence", false))
        return fus_list(graph, fus_result_type(node), items);
    return items.count == 1 ? items.items[0]
                            : fus_reject(graph, FUS_INVALID,
                                         "found %" PRIu32 " tensors, expected one", items.count);
}

static fus_ref lower_close(fus_graph *graph, fus_lowering *node)
{
    const fus_ref x = fus_operand(node, 0);
    const fus_node value = *fus_at(graph, x);
    const bool is_list = value.op == FUS_OP_LIST, is_absent = value.op == FUS_OP_ABSENT;
    if (is_absent ? !fus_flag(node, "optional", false)
                  : is_list != fus_flag(node, "sequence", false))
        return fus_reject(graph, FUS_INVALID, "the value is not of the declared kind");
    FUS_LIST(int64_t) layout = {0};
    fus_refs parts = {0};
    FUS_PUSH(graph->arena, parts, fus_filled(graph, value.dtype, &(fus_shape){1, {0}}, 0));
    if (is_absent)
        FUS_PUSH(graph->arena, layout, NOT_THERE);
    for (uint32_t i = 0; i < (is_list ? value.arg_count : !is_absent); i++) {
        const fus_ref item = is_list ? value.args[i] : x;
        const fus_shape shape = fus_shape_of(graph, item);
        FUS_PUSH(graph->arena, layout, shape.rank);
        for (int a = 0; a < shape.rank; a++)
            FUS_PUSH(graph->arena, layout, shape.dims[a]);
        FUS_PUSH(graph->arena, parts, fus_join_axes(graph, item, 0, shape.rank));
    }
    fus_set_result(node, 1, fus_size_list(graph, &(fus_shape){1, {layout.count}}, layout.items));
    return fus_concat(graph, parts.items, parts.count, 0);
}

static const fus_slot_rule vectors[] = {{"elements", FUS_T}, {"layout", FUS_ONLY(I64)}, {0}};

/* clang-format off */
const fus_operator fus_containers_operators[] = {
    {"OpenContainer", 1, FUS_MOVABLE, vectors, .attributes = "optional sequence",
     .lower = lower_open, .domain = "fusile"},
    {"CloseContainer", 1, FUS_MOVABLE, FUS_SLOTS({"value", FUS_T | FUS_ANY_VALUE}), vectors,
     .attributes = "optional sequence", .lower = lower_close, .domain = "fusile"},
    {0},
};
/* clang-format on */
