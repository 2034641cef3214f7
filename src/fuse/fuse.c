/* Nodes are placed one by one, from the outputs back, so each is placed knowing all its readers.
 * It is computed inside them if the rules allow. Otherwise it is stored, by the first of these that
 * works: its earliest reader, a sibling, or a new group. A new group runs before all older ones,
 * and a node is never stored later than it is read, so there can be no cycle.
 *
 * A loop's body is placed all at once when the loop has its turn, so its groups run together. */
#include "fuse/fuse.h"

#include "base/integer.h"
#include "fuse/in_place.h"
#include "fuse/rules.h"
#include "ir/home.h"
#include "ir/layout.h"
#include "ir/loop.h"

#include <string.h>

enum { SHORTEST_GUARDED_ROW = 16 };
enum { SIBLINGS_TRIED = 4, MOST_PARTS_TOGETHER = 8, DEEPEST_UPDATE = 2 * FUS_MAX_RANK };

typedef struct {
    fus_groups groups;
    const fus_graph *graph;
    const fus_provenance *provenances;
    fus_arena *arena; /* Of the result. */
    fus_fusion fusion;
    uint32_t *buffer_of;
    uint32_t *turned_output_of; /* By node: the buffer of an output that is just its layout. */
    fus_loops loops;
    fus_refs stacks; /* Those that are stored. */
    uint32_t
        oldest_at_hand; /* Older groups lie beyond the edge of a loop, and store nothing more. */
    bool is_stuck;
} fuser;

const char *fus_reason_text(fus_reason reason)
{
#define AS_TEXT(id, text) text,
    static const char *const texts[] = {FUS_REASONS(AS_TEXT)};
#undef AS_TEXT
    return texts[reason];
}

static uint32_t add_buffer(fuser *f, fus_buffer buffer)
{
    FUS_PUSH(f->arena, f->fusion.buffers, buffer);
    return f->fusion.buffers.count - 1;
}

static uint32_t buffer_for(fuser *f, fus_ref ref, fus_reason reason)
{
    if (f->buffer_of[ref.index] == FUS_ABSENT) {
        const fus_node *node = fus_at(f->graph, ref);
        if (node->op == FUS_OP_LAST)
            return f->buffer_of[ref.index] = buffer_for(f, node->args[1], reason);
        fus_storage storage = node->op == FUS_OP_INPUT ? FUS_IN_INPUT
                              : fus_is_settled(node)   ? FUS_IN_CONSTANT
                                                       : FUS_IN_WORKSPACE;
        f->buffer_of[ref.index] =
            add_buffer(f, (fus_buffer){.node = ref, .storage = storage, .reason = reason});
    }
    return f->buffer_of[ref.index];
}

static fus_axes layout_of(const fuser *f, uint32_t buffer)
{
    return f->fusion.buffers.items[buffer].innermost;
}

static bool can_follow_layout(const fus_node *node, fus_use *uses)
{
    for (fus_use *use = uses; use; use = use->next_of_node)
        if (use->args[0] || !fus_reshape_use(use, &node->shape))
            return false;
    return true;
}

/* Turns the node's buffer, if that is worth it and all of its readers can follow. */
static void choose_layout(fuser *f, fus_ref ref, fus_use *uses, uint32_t buffer)
{
    const fus_node *node = fus_at(f->graph, ref);
    if (node->innermost && can_follow_layout(node, uses))
        f->fusion.buffers.items[buffer].innermost = node->innermost;
}

static fus_use *add_store(fuser *f, fus_use *value, uint32_t buffer, const fus_view *target)
{
    fus_view in_memory = fus_view_in_layout(target, layout_of(f, buffer));
    fus_use *store = fus_new_use(&f->groups, value->group, &in_memory);
    store->action = FUS_STORE;
    store->dtype = value->dtype;
    store->args[0] = value;
    store->buffer = buffer;
    return store;
}

/* A use that visits all of `ref` in the order of the group's space. Being for a node that has had
 * its turn, it is on no list. */
