#include "ops/mlir/instances.h"

#include "ir/batch.h"
#include "ops/shared/composite.h"
#include "program/body.h"
#include "program/sizes.h"
#include "reference/reference.h"

fus_shape fus_grid_of(fus_lowering *node)
{
    const int64_t *grid = fus_known_ints(node, "grid").items;
    return (fus_shape){3, {grid[2], grid[1], grid[0]}};
}

int64_t fus_count_instances(fus_lowering *node)
{
    const fus_shape grid = fus_grid_of(node);
    return fus_elements(&grid);
}

static bool varies(fus_lowering *node, uint32_t slot)
{
    return fus_known_ints(node, "varying").items[slot];
}

bool fus_has_varying_operand(fus_lowering *node)
{
    for (uint32_t slot = 0; slot < node->call->inputs.count; slot++)
        if (varies(node, slot))
            return true;
    return false;
}

/* An axis along which the operand only repeats is cut to one entry. */
fus_ref fus_operand_of_all(fus_lowering *node, uint32_t slot)
{
    fus_graph *graph = node->graph;
    const fus_ref x = fus_operand(node, slot);
    if (!varies(node, slot))
        return fus_join_axes(graph, x, 0, 0);
    const fus_node *made = fus_at(graph, x);
    const bool repeats = made->op == FUS_OP_VIEW && made->view->moves[0].step == 0;
    return repeats ? fus_slice(graph, x, 0, 0, 1, 1) : x;
}

fus_ref fus_for_instances(fus_graph *graph, fus_ref x, int64_t count)
{
    fus_shape shape = fus_shape_of(graph, x);
    shape.dims[0] = count;
    return fus_broadcast(graph, x, &shape);
}

/* Numbers that are known ahead */

static bool follows_from_scalars(const fus_graph *graph, fus_ref x)
{
    FUS_LIST(fus_ref) pending = {0};
    fus_table seen = {0};
    FUS_PUSH(graph->arena, pending, x);
    while (pending.count > 0) {
        const fus_node *node = fus_at(graph, pending.items[--pending.count]);
        if (node->loop || fus_is_loop_result(node) ||
            (node->op == FUS_OP_INPUT && node->shape.rank > 0))
            return false;
        if (node->is_constant || fus_table_get(&seen, node->hash) != FUS_ABSENT)
            continue;
        fus_table_set(graph->arena, &seen, node->hash, 0);
        for (uint32_t a = 0; a < node->arg_count; a++)
            FUS_PUSH(graph->arena, pending, node->args[a]);
    }
    return true;
}

fus_per_instance fus_per_instance_operand(fus_lowering *node, uint32_t slot)
{
    fus_graph *graph = node->graph;
    const fus_ref x = fus_has_operand(node, slot)
                          ? fus_cast(graph, fus_operand_of_all(node, slot), FUS_I64)
                          : fus_filled(graph, FUS_I64, &(fus_shape){1, {1}}, 1);
    fus_per_instance numbers = {x, .count = fus_extent_of(graph, x, 0)};
    if (fus_at(graph, x)->loop && !graph->runs_loops && !fus_failed(graph))
        fus_demand_unrolling(node,
                             x); /* It will be anyway, and each trip's numbers may be known. */
    if (fus_failed(graph) || !follows_from_scalars(graph, x))
        return numbers;
    if (fus_at(graph, x)->varies)
        fus_fix_all_behind(graph, x);
    numbers.known = fus_evaluate(graph, x, node->data);
    if (numbers.known)
        numbers.x = fus_const(graph, FUS_I64, &(fus_shape){1, {numbers.count}}, numbers.known);
    return numbers;
}

/* Rows */

static fus_ref lower_program_id(fus_graph *graph, fus_lowering *node)
{
    const fus_shape grid = fus_grid_of(node);
    const int axis = grid.rank - 1 - (int)fus_int_attribute(node, "axis", 0);
    const fus_ref ids = fus_positions(graph, grid.dims[axis], axis, grid.rank);
    return fus_join_axes(graph, fus_broadcast(graph, ids, &grid), 0, grid.rank);
}

static fus_ref lower_spread(fus_graph *graph, fus_lowering *node)
{
    return fus_for_instances(graph, fus_operand_of_all(node, 0), fus_count_instances(node));
}

