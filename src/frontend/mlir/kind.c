/* A function's fusion kind, by HFusion's rules: the first kind under which its operators group into
 * one. It is only a label, and sees nothing but declared types; Fusile's own fusion is in src/fuse.
 */
#include "frontend/mlir/function.h"

#include <stdlib.h>
#include <string.h>

/* Grouping takes quadratic time, so a longer function is labelled UNKNOWN. */
enum { MOST_OPS = 4096 };

/* Classes of operators, as bits. */
enum {
    E = 1,   /* Elementwise. */
    Z = 2,   /* Elementwise on scalars. */
    B = 4,   /* Broadcast. */
    RL = 8,  /* Reduction of the last axis. */
    RO = 16, /* Any other reduction. */
    M = 32,  /* Matrix product. */
    D = 64,  /* Data movement. */
    G = 128, /* Glue. */
    OPAQUE = 256,
    V0 = E | Z | D | G,
    COUNTED = E | Z | B | RL | RO | M | D,
};

typedef struct {
    fus_fusion_kind kind;
    unsigned members, pivots;
    bool is_shallow, needs_matmul, aligns_reductions;
} rules;

/* In the order in which they are tried. The other kinds never hold two operators. */
static const rules all_rules[] = {
    {FUS_FUSION_KIND_PURE_ELEMWISE, V0, E | Z},
    {FUS_FUSION_KIND_ANY_PB, V0 | B, B},
    {FUS_FUSION_KIND_LAST_AXIS_PBR, V0 | B | RL, B, .aligns_reductions = true},
    {FUS_FUSION_KIND_ANY_PBR, V0 | B | RL | RO, B, .aligns_reductions = true},
    {FUS_FUSION_KIND_SHALLOW_CV, V0 | B | RL | M, .is_shallow = true, .needs_matmul = true},
    {FUS_FUSION_KIND_SHALLOW_VV, V0 | B | RL | RO, .is_shallow = true},
    {FUS_FUSION_KIND_MIX_CV, E | Z | M, M, .needs_matmul = true},
};

typedef struct {
    const mlir_op *op;
    unsigned class;
    int depth;
    int axis; /* Of a reduction along one axis; else -1. */
    bool is_dynamic;
    FUS_LIST(int) producers, users;
    int group, next; /* The group's first node, and its next one or -1. */
} node;

typedef struct {
    int producer, consumer;
} edge;

typedef struct {
    node *nodes;
    int count;
    FUS_LIST(edge) edges;
    const rules *rules;
    bool *reached; /* By group. */
    int *stack;
} grouping;

#define EACH_MEMBER(member, self, group)                     \
    for (const node *member = &(self)->nodes[group]; member; \
         member = member->next < 0 ? NULL : &(self)->nodes[member->next])

/* The graph */

static int reduced_axis(const mlir_op *op)
{
    const mlir_attribute *axes = mlir_find_entry(&op->attributes, "dimensions");
    if (axes->kind != MLIR_ARRAY || axes->entries.count != 1)
        return -1;
    int64_t axis = axes->entries.items[0].value->integer;
    return (int)(axis < 0 ? axis + op->operands.items[0]->type.shape.rank : axis);
}

static node classify(const mlir_op *op)
{
    static const unsigned classes[] = {
        [MLIR_OTHER] = OPAQUE, [MLIR_POINTWISE] = E,  [MLIR_FILL] = E,     [MLIR_BROADCAST] = B,
        [MLIR_REDUCTION] = RO, [MLIR_MATMUL] = M,     [MLIR_MOVEMENT] = D, [MLIR_SLICE] = D,
        [MLIR_GLUE] = G,       [MLIR_COPIED] = OPAQUE};
    node made = {op, classes[op->definition->role], .axis = -1};
    bool is_scalar = true;
    for (uint32_t i = 0; i < op->operands.count; i++) {
        is_scalar &= op->operands.items[i]->type.shape.rank == 0;
        made.is_dynamic |= mlir_is_dynamic(&op->operands.items[i]->type);
    }
    if (made.class == E && is_scalar)
        made.class = Z;
    if (made.class == RO)
        made.axis = reduced_axis(op);
    if (made.axis >= 0 && made.axis == op->operands.items[0]->type.shape.rank - 1)
        made.class = RL;
    return made;
}