static fus_use *whole_use(fuser *f, fus_group *group, fus_ref ref, const fus_view *map)
{
    fus_use *use = fus_new_use(&f->groups, group, map);
    use->node = ref;
    use->dtype = fus_at(f->graph, ref)->dtype;
    return use;
}

/* A new group whose space is a node's, in the order of a buffer. `map` visits the node. */
static fus_group *new_group_over(fuser *f, fus_ref root, const fus_shape *shape, uint32_t buffer,
                                 fus_view *map)
{
    fus_shape space;
    *map = fus_visit_in_layout(shape, layout_of(f, buffer), &space);
    return fus_new_group(&f->groups, root, &space);
}

/* Has a group write `part` into a buffer, of which `corner` has the shape and the place to start.
 * The group is that of `beside`, which stores a part of the same shape, or else a new one. */
static fus_use *store_part(fuser *f, fus_ref part, uint32_t buffer, const fus_view *corner,
                           const fus_use *beside)
{
    fus_view map = beside ? beside->args[0]->map : (fus_view){0};
    fus_group *group =
        beside ? beside->group
               : new_group_over(f, FUS_NO_REF, &fus_at(f->graph, part)->shape, buffer, &map);
    fus_use *value = fus_demand(&f->groups, group, NULL, part, &map);
    map.source = corner->source;
    memcpy(map.origin, corner->origin, sizeof map.origin);
    return add_store(f, value, buffer, &map);
}

/* Whether one kernel should compute both parts of a concat along `axis`. It may save loads. Or it
 * may copy short runs side by side, which would each leave lines half written. */
static bool are_alike(const fuser *f, fus_ref a, fus_ref b, int axis)
{
    enum { LONG_RUN = 256 };
    const fus_node *part = fus_at(f->graph, a);
    const int64_t run =
        fus_estimate(fus_points(&part->shape, fus_all_axes(&part->shape) >> axis << axis));
    const bool are_short_copies = fus_is_in_memory(part) && fus_is_in_memory(fus_at(f->graph, b)) &&
                                  run < fus_min(LONG_RUN, fus_estimate_elements(part));
    const fus_provenance *first = &f->provenances[a.index], *second = &f->provenances[b.index];
    return f->groups.modes.output <= FUS_OUTPUT_MODE_MULTIPLE &&
           (first->source.index == second->source.index || are_short_copies) &&
           !first->reduction.index && !second->reduction.index && !first->is_epilogue &&
           !second->is_epilogue &&
           fus_shape_equal(&fus_at(f->graph, a)->shape, &fus_at(f->graph, b)->shape);
}

/* Whether a part is itself a concat that only this one reads, along an axis that would leave its
 * guard a few elements a row, as the border of an image with three channels does. */
static bool is_better_stored_in_parts(const fuser *f, fus_ref part)
{
    const fus_node *node = fus_at(f->graph, part);
    if (node->op != FUS_OP_CONCAT || node->arg_count == 1 || fus_is_settled(node) ||
        node->loop != f->groups.loop || f->groups.open[part.index] ||
        f->buffer_of[part.index] != FUS_ABSENT)
        return false;
    const fus_axes later = fus_all_axes(&node->shape) >> (node->axis + 1) << (node->axis + 1);
    const int64_t row = fus_estimate(fus_points(&node->shape, later));
    return row > 1 && row < SHORTEST_GUARDED_ROW;
}

/* `corner` has the buffer's shape, and where the concat starts in it. */
static void store_concat(fuser *f, fus_ref ref, uint32_t buffer, fus_view corner, int depth)
{
    const fus_node *node = fus_at(f->graph, ref);
    int64_t *offset = &corner.origin[node->axis];
    *offset = fus_plus(*offset, node->shape.dims[node->axis]);
    const fus_use *store = NULL;
    for (uint32_t p = node->arg_count; p-- > 0;) {
        if (store && ((p + 1) % MOST_PARTS_TOGETHER == 0 ||
                      !are_alike(f, node->args[p], node->args[p + 1], node->axis)))
            store = NULL;
        *offset = fus_minus(*offset, fus_at(f->graph, node->args[p])->shape.dims[node->axis]);
        if (depth < FUS_MAX_RANK && is_better_stored_in_parts(f, node->args[p])) {
            store_concat(f, node->args[p], buffer, corner, depth + 1);
            store = NULL;
            continue;
        }
        store = store_part(f, node->args[p], buffer, &corner, store);
        FUS_PUSH(f->groups.arena, store->group->computed, ref);
    }
}

