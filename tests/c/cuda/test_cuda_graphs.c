/* The differential test: every primitive is held to the reference, and the fused kernels to the
 * bits of the unfused ones. Linked with the mock, it runs the generated source on the host. */
#include "base/integer.h"
#include "target/cuda/runtime/vendor.h"
#include "tools/check.h"
#include "trial.h"

#include <inttypes.h>
#include <string.h>

enum { SEEDS = 9, ALL_CANDIDATES = 24 };

static fus_status find_schedules(void *job, fus_error *error)
{
    trial *run = job;
    fus_arena *arena = &run->plan->arena;
    const fus_cuda_program *program = fus_cuda_program_of(run->plan->executable);
    fus_writer text = {.arena = arena};
    for (uint32_t k = 0; k < program->fusion.kernels.count; k++) {
        const fus_cuda_launch *launch = &program->launches.items[k];
        fus_line(&text, "%s",
                 launch->call
                     ? fus_describe_cuda_call(launch->call, arena)
                     : fus_describe_cuda_schedule(launch->kernel, &launch->schedule, arena));
    }
    for (const char *const *wanted = run->chosen->schedules; *wanted; wanted++)
        if (!strstr(fus_text(&text), *wanted))
            return fus_fail(error, FUS_INTERNAL, "no launch is '%s':\n%s", *wanted,
                            fus_text(&text));
    return FUS_OK;
}

static void expect_contract(trial *run)
{
    fus_error error;
    fus_check_report report = {0};
    expect_ok(fus_plan_build(run->plan, &error), &error);
    expect_ok(fus_check_plan(run->plan, run->maker.inputs.items, &report, &error), &error);
    for (int64_t i = 0; i < fus_min(report.difference_count, FUS_DIFFERENCES_KEPT); i++)
        print_error("%s (%" PRId64 " wrong)\n", report.differences[i].text,
                    report.differences[i].wrong_count);
    assert_int_equal(report.difference_count, 0);
    assert_int_equal(report.output_count, run->plan->graph.outputs.count);
}

/* The cost model would pass over most schedules on tensors this small. So a chosen graph takes the
 * first candidates that are the schedules that it is for, and seeds take turns on the candidates.
 */
static void start_with_schedules(trial *run)
{
    fus_error error;
    uint32_t candidate = (uint32_t)run->seed % ALL_CANDIDATES;
    start_trial(run, candidate);
    while (run->chosen && fus_guarded(find_schedules, run, &error) != FUS_OK) {
        if (++candidate == ALL_CANDIDATES)
            fail_msg("%s", error.message);
        end_trial(run);
        start_trial(run, candidate);
    }
}

static unsigned decline(void)
{
    return 1;
}

/* The libraries are told to have no algorithm for anything. */
static void expect_contract_of_stand_ins(trial *run)
{
    const struct fus_cublaslt products = fus_cublaslt;
    const struct fus_cudnn convolutions = fus_cudnn;
    void (*const refusal)(void) = (void (*)(void))decline;
    memcpy(&fus_cublaslt.cublasLtMatmulAlgoGetHeuristic, &refusal, sizeof refusal);
    memcpy(&fus_cudnn.cudnnGetConvolutionForwardWorkspaceSize, &refusal, sizeof refusal);
    expect_contract(run);
    fus_cublaslt = products;
    fus_cudnn = convolutions;
}

static void keeps_the_contract(void **state)
{
    trial *run = *state;
    start_with_schedules(run);
    expect_contract(run);
    if (run->chosen && strstr(run->chosen->schedules[0], "cu"))
        expect_contract_of_stand_ins(run);
    for (uint32_t c = 0; run->chosen && wants_all_tests() && c < ALL_CANDIDATES; c++) {
        end_trial(run);
        start_trial(run, c);
        expect_contract(run);
    }
}

int main(void)
{
    fus_error error;
    if (fus_load_driver(&error) == FUS_OK)
        return run_trials(keeps_the_contract, SEEDS);
    print_message("Skipped: %s\n", error.message);
    return SKIPPED;
}
