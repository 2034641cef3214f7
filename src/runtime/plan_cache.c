#include "runtime/plan_cache.h"

#include "ir/home.h"
#include "runtime/model.h"
#include "runtime/validate.h"

#include <math.h>
#include <stdlib.h>

enum { FEWEST_PLANS = 3, MOST_STAGES_COUNTED = 16, RELATIVES_CONSULTED = 4 };

static bool is_family(const fus_cached_plan *cached)
{
    return cached->sizes.count > 0;
}

static void let_go(fus_cached_plan *cached)
{
    if (!cached || --cached->holders > 0)
        return;
    fus_cached_plan *family = cached->family;
    fus_plan_free(cached->plan);
    let_go(family);
}

/* A key, and what the cache finds it by. */
typedef struct {
    const fus_plan_key *key;
    fus_hash kind;
    int64_t *givens, *drift;
    uint32_t count;
} request;

static double distance_between(const int64_t *a, const int64_t *b, uint32_t count)
{
    double distance = 0;
    for (uint32_t g = 0; g < count; g++)
        if (a[g] != b[g])
            distance +=
                fabs((double)a[g] - (double)b[g]) / (fabs((double)a[g]) + fabs((double)b[g]));
    return distance;
}

/* The link to an exact plan, or else to the family with the nearest example, or NULL. */
static fus_cached_plan **find(fus_plan_cache *cache, const request *r)
{
    fus_cached_plan **nearest = NULL;
    double least = INFINITY;
    for (fus_cached_plan **link = &cache->newest; *link; link = &(*link)->older) {
        const fus_cached_plan *cached = *link;
        if (!fus_hash_equal(cached->kind, r->kind))
            continue;
        if (!is_family(cached) && fus_plan_serves(cached, r->key))
            return link;
        if (!is_family(cached) || r->key->is_exact)
            continue;
        const double distance = distance_between(cached->givens, r->givens, r->count);
        if (distance < least && fus_family_serves(cached, r->key)) {
            least = distance;
            nearest = link;
        }
    }
    return nearest;
}

static fus_cached_plan *hold_existing(fus_plan_cache *cache, const request *r)
{
    fus_acquire(&cache->lock);
    fus_cached_plan **link = find(cache, r), *found = link ? *link : NULL;
    if (found) {
        found->holders++;
        *link = found->older;
        found->older = cache->newest;
        cache->newest = found;
    }
    fus_release(&cache->lock);
    return found;
}

static void drop_from(fus_cached_plan **link)
{
    while (*link) {
        fus_cached_plan *dropped = *link;
        *link = dropped->older;
        let_go(dropped);
    }
}

/* The new plan has its leases before the oldest return their own, so packed weights stay. */
static void hold_new(fus_plan_cache *cache, fus_cached_plan *cached, int stages)
{
    cached->holders = 2;
    cached->bytes = cached->plan->arena.bytes;
    fus_acquire(&cache->lock);
    cache->stages = (size_t)fus_clamp(stages, (int64_t)cache->stages, MOST_STAGES_COUNTED);
    cached->older = cache->newest;
    cache->newest = cached;
    fus_cached_plan **link = &cache->newest;
    for (size_t count = 1, bytes = 0; *link; link = &(*link)->older, count++)
        if ((bytes += (*link)->bytes) > FUS_PLAN_CACHE_BYTES &&
            count > FEWEST_PLANS * cache->stages)
            break;
    drop_from(link);
    fus_release(&cache->lock);
}

/* For the first inputs of a kind. Sizes that vary in a batch of several will also in one of one. */
static void borrow_drift(const fus_plan_cache *cache, const request *r, fus_hash ranks)
{
    const fus_cached_plan *family = cache->newest;
    while (family && !(is_family(family) && fus_hash_equal(family->ranks, ranks)))
        family = family->older;
    for (uint32_t g = 0; family && g < r->count; g++)
        r->drift[g] = llabs(r->givens[g]) > 1 ? family->drift[g] : 0;
}

/* A weighted sum of the steps from earlier inputs to these. So it keeps every linear relation that
 * they all had, such as that a mask is as long as the past and the new tokens together. */