/* The storing of one version of an output that has a home: see fuse/in_place.h. */
typedef struct {
    uint32_t buffer;
    fus_ref previous; /* The version before it, once one has been found. */
} update;

/* Whether the buffer holds a concat or a scatter, of which only the changes need be stored. */
static bool is_update(const fuser *f, fus_ref ref, uint32_t buffer)
{
    const fus_op op = fus_at(f->graph, ref)->op;
    return f->graph->updates_in_place && (op == FUS_OP_CONCAT || op == FUS_OP_SCATTER) &&
           fus_home_input(&f->fusion, buffer) != FUS_ABSENT && !layout_of(f, buffer);
}

/* Makes a node the version that the update starts from, if it can be. */
static bool starts_from(fuser *f, update *u, fus_ref ref)
{
    if (u->previous.index || !ref.index)
        return ref.index && ref.index == u->previous.index;
    const fus_node *node = fus_at(f->graph, ref);
    fus_buffer version = f->fusion.buffers.items[u->buffer];
    if (node->op != FUS_OP_INPUT || node->input != fus_home_input(&f->fusion, u->buffer)) {
        const int64_t count = fus_elements(&node->shape);
        const int64_t room = fus_elements(&fus_at(f->graph, version.node)->shape);
        if (!is_update(f, ref, u->buffer) || fus_is_settled(node) ||
            f->buffer_of[ref.index] != FUS_ABSENT ||
            (count != room && !fus_surely_below(count, room)))
            return false;
        version.node = ref;
        f->buffer_of[ref.index] = add_buffer(f, version);
    }
    u->previous = ref;
    return true;
}

static void update_region(fuser *f, update *u, fus_ref part, fus_view region, int depth)
{
    part = fus_without_unit_axes(f->graph, part, &region);
    const fus_node *node = fus_at(f->graph, part);
    fus_normalize_view(&region, &node->shape);
    const bool is_at_hand = fus_is_settled(node) || f->buffer_of[part.index] != FUS_ABSENT;
    if (node->op == FUS_OP_CONCAT && (depth == 0 || (depth < DEEPEST_UPDATE && !is_at_hand))) {
        for (uint32_t p = 0; p < node->arg_count; p++) {
            update_region(f, u, node->args[p], region, depth + 1);
            region.origin[0] = fus_advance(region.origin[0],
                                           fus_at(f->graph, node->args[p])->shape.dims[node->axis],
                                           region.moves[node->axis].step);
        }
    } else if (!starts_from(f, u, fus_found_in_region(f->graph, part, &region))) {
        fus_view map;
        fus_group *group = new_group_over(f, FUS_NO_REF, &node->shape, u->buffer, &map);
        region = fus_compose_views(&map, &region);
        add_store(f, fus_demand(&f->groups, group, NULL, part, &map), u->buffer, &region);
        FUS_PUSH(f->groups.arena, group->computed, f->fusion.buffers.items[u->buffer].node);
    }
}

/* Stores what the buffer lacks of `whole`: the update itself, or what a scatter starts from. */
static void store_changes(fuser *f, fus_ref whole, uint32_t buffer)
{
    update_region(f, &(update){.buffer = buffer}, whole,
                  fus_whole_region(&fus_at(f->graph, whole)->shape),
                  f->buffer_of[whole.index] != buffer);
}

