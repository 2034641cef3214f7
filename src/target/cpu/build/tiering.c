#include "target/cpu/build/tiering.h"

#include "base/background.h"
#include "base/clock.h"
#include "base/lock.h"
#include "base/stats.h"
#include "target/cpu/build/emit.h"
#include "target/cpu/build/functions.h"
#include "target/cpu/interpreter/program.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

/* A map gets to each tier once it has run for about as long as that takes. */
typedef enum { UNTRIED, NOT_CACHED, SETTLED } tier;
static const int64_t nanoseconds_to_leave[] = {[UNTRIED] = 200000, [NOT_CACHED] = 50000000};

/* What the process knows of one map, under one choice of compiler and cache. */
typedef struct {
    _Atomic(fus_step_function *) code;
    _Atomic int64_t nanoseconds; /* Its share of the runs so far. */
    _Atomic tier tier;
    atomic_bool is_ordered;
} history;

static struct {
    fus_lock lock;
    fus_arena arena;
    fus_table by_key;
    FUS_LIST(history *) all;
} histories;

typedef struct {
    fus_function *function;
    history *history;
} member;

struct fus_tiering {
    const fus_options *options;
    fus_arena *arena;
    fus_hash setting;
    FUS_LIST(member) members;
    atomic_uint interpreted, unsettled; /* Members, as last counted. */
};

fus_tiering *fus_new_tiering(const fus_options *options, fus_arena *arena)
{
    const fus_cpu_settings *cpu = &options->of.cpu;
    fus_tiering tiering = {options, arena, .setting = fus_hash_text(cpu->isa->name)};
    tiering.setting = fus_hash_extend(tiering.setting, cpu->cc, strlen(cpu->cc));
    tiering.setting =
        fus_hash_extend(tiering.setting, options->cache_dir, strlen(options->cache_dir));
    return fus_copy(arena, &tiering, 1, sizeof tiering);
}

static bool is_due(const history *map, tier from)
{
    return map->tier == from && map->nanoseconds >= nanoseconds_to_leave[from] && !map->is_ordered;
}

/* Returns a bit for each tier that some map is due to leave. */
static unsigned swap_in_code(fus_tiering *tiering)
{
    unsigned interpreted = 0, unsettled = 0, due = 0;
    for (uint32_t i = 0; i < tiering->members.count; i++) {
        const member *it = &tiering->members.items[i];
        const tier reached = it->history->tier; /* Before the code, which is set first. */
        fus_step_function *code = it->history->code;
        if (code && it->function->code == tiering->options->of.cpu.isa->interpreter->run)
            it->function->code = code;
        interpreted += !code;
        unsettled += !code && reached != SETTLED;
        if (!code && reached != SETTLED && is_due(it->history, reached))
            due |= fus_bit(reached);
    }
    tiering->interpreted = interpreted;
    tiering->unsettled = unsettled;
    return due;
}

static fus_status find_histories(void *job, fus_error *error)
{
    (void)error;
    fus_tiering *tiering = job;
    for (uint32_t i = tiering->members.count; i-- > 0 && !tiering->members.items[i].history;) {
        member *it = &tiering->members.items[i];
        const fus_hash key = fus_hash_extend(tiering->setting, &it->function->key, sizeof key);
        if (fus_table_get(&histories.by_key, key) == FUS_ABSENT) {
            FUS_PUSH(&histories.arena, histories.all, FUS_NEW(&histories.arena, history, 1));
            fus_table_set(&histories.arena, &histories.by_key, key, histories.all.count - 1);
        }
        it->history = histories.all.items[fus_table_get(&histories.by_key, key)];
    }
    return FUS_OK;
}

fus_status fus_add_maps(fus_tiering *tiering, fus_function *maps, uint32_t count, fus_error *error)
{
    if (tiering->options->of.cpu.compile == FUS_COMPILE_NEVER) {
        tiering->interpreted += count;
        return FUS_OK;
    }
    for (uint32_t i = 0; i < count; i++)
        FUS_PUSH(tiering->arena, tiering->members, (member){.function = &maps[i]});
    fus_acquire(&histories.lock);
    const fus_status status = fus_guarded(find_histories, tiering, error);
    fus_release(&histories.lock);
    if (status == FUS_OK)
        swap_in_code(tiering);
    return status;
}

/* Orders */

/* Some maps to get code for. It may outlive the plan that it came from. */
typedef struct {
    fus_chore chore;
    fus_arena arena;
    const fus_tiering *from; /* While it is being drawn up. */
    fus_options options;
    fus_compiler compiler;
    tier leaving;
    FUS_LIST(history *) maps;
    FUS_LIST(fus_code_request) requests;
} order;

