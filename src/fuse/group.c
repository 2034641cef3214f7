#include "fuse/group.h"

#include "base/integer.h"

#include <stdlib.h>

fus_group *fus_new_group(fus_groups *groups, fus_ref root, const fus_shape *space)
{
    fus_group *group = FUS_NEW(groups->arena, fus_group, 1);
    *group = (fus_group){.number = groups->groups.count, .loop = groups->loop, .root = root};
    for (int d = 0; d < space->rank; d++)
        if (space->dims[d] != 1)
            group->space.dims[group->space.rank++] = space->dims[d];
    FUS_PUSH(groups->arena, groups->groups, group);
    return group;
}

fus_use *fus_new_use(fus_groups *groups, fus_group *group, const fus_view *map)
{
    fus_use *use = FUS_NEW(groups->arena, fus_use, 1);
    use->group = group;
    use->map = *map;
    use->next_in_group = group->uses;
    group->uses = use;
    return use;
}

fus_use *fus_demand(fus_groups *groups, fus_group *group, const fus_use *user, fus_ref node,
                    const fus_view *map)
{
    fus_use *use = fus_new_use(groups, group, map);
    use->node = node;
    use->dtype = fus_at(groups->graph, node)->dtype;
    if (user) {
        use->args[FUS_GUARD_ARG] = user->args[FUS_GUARD_ARG];
        use->in_prologue = user->in_prologue;
    }
    use->next_of_node = groups->open[node.index];
    groups->open[node.index] = use;
    return use;
}

static void cut_axis(fus_group *group, fus_cut cut)
{
    fus_cut_space(&group->space, &group->roles, cut.axis, cut.inner_extent);
    for (fus_use *use = group->uses; use; use = use->next_in_group) {
        fus_move *moves = use->map.moves;
        for (int a = group->space.rank - 1; a > cut.axis; a--)
            moves[a] = moves[a - 1];
        moves[cut.axis].step = fus_times(moves[cut.axis].step, cut.inner_extent);
    }
}

bool fus_reshape_use(fus_use *use, const fus_shape *shape)
{
    fus_group *group = use->group;
    fus_cut cut;
    while (!fus_reshape_view(&use->map, &group->space, shape, &cut)) {
        if (cut.inner_extent == 0 || group->space.rank == FUS_MAX_RANK)
            return false;
        cut_axis(group, cut);
    }
    return true;
}

fus_axes fus_idle_axes(const fus_use *use)
{
    return fus_all_axes(&use->group->space) & ~fus_moving_axes(&use->map);
}

bool fus_covers(const fus_use *use)
{
    if (use->args[FUS_GUARD_ARG])
        return false;
    /* Some order of the axes must have dense strides. */
    fus_affine position = fus_view_position(&use->map);
    int64_t visited = 1;
    for (fus_axes left = fus_moving_axes(&use->map); left;) {
        int next = -1;
        FUS_EACH_BIT (a, left)
            if (llabs(position.strides[a]) == visited)
                next = a;
        if (next < 0)
            return false;
        visited = fus_times(visited, use->group->space.dims[next]);
        left &= ~fus_bit(next);
    }
    return visited == fus_elements(&use->map.source);
}

static bool is_guarded(fus_action action)
{
    return action == FUS_LOAD || action == FUS_GATHER || action == FUS_GUARD ||
           action == FUS_CHOOSE || action == FUS_ATTEND; /* Its ranges guard it. */
}

static bool has_access(fus_action action)
{
    return action == FUS_LOAD || action == FUS_GATHER || action == FUS_POSITION ||
           action == FUS_GUARD || action == FUS_DECODE || action == FUS_STORE ||
           action == FUS_SCATTER;
}

/* The use whose statement gives an argument, or NULL. */
static fus_use *argument_of(const fus_use *use, int slot)
{
    fus_use *argument = slot != FUS_GUARD_ARG || is_guarded(use->action) ? use->args[slot] : NULL;
    while (argument && argument->same)
        argument = argument->same;
    return argument;
}

/* The first that has no statement yet, counting the guard first; or NULL. */
static fus_use *missing_argument(const fus_use *use)
{
    for (int a = 0; a < FUS_ARGS; a++) {
        fus_use *argument = argument_of(use, (FUS_GUARD_ARG + a) % FUS_ARGS);
        if (argument && !argument->statement)
            return argument;
    }
    return NULL;
}

static fus_statement statement_of(const fus_use *use)
{
    fus_statement statement = {.action = use->action, .op = use->op, .dtype = use->dtype};
    for (int a = 0; a < FUS_ARGS; a++) {
        const fus_use *argument = argument_of(use, a);
        statement.args[a] = argument ? argument->statement : 0;
    }
    if (has_access(use->action))
        statement.access =
            (fus_access){use->buffer, fus_view_position(&use->map), use->limit, use->stride};
    return statement;
}

/* Each write, after all that it needs. Depth first on a stack of our own, as a group may be deep.
 */
static fus_body write_body(const fus_groups *groups, const fus_group *group, fus_arena *arena)
{
    fus_body body = {0};
    FUS_LIST(fus_use *) pending = {0};
    for (fus_use *write = group->uses; write; write = write->next_in_group) {
        if (write->action == FUS_STORE || write->action == FUS_SCATTER)
            FUS_PUSH(groups->arena, pending, write);
        while (pending.count > 0) {
            fus_use *use = pending.items[pending.count - 1], *missing = missing_argument(use);
            if (missing) {
                FUS_PUSH(groups->arena, pending, missing);
            } else {
                use->statement = fus_append(arena, &body, statement_of(use));
                pending.count--;
            }
        }
    }
    return body;
}

fus_kernel fus_finish_group(const fus_groups *groups, const fus_group *group, fus_arena *arena)
{
    fus_kernel kernel = {
        .space = group->space, .roles = group->roles, .form = group->form, .loop = group->loop};
    kernel.body = write_body(groups, group, arena);
    fus_merge_axes(&kernel, groups->modes.flatten);

    for (uint32_t i = group->computed.count; i-- > 0;) {
        const fus_node *node = fus_at(groups->graph, group->computed.items[i]);
        const fus_origin *origin = node->origin;
        /* A view of a constant is shared by many operators, and bears the name of only the first.
         */
        bool is_new = origin && !(node->is_constant && node->op == FUS_OP_VIEW);
        for (uint32_t seen = 0; is_new && seen < kernel.origins.count; seen++)
            is_new = kernel.origins.items[seen] != origin;
        if (is_new)
            FUS_PUSH(arena, kernel.origins, origin);
    }
    return kernel;
}