/* Two groups: the updates, and before them a copy of the base. */
static void store_scatter(fuser *f, fus_ref ref, uint32_t buffer)
{
    const fus_node *node = fus_at(f->graph, ref);
    fus_use *scatter =
        store_part(f, node->args[2], buffer, &(fus_view){.source = node->shape}, NULL);
    fus_group *group = scatter->group;
    fus_view whole = fus_identity_view(&node->shape);
    scatter->action = FUS_SCATTER;
    scatter->op = node->combiner;
    scatter->limit = node->shape.dims[node->axis];
    scatter->stride = fus_view_position(&whole).strides[node->axis];
    scatter->args[1] = fus_demand(&f->groups, group, NULL, node->args[1], &scatter->args[0]->map);

    fus_affine along = fus_view_coordinate(&scatter->map, node->axis);
    group->form = FUS_SCATTERS;
    group->roles.serial = fus_strided_axes(&along);
    FUS_EACH_BIT (a, group->roles.serial)
        scatter->map.moves[a] = (fus_move){0};
    FUS_PUSH(f->groups.arena, group->computed, ref);
    if (is_update(f, ref, buffer))
        store_changes(f, node->args[0], buffer);
    else
        store_part(f, node->args[0], buffer, &(fus_view){.source = node->shape}, NULL);
}

static void store_in_new_group(fuser *f, fus_ref ref, uint32_t buffer)
{
    const fus_node *node = fus_at(f->graph, ref);
    if (node->op == FUS_OP_CONCAT && is_update(f, ref, buffer)) {
        store_changes(f, ref, buffer);
    } else if (node->op == FUS_OP_CONCAT) {
        store_concat(f, ref, buffer, (fus_view){.source = node->shape}, 0);
    } else if (node->op == FUS_OP_SCATTER) {
        store_scatter(f, ref, buffer);
    } else if (node->op == FUS_OP_STACK) {
        FUS_PUSH(f->groups.arena, f->stacks, ref);
    } else {
        fus_view map;
        fus_group *group = new_group_over(f, ref, &node->shape, buffer, &map);
        fus_use *use = whole_use(f, group, ref, &map);
        add_store(f, use, buffer, &map);
        /* Its own space is an obstacle only if open sizes hide that one divides another. */
        f->is_stuck |= fus_compute_use(&f->groups, use) != FUS_FUSED;
    }
}

static int64_t terms_in(const fus_graph *graph, fus_ref reduction)
{
    const fus_node *node = fus_at(graph, reduction);
    return fus_points(&fus_at(graph, node->args[0])->shape, node->axes);
}

/* Computes the node at a use of an older group, and stores it from there. */
static bool store_from(fuser *f, fus_use *use, uint32_t buffer)
{
    const fus_provenance *provenance = &f->provenances[use->node.index];
    fus_group *group = use->group;
    fus_axes idle = fus_idle_axes(use);
    /* Each element must have one writer, so the axes that repeat it have to be serial. */
    bool claims_serial =
        !group->roles.serial && provenance->reduction.index && group->form == FUS_MAPS &&
        fus_points(&group->space, idle) == terms_in(f->graph, provenance->reduction);
    if (group->number < f->oldest_at_hand || use->in_prologue || !fus_covers(use) ||
        group->form >= FUS_SCANS || (idle && idle != group->roles.serial && !claims_serial) ||
        fus_objection(f->graph, provenance, use) != FUS_FUSED ||
        fus_compute_use(&f->groups, use) != FUS_FUSED)
        return false;
    if (idle)
        group->roles.serial = fus_idle_axes(use);
    add_store(f, use, buffer, &use->map);
    return true;
}

/* The open use whose group runs first, and whether it is that group's only one. */
static fus_use *earliest_use(fus_use *uses, bool *is_alone)
{
    fus_use *earliest = NULL;
    for (fus_use *use = uses; use; use = use->next_of_node) {
        if (!fus_is_open(use) || (earliest && use->group->number < earliest->group->number))
            continue;
        *is_alone = !earliest || use->group != earliest->group;
        earliest = use;
    }
    return earliest;
}