static int compare_edges(const void *left, const void *right, void *graph)
{
    const edge *a = left, *b = right;
    const node *nodes = graph;
    const int differences[] = {nodes[a->consumer].depth - nodes[b->consumer].depth,
                               nodes[a->producer].depth - nodes[b->producer].depth,
                               a->consumer - b->consumer, a->producer - b->producer};
    int i = 0;
    while (i + 1 < FUS_COUNT(differences) && differences[i] == 0)
        i++;
    return differences[i];
}

static grouping build_graph(const mlir_module *module, const mlir_region *body, fus_arena *arena)
{
    grouping self = {FUS_NEW(arena, node, body->ops.count),
                     .reached = FUS_NEW(arena, bool, body->ops.count),
                     .stack = FUS_NEW(arena, int, body->ops.count + 1)};
    int *makers = FUS_NEW(arena, int, module->value_count); /* 1 + the node, or 0. */
    for (uint32_t i = 0; i < body->ops.count; i++) {
        const mlir_op *op = body->ops.items[i];
        if (op->definition->role == MLIR_COPIED)
            continue;
        int index = self.count++;
        node *made = &self.nodes[index];
        *made = classify(op);
        for (uint32_t k = 0; k < op->operands.count; k++) {
            int producer = makers[op->operands.items[k]->index] - 1;
            if (producer < 0)
                continue;
            FUS_PUSH(arena, made->producers, producer);
            FUS_PUSH(arena, self.nodes[producer].users, index);
            FUS_PUSH(arena, self.edges, (edge){producer, index});
            made->depth = (int)fus_max(made->depth, self.nodes[producer].depth + 1);
        }
        for (uint32_t k = 0; k < op->results.count; k++)
            makers[op->results.items[k]->index] = index + 1;
    }
    if (self.edges.count > 0)
        qsort_r(self.edges.items, self.edges.count, sizeof(edge), compare_edges, self.nodes);
    return self;
}

/* Groups */

static unsigned classes_of(const grouping *self, int group)
{
    unsigned classes = 0;
    EACH_MEMBER(member, self, group)
    classes |= member->class;
    return classes;
}

/* Members stay in the function's order. Returns the merged group. */
static int merge(grouping *self, int a, int b)
{
    int first = (int)fus_min(a, b);
    int next = -1;
    for (int i = self->count; i-- > first;) {
        node *member = &self->nodes[i];
        if (member->group == a || member->group == b) {
            member->group = first;
            member->next = next;
            next = i;
        }
    }
    return first;
}

/* Marks the groups that a path from `start` reaches, without taking an edge straight to `shunned`.
 */
static void mark_reached(grouping *self, int start, int shunned)
{
    memset(self->reached, false, (size_t)self->count);
    self->stack[0] = start;
    for (int depth = 1; depth > 0;) {
        int group = self->stack[--depth];
        EACH_MEMBER(member, self, group)
        for (uint32_t i = 0; i < member->users.count; i++) {
            int user = self->nodes[member->users.items[i]].group;
            if (user == group || self->reached[user] || (group == start && user == shunned))
                continue;
            self->reached[user] = true;
            self->stack[depth++] = user;
        }
    }
}

static bool reductions_agree(const grouping *self, int a, int b)
{
    const int groups[] = {a, b};
    int axis = -1;
    for (int i = 0; self->rules->aligns_reductions && i < 2; i++)
        EACH_MEMBER(member, self, groups[i])
        {
            /* Reductions of the last axis that agree on its number also agree on their rank. */
            if (member->axis >= 0 && axis >= 0 && member->axis != axis)
                return false;
            axis = member->axis >= 0 ? member->axis : axis;
        }
    return true;
}

