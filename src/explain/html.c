#include "explain/report.h"

/* The page draws itself from the JSON report, so nothing from the model is ever markup. */
void fus_report_as_html(const fus_report *report, fus_writer *writer)
{
    static const unsigned char page[] = {
#include "page.inc"
        0};
    fus_report with_source = *report;
    with_source.with_source = true;
    fus_write(writer, "%s", (const char *)page);
    fus_line(writer, "<script id=\"report\" type=\"application/json\">");
    fus_report_as_json(&with_source, writer);
    fus_line(writer, "</script>");
}