/* A use at which a group would compute all of a node in step with its own work, or NULL. */
static fus_use *sibling_use(fuser *f, fus_group *group, fus_ref ref)
{
    int64_t elements = fus_elements(&fus_at(f->graph, ref)->shape);
    fus_axes parallel = fus_all_axes(&group->space) & ~group->roles.serial;
    fus_shape space = group->space;
    if (elements == fus_points(&space, parallel)) {
        FUS_EACH_BIT (a, group->roles.serial)
            space.dims[a] = 1;
    } else if (group->form == FUS_REDUCES_COLUMNS) {
        return NULL; /* Its axes are not in the order of its data. */
    }
    fus_view map = fus_identity_view(&space);
    if (elements == fus_elements(&space))
        return whole_use(f, group, ref, &map);

    const fus_node *reduce = fus_at(f->graph, f->provenances[ref.index].reduction);
    if (reduce->op != FUS_OP_REDUCE)
        return NULL;
    const fus_shape *terms = &fus_at(f->graph, reduce->args[0])->shape;
    if (fus_elements(terms) != fus_elements(&space))
        return NULL;
    fus_use *use = whole_use(f, group, ref, &map);
    if (!fus_reshape_use(use, terms))
        return NULL;
    use->map.source = reduce->shape;
    FUS_EACH_BIT (a, fus_moving_axes(&use->map))
        if (fus_has_bit(reduce->axes, use->map.moves[a].dim))
            use->map.moves[a] = (fus_move){0};
    return use;
}

/* Tries the groups that run soonest, as far as they run before `reader`. */
static bool store_beside_sibling(fuser *f, fus_ref ref, const fus_use *reader, uint32_t buffer)
{
    const int64_t count = f->groups.groups.count;
    int64_t first = fus_max(count - SIBLINGS_TRIED, reader ? reader->group->number + 1 : 0);
    for (int64_t g = count; g-- > first;) {
        fus_group *group = f->groups.groups.items[g];
        if (group->form == FUS_CONTRACTS || f->provenances[group->root.index].source.index !=
                                                f->provenances[ref.index].source.index)
            continue;
        fus_use *use = sibling_use(f, group, ref);
        if (use && store_from(f, use, buffer))
            return true;
    }
    return false;
}

static void store(fuser *f, fus_ref ref, fus_use *uses, uint32_t buffer)
{
    bool is_alone = false;
    fus_use *reader = earliest_use(uses, &is_alone);
    bool may_share =
        f->groups.modes.output <= FUS_OUTPUT_MODE_MULTIPLE && !is_update(f, ref, buffer);
    if (may_share && reader && is_alone && store_from(f, reader, buffer))
        return;
    if (!may_share || layout_of(f, buffer) || !store_beside_sibling(f, ref, reader, buffer))
        store_in_new_group(f, ref, buffer);
}

/* Takes the node's open uses, having pointed each repeated demand at the first like it. */
static fus_use *distinct_uses(fuser *f, fus_ref ref)
{
    fus_use *uses = f->groups.open[ref.index];
    if (!uses || !uses->next_of_node)
        return uses;
    fus_table seen = {0};
    FUS_LIST(fus_use *) distinct = {0};
    for (fus_use **link = &uses; *link;) {
        fus_use *use = *link;
        const void *context[] = {use->group, use->args[FUS_GUARD_ARG], use->args[0],
                                 use->in_prologue ? f : NULL};
        fus_affine position = fus_view_position(&use->map);
        fus_hash key =
            fus_hash_extend(fus_hash_bytes(context, sizeof context), &position, sizeof position);
        uint32_t first = fus_table_get(&seen, key);
        if (first >= distinct.count) {
            fus_table_set(f->groups.arena, &seen, key, distinct.count);
            FUS_PUSH(f->groups.arena, distinct, use);
            link = &use->next_of_node;
        } else {
            use->same = distinct.items[first];
            *link = use->next_of_node;
        }
    }
    return uses;
}

/* Computes the node at its uses, or at those that it can, and says why not at all. */
static fus_reason compute_at_uses(fuser *f, fus_ref ref, fus_use *uses)
{
    const fus_provenance *provenance = &f->provenances[ref.index];
    fus_reason reason = FUS_FUSED;
    for (const fus_use *use = uses; use && reason == FUS_FUSED; use = use->next_of_node)
        reason = fus_objection(f->graph, provenance, use);
    if (reason == FUS_FUSED &&
        !fus_may_recompute(f->graph, provenance, uses, f->groups.modes.output))
        reason = FUS_IS_SHARED;
    for (fus_use *use = uses; use && reason == FUS_FUSED; use = use->next_of_node)
        reason = fus_compute_use(&f->groups, use);
    return reason;
}

