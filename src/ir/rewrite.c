#include "ir/rewrite.h"

#include "base/integer.h"
#include "ir/build.h"
#include "ir/words.h"

const char *fus_rewrite_name(fus_rewrite rewrite)
{
#define AS_NAME(id, name) name,
    static const char *const names[] = {FUS_REWRITES(AS_NAME)};
#undef AS_NAME
    return names[rewrite];
}

static fus_hash key_of(const fus_origin *origin)
{
    const uintptr_t address = (uintptr_t)origin;
    return fus_hash_bytes(&address, sizeof address);
}

static void note(fus_graph *graph, fus_rewrite rewrite)
{
    fus_table_set(graph->arena, &graph->rewrites, key_of(graph->origin),
                  fus_rewrites_of(graph, graph->origin) | fus_bit(rewrite));
}

bool fus_may_rewrite(fus_graph *graph, fus_rewrite rewrite)
{
    if (graph->is_strict)
        return false;
    note(graph, rewrite);
    return true;
}

/* A front end may write a product of float16 as one of float32, so as to round its result once. */
static bool is_widened_f16(const fus_graph *graph, fus_ref x)
{
    return fus_narrow_float_behind(graph, &x) == FUS_F16;
}

static fus_ref rounded(fus_graph *graph, fus_ref x)
{
    x = fus_cast(graph, x, FUS_BF16);
    return graph->multiplier.has_bf16 ? x : fus_widen(graph, x);
}

void fus_apply_precision(fus_graph *graph, fus_rounded_factors kind, fus_ref *a, fus_ref *b)
{
    if (!(graph->rounded_factors & kind) || fus_at(graph, *a)->dtype != FUS_F32 ||
        fus_at(graph, *b)->dtype != FUS_F32 ||
        (is_widened_f16(graph, *a) && is_widened_f16(graph, *b)))
        return;
    note(graph, FUS_REWRITE_BF16_FACTORS);
    *a = rounded(graph, *a);
    *b = rounded(graph, *b);
}

fus_rewrites fus_rewrites_of(const fus_graph *graph, const fus_origin *origin)
{
    uint32_t noted = fus_table_get(&graph->rewrites, key_of(origin));
    return noted == FUS_ABSENT ? 0 : noted;
}
