#include "command.h"

#include "base/clock.h"
#include "base/integer.h"
#include "runtime/context.h"
#include "terminal.h"

#include <inttypes.h>
#include <stdlib.h>

#define BUDGET_SECONDS 1.0
#define PROGRESS_SECONDS 0.25

enum { FEWEST_RUNS = 5, MOST_RUNS = 10 * 1000 * 1000 };

typedef FUS_LIST(double) duration_list;

/* `runs` is 0 to fill the budget. */
static bool is_enough(int64_t runs, uint32_t done, double spent)
{
    if (runs)
        return done == runs;
    return done == MOST_RUNS || (done >= FEWEST_RUNS && spent >= BUDGET_SECONDS);
}

/* Every run writes to the outputs that the first one allocated. */
static fus_status time_runs(invocation *call, int64_t runs, duration_list *times, fus_error *error)
{
    double spent = 0;
    double next_progress = 0;
    do {
        if (spent >= next_progress) {
            show_progress("Timing run %" PRIu32 "...", times->count + 1);
            next_progress = spent + PROGRESS_SECONDS;
        }
        const double start = fus_seconds();
        FUS_TRY(fus_run(call->context, call->inputs, call->outputs, error));
        const double seconds = fus_seconds() - start;
        FUS_PUSH(&call->arena, *times, seconds);
        spent += seconds;
    } while (!is_enough(runs, times->count, spent));
    return FUS_OK;
}

static int by_duration(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double percentile(const duration_list *sorted, int percent)
{
    return sorted->items[(int64_t)sorted->count * percent / 100];
}

static void report_time(invocation *call, const char *key, const char *label, double seconds)
{
    if (call->json)
        fus_json_number(call->json, key, seconds);
    else if (seconds < 1e-3)
        fus_line(&call->report, "%-16s%9.3f us", label, seconds * 1e6);
    else
        fus_line(&call->report, "%-16s%9.3f ms", label, seconds * 1e3);
}

static void report_conditions(invocation *call, uint32_t runs)
{
    const fus_options *options = &call->model->options;
    const fus_target *target = options->target;
    const char *architecture = target->architecture ? target->architecture(options) : target->name;
    int64_t compiled = (int64_t)fus_stat_total(FUS_STAT_KERNELS_COMPILED);
    if (!call->json) {
        fus_line(&call->report,
                 "runs: %" PRIu32 "; threads: %d; isa: %s; kernels compiled: %" PRId64, runs,
                 options->threads, architecture, compiled);
        return;
    }
    fus_json_int(call->json, "runs", runs);
    fus_json_int(call->json, "threads", options->threads);
    fus_json_string(call->json, "isa", architecture);
    fus_json_int(call->json, "kernels_compiled", compiled);
}

static fus_status bench(invocation *call, fus_error *error)
{
    int64_t runs = 0;
    const char *wanted = flag_value(&call->arguments, FLAG_RUNS);
    if (wanted)
        FUS_TRY(parse_count(FLAG_RUNS, wanted, 1, &runs, error));
    if (runs > MOST_RUNS)
        return fus_fail(error, FUS_INVALID, "--runs: %s is over the limit of %d", wanted,
                        MOST_RUNS);

    show_progress("Compiling...");
    const double start = fus_seconds();
    FUS_TRY(fus_prepare(call->context, call->inputs, call->outputs, error));
    FUS_TRY(fus_run(call->context, call->inputs, call->outputs, error));
    const double first = fus_seconds() - start;
    duration_list times = {0};
    FUS_TRY(time_runs(call, runs, &times, error));
    qsort(times.items, times.count, sizeof *times.items, by_duration);

    if (call->json)
        fus_json_open_object(call->json, NULL);
    report_time(call, "load_seconds", "load", call->load_seconds);
    report_time(call, "first_run_seconds", "first run", first);
    report_time(call, "min_seconds", "fastest", percentile(&times, 0));
    report_time(call, "median_seconds", "median", percentile(&times, 50));
    report_time(call, "p90_seconds", "90th percentile", percentile(&times, 90));
    report_conditions(call, times.count);
    if (call->json)
        fus_json_close_object(call->json);
    return FUS_OK;
}

const command bench_command = {
    .name = "bench",
    .summary = "Time a model.",
    .takes_model = true,
    .runs_model = true,
    .flags = WITH(RUNS),
    .perform = bench,
};