static void copy_into(fuser *f, fus_ref ref, uint32_t buffer)
{
    store_part(f, ref, buffer, &(fus_view){.source = fus_at(f->graph, ref)->shape}, NULL);
}

/* The node's readers read the output, if they can. */
static void fill_turned_output(fuser *f, fus_ref ref, uint32_t buffer)
{
    if (f->buffer_of[ref.index] == FUS_ABSENT &&
        can_follow_layout(fus_at(f->graph, ref), f->groups.open[ref.index]))
        f->buffer_of[ref.index] = buffer;
    else
        copy_into(f, ref, buffer);
}

static void place_loop(fuser *f, const fus_node *node);

static void place(fuser *f, fus_ref ref)
{
    if (fus_at(f->graph, ref)->op == FUS_OP_LOOP) {
        place_loop(f, fus_at(f->graph, ref));
        return;
    }
    if (f->turned_output_of[ref.index] != FUS_ABSENT)
        fill_turned_output(f, ref, f->turned_output_of[ref.index]);
    fus_use *uses = distinct_uses(f, ref);
    bool is_wanted = f->buffer_of[ref.index] != FUS_ABSENT;
    if (!uses && !is_wanted)
        return;
    fus_reason reason = FUS_FUSED;
    if (!fus_is_in_memory(fus_at(f->graph, ref))) {
        if (!is_wanted && (reason = compute_at_uses(f, ref, uses)) == FUS_FUSED)
            return;
        uint32_t buffer = buffer_for(f, ref, reason);
        if (!is_wanted)
            choose_layout(f, ref, uses, buffer);
        store(f, ref, uses, buffer);
    }
    for (fus_use *use = uses; use; use = use->next_of_node) {
        if (fus_is_open(use)) {
            use->action = use->args[0] ? FUS_GATHER : FUS_LOAD;
            use->buffer = buffer_for(f, ref, reason);
            use->map = fus_view_in_layout(&use->map, layout_of(f, use->buffer));
        }
    }
}

/* Of one loop, or of none. */
static void place_all(fuser *f, fus_refs nodes)
{
    for (uint32_t n = nodes.count; n-- > 0;)
        place(f, nodes.items[n]);
}

static fus_ref without_reshapes(const fus_graph *graph, fus_ref ref)
{
    while (fus_is_reshape(fus_at(graph, ref)))
        ref = fus_at(graph, ref)->args[0];
    return ref;
}

/* Loops */

static uint32_t copy_for_loop(fuser *f, fus_ref ref)
{
    const uint32_t buffer = add_buffer(f, (fus_buffer){ref, .reason = FUS_IS_LOOPED});
    copy_into(f, ref, buffer);
    return buffer;
}

static bool is_carried_from(const fus_loop *loop, uint32_t buffer)
{
    bool is_found = false;
    FUS_EACH_HANDOVER (carry, loop, FUS_CARRIES)
        is_found |= carry->from == buffer;
    return is_found;
}

/* It is from a buffer that the trip itself writes, so no other handover can disturb it. */
static void hand_on(fuser *f, fus_loop *loop, fus_handover_kind kind, fus_ref value, uint32_t to)
{
    value = without_reshapes(f->graph, value);
    const fus_node *node = fus_at(f->graph, value);
    const bool is_taken = is_carried_from(loop, f->buffer_of[value.index]);
    const uint32_t from = fus_is_in_memory(node) || node->loop != f->groups.loop || is_taken
                              ? copy_for_loop(f, value)
                              : buffer_for(f, value, FUS_IS_LOOPED);
    FUS_PUSH(f->arena, loop->handovers[kind], (fus_handover){from, to, fus_node_bytes(node)});
}

static void feed_leaf(fuser *f, fus_loop *loop, const fus_node *leaf, uint32_t buffer)
{
    const fus_ref source = without_reshapes(f->graph, leaf->args[0]);
    if (leaf->op == FUS_OP_CARRIED) {
        copy_into(f, source, buffer);
        return;
    }
    /* A back end keeps a constant only in the forms that its kernels read. */
    const uint32_t from = fus_is_settled(fus_at(f->graph, source))
                              ? copy_for_loop(f, source)
                              : buffer_for(f, source, FUS_IS_LOOPED);
    FUS_PUSH(f->arena, loop->handovers[FUS_SLICES],
             (fus_handover){from, buffer, fus_node_bytes(leaf)});
}

