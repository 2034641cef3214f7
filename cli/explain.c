#include "command.h"

#include "api/explain.h"
#include "ascend.h"
#include "base/replace.h"
#include "terminal.h"

#include <string.h>

static fus_status explain(invocation *call, fus_error *error)
{
    if (call->is_for_ascend)
        return explain_for_ascend(call, error);
    const char *page = flag_value(&call->arguments, FLAG_HTML);
    if (page && call->json)
        return fus_fail(error, FUS_INVALID, "--html and --json exclude each other");
    fus_explain_options options = {
        .format = page         ? FUS_AS_HTML
                  : call->json ? FUS_AS_JSON
                               : FUS_AS_TEXT,
        .with_source = flag_value(&call->arguments, FLAG_SOURCE),
        .measure = flag_value(&call->arguments, FLAG_MEASURE),
    };
    if (options.measure)
        show_progress("Compiling and measuring...");
    FUS_TRY(fus_explain(call->context, call->inputs, &options, &call->library_text, error));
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
    .flags = WITH(SOURCE) | WITH(MEASURE) | WITH(HTML) | ASCEND_FLAGS,
    .perform = explain,
};
