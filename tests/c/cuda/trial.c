#include "trial.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { ALL_SEEDS = 500, MOST_ELEMENTS = 20000 };

static fus_status grow(void *job, fus_error *error)
{
    (void)error;
    trial *run = job;
    fus_graph *graph = &run->plan->graph;
    run->maker = (generator){.luck = {1}, .graph = graph, .memory = {.arena = graph->arena}};
    if (run->chosen)
        run->chosen->grow(&run->maker);
    else
        run->maker = grow_random_graph(graph, run->seed);
    return FUS_OK;
}

void start_trial(trial *run, uint32_t candidate)
{
    fus_error error;
    run->options =
        (fus_options){.candidate = candidate, .strict = run->chosen && run->chosen->is_strict};
    run->options.of.cuda.prefers_libraries = run->chosen || run->seed % 2;
    expect_ok(fus_options_set(&run->options, "target", "cuda", &error), &error);
    expect_ok(fus_resolve_options(&run->options, &error), &error);
    expect_ok(fus_store_new(&run->store, &error), &error);
    expect_ok(fus_plan_new(run->store, &run->options, &run->plan, &error), &error);
    expect_ok(fus_guarded(grow, run, &error), &error);
    if (run->maker.most_elements > MOST_ELEMENTS && !wants_all_tests() && !getenv("FUS_SEEDS"))
        skip();
    const fus_status status = fus_plan_compile(run->plan, &error);
    if (!run->chosen && status == FUS_UNSUPPORTED && strstr(error.message, "on float64 may be"))
        skip();
    expect_ok(status, &error);
}

void end_trial(trial *run)
{
    release_fences(&run->maker.memory);
    fus_plan_free(run->plan);
    fus_store_free(run->store);
    *run = (trial){run->chosen, .seed = run->seed};
}

static int tear_down(void **state)
{
    end_trial(*state);
    return 0;
}

typedef struct {
    CMUnitTestFunction test;
    seed_range seeds;
    long turn;
    fus_arena arena;
} session;

/* With FUS_SHARE=2/16, this is the second of 16 processes that deal the tests out among them. */
static bool is_dealt_here(session *s)
{
    const char *share = getenv("FUS_SHARE");
    if (!share)
        return true;
    char *slash;
    const long place = strtol(share, &slash, 10);
    const long processes = *slash == '/' ? strtol(slash + 1, NULL, 10) : 0;
    assert_in_range(place, 1, processes);
    s->turn = s->turn < processes ? s->turn + 1 : 1;
    return s->turn == place;
}

static fus_status run_all(void *job, fus_error *error)
{
    session *s = job;
    FUS_LIST(struct CMUnitTest) tests = {0};
    for (const cuda_case *chosen = cuda_cases; !s->seeds.are_chosen && chosen->name; chosen++)
        if (is_dealt_here(s))
            FUS_PUSH(&s->arena, tests,
                     (struct CMUnitTest){
                         chosen->name, s->test, NULL, tear_down,
                         fus_copy(&s->arena, &(trial){.chosen = chosen}, 1, sizeof(trial))});
    for (uint64_t seed = s->seeds.first; seed <= s->seeds.last; seed++)
        if (is_dealt_here(s))
            FUS_PUSH(&s->arena, tests,
                     (struct CMUnitTest){
                         fus_format(&s->arena, "seed %" PRIu64, seed), s->test, NULL, tear_down,
                         fus_copy(&s->arena, &(trial){.seed = seed}, 1, sizeof(trial))});
    const int failures = _cmocka_run_group_tests("cuda", tests.items, tests.count, NULL, NULL);
    return failures ? fus_fail(error, FUS_INTERNAL, "%d failed", failures) : FUS_OK;
}

int run_trials(CMUnitTestFunction test, uint64_t seeds)
{
    session s = {test, .seeds = seeds_to_run(wants_all_tests() ? ALL_SEEDS : seeds)};
    const fus_status status = fus_guarded(run_all, &s, NULL);
    fus_arena_release(&s.arena);
    return status != FUS_OK;
}