/* If it can be settled now, it costs a run nothing. */
static fus_ref lower_require(fus_graph *graph, fus_lowering *node)
{
    const fus_ref holds = fus_per_instance_operand(node, 0).x;
    const fus_ref is_active = fus_per_instance_operand(node, 1).x;
    fus_require(graph, fus_binary(graph, FUS_OP_LE, is_active, holds), FUS_NO_REF,
                fus_attribute_of(node, "message", FUS_HOLDS_TEXT)->text, "");
    return fus_int(graph, FUS_BOOL, true);
}

/* The body is one node, whose operands are those after the first here. It is lowered for one
 * instance, as if in a loop over them all, and the primitives that it makes are then batched. */
static void lower_inner_node(fus_lowering *node, fus_loop_builder *loop)
{
    fus_graph *graph = node->graph;
    const fus_call *each = node->call, *inner = node->block_starts[each->body.number];
    fus_ref *operands = FUS_NEW(graph->arena, fus_ref, inner->inputs.count);
    for (uint32_t slot = 0; slot < inner->inputs.count; slot++) {
        operands[slot] = fus_operand(node, 1 + slot);
        if (!varies(node, 1 + slot))
            continue;
        const fus_ref all = fus_operand_of_all(node, 1 + slot);
        operands[slot] = fus_extent_of(graph, all, 0) == 1 ? fus_squeeze(graph, all, fus_bit(0))
                                                           : fus_trip_slice(loop, all);
    }
    node->call = inner;
    node->substitutes = operands;
    if (!fus_failed(graph))
        fus_set_result(node, 0, inner->row->lower(graph, node));
    node->substitutes = NULL;
    node->call = each;
}

static void require_of_active(fus_lowering *node, fus_batch *batch, const fus_requirement *wanted)
{
    fus_graph *graph = node->graph;
    fus_ref fails = fus_batched(batch, wanted->failed);
    if (fus_has_operand(node, 0))
        fails = fus_and(graph, fails, fus_operand_of_all(node, 0));
    fus_require(graph, fus_not(graph, fails),
                wanted->culprit.index ? fus_batched(batch, wanted->culprit) : FUS_NO_REF, "",
                wanted->after);
    if (!fus_failed(graph))
        graph->requirements.items[graph->requirements.count - 1].before = wanted->before;
}

static fus_ref lower_each(fus_graph *graph, fus_lowering *node)
{
    const uint32_t first_node = graph->nodes.count;
    fus_loop_builder loop = fus_try_loop(node, fus_count_instances(node));
    lower_inner_node(node, &loop);
    const uint32_t count =
        fus_failed(graph) ? 0 : graph->requirements.count - loop.first_requirement;
    const fus_requirement *made =
        count ? fus_copy(graph->arena, graph->requirements.items + loop.first_requirement, count,
                         sizeof *made)
              : NULL;
    const bool needs_value = node->staging.loop_to_unroll == loop.number;
    fus_keep_loop(node, &loop, false, NULL);
    if (needs_value)
        return fus_reject(graph, FUS_UNSUPPORTED,
                          "Fusile does not support a shape that differs among the instances");
    if (fus_failed(graph))
        return FUS_NO_REF;

    fus_batch batch = fus_batch_loop(&loop, first_node);
    for (uint32_t r = 0; r < count; r++)
        require_of_active(node, &batch, &made[r]);
    bool has_axis = false;
    for (uint32_t slot = 1; slot < node->call->inputs.count; slot++)
        has_axis |= varies(node, slot);
    fus_ref result = FUS_NO_REF;
    for (uint32_t slot = node->call->outputs.count; slot-- > 0;) {
        result = node->refs[node->call->body.results.items[slot].index];
        result = has_axis ? fus_batched(&batch, result) : result;
        fus_set_result(node, slot, result);
    }
    return result;
}

/* clang-format off */
#define ROW(name, ...) {#name, 1, FUS_ALL_DTYPES, __VA_ARGS__, .domain = FUS_MLIR_DOMAIN, .lower = lower_##name}
#define ACTIVE {"active", FUS_ONLY(BOOL) | FUS_OPTIONAL}

const fus_operator fus_instances_operators[] = {
    ROW(program_id, fus_slots_x, .required = "grid varying axis"),
    ROW(spread,     fus_slots_x, .required = "grid varying"),
    ROW(require,    FUS_SLOTS({"holds", FUS_T}, ACTIVE), .required = "grid varying message"),
    ROW(each,       FUS_SLOTS(ACTIVE, {"operands", FUS_ALL_DTYPES | FUS_OPTIONAL | FUS_VARIADIC}),
        FUS_SLOTS({"results", FUS_ALL_DTYPES | FUS_VARIADIC}), .required = "grid varying"),
    {0},
};
/* clang-format on */
