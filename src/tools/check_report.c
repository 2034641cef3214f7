#include "base/integer.h"
#include "base/text.h"
#include "tools/check.h"

#include <inttypes.h>

static int64_t kept_count(const fus_check_report *report)
{
    return fus_min(report->difference_count, FUS_DIFFERENCES_KEPT);
}

/* NULL unless it is an output that fusion changed. */
static const char *output_name(const fus_model *model, const fus_difference *difference)
{
    return difference->output < 0 ? NULL : fus_model_output(model, difference->output)->name;
}

static void describe_difference(const fus_model *model, fus_writer *text,
                                const fus_difference *difference)
{
    const char *output = output_name(model, difference);
    if (output)
        fus_write(text, "output '%s': ", fus_printable(text->arena, output, ""));
    if (difference->origin)
        fus_write(text, "%s '%s': ", difference->origin->op,
                  fus_printable(text->arena, difference->origin->name, ""));
    fus_line(text, "%s (wrong elements: %" PRId64 ")", difference->text, difference->wrong_count);
}

static void report_text(const fus_model *model, fus_writer *text, const fus_check_report *report)
{
    for (int64_t i = 0; i < kept_count(report); i++)
        describe_difference(model, text, &report->differences[i]);
    fus_line(text, "judged: %" PRId64 " primitives, %" PRId64 " elements, %" PRId64 " outputs",
             report->primitive_count, report->element_count, report->output_count);
    fus_line(text, "worst transcendental: %.2f ULP, of %d allowed", report->worst_ulps,
             FUS_ALLOWED_ULPS);
    fus_line(text, "worst sum: %.0f%% of its bound", 100 * report->worst_sum_error);
    if (report->difference_count)
        fus_line(text, "FAILED; tensors that differ: %" PRId64, report->difference_count);
    else
        fus_line(text, "passed");
}

static void report_json(const fus_model *model, fus_json *json, const fus_check_report *report)
{
    fus_json_open_object(json, NULL);
    fus_json_bool(json, "passed", report->difference_count == 0);
    fus_json_int(json, "primitives", report->primitive_count);
    fus_json_int(json, "elements", report->element_count);
    fus_json_int(json, "outputs", report->output_count);
    fus_json_number(json, "worst_ulps", report->worst_ulps);
    fus_json_number(json, "worst_sum_error", report->worst_sum_error);
    fus_json_int(json, "difference_count", report->difference_count);
    fus_json_open_array(json, "differences");
    for (int64_t i = 0; i < kept_count(report); i++) {
        const fus_difference *difference = &report->differences[i];
        const fus_origin *origin = difference->origin;
        fus_json_open_object(json, NULL);
        fus_json_string(json, "operator", origin ? origin->op : NULL);
        fus_json_string(json, "node", origin ? origin->name : NULL);
        fus_json_string(json, "output", output_name(model, difference));
        fus_json_int(json, "wrong_elements", difference->wrong_count);
        fus_json_string(json, "first", difference->text);
        fus_json_close_object(json);
    }
    fus_json_close_array(json);
    fus_json_close_object(json);
}

void fus_describe_check(const fus_model *model, const fus_check_report *report, fus_writer *text,
                        fus_json *json)
{
    if (json)
        report_json(model, json, report);
    else
        report_text(model, text, report);
}
