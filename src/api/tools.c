/* Explaining, checking and exporting, for callers that have no guard or arena. */
#include "base/rounding.h"
#include "base/stack.h"
#include "runtime/context.h"
#include "tools/check.h"
#include "tools/explain.h"
#include "tools/export.h"

#include <string.h>

typedef struct {
    fus_context *context;
    const fus_tensor *inputs;
    unsigned flags;
    const char *folder, *prefix;
    const fus_dimension *ranges;
    size_t range_count;
    int *passed;
    char **text;
    fus_arena arena;
} request;

static fus_status serve(fus_status (*work)(void *job, fus_error *error), request *r,
                        fus_error *error)
{
    if (!r->context)
        return fus_fail(error, FUS_INVALID, "the context is NULL");
    const femode_t callers_mode = fus_enter_default_rounding();
    const fus_status status = fus_guarded_deep(work, r, error);
    fesetmode(&callers_mode);
    fus_arena_release(&r->arena);
    return status;
}

static fus_status explain(void *job, fus_error *error)
{
    request *r = job;
    return fus_explain_model(r->context, r->inputs, r->flags, r->text, error);
}

fus_status fus_explain(fus_context *context, const fus_tensor *inputs, unsigned flags, char **text,
                       fus_error *error)
{
    return serve(explain, &(request){context, inputs, flags, .text = text}, error);
}

static fus_status check(void *job, fus_error *error)
{
    request *r = job;
    fus_check_report report;
    FUS_TRY(fus_check_model(r->context, r->inputs, &r->arena, &report, error));
    fus_writer text = {.arena = &r->arena};
    fus_json json = {.writer = &text};
    fus_describe_check(r->context->model, &report, &text,
                       r->flags & FUS_REPORT_AS_JSON ? &json : NULL);
    char *copy = strdup(fus_text(&text));
    if (!copy)
        return fus_fail(error, FUS_NO_MEMORY, "out of memory");
    *r->text = copy;
    *r->passed = report.difference_count == 0;
    return FUS_OK;
}

fus_status fus_check(fus_context *context, const fus_tensor *inputs, unsigned flags, int *passed,
                     char **text, fus_error *error)
{
    return serve(check, &(request){context, inputs, flags, .passed = passed, .text = text}, error);
}

static fus_status export(void *job, fus_error *error)
{
    request *r = job;
    fus_sizes sizes = {.otherwise = FUS_UNKNOWN};
    for (size_t i = 0; i < r->range_count; i++) {
        if (!r->ranges || !r->ranges[i].name)
            return fus_fail(error, FUS_INVALID, "range %zu, or its name, is NULL", i);
        FUS_PUSH(&r->arena, sizes.named, (fus_named_size){.range = r->ranges[i]});
    }
    const fus_export_request wanted = {r->inputs, .sizes = &sizes, r->prefix, r->folder};
    return fus_export_model(r->context, &wanted, &(fus_folder){.arena = &r->arena}, error);
}

fus_status fus_export(fus_context *context, const fus_tensor *inputs, const fus_dimension *ranges,
                      size_t range_count, const char *folder, const char *prefix, fus_error *error)
{
    if (!folder)
        return fus_fail(error, FUS_INVALID, "the folder is NULL");
    return serve(export, &(request){context, inputs, .folder = folder, prefix, ranges, range_count},
                 error);
}