static bool allows_edge(const rules *kind, const node *producer, const node *consumer)
{
    if ((producer->class | consumer->class) & ~kind->members)
        return false;
    if (kind->kind == FUS_FUSION_KIND_LAST_AXIS_PBR)
        return !(consumer->class == RL && (producer->class & (B | RL)));
    return !kind->is_shallow || !(producer->is_dynamic || consumer->is_dynamic);
}

static bool may_fuse(grouping *self, int producer, int consumer)
{
    if (self->rules->kind == FUS_FUSION_KIND_MIX_CV && (classes_of(self, consumer) & ~(E | Z)))
        return false;
    EACH_MEMBER(member, self, producer)
    for (uint32_t i = 0; i < member->users.count; i++) {
        const node *user = &self->nodes[member->users.items[i]];
        if (user->group == consumer && !allows_edge(self->rules, member, user))
            return false;
    }
    mark_reached(self, producer, consumer);
    return !self->reached[consumer] && reductions_agree(self, producer, consumer);
}

static void fuse_edges(grouping *self)
{
    for (uint32_t i = 0; i < self->edges.count; i++) {
        int producer = self->nodes[self->edges.items[i].producer].group;
        int consumer = self->nodes[self->edges.items[i].consumer].group;
        if (producer != consumer && may_fuse(self, producer, consumer))
            merge(self, producer, consumer);
    }
}

static const mlir_op *pivot_of(const grouping *self, int group)
{
    const mlir_op *pivot = NULL;
    EACH_MEMBER(member, self, group)
    {
        bool counts_as_broadcast = member->op->definition->role == MLIR_FILL;
        if ((member->class | (counts_as_broadcast ? B : 0)) & self->rules->pivots)
            pivot = member->op;
    }
    return pivot;
}

static int64_t depth_of_product(const mlir_op *op)
{
    return op->operands.items[0]->type.shape.dims[op->definition->variant[0] != 'k'];
}

static bool pivots_agree(const mlir_op *a, const mlir_op *b)
{
    if (!a || !b)
        return true;
    return a->operands.count == b->operands.count &&
           fus_shape_equal(&a->results.items[0]->type.shape, &b->results.items[0]->type.shape) &&
           (a->definition->role != MLIR_MATMUL || depth_of_product(a) == depth_of_product(b));
}

static bool may_stand_beside(const grouping *self, int group)
{
    const node *first = &self->nodes[group];
    bool admits_lone_movement = self->rules->kind == FUS_FUSION_KIND_SHALLOW_VV;
    unsigned lone = self->rules->members & ~(admits_lone_movement ? 0 : D);
    return first->group == group && !first->is_dynamic && (classes_of(self, group) & COUNTED) &&
           (first->next >= 0 || (first->class & lone));
}

static bool are_independent(grouping *self, int a, int b)
{
    mark_reached(self, b, -1);
    bool leads_back = self->reached[a];
    mark_reached(self, a, -1);
    return !leads_back && !self->reached[b];
}

/* `order` has the nodes by depth. */
static void merge_side_by_side(grouping *self, const int *order)
{
    for (int i = 0; i < self->count; i++) {
        int a = order[i];
        if (!may_stand_beside(self, a))
            continue;
        mark_reached(self, a, -1);
        for (int k = i + 1; k < self->count; k++) {
            int b = order[k];
            if (b != a && !self->reached[b] && may_stand_beside(self, b) &&
                pivots_agree(pivot_of(self, a), pivot_of(self, b)) &&
                reductions_agree(self, a, b) && are_independent(self, a, b)) {
                a = merge(self, a, b);
                mark_reached(self, a, -1);
            }
        }
    }
}

