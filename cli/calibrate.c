#include "command.h"

#include "runtime/calibration.h"

static void report_as_text(invocation *call, fus_machine *machine, const char *path)
{
    static const char *const units[] = {
        [FUS_IN_NS] = "ns", [FUS_IN_BYTES] = "B", [FUS_IN_RATIO] = ""};
    fus_line(&call->report, "%s, %s, threads: %d\n", fus_cpu_name(), call->options->isa->name,
             call->options->threads);
    for (int figure = 0; figure < FUS_FIGURES; figure++) {
        const fus_figure_row *row = fus_figure_info(figure);
        fus_line(&call->report, "  %-18s%9.3g %-4s%s", row->name, *fus_figure(machine, figure),
                 units[row->unit], row->meaning);
    }
    fus_line(&call->report, "\nKept in %s", path);
}

static void report_as_json(invocation *call, fus_machine *machine, const char *path)
{
    fus_json *json = call->json;
    fus_json_open_object(json, NULL);
    fus_json_string(json, "cpu", fus_cpu_name());
    fus_json_string(json, "isa", call->options->isa->name);
    fus_json_int(json, "threads", call->options->threads);
    fus_json_string(json, "path", path);
    fus_json_open_object(json, "figures");
    for (int figure = 0; figure < FUS_FIGURES; figure++)
        fus_json_number(json, fus_figure_info(figure)->name, *fus_figure(machine, figure));
    fus_json_close_object(json);
    fus_json_close_object(json);
}

static fus_status calibrate(invocation *call, fus_error *error)
{
    FUS_TRY(fus_resolve_options(call->options, error));
    if (!*call->options->cache_dir)
        return fus_fail(error, FUS_INVALID,
                        "there is no cache to keep a calibration in: set HOME or FUSILE_CACHE_DIR");
    fus_machine machine;
    const char *path;
    FUS_TRY(fus_calibrate(call->options, &machine, error));
    FUS_TRY(fus_save_calibration(call->options, &machine, &call->arena, &path, error));
    (call->json ? report_as_json : report_as_text)(call, &machine, path);
    return FUS_OK;
}

const command calibrate_command = {
    .name = "calibrate",
    .summary = "Measure this machine for the cost model, which later plans then use.",
    .flags = WITH(THREADS),
    .perform = calibrate,
};
