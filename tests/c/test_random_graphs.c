/* Random graphs, compiled and held to the reference. Seeds take turns on each instruction set and
 * C compiler, unless FUSILE_ISA or FUSILE_CC names one. FUS_SEEDS=100-199 picks other seeds, and
 * FUS_SEEDS=123 one seed, whose graph it prints.
 */
#include "base/integer.h"
#include "support/random_graph.h"
#include "support/test.h"
#include "target/cpu/compile.h"
#include "tools/check.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { DEFAULT_SEEDS = 36, MOST_THREADS = 3 };
enum { PLANS = 2 * MOST_THREADS }; /* Compiled and then interpreted, on each number of threads. */

typedef struct {
    uint64_t seed;
    bool shows_graph;
    fus_options options[PLANS];

    fus_store *store;
    fus_plan *plans[PLANS];
    generator maker;
} trial;

/* Later plans borrow the nodes of the first, so all of them read the same weights. */
static fus_status build_graph(void *job, fus_error *error)
{
    (void)error;
    trial *run = job;
    fus_graph *graph = &run->plans[0]->graph;
    run->maker = grow_random_graph(graph, run->seed);
    if (run->shows_graph) {
        fus_writer writer = {.arena = graph->arena};
        fus_dump_graph(graph, &writer);
        (void)fputs(fus_text(&writer), stderr);
    }
    for (int i = 1; i < PLANS; i++)
        fus_copy_graph(graph, &run->plans[i]->graph);
    return FUS_OK;
}

static void expect_check_passes(const trial *run)
{
    fus_error error;
    fus_check_report report = {0};
    expect_ok(fus_check_plan(run->plans[0], run->maker.inputs.items, &report, &error), &error);
    for (int64_t i = 0; i < fus_min(report.difference_count, FUS_DIFFERENCES_KEPT); i++)
        print_error("%s (%" PRId64 " wrong)\n", report.differences[i].text,
                    report.differences[i].wrong_count);
    assert_int_equal(report.difference_count, 0);
    assert_int_equal(report.output_count, run->plans[0]->graph.outputs.count);
}

static size_t output_bytes(const fus_graph *graph, uint32_t output)
{
    return (size_t)fus_node_bytes(fus_at(graph, graph->outputs.items[output]));
}

static void **run_fenced(trial *run, const fus_plan *plan, bool at_start)
{
    fences *memory = &run->maker.memory;
    void **outputs = FUS_NEW(memory->arena, void *, plan->graph.outputs.count);
    for (uint32_t i = 0; i < plan->graph.outputs.count; i++)
        outputs[i] = new_fenced(memory, output_bytes(&plan->graph, i), at_start);
    const fus_cpu_executable *executable = plan->executable;
    size_t size = (size_t)fus_round_up((int64_t)executable->list.workspace_bytes, 64);
    fus_workspace workspace = {.memory = {new_fenced(memory, size, at_start), .size = size}};
    fus_error error;
    expect_ok(fus_plan_run(plan, run->maker.inputs.items, outputs, &workspace, &error), &error);
    return outputs;
}

static fus_status expect_plans_agree(void *job, fus_error *error)
{
    (void)error;
    trial *run = job;
    const fus_graph *graph = &run->plans[0]->graph;
    void **first = run_fenced(run, run->plans[0], false);
    for (int t = 1; t < PLANS; t++) {
        void **outputs = run_fenced(run, run->plans[t], t % 2);
        for (uint32_t i = 0; i < graph->outputs.count; i++)
            if (!have_same_bits(fus_at(graph, graph->outputs.items[i]), first[i], outputs[i]))
                fail_msg("output %" PRIu32 " differs between %d threads, compiled, and %d, %s", i,
                         run->options[0].threads, run->options[t].threads,
                         t < MOST_THREADS ? "compiled" : "interpreted");
    }
    return FUS_OK;
}

static void compiled_graph_keeps_the_contract(void **state)
{
    trial *run = *state;
    fus_error error;
    expect_ok(fus_store_new(&run->store, &error), &error);
    for (int i = 0; i < PLANS; i++)
        expect_ok(fus_plan_new(run->store, &run->options[i], &run->plans[i], &error), &error);
    expect_ok(fus_guarded(build_graph, run, &error), &error);
    for (int i = 0; i < PLANS; i++) {
        expect_ok(fus_plan_compile(run->plans[i], &error), &error);
        expect_ok(fus_plan_build(run->plans[i], &error), &error);
    }
    expect_check_passes(run);
    expect_ok(fus_guarded(expect_plans_agree, run, &error), &error);
}

static int release_trial(void **state)
{
    trial *run = *state;
    release_fences(&run->maker.memory);
    for (int i = PLANS; i-- > 0;)
        fus_plan_free(run->plans[i]);
    fus_store_free(run->store);
    return 0;
}

static fus_status choose_options(trial *run, fus_error *error)
{
    static const char *const compilers[] = {"gcc", "clang"};
    const fus_isa *isas[FUS_MAX_ISAS];
    uint64_t isa_count = (uint64_t)fus_list_isas(isas);
    fus_options options = {.of.cpu.isa = getenv("FUSILE_ISA") ? NULL : isas[run->seed % isa_count]};
    if (!getenv("FUSILE_CC"))
        FUS_TRY(fus_options_set(&options, "cc", compilers[run->seed / isa_count % 2], error));
    FUS_TRY(fus_resolve_options(&options, error));
    for (int i = 0; i < PLANS; i++) {
        run->options[i] = options;
        run->options[i].of.cpu.compile = i < MOST_THREADS ? FUS_COMPILE_WAIT : FUS_COMPILE_NEVER;
        run->options[i].threads = (int)((run->seed / 7 + (uint64_t)i) % MOST_THREADS) + 1;
    }
    return FUS_OK;
}

static fus_status run_seeds(void *job, fus_error *error)
{
    fus_arena *arena = job;
    const seed_range seeds = seeds_to_run(DEFAULT_SEEDS);
    size_t count = seeds.last - seeds.first + 1;
    struct CMUnitTest *tests = FUS_NEW(arena, struct CMUnitTest, count);
    for (size_t i = 0; i < count; i++) {
        trial *run = FUS_NEW(arena, trial, 1);
        run->seed = seeds.first + i;
        run->shows_graph = count == 1;
        FUS_TRY(choose_options(run, error));
        const char *name = fus_format(arena, "seed %" PRIu64 " on %s with %s", run->seed,
                                      run->options[0].of.cpu.isa->name, run->options[0].of.cpu.cc);
        tests[i] =
            (struct CMUnitTest){name, compiled_graph_keeps_the_contract, NULL, release_trial, run};
    }
    int failures = _cmocka_run_group_tests("random graphs", tests, count, NULL, NULL);
    return failures ? fus_fail(error, FUS_INTERNAL, "%d seeds failed", failures) : FUS_OK;
}

int main(void)
{
    fus_arena arena = {0};
    fus_error error;
    fus_status status = fus_guarded(run_seeds, &arena, &error);
    if (status != FUS_OK)
        print_error("%s\n", error.message);
    fus_arena_release(&arena);
    return status != FUS_OK;
}
