#include "runtime/plan_cache.h"

#include "base/stack.h"
#include "ir/build.h"
#include "runtime/model.h"
#include "runtime/validate.h"

static fus_hash hash_pinned_values(const fus_cached_plan *cached, const fus_tensor *inputs)
{
    const fus_graph *graph = &cached->plan->graph;
    fus_hash hash = {0};
    for (uint32_t i = 0; i < graph->pinned_inputs.count; i++) {
        uint32_t input = graph->pinned_inputs.items[i];
        hash = fus_hash_elements(hash, inputs[input].data, &cached->plan->inputs[input]);
    }
    return hash;
}

static bool can_read_pinned_values(const fus_plan *plan, const fus_tensor *inputs)
{
    const fus_target *target = plan->options->target;
    for (uint32_t i = 0; target->is_on_device && i < plan->graph.pinned_inputs.count; i++)
        if (target->is_on_device(inputs[plan->graph.pinned_inputs.items[i]].data))
            return false;
    return true;
}

bool fus_plan_serves(const fus_cached_plan *cached, const fus_plan_key *key)
{
    const fus_tensor *inputs = key->inputs;
    if (!fus_hash_equal(cached->answers, key->answers))
        return false;
    const fus_plan *plan = cached->plan;
    for (size_t i = 0; i < plan->program->inputs.count; i++)
        if (!fus_matches_descriptor(&inputs[i], &plan->inputs[i]) ||
            !fus_is_address_for(inputs[i].data, &plan->inputs[i]))
            return false;
    return can_read_pinned_values(cached->plan, inputs) &&
           fus_hash_equal(hash_pinned_values(cached, inputs), cached->pinned_values);
}

typedef struct {
    const fus_program *program;
    const fus_plan_key *key;
    fus_plan *plan;
    fus_stage stage;
    fus_cached_plan *cached;
} planning;

static void describe_tensors(const planning *p)
{
    fus_plan *plan = p->plan;
    const fus_program *program = plan->program = p->program;
    const fus_graph *graph = &plan->graph;
    plan->inputs = FUS_NEW(&plan->arena, fus_descriptor, program->inputs.count);
    for (size_t i = 0; i < program->inputs.count; i++)
        plan->inputs[i] = fus_describe_input(plan->options->target, &p->key->inputs[i]);
    plan->outputs = FUS_NEW(&plan->arena, fus_descriptor, graph->outputs.count);
    for (size_t i = 0; !fus_failed(graph) && i < graph->outputs.count; i++) {
        const fus_node *output = fus_at(graph, graph->outputs.items[i]);
        fus_dtype dtype = p->stage.results.count ? output->dtype : program->outputs.items[i].dtype;
        fus_shape shape = fus_value_shape(dtype, &output->shape);
        plan->outputs[i] = fus_dense_descriptor(dtype, &shape);
    }
}

/* A lowering may read an input's values, so it is not given those that lie on a device. */
static const fus_tensor *readable_inputs(const planning *p)
{
    const fus_target *target = p->plan->options->target;
    if (!target->is_on_device)
        return p->key->inputs;
    const uint32_t count = p->program->inputs.count;
    fus_tensor *inputs = fus_copy(&p->plan->arena, p->key->inputs, count, sizeof *inputs);
    for (uint32_t i = 0; i < count; i++)
        if (inputs[i].dtype != FUS_NO_DTYPE && target->is_on_device(inputs[i].data))
            inputs[i].data = NULL;
    return inputs;
}

static fus_status lower_and_compile(void *job, fus_error *error)
{
    planning *p = job;
    /* Stages would have to run. The graph keeps its failure. */
    const fus_history *history = p->plan->options->target->only_simulates ? NULL : p->key->history;
    (void)fus_lower_stage(p->program, readable_inputs(p), history, &p->plan->graph, &p->stage);
    describe_tensors(p);
    FUS_TRY(fus_plan_compile(p->plan, error));
    p->cached = FUS_NEW(&p->plan->arena, fus_cached_plan, 1);
    *p->cached = (fus_cached_plan){p->plan, .answers = p->key->answers, .stage = p->stage};
    p->cached->pinned_values = hash_pinned_values(p->cached, p->key->inputs);
    return FUS_OK;
}

static void let_go(fus_cached_plan *cached)
{
    if (--cached->holders == 0)
        fus_plan_free(cached->plan);
}

/* Puts an entry first, by moving those before `gap` down into it. */
static void put_first(fus_plan_cache *cache, fus_cached_plan *cached, int gap)
{
    for (int i = gap; i > 0; i--)
        cache->entries[i] = cache->entries[i - 1];
    cache->entries[0] = cached;
}

static fus_cached_plan *hold_existing(fus_plan_cache *cache, const fus_plan_key *key)
{
    fus_cached_plan *found = NULL;
    fus_acquire(&cache->lock);
    for (int i = 0; !found && i < cache->count; i++) {
        if (fus_plan_serves(cache->entries[i], key)) {
            found = cache->entries[i];
            found->holders++;
            put_first(cache, found, i);
        }
    }
    fus_release(&cache->lock);
    return found;
}

/* The new plan has its leases before the oldest returns its own, so packed weights stay. */
static void hold_new(fus_plan_cache *cache, fus_cached_plan *cached)
{
    cached->holders = 2;
    fus_acquire(&cache->lock);
    if (cache->count == FUS_MAX_PLANS)
        let_go(cache->entries[--cache->count]);
    put_first(cache, cached, cache->count++);
    fus_release(&cache->lock);
}

static fus_status make_plan(fus_model *model, const fus_plan_key *key, fus_cached_plan **cached,
                            fus_error *error)
{
    planning job = {.program = model->program, .key = key};
    FUS_TRY(fus_validate_inputs(model, key->inputs, error));
    FUS_TRY(fus_plan_new(model->store, &model->options, &job.plan, error));
    fus_status status = fus_guarded_deep(lower_and_compile, &job, error);
    if (status != FUS_OK) {
        fus_plan_free(job.plan);
        fus_note_disagreement(model, key->inputs, error);
        return status;
    }
    hold_new(&model->plans, job.cached);
    *cached = job.cached;
    return FUS_OK;
}

fus_status fus_hold_plan(fus_model *model, const fus_plan_key *key, fus_cached_plan **cached,
                         fus_error *error)
{
    fus_plan_cache *cache = &model->plans;
    if ((*cached = hold_existing(cache, key)))
        return FUS_OK;

    fus_acquire(&cache->planning);
    *cached = hold_existing(cache, key); /* Another thread may have made it meanwhile. */
    fus_status status = *cached ? FUS_OK : make_plan(model, key, cached, error);
    fus_release(&cache->planning);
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
    while (cache->count > 0)
        fus_drop_plan(cache, cache->entries[--cache->count]);
}
