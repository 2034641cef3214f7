/* The plans of one model, found by their inputs. The least recently used is dropped first, and
 * lives on for as long as a context holds it. Thread-safe. */
#pragma once

#include "program/stage.h"
#include "runtime/plan.h"

#define FUS_MAX_PLANS 64

/* A plan, and the inputs for which it is right. All of it lives in the plan's arena. */
typedef struct {
    fus_plan *plan;
    fus_hash pinned_values, answers;
    fus_stage stage;
    int holders; /* The cache and contexts. */
} fus_cached_plan;

typedef struct {
    const fus_tensor *inputs;
    const fus_history *history; /* As fus_lower_stage takes it. */
    fus_hash answers;           /* Stands for the history. */
} fus_plan_key;

/* Starts as {0}. */
typedef struct {
    fus_lock lock;     /* Held briefly, for the entries and their holders. */
    fus_lock planning; /* Held while a plan is made, so that no two threads make the same one. */
    fus_cached_plan *entries[FUS_MAX_PLANS]; /* The most recently used first. */
    int count;
} fus_plan_cache;

/* Whether the plan is right for the inputs. If it is, they are valid. Takes no lock. */
bool fus_plan_serves(const fus_cached_plan *cached, const fus_plan_key *key);

/* Finds the plan for the inputs, or checks them and makes one. */
fus_status fus_hold_plan(fus_model *model, const fus_plan_key *key, fus_cached_plan **cached,
                         fus_error *error);
/* `cached` may be NULL. */
void fus_drop_plan(fus_plan_cache *cache, fus_cached_plan *cached);
void fus_drop_all_plans(fus_plan_cache *cache);
