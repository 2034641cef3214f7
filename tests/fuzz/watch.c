#include "fuzz.h"

#include "runtime/plan.h"
#include "target/cpu/compile.h"

#include <sanitizer/asan_interface.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/time.h>

enum { LONGEST_SECONDS = 20 };

/* A model may ask for any amount of memory. Here large requests fail, as they would under a cap. */
const char *__asan_default_options(void)
{
    return "allocator_may_return_null=1:max_allocation_size_mb=64:quarantine_size_mb=32";
}

/* It may also ask for any amount of work to find a shape. That is refused likewise. */
__typeof__(fus_plan_run) __real_fus_plan_run, __wrap_fus_plan_run;

fus_status __wrap_fus_plan_run(const fus_plan *plan, const void *const *inputs,
                               void *const *outputs, fus_workspace *workspace, fus_error *error)
{
    double seconds = 0;
    const fus_cpu_executable *executable = plan->executable;
    for (uint32_t k = 0; k < executable->fusion.kernels.count; k++)
        seconds += executable->list.launches.items[k].cost.time / 1e9;
    if (seconds > 1)
        return fus_fail(error, FUS_UNSUPPORTED, "a stage would take %.0f s", seconds);
    return __real_fus_plan_run(plan, inputs, outputs, workspace, error);
}

static void give_up(int number)
{
    (void)number;
    abort();
}

/* In processor time. libFuzzer's own deadline would count the time that a busy machine withholds.
 */
static void set_deadline(int seconds)
{
    (void)signal(SIGPROF, give_up);
    setitimer(ITIMER_PROF, &(struct itimerval){.it_value.tv_sec = seconds}, NULL);
}

void watch(fus_status (*attempt)(void *trial, fus_error *error), const uint8_t *data, size_t size)
{
    trial self = {.data = data, .size = size};
    fus_error error = {.status = FUS_OK};
    set_deadline(LONGEST_SECONDS);
    fus_status status = fus_guarded(attempt, &self, &error);
    set_deadline(0);
    if (status == FUS_INTERNAL ||
        (status != FUS_OK && (error.status != status || !*error.message))) {
        (void)fprintf(stderr, "status %d, described as %d: %s\n", status, error.status,
                      error.message);
        abort();
    }
    free(self.report);
    fus_context_free(self.context);
    fus_model_free(self.model);
    fus_arena_release(&self.arena);
}
