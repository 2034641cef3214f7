#include "program/unused.h"

#include <string.h>

typedef struct {
    bool *is_used;   /* For each value. */
    uint32_t *stack; /* The used values whose nodes have yet to be visited. */
    uint32_t depth;
} search;

static void use(search *s, fus_value_id id)
{
    if (!id.index || s->is_used[id.index])
        return;
    s->is_used[id.index] = true;
    s->stack[s->depth++] = id.index;
}

/* A nested graph that the reader has not entered may read any value without listing it. */
static bool hides_inputs(const fus_call *node)
{
    for (uint32_t i = 0; !node->body.number && i < node->attributes.count; i++)
        if (node->attributes.items[i].kind == FUS_HOLDS_OTHER)
            return true;
    return false;
}

static const bool *find_used_values(fus_program *program)
{
    fus_arena *arena = &program->arena;
    const uint32_t count = program->values.count + 1; /* Value 0 is there even if none is named. */
    const fus_call **producers = FUS_NEW(arena, const fus_call *, count);
    for (uint32_t n = 0; n < program->nodes.count; n++) {
        const fus_call *node = &program->nodes.items[n];
        for (uint32_t i = 0; i < node->outputs.count; i++)
            producers[node->outputs.items[i].index] = node;
    }

    search s = {FUS_NEW(arena, bool, count), FUS_NEW(arena, uint32_t, count), .depth = 0};
    bool *is_visited = FUS_NEW(arena, bool, program->nodes.count);
    for (uint32_t i = 0; i < program->output_values.count; i++)
        use(&s, program->output_values.items[i]);
    while (s.depth > 0) {
        const fus_call *node = producers[s.stack[--s.depth]];
        if (!node || is_visited[node - program->nodes.items])
            continue;
        is_visited[node - program->nodes.items] = true;
        if (hides_inputs(node)) {
            memset(s.is_used + 1, true, count - 1);
            break;
        }
        for (uint32_t i = 0; i < fus_count_prerequisites(node); i++)
            use(&s, fus_prerequisite(node, i));
    }
    return s.is_used;
}

static bool has_used_output(const fus_call *node, const bool *is_used)
{
    for (uint32_t i = 0; i < node->outputs.count; i++)
        if (is_used[node->outputs.items[i].index])
            return true;
    return false;
}

const bool *fus_drop_unused_nodes(fus_program *program)
{
    const bool *is_used = find_used_values(program);
    uint32_t kept = 0;
    for (uint32_t n = 0; n < program->nodes.count; n++)
        if (has_used_output(&program->nodes.items[n], is_used))
            program->nodes.items[kept++] = program->nodes.items[n];
    program->nodes.count = kept;
    return is_used;
}
