#include "command.h"

#include "base/replace.h"
#include "terminal.h"

#include <string.h>

static fus_status explain(invocation *call, fus_error *error)
{
    const char *page = flag_value(&call->arguments, FLAG_HTML);
    if (page && call->json)
        return fus_fail(error, FUS_INVALID, "--html and --json exclude each other");
    const bool measures = flag_value(&call->arguments, FLAG_MEASURE);
    const unsigned flags = (page ? FUS_REPORT_AS_HTML : 0) | (call->json ? FUS_REPORT_AS_JSON : 0) |
                           (flag_value(&call->arguments, FLAG_SOURCE) ? FUS_REPORT_SOURCE : 0) |
                           (measures ? FUS_REPORT_MEASURED : 0);
    if (measures)
        show_progress("Compiling and measuring...");
    FUS_TRY(fus_explain(call->context, call->inputs, flags, &call->library_text, error));
    if (!page) {
        fus_write(&call->report, "%s", call->library_text);
        return FUS_OK;
    }
    fus_output_file file = {.path = page,
                            .parts = {{call->library_text, strlen(call->library_text)}}};
    return fus_replace_files(&call->arena, &file, 1, &call->read, error);
}

const command explain_command = {
    .name = "explain",
    .summary = "Show the kernels that a model becomes, and why.",
    .takes_model = true,
    .flags = WITH(SOURCE) | WITH(MEASURE) | WITH(HTML),
    .takes_any_target = true,
    .perform = explain,
};
