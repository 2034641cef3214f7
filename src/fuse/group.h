/* A kernel while it grows, backward from what it stores.
 *
 * A use is a group's demand for the value of a node, at the elements that its map gives. It is
 * open until the node's turn comes. Then it is either computed in place, which opens uses for the
 * node's operands, or becomes a load.
 */
#pragma once

#include "fuse/fuse.h"

typedef struct fus_group fus_group;
typedef struct fus_use fus_use;

struct fus_use {
    fus_group *group;
    fus_ref node;
    fus_view map;     /* From the group's space to the node's elements. */
    bool in_prologue; /* It feeds the group's contraction. */

    /* As in fus_statement. The action is FUS_NOTHING while the use is open. */
    fus_action action;
    fus_op op;
    fus_dtype dtype;
    fus_use *args[FUS_ARGS];
    uint32_t buffer;
    int64_t limit, stride;

    fus_use *same; /* Another use that has this one's value. */
    fus_use *next_of_node, *next_in_group;
    uint32_t statement;
};

struct fus_group {
    uint32_t number; /* Groups are made in the reverse of the order in which they run. */
    uint32_t loop;
    fus_ref root;
    fus_shape space;
    fus_roles roles;
    fus_form form;
    fus_use *uses; /* Newest first. */
    FUS_LIST(fus_ref) computed;
};

typedef struct {
    const fus_graph *graph;
    fus_arena *arena;
    fus_fusion_modes modes;
    uint32_t loop;  /* That new groups are in. */
    fus_use **open; /* By node. */
    FUS_LIST(fus_group *) groups;
} fus_groups;

static inline bool fus_is_open(const fus_use *use)
{
    return use->action == FUS_NOTHING && !use->same;
}

fus_group *fus_new_group(fus_groups *groups, fus_ref root, const fus_shape *space);
/* A use that belongs to no node's list. */
fus_use *fus_new_use(fus_groups *groups, fus_group *group, const fus_view *map);
/* Opens a use for `node`, under the guard of `user`, if there is one, and in its part of the body.
 */
fus_use *fus_demand(fus_groups *groups, fus_group *group, const fus_use *user, fus_ref node,
                    const fus_view *map);

/* Restates the use's map over another shape of the same elements, cutting the group's axes as
 * needed. Cuts keep the meaning of every use. */
bool fus_reshape_use(fus_use *use, const fus_shape *shape);

/* The axes of extent above 1 along which the use's value does not change. */
fus_axes fus_idle_axes(const fus_use *use);
/* Whether the use is unguarded, and its other axes visit each element exactly once. */
bool fus_covers(const fus_use *use);

/* Computes an open use in its group, or leaves it open and says what stands in the way. A scan or
 * a sort must be the root of its group. */
fus_reason fus_compute_use(fus_groups *groups, fus_use *use);

/* The kernel of a group that has no open uses. */
fus_kernel fus_finish_group(const fus_groups *groups, const fus_group *group, fus_arena *arena);
