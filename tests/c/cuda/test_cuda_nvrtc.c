/* The real NVRTC, which needs no device, compiles the kernels for sm_80 and sm_90. */
#include "target/cuda/runtime/images.h"
#include "target/cuda/runtime/vendor.h"
#include "trial.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { SEEDS = 9 };

static fus_status compile_kernels(void *job, fus_error *error)
{
    (void)error;
    trial *run = job;
    const fus_cuda_program *program = fus_cuda_program_of(run->plan->executable);
    fus_writer source = {.arena = &run->plan->arena};
    fus_write(&source, "%s", fus_cuda_prelude());
    for (uint32_t i = 0; i < program->sources.count; i++)
        fus_write_cuda_kernel(&source, fus_format(source.arena, "kernel_%" PRIu32, i),
                              program->sources.items[i]);
    for (int architecture = 80; architecture <= 90; architecture += 10) {
        /* The chosen graphs take turns, unless all tests are wanted. */
        if (run->chosen && !wants_all_tests() &&
            (run->chosen - cuda_cases) % 2 != architecture / 90)
            continue;
        fus_cuda_build build = {fus_text(&source), .architecture = architecture};
        expect_ok(fus_run_nvrtc(&build), &build.error);
        assert_memory_equal(build.image, "\177ELF", 4);
        if (strstr(build.log, "warning"))
            fail_msg("%s", build.log);
        free(build.image);
        free(build.log);
    }
    return FUS_OK;
}

static void compiles(void **state)
{
    trial *run = *state;
    start_trial(run, (uint32_t)run->seed);
    assert_int_equal(fus_guarded(compile_kernels, run, NULL), FUS_OK);
}

/* NVRTC keeps what it allocates on its first use. */
const char *__lsan_default_suppressions(void) __attribute__((visibility("default")));
const char *__lsan_default_suppressions(void)
{
    return "leak:libnvrtc";
}

int main(void)
{
    fus_error error;
    if (fus_load_nvrtc(&error) == FUS_OK)
        return run_trials(compiles, SEEDS);
    print_message("Skipped: %s\n", error.message);
    return SKIPPED;
}
