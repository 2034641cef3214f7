/* No tiling, description of the machine or kind of code changes a bit of a result. */
#include "support/graph.h"
#include "support/random_graph.h"
#include "target/cpu/cost/trial.h"
#include "target/cpu/report.h"

#include <inttypes.h>

enum { FIRST_SEED = 1000, SEEDS = 25, COMPILED_SEEDS = 5, THREADS = 3 };

/* Tiny caches, so that even small kernels prefetch and stream, and dear work that threads share. */
static fus_machine strange_machine(void)
{
    fus_machine machine = fus_typical_machine();
    for (int figure = 0; figure < FUS_FIGURES; figure++)
        *fus_figure(&machine, figure) *= figure % 3 == 0 ? 1000 : figure % 3 == 1 ? 0.01 : 1;
    for (int level = FUS_L1; level < FUS_MEMORY; level++)
        machine.cache_bytes[level] = 64 << level;
    machine.wake_time = 1;
    return machine;
}

/* The first entrant is the usual plan. The others cover every candidate of every kernel. */
static fus_trial enter_all(const fus_graph *graph, const fus_isa *isa)
{
    fus_trial trial = {.graph = graph};
    const fus_machine strange = strange_machine();
    fus_cpu_options options = {isa, .threads = 1};
    for (int64_t entered = 0, most = 1; entered <= most; entered++) {
        fus_cpu_executable *executable;
        expect_ok(fus_cpu_compile(graph, &options, &executable, graph->error), graph->error);
        expect_ok(fus_cpu_prepare(executable, graph->error), graph->error);
        FUS_PUSH(graph->arena, trial.entrants, (fus_entrant){.executable = executable});
        for (uint32_t k = 0; entered == 1 && k < executable->fusion.kernels.count; k++)
            most = fus_max(most, fus_candidates_of(executable, k, graph->arena).count);
        options = (fus_cpu_options){isa, THREADS, &strange, .candidate = (uint32_t)entered};
    }
    return trial;
}

static size_t output_bytes(const fus_graph *graph, uint32_t output)
{
    return (size_t)fus_node_bytes(fus_at(graph, graph->outputs.items[output]));
}

static void **run(const fus_cpu_executable *executable, const generator *maker, fences *memory)
{
    const fus_graph *graph = maker->graph;
    void **outputs = FUS_NEW(graph->arena, void *, graph->outputs.count);
    for (uint32_t i = 0; i < graph->outputs.count; i++)
        outputs[i] = new_fenced(memory, output_bytes(graph, i), false);
    void *workspace = new_fenced(memory, executable->list.workspace_bytes + 1, true);
    expect_ok(fus_run_launches(&executable->list, NULL, maker->inputs.items, outputs, workspace,
                               graph->error),
              graph->error);
    return outputs;
}

typedef struct {
    int prefetching, streaming, threaded;
} coverage;

static void count_schedules(const fus_cpu_executable *executable, coverage *seen)
{
    for (uint32_t k = 0; k < executable->fusion.kernels.count; k++) {
        const fus_schedule *schedule = &executable->list.launches.items[k].tiling.schedule;
        seen->prefetching += schedule->prefetches;
        seen->streaming += schedule->streams;
        seen->threaded += schedule->threads > 1;
    }
}

static void expect_outputs(const fus_trial *trial, const generator *maker, void **expected,
                           const char *what)
{
    const fus_graph *graph = trial->graph;
    for (uint32_t e = 0; e < trial->entrants.count; e++) {
        fences memory = {.arena = graph->arena};
        void **found = run(trial->entrants.items[e].executable, maker, &memory);
        for (uint32_t i = 0; i < graph->outputs.count; i++)
            if (!have_same_bits(fus_at(graph, graph->outputs.items[i]), found[i], expected[i]))
                fail_msg("%s: entrant %" PRIu32 " changes output %" PRIu32, what, e, i);
        release_fences(&memory);
    }
}

static void expect_agreement(fus_graph *graph, uint64_t seed, const fus_options *options,
                             coverage *seen)
{
    generator maker = grow_random_graph(graph, seed);
    expect_ok(fus_fold_constants(graph, graph->error), graph->error);
    fus_trial trial = enter_all(graph, options->of.cpu.isa);
    void **expected = run(trial.entrants.items[0].executable, &maker, &maker.memory);
    expect_outputs(&trial, &maker, expected,
                   fus_format(graph->arena, "seed %" PRIu64 ", interpreted", seed));
    if (seed < FIRST_SEED + COMPILED_SEEDS) {
        expect_ok(fus_build_trials(&trial, 1, options, graph->error), graph->error);
        expect_outputs(&trial, &maker, expected,
                       fus_format(graph->arena, "seed %" PRIu64 ", compiled", seed));
    }
    for (uint32_t e = 0; e < trial.entrants.count; e++)
        count_schedules(trial.entrants.items[e].executable, seen);
    release_fences(&maker.memory);
}

static void every_candidate_on_a_strange_machine_gives_the_usual_bits(void **state)
{
    fus_graph *graph = *state;
    fus_options options = {0};
    expect_ok(fus_resolve_options(&options, graph->error), graph->error);
    coverage seen = {0};
    for (uint64_t seed = FIRST_SEED; seed < FIRST_SEED + SEEDS; seed++) {
        expect_agreement(graph, seed, &options, &seen);
        restart_graph(graph);
    }
    assert_true(seen.prefetching > 0 && seen.streaming > 0 && seen.threaded > 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        test_with_graph(every_candidate_on_a_strange_machine_gives_the_usual_bits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