static void add_to_order(order *o, const member *it)
{
    FUS_PUSH(&o->arena, o->requests,
             (fus_code_request){.source = fus_map_source(it->function->map, &o->arena)});
    FUS_PUSH(&o->arena, o->maps, it->history);
}

static void deliver(const order *o, tier otherwise)
{
    for (uint32_t i = 0; i < o->maps.count; i++) {
        history *map = o->maps.items[i];
        if (o->requests.items[i].code)
            map->code = o->requests.items[i].code;
        map->tier = map->code ? SETTLED : otherwise;
    }
}

static fus_status order_and_wait(void *job, fus_error *error)
{
    order *o = job;
    for (uint32_t i = 0; i < o->from->members.count; i++)
        if (!o->from->members.items[i].history->code)
            add_to_order(o, &o->from->members.items[i]);
    if (o->maps.count == 0)
        return FUS_OK;
    const fus_status status =
        fus_find_functions(o->requests.items, o->requests.count, o->from->options, error);
    deliver(o, SETTLED);
    return status;
}

fus_status fus_await_maps(fus_tiering *tiering, bool *is_unsaved, fus_error *error)
{
    order o = {.from = tiering};
    const fus_status status = fus_guarded(order_and_wait, &o, error);
    for (uint32_t i = 0; i < o.requests.count; i++)
        *is_unsaved |= o.requests.items[i].is_unsaved;
    fus_arena_release(&o.arena);
    if (tiering->members.count > 0)
        swap_in_code(tiering);
    return status;
}

fus_status fus_require_code(fus_tiering *tiering, bool *is_unsaved, fus_error *error)
{
    const fus_cpu_settings *cpu = &tiering->options->of.cpu;
    FUS_TRY(fus_await_maps(tiering, is_unsaved, error));
    if (tiering->interpreted == 0)
        return FUS_OK;
    if (cpu->compile == FUS_COMPILE_NEVER)
        return fus_fail(error, FUS_INVALID, "this needs compiled kernels, but 'compile' is never");
    return fus_fail(error, FUS_SYSTEM,
                    "the C compiler '%s' was not found, and the kernels are not in the cache; "
                    "install gcc or clang, or set FUSILE_CC",
                    cpu->cc);
}

static void fill_order(fus_chore *chore)
{
    order *o = (order *)chore;
    const bool builds = o->leaving == NOT_CACHED;
    const fus_status status =
        fus_find_functions_aside(o->requests.items, o->requests.count, &o->compiler, builds, NULL);
    deliver(o, builds || !o->compiler.path || status != FUS_OK ? SETTLED : NOT_CACHED);
}

static void close_order(fus_chore *chore)
{
    order *o = (order *)chore;
    for (uint32_t i = 0; i < o->maps.count; i++)
        o->maps.items[i]->is_ordered = false;
    fus_arena_release(&o->arena);
    free(o);
}

/* Two threads may both order a map. The second order then finds it loaded. */
static fus_status draw_up_order(void *job, fus_error *error)
{
    (void)error;
    order *o = job;
    for (uint32_t i = 0; i < o->from->members.count; i++) {
        const member *it = &o->from->members.items[i];
        if (is_due(it->history, o->leaving)) {
            add_to_order(o, it);
            it->history->is_ordered = true;
        }
    }
    o->compiler = fus_find_compiler(&o->arena, &o->options);
    return FUS_OK;
}

/* If it cannot be placed, the maps have to earn it again. */
static void place_order(const fus_tiering *tiering, tier leaving)
{
    order *o = calloc(1, sizeof *o);
    if (!o)
        return;
    o->chore = (fus_chore){.work = fill_order, .release = close_order};
    o->from = tiering;
    o->options = *tiering->options;
    o->leaving = leaving;
    if (fus_guarded(draw_up_order, o, NULL) == FUS_OK && fus_add_chore(&o->chore))
        return;
    for (uint32_t i = 0; i < o->maps.count; i++)
        o->maps.items[i]->nanoseconds = 0;
    close_order(&o->chore);
}

/* Runs */

int64_t fus_before_run(fus_tiering *tiering)
{
    const unsigned due = tiering->unsettled ? swap_in_code(tiering) : 0;
    FUS_EACH_BIT (leaving, due)
        place_order(tiering, (tier)leaving);
    if (tiering->interpreted)
        fus_stat_add(FUS_STAT_INTERPRETED_OPS, tiering->interpreted);
    return tiering->unsettled ? fus_nanoseconds() : 0;
}

void fus_after_run(fus_tiering *tiering, int64_t start)
{
    if (!start)
        return;
    const int64_t share = (fus_nanoseconds() - start) / tiering->members.count;
    for (uint32_t i = 0; i < tiering->members.count; i++)
        if (tiering->members.items[i].history->tier != SETTLED)
            tiering->members.items[i].history->nanoseconds += share;
}
