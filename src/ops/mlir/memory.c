/* The loads and stores of memrefs. A buffer is a tensor, whose elements are taken in row-major
 * order. See access.h. */
#include "ir/range.h"
#include "ops/mlir/access.h"
#include "ops/mlir/combiner.h"
#include "ops/shared/composite.h"
#include "reference/reference.h"

#include <string.h>

/* The last slot has a size and a stride for each axis. */
enum { BUFFER, VALUES, WRITERS, ACTIVE, OFFSET, AXES };

static const char *buffer_name(fus_lowering *node)
{
    return fus_attribute_of(node, "buffer", FUS_HOLDS_TEXT)->text;
}

/* The block's extent on an axis, where no operand has it. Without a bound, sizes must be asked for.
 */
static int64_t find_capacity(fus_lowering *node, const fus_access *access, fus_per_instance *size,
                             int64_t bound)
{
    const bool is_exact = fus_flag(node, "is_exact", false);
    if (!size->known && bound != FUS_UNKNOWN && !is_exact)
        return bound;
    size->known = size->known ? size->known : fus_ask(node, size->x);
    if (!size->known)
        return 0;
    int64_t least = INT64_MAX, most = 0;
    for (int64_t i = 0; i < fus_max(size->count, access->is_active.count); i++) {
        if (access->is_active.known && !fus_known_at(&access->is_active, i) && size->count > 1)
            continue;
        least = fus_min(least, fus_known_at(size, i));
        most = fus_max(most, fus_known_at(size, i));
    }
    if (is_exact && size->count > 1 && least < most)
        fus_reject(node->graph, FUS_UNSUPPORTED,
                   "Fusile does not support a shape that differs among the instances");
    return bound == FUS_UNKNOWN || is_exact ? most : fus_min(most, bound);
}

/* Reads the operands, and makes the run check the bounds. False after a failure. */
static bool read_access(fus_lowering *node, bool is_store, fus_access *access)
{
    fus_graph *graph = node->graph;
    const fus_ints bounds = fus_known_ints(node, "bounds");
    const bool is_shared = fus_flag(node, "is_shared", false);
    bool is_spread = is_shared;
    for (uint32_t slot = 0; slot < node->call->inputs.count; slot++)
        is_spread |= fus_has_operand(node, slot) &&
                     fus_extent_of(graph, fus_operand_of_all(node, slot), 0) > 1;
    const int64_t instances = is_spread ? fus_count_instances(node) : 1;
    const fus_shape buffer = fus_shape_of(graph, fus_operand_of_all(node, BUFFER));
    *access = (fus_access){graph, instances > 1 ? fus_grid_of(node) : (fus_shape){0},
                           .length = fus_volume(&buffer, fus_axis_range(1, buffer.rank)),
                           .copies = is_store && !is_shared ? instances : buffer.dims[0]};
    access->is_active = fus_per_instance_operand(node, ACTIVE);
    access->offset = fus_per_instance_operand(node, OFFSET);
    const fus_shape values = fus_has_operand(node, VALUES)
                                 ? fus_shape_of(graph, fus_operand_of_all(node, VALUES))
                                 : (fus_shape){0};
    int64_t dims[1 + FUS_MAX_RANK] = {instances};
    for (int axis = 0; axis < bounds.count && !fus_failed(graph); axis++) {
        access->sizes[axis] = fus_per_instance_operand(node, AXES + 2 * (uint32_t)axis);
        access->strides[axis] = fus_per_instance_operand(node, AXES + 2 * (uint32_t)axis + 1);
        dims[1 + axis] =
            values.rank == 1 + bounds.count
                ? values.dims[1 + axis]
                : find_capacity(node, access, &access->sizes[axis], bounds.items[axis]);
    }
    access->block = fus_shape_from(graph, dims, 1 + bounds.count);
    if (!fus_failed(graph))
        fus_require_in_bounds(access, buffer_name(node));
    return !fus_failed(graph);
}

static bool touches_nothing(const fus_access *access)
{
    return fus_elements(&access->block) == 0 || access->length == 0;
}

static fus_ref flat_operand(fus_lowering *node, const fus_access *access, uint32_t slot)
{
    const fus_ref x =
        fus_for_instances(node->graph, fus_operand_of_all(node, slot), access->copies);
    return fus_join_axes(node->graph, x, 0, fus_rank_of(node->graph, x));
}

/* VALUES, if it is there, only gives the block its shape. */
static fus_ref lower_load(fus_graph *graph, fus_lowering *node)
{
    fus_access access;
    if (!read_access(node, false, &access))
        return FUS_NO_REF;
    const fus_ref block = touches_nothing(&access)
                              ? fus_filled(graph, fus_result_type(node), &access.block, 0)
                              : fus_read_block(&access, flat_operand(node, &access, BUFFER));
    return fus_has_varying_operand(node) ? block : fus_squeeze(graph, block, fus_bit(0));
}