/* Returns the number of groups so far. */
static uint32_t cross_edge(fuser *f, uint32_t into_loop)
{
    f->groups.loop = into_loop;
    return f->oldest_at_hand = f->groups.groups.count;
}

static bool is_stack_of(const fuser *f, fus_ref stack, const fus_node *loop)
{
    return fus_at(f->graph, fus_at(f->graph, stack)->args[0]) == loop;
}

static bool is_loop_needed(const fuser *f, const fus_node *loop)
{
    bool is_needed = false;
    for (uint32_t a = 0; a < loop->arg_count; a += 2)
        is_needed |= f->buffer_of[loop->args[a].index] != FUS_ABSENT;
    for (uint32_t s = 0; s < f->stacks.count; s++)
        is_needed |= is_stack_of(f, f->stacks.items[s], loop);
    return is_needed;
}

/* Its range is in groups, which count backward, until all are made. */
static void place_loop(fuser *f, const fus_node *node)
{
    if (!is_loop_needed(f, node))
        return;
    fus_loop loop = {.end = cross_edge(f, node->input),
                     .trips = fus_trips_of(node),
                     .is_conditional = fus_trips_of(node) == FUS_WHILE};
    for (const fus_ref *stack = f->stacks.items; stack < FUS_END(f->stacks); stack++)
        if (is_stack_of(f, *stack, node))
            hand_on(f, &loop, FUS_STACKS, fus_at(f->graph, *stack)->args[1],
                    f->buffer_of[stack->index]);
    for (uint32_t a = 0; a < node->arg_count; a += 2)
        hand_on(f, &loop, FUS_CARRIES, node->args[a + 1],
                buffer_for(f, node->args[a], FUS_IS_LOOPED));
    const fus_refs body = fus_nodes_in_loop(f->graph, node->input, f->groups.arena);
    place_all(f, body);
    loop.first = cross_edge(f, node->loop);
    for (const fus_ref *x = body.items; x < FUS_END(body); x++) {
        const fus_node *leaf = fus_at(f->graph, *x);
        if ((leaf->op == FUS_OP_CARRIED || leaf->op == FUS_OP_SLICE) &&
            f->buffer_of[x->index] != FUS_ABSENT)
            feed_leaf(f, &loop, leaf, f->buffer_of[x->index]);
    }
    FUS_PUSH(f->groups.arena, f->loops, loop);
}

/* The whole */

/* Whether the node is a view that puts all of its operand in the order of that one's layout. */
static bool states_layout(const fus_graph *graph, const fus_node *node)
{
    if (!fus_is_permutation(node))
        return false;
    const fus_node *source = fus_at(graph, node->args[0]);
    if (!source->innermost || !fus_shape_equal(&node->view->source, &source->shape))
        return false;
    const fus_view in_memory = fus_view_in_layout(node->view, source->innermost);
    return fus_view_is_reshape(&in_memory, &node->shape);
}

/* An output is written where it is computed. Only one that is in memory already takes a copy. */
static void want_output(fuser *f, uint32_t output)
{
    const fus_ref ref = without_reshapes(f->graph, f->graph->outputs.items[output]);
    const fus_node *node = fus_at(f->graph, ref);
    if (fus_elements(&node->shape) == 0)
        return;
    uint32_t buffer =
        add_buffer(f, (fus_buffer){ref, FUS_IN_OUTPUT, output, .reason = FUS_IS_RESULT});
    const uint32_t home = fus_home_input(&f->fusion, buffer);
    if (f->graph->updates_in_place && node->op == FUS_OP_INPUT && node->input == home)
        return;
    if (states_layout(f->graph, node) && f->turned_output_of[node->args[0].index] == FUS_ABSENT) {
        f->turned_output_of[node->args[0].index] = buffer;
        f->fusion.buffers.items[buffer].node = node->args[0];
        f->fusion.buffers.items[buffer].innermost = fus_at(f->graph, node->args[0])->innermost;
    } else if (fus_is_in_memory(node) || f->buffer_of[ref.index] != FUS_ABSENT ||
               (home != FUS_ABSENT && fus_is_loop_result(node))) {
        copy_into(f, ref, buffer);
    } else {
        f->buffer_of[ref.index] = buffer;
    }
}

