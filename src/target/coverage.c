#include "target/coverage.h"

#include <inttypes.h>

fus_shape fus_output_shape(const fus_plan *plan, uint32_t output)
{
    const fus_graph *graph = &plan->graph;
    return fus_value_shape(plan->outputs[output].dtype,
                           &fus_at(graph, graph->outputs.items[output])->shape);
}

const char *fus_size_source(fus_arena *arena, int64_t size)
{
    if (size == INT64_MIN)
        return "INT64_MIN";
    if (fus_term_of(size) > UINT32_MAX)
        return fus_format(arena, "%" PRId64, size);
    return fus_format(arena, "%sFUS_HANDLE(%" PRIu64 ")", size < 0 ? "-" : "", fus_term_of(size));
}

void fus_print_size_program(fus_writer *writer, const char *name, fus_size_program program)
{
    static const char *const kinds[] = {
        [FUS_TERM_GIVEN] = "GIVEN",           [FUS_TERM_SUM] = "SUM",
        [FUS_TERM_PRODUCT] = "PRODUCT",       [FUS_TERM_QUOTIENT] = "QUOTIENT",
        [FUS_TERM_ROUNDED_UP] = "ROUNDED_UP", [FUS_TERM_MAXIMUM] = "MAXIMUM"};
    fus_line(writer, "static const fus_term %s[] = {", name);
    for (const fus_term *term = program.terms; term < program.terms + program.count; term++)
        fus_line(writer, "    {FUS_TERM_%s, %s, %s, %" PRId64 ", %" PRId64 "},", kinds[term->kind],
                 fus_size_source(writer->arena, term->a), fus_size_source(writer->arena, term->b),
                 term->lowest, term->highest);
    fus_line(writer, "};\n");
}