/* Where no data decides the addresses, a modest check is made now, and runs are spared it. */
static bool is_evident(fus_graph *graph, fus_ref holds)
{
    enum { MOST_ELEMENTS = 1 << 20 };
    const int64_t count = fus_elements(&fus_at(graph, holds)->shape);
    const bool *truths = fus_at(graph, holds)->is_constant && count <= MOST_ELEMENTS
                             ? fus_evaluate(graph, holds, NULL)
                             : NULL;
    return truths && !memchr(truths, false, (size_t)count);
}

static void require_alone(fus_lowering *node, fus_ref is_alone, fus_ref positions)
{
    fus_graph *graph = node->graph;
    const char *why =
        fus_flag(node, "is_atomic", false)
            ? ", and Fusile does not choose an order for atomics whose outcome depends on it"
            : " without an atomic";
    if (!is_evident(graph, is_alone))
        fus_require(graph, is_alone, positions, "two instances write element ",
                    fus_format(graph->arena, " of %s%s", buffer_name(node), why));
}

/* Each instance signs what it writes. No earlier signature may be lost, and none of the new. */
static fus_ref sign_elements(fus_lowering *node, const fus_access *access)
{
    fus_graph *graph = node->graph;
    const fus_ref before = flat_operand(node, access, WRITERS);
    fus_ref own = fus_positions(graph, access->block.dims[0], 0, access->block.rank);
    own = fus_broadcast(graph, fus_cast(graph, own, FUS_I32), &access->block);
    bool may_meet;
    const fus_ref after = fus_write_block(access, before, own, &may_meet);
    if (fus_range_of(graph, before).highest >= 0) {
        const fus_ref was_free = fus_with_int(graph, before, FUS_OP_LT, 0);
        require_alone(node, fus_or(graph, was_free, fus_equal(graph, before, after)),
                      fus_iota(graph, access->length));
    }
    if (may_meet) {
        const fus_ref is_kept = fus_or(graph, fus_not(graph, fus_access_mask(access)),
                                       fus_equal(graph, fus_read_block(access, after), own));
        require_alone(node, fus_join_axes(graph, is_kept, 0, access->block.rank),
                      fus_access_positions(access));
    }
    return after;
}

static fus_ref lower_store(fus_graph *graph, fus_lowering *node)
{
    fus_access access;
    if (!read_access(node, true, &access))
        return FUS_NO_REF;
    fus_shape shape = fus_shape_of(graph, fus_operand_of_all(node, BUFFER));
    shape.dims[0] = access.copies;
    fus_ref memory = flat_operand(node, &access, BUFFER);
    if (!touches_nothing(&access)) {
        fus_ref block = fus_align(graph, fus_operand_of_all(node, VALUES), 0, access.block.rank);
        block = fus_broadcast(graph, block, &access.block);
        memory = fus_find_attribute(node->call, "combiner")
                     ? fus_scatter_by(node, memory, fus_access_positions(&access),
                                      fus_join_axes(graph, block, 0, access.block.rank))
                     : fus_write_block(&access, memory, block, &(bool){false});
    }
    if (fus_has_operand(node, WRITERS)) {
        const fus_ref before = fus_operand(node, WRITERS);
        const fus_shape own = fus_shape_of(graph, before);
        fus_set_result(node, 1,
                       touches_nothing(&access)
                           ? before
                           : fus_reshape(graph, sign_elements(node, &access), &own));
    }
    memory = fus_reshape(graph, memory, &shape);
    const bool varies = fus_has_varying_operand(node) && !fus_flag(node, "is_shared", false);
    return varies ? memory : fus_squeeze(graph, memory, fus_bit(0));
}

/* clang-format off */
static const fus_slot_rule slots[] = {
    {"buffer", FUS_T}, {"values", FUS_T | FUS_OPTIONAL}, {"writers", FUS_ONLY(I32) | FUS_OPTIONAL},
    {"active", FUS_ONLY(BOOL) | FUS_OPTIONAL}, {"offset", FUS_ONLY(I64)},
    {"axes", FUS_ONLY(I64) | FUS_OPTIONAL | FUS_VARIADIC}, {0}};

const fus_operator fus_memory_operators[] = {
    {"load", 1, FUS_ALL_DTYPES, slots, .required = "grid varying bounds buffer",
     .attributes = "is_exact", .domain = FUS_MLIR_DOMAIN, .lower = lower_load},
    {"store", 1, FUS_ALL_DTYPES, slots,
     FUS_SLOTS({"contents", FUS_T}, {"writers", FUS_ONLY(I32) | FUS_OPTIONAL}),
     .required = "grid varying bounds buffer", .attributes = "is_shared is_atomic combiner",
     .domain = FUS_MLIR_DOMAIN, .lower = lower_store},
    {0},
};
/* clang-format on */
