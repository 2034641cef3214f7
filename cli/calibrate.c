#include "command.h"

static fus_status calibrate(invocation *call, fus_error *error)
{
    if (!*call->options->cache_dir)
        return fus_fail(error, FUS_INVALID,
                        "there is no cache to keep a calibration in: set HOME or FUSILE_CACHE_DIR");
    return call->options->target->calibrate(call->options, &call->report, call->json, error);
}

const command calibrate_command = {
    .name = "calibrate",
    .summary = "Measure this machine for the cost model, which later plans then use.",
    .only_option = "threads",
    .perform = calibrate,
};