/* The one group that is worth a kernel, or -1. */
static int sole_group(const grouping *self)
{
    int found = -1;
    for (int group = 0; group < self->count; group++) {
        if (self->nodes[group].group != group)
            continue;
        int counted = 0;
        EACH_MEMBER(member, self, group)
        counted += (member->class & COUNTED) != 0;
        if (counted < 2 || (self->rules->needs_matmul && !(classes_of(self, group) & M)))
            continue;
        if (found >= 0)
            return -1;
        found = group;
    }
    return found;
}

/* Whether each counted operator is in the group, or is one on scalars that the group takes in. */
static bool holds_everything(grouping *self, int group)
{
    bool *feeds = self->reached;
    for (int i = self->count; i-- > 0;) {
        const node *member = &self->nodes[i];
        const mlir_values *results = &member->op->results;
        bool is_scalar = results->count > 0 && results->items[0]->type.shape.rank == 0;
        bool is_read = false;
        bool reads_only_group = member->producers.count > 0;
        for (uint32_t k = 0; k < member->users.count; k++)
            is_read |= feeds[member->users.items[k]];
        for (uint32_t k = 0; k < member->producers.count; k++)
            reads_only_group &= self->nodes[member->producers.items[k]].group == group;
        feeds[i] = member->group == group || (is_scalar && is_read);
        bool is_taken_in = member->class == Z && (is_read || reads_only_group);
        if ((member->class & COUNTED) && member->group != group && !is_taken_in)
            return false;
    }
    return true;
}

static int count_outputs(const grouping *self, int group)
{
    int outputs = 0;
    EACH_MEMBER(member, self, group)
    {
        bool escapes = false;
        for (uint32_t i = 0; i < member->users.count; i++)
            escapes |= self->nodes[member->users.items[i]].group != group;
        outputs += escapes;
    }
    return outputs;
}

static bool groups_into_one(grouping *self, const int *order)
{
    for (int i = 0; i < self->count; i++) {
        self->nodes[i].group = i;
        self->nodes[i].next = -1;
    }
    fuse_edges(self);
    merge_side_by_side(self, order);
    int group = sole_group(self);
    return group >= 0 && holds_everything(self, group) &&
           (self->rules->kind != FUS_FUSION_KIND_MIX_CV || count_outputs(self, group) == 1);
}

static fus_fusion_kind kind_of_one(const node *lone)
{
    if (lone->class == B || lone->op->definition->role == MLIR_SLICE)
        return FUS_FUSION_KIND_ANY_PB;
    if (lone->class & (RL | RO))
        return lone->class == RL ? FUS_FUSION_KIND_LAST_AXIS_PBR : FUS_FUSION_KIND_ANY_PBR;
    return lone->class == M ? FUS_FUSION_KIND_SINGLE_CUBE : FUS_FUSION_KIND_PURE_ELEMWISE;
}

fus_fusion_kind mlir_fusion_kind(const mlir_module *module, const mlir_function *function,
                                 fus_arena *arena)
{
    grouping self = build_graph(module, function->op->region, arena);
    FUS_LIST(const node *) counted = {0};
    for (int i = 0; i < self.count; i++)
        if (self.nodes[i].class & COUNTED)
            FUS_PUSH(arena, counted, &self.nodes[i]);
    if (counted.count < 2)
        return counted.count == 0 ? FUS_FUSION_KIND_ANY_PB : kind_of_one(counted.items[0]);
    if (self.count > MOST_OPS)
        return FUS_FUSION_KIND_UNKNOWN;

    int *order = FUS_NEW(arena, int, self.count);
    for (int depth = 0, placed = 0; placed < self.count; depth++)
        for (int i = 0; i < self.count; i++)
            if (self.nodes[i].depth == depth)
                order[placed++] = i;
    for (self.rules = all_rules; self.rules < all_rules + FUS_COUNT(all_rules); self.rules++)
        if (groups_into_one(&self, order))
            return self.rules->kind;
    return FUS_FUSION_KIND_UNKNOWN;
}
