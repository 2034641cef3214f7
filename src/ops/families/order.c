/* Operators that go along one axis in order, or put it in order. */
#include "ops/composite.h"
#include "ops/lowering.h"

#include <inttypes.h>

static fus_ref lower_cumulative(fus_graph *graph, fus_lowering *node)
{
    fus_op combiner = node->call->row->primitive;
    fus_ref x = fus_operand(node, 0);
    int axis = fus_axis(graph, fus_known_int(node, "axis", 0), fus_rank_of(graph, x));
    bool is_reversed = fus_flag(node, "reverse", false);
    if (is_reversed)
        x = fus_flip(graph, x, axis);
    if (fus_flag(node, "exclusive", false) && fus_extent_of(graph, x, axis) > 0) {
        int64_t before[FUS_MAX_RANK] = {0};
        int64_t after[FUS_MAX_RANK] = {0};
        before[axis] = 1;
        after[axis] = -1;
        x = fus_pad(graph, x, before, after, fus_like(graph, x, combiner == FUS_OP_MUL));
    }
    x = fus_scan(graph, combiner, x, axis);
    return is_reversed ? fus_flip(graph, x, axis) : x;
}

static fus_ref lower_top_k(fus_graph *graph, fus_lowering *node)
{
    fus_ref x = fus_operand(node, 0);
    int axis = fus_axis_attribute(node, x, -1);
    int64_t extent = fus_extent_of(graph, x, axis);
    int64_t count = fus_known_int(node, node->call->opset < 10 ? "k" : "K", 0);
    if (count < 0 || count > extent)
        fus_reject(graph, FUS_INVALID, "k: found %" PRId64 ", expected 0 to %" PRId64, count,
                   extent);
    fus_flag(node, "sorted", true); /* Sorted results serve either way. */
    if (fus_failed(graph))
        return FUS_NO_REF;

    int last = fus_rank_of(graph, x) - 1;
    fus_ref rows = fus_swap_axes(graph, x, axis, last);
    fus_ref order = fus_flag(node, "largest", true) ? fus_argsort_downward(graph, rows)
                                                    : fus_argsort(graph, rows);
    fus_ref best = fus_swap_axes(graph, fus_slice(graph, order, last, 0, 1, count), axis, last);
    fus_set_result(node, 1, best);
    return fus_take_along(graph, x, best, axis);
}

static const fus_slot along_axis[] = {{"x", FUS_T}, {"axis", FUS_INDICES}, {0}};
static const fus_slot ranked[] = {
    {"Values", FUS_T}, {"Indices", FUS_ONLY(I64) | FUS_OPTIONAL}, {0}};

/* clang-format off */
const fus_operator fus_order_operators[] = {
    {"CumSum",  11, FUS_NUMBERS, along_axis, .attributes = "exclusive reverse",
     .lower = lower_cumulative, .primitive = FUS_OP_ADD},
    {"CumProd", 26, FUS_NUMBERS, along_axis, .attributes = "exclusive reverse",
     .lower = lower_cumulative, .primitive = FUS_OP_MUL},

    {"TopK", 1,  FUS_NUMBERS, fus_slots_x, ranked, .required = "k", .attributes = "axis",
     .lower = lower_top_k},
    {"TopK", 10, FUS_NUMBERS, FUS_SLOTS({"X", FUS_T}, {"K", FUS_ONLY(I64)}), ranked,
     .attributes = "axis largest sorted", .lower = lower_top_k},
    {0},
};
/* clang-format on */