static void find_drift(fus_model *model, const request *r)
{
    fus_plan_cache *cache = &model->plans;
    fus_acquire(&cache->lock);
    int64_t weight = 1;
    for (const fus_cached_plan *relative = cache->newest; relative && weight <= RELATIVES_CONSULTED;
         relative = relative->older) {
        if (!fus_hash_equal(relative->kind, r->kind))
            continue;
        for (uint32_t g = 0; g < r->count; g++)
            r->drift[g] += weight * (r->givens[g] - relative->givens[g]);
        weight++;
    }
    if (weight == 1)
        borrow_drift(cache, r, fus_ranks_of(model->program, r->key));
    fus_release(&cache->lock);
}

/* A cache that a state has seen grow will grow again, so its first plan may as well be a family's.
 * What is as long as the cache, with the new token or without, is taken to grow with it. */
static void foresee_growth(const fus_program *program, const request *r)
{
    for (uint32_t g = 0; g < r->count; g++)
        if (r->drift[g] != 0)
            return;
    for (uint32_t o = 0; r->key->homes && o < program->outputs.count; o++) {
        const fus_home *home = &r->key->homes[o];
        const int64_t length =
            home->outermost > 0 ? r->key->inputs[home->input].shape[home->outermost] : 0;
        for (uint32_t g = 0; length > 1 && g < r->count; g++)
            r->drift[g] |= r->givens[g] == length || r->givens[g] == length + 1;
    }
}

static fus_status make_plan(fus_model *model, const request *r, fus_cached_plan **cached,
                            fus_error *error)
{
    FUS_TRY(fus_validate_inputs(model, r->key->inputs, error));
    if (model->options.target->takes_open_sizes && !r->key->is_exact) {
        find_drift(model, r);
        foresee_growth(model->program, r);
    }
    const fus_status status = fus_make_plan(model, r->key, r->drift, cached, error);
    if (status == FUS_OK)
        hold_new(&model->plans, *cached, 1 + (r->key->history ? r->key->history->count : 0));
    else
        fus_note_disagreement(model, r->key->inputs, error);
    return status;
}

static fus_status hold_any(fus_model *model, const request *r, fus_cached_plan **cached,
                           fus_error *error)
{
    fus_plan_cache *cache = &model->plans;
    if ((*cached = hold_existing(cache, r)))
        return FUS_OK;
    const uint64_t name = fus_hash_extend(r->kind, r->givens, r->count * sizeof *r->givens).low;
    fus_lock *planning = &cache->planning[name % FUS_COUNT(cache->planning)];
    fus_acquire(planning);
    *cached = hold_existing(cache, r); /* Another thread may have made it meanwhile. */
    const fus_status status = *cached ? FUS_OK : make_plan(model, r, cached, error);
    fus_release(planning);
    return status;
}

fus_status fus_hold_plan(fus_model *model, const fus_plan_key *key, fus_cached_plan **cached,
                         fus_error *error)
{
    request r = {key, fus_kind_of(model->program, key),
                 .count = fus_count_givens(model->program, key)};
    r.givens = calloc(2 * (size_t)r.count + 1, sizeof *r.givens);
    if (!r.givens)
        return fus_fail(error, FUS_NO_MEMORY, "out of memory");
    r.drift = r.givens + r.count;
    fus_list_givens(model->program, key, r.givens);
    fus_cached_plan *found = NULL;
    fus_status status = hold_any(model, &r, &found, error);
    free(r.givens);
    FUS_TRY(status);
    *cached = found;
    if (!is_family(found))
        return FUS_OK;
    /* The member takes over the hold on its family. */
    status = fus_make_member(found, key, cached, error);
    if (status == FUS_OK)
        (*cached)->holders = 1;
    else
        fus_drop_plan(&model->plans, found);
    return status;
}

void fus_drop_plan(fus_plan_cache *cache, fus_cached_plan *cached)
{
    if (!cached)
        return;
    fus_acquire(&cache->lock);
    let_go(cached);
    fus_release(&cache->lock);
}

void fus_drop_all_plans(fus_plan_cache *cache)
{
    drop_from(&cache->newest);
}