/* The nodes outside loops. An output that is a view follows its operand at once, wherever it was
 * built, so that the operand need not stay in memory until the end. */
static fus_refs outermost_nodes(const fuser *f)
{
    fus_arena *arena = f->groups.arena;
    const fus_refs built = fus_nodes_in_loop(f->graph, 0, arena);
    fus_refs *with = FUS_NEW(arena, fus_refs, f->graph->nodes.count), nodes = {0};
    for (const fus_ref *x = built.items; x < FUS_END(built); x++) {
        const fus_node *node = fus_at(f->graph, *x);
        const bool follows = node->op == FUS_OP_VIEW && node->arg_count == 1 &&
                             f->buffer_of[x->index] != FUS_ABSENT &&
                             with[node->args[0].index].count > 0 &&
                             !fus_is_in_memory(fus_at(f->graph, node->args[0]));
        FUS_PUSH(arena, with[follows ? node->args[0].index : x->index], *x);
    }
    for (const fus_refs *list = with; list < with + f->graph->nodes.count; list++)
        for (uint32_t i = 0; i < list->count; i++)
            FUS_PUSH(arena, nodes, list->items[i]);
    return nodes;
}

static fus_status fuse(void *job, fus_error *error)
{
    fuser *f = job;
    const fus_graph *graph = f->graph;
    f->provenances = fus_trace_provenance(graph, f->groups.arena);
    f->groups.open = FUS_NEW(f->groups.arena, fus_use *, graph->nodes.count);
    f->fusion.buffer_of = f->buffer_of = FUS_NEW(f->arena, uint32_t, graph->nodes.count);
    memset(f->buffer_of, 0xFF, graph->nodes.count * sizeof *f->buffer_of);
    f->turned_output_of =
        fus_copy(f->groups.arena, f->buffer_of, graph->nodes.count, sizeof *f->buffer_of);

    for (uint32_t o = 0; o < graph->outputs.count; o++)
        want_output(f, o);
    for (uint32_t r = 0; r < graph->requirements.count; r++) {
        const fus_requirement *requirement = &graph->requirements.items[r];
        buffer_for(f, requirement->failed, FUS_IS_CHECKED);
        if (requirement->culprit.index)
            buffer_for(f, requirement->culprit, FUS_IS_CHECKED);
    }
    place_all(f, outermost_nodes(f));
    if (f->is_stuck)
        return fus_fail(error, FUS_UNSUPPORTED, "no kernel can compute a node of these sizes");
    for (uint32_t l = f->loops.count; l-- > 0;) {
        fus_loop loop = f->loops.items[l];
        loop.first = f->groups.groups.count - loop.first;
        loop.end = f->groups.groups.count - loop.end;
        FUS_PUSH(f->arena, f->fusion.loops, loop);
    }
    for (uint32_t g = f->groups.groups.count; g-- > 0;)
        FUS_PUSH(f->arena, f->fusion.kernels,
                 fus_finish_group(&f->groups, f->groups.groups.items[g], f->arena));
    if (graph->home_count > 0)
        fus_snapshot_late_reads(&f->fusion, f->arena, f->groups.arena);
    return FUS_OK;
}

fus_status fus_fuse(const fus_graph *graph, fus_fusion_modes modes, fus_arena *arena,
                    fus_fusion *fusion, fus_error *error)
{
    fus_arena scratch = {0};
    fuser f = {.groups = {.graph = graph, .arena = &scratch, .modes = modes},
               .graph = graph,
               .arena = arena,
               .fusion = {.graph = graph}};
    fus_status status = fus_guarded(fuse, &f, error);
    fus_arena_release(&scratch);
    *fusion = f.fusion;
    return status;
}
