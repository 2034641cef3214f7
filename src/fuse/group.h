/* A kernel while it grows, backward from what it stores.
 *
 * A site is a group's demand for the value of a node, at the elements that its map gives. It is
 * open until the node's turn comes. Then it is either computed in place, which opens sites for the
 * node's operands, or becomes a load.
 */
#pragma once

#include "fuse/fuse.h"

typedef struct fus_group fus_group;
typedef struct fus_site fus_site;

struct fus_site {
    fus_group *group;
    fus_ref node;
    fus_view map;     /* From the group's space to the node's elements. */
    bool in_prologue; /* It feeds the group's contraction. */

    /* As in fus_statement. The action is FUS_NOTHING while the site is open. */
    fus_action action;
    fus_op op;
    fus_dtype dtype;
    fus_site *args[FUS_ARGS];
    uint32_t buffer;
    int64_t limit, stride;

    fus_site *same; /* Another site that has this one's value. */
    fus_site *next_of_node, *next_in_group;
    uint32_t statement;
};

struct fus_group {
    uint32_t number; /* Groups are made in the reverse of the order in which they run. */
    fus_ref root;
    fus_shape space;
    fus_roles roles;
    fus_form form;
    fus_site *sites; /* Newest first. */
    FUS_LIST(fus_ref) computed;
};

typedef struct {
    const fus_graph *graph;
    fus_arena *arena;
    fus_fusion_modes modes;
    fus_site **open; /* By node. */
    FUS_LIST(fus_group *) groups;
} fus_groups;

static inline bool fus_is_open(const fus_site *site)
{
    return site->action == FUS_NOTHING && !site->same;
}

fus_group *fus_new_group(fus_groups *groups, fus_ref root, const fus_shape *space);
/* A site that belongs to no node's list. */
fus_site *fus_new_site(fus_groups *groups, fus_group *group, const fus_view *map);
/* Opens a site for `node`, under the guard of `user`, if there is one, and in its part of the body.
 */
fus_site *fus_demand(fus_groups *groups, fus_group *group, const fus_site *user, fus_ref node,
                     const fus_view *map);

/* Restates the site's map over another shape of the same elements, cutting the group's axes as
 * needed. Cuts keep the meaning of every site. */
bool fus_reshape_site(fus_site *site, const fus_shape *shape);

/* The axes of extent above 1 along which the site's value does not change. */
fus_axes fus_idle_axes(const fus_site *site);
/* Whether the site is unguarded, and its other axes visit each element exactly once. */
bool fus_covers(const fus_site *site);

/* Computes an open site in its group, or leaves it open and says what stands in the way. A scan or
 * a sort must be the root of its group. */
fus_reason fus_compute_site(fus_groups *groups, fus_site *site);

/* The kernel of a group that has no open sites. */
fus_kernel fus_finish_group(const fus_groups *groups, const fus_group *group, fus_arena *arena);
