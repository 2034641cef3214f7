#include "command.h"

#include "terminal.h"
#include "tools/check.h"

static fus_status check(invocation *call, fus_error *error)
{
    show_progress("Compiling, and comparing with the reference...");
    fus_check_report report = {0};
    FUS_TRY(fus_check_model(call->context, call->inputs, &call->arena, &report, error));
    call->found_difference = report.difference_count > 0;
    fus_describe_check(call->model, &report, &call->report, call->json);
    return FUS_OK;
}

const command check_command = {
    .name = "check",
    .summary = "Compare a model's kernels with the reference interpreter.",
    .takes_model = true,
    .runs_model = true,
    .takes_any_target = true,
    .perform = check,
    .admit = fus_check_work,
};
