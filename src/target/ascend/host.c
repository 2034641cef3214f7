#include "target/ascend/host.h"

#include "base/integer.h"
#include "base/text.h"
#include "target/ascend/print.h"
#include "target/ascend/report.h"

#include <inttypes.h>

/* A number, or an element of the array that holds what handles stand for. */
static const char *size_text(fus_arena *arena, const char *array, int64_t size)
{
    return fus_term_of(size) > UINT32_MAX
               ? fus_format(arena, "%" PRId64, size)
               : fus_format(arena, "%s%s[%" PRIu64 "]", size < 0 ? "-" : "", array,
                            fus_term_of(size));
}

static const fus_program *program_of(const fus_coverage *coverage)
{
    return coverage->families.items[0].plan->program;
}

/* The header */

static void describe_input(const fus_coverage *coverage, uint32_t i, fus_writer *writer)
{
    const fus_tensor *input = &coverage->inputs[i];
    fus_write(writer, "// Input %" PRIu32 ", '%s': ", i,
              fus_printable(writer->arena, program_of(coverage)->inputs.items[i].name, ""));
    if (input->dtype == FUS_NO_DTYPE) {
        fus_line(writer, "not read, since its default is built in.");
        return;
    }
    fus_write(writer, "%s [", fus_dtype_name(input->dtype));
    for (int a = 0; a < input->rank; a++)
        fus_write(writer, "%s%s", a ? ", " : "",
                  size_text(writer->arena, "sizes", input->shape[a]));
    const bool is_pinned = fus_is_pinned(ascend_module_of(coverage, 0)->graph, i);
    fus_line(writer, "]%s", is_pinned ? ", and the kernels serve only the sample's values." : "");
}

static void describe_output(const fus_coverage *coverage, uint32_t o, fus_writer *writer)
{
    const fus_port *port = &program_of(coverage)->outputs.items[o];
    const fus_shape shape = fus_output_shape(coverage->families.items[0].plan, o);
    fus_write(writer, "// Output %" PRIu32 ", '%s': %s [", o,
              fus_printable(writer->arena, port->name, ""), fus_dtype_name(port->dtype));
    for (int a = 0; a < shape.rank; a++) {
        bool is_fixed = fus_is_plain(shape.dims[a]);
        for (uint32_t f = 1; f < coverage->families.count; f++)
            is_fixed &=
                fus_output_shape(coverage->families.items[f].plan, o).dims[a] == shape.dims[a];
        fus_write(writer, "%s%s", a ? ", " : "",
                  is_fixed ? fus_format(writer->arena, "%" PRId64, shape.dims[a]) : "?");
    }
    fus_line(writer, "]");
}

static void describe_ports(const fus_coverage *coverage, fus_writer *writer)
{
    for (uint32_t i = 0; i < program_of(coverage)->inputs.count; i++)
        describe_input(coverage, i, writer);
    for (uint32_t o = 0; o < program_of(coverage)->outputs.count; o++)
        describe_output(coverage, o, writer);
    for (uint32_t d = 0; d < coverage->dimensions.count; d++) {
        const fus_dimension *range = &coverage->dimensions.items[d];
        fus_line(writer, "// sizes[%" PRIu32 "], '%s', may be %" PRId64 " to %" PRId64 ".", d,
                 fus_printable(writer->arena, range->name, ""), range->lowest, range->highest);
    }
}

static const char *port_list(const fus_coverage *coverage, bool of_inputs, fus_arena *arena)
{
    const fus_program *program = program_of(coverage);
    fus_writer list = {.arena = arena, .depth = 1};
    for (uint32_t p = 0; p < (of_inputs ? program->inputs.count : program->outputs.count); p++) {
        const fus_port *port = of_inputs ? &program->inputs.items[p] : &program->outputs.items[p];
        const fus_dtype dtype = of_inputs ? coverage->inputs[p].dtype : port->dtype;
        const int rank = of_inputs ? coverage->inputs[p].rank
                                   : fus_output_shape(coverage->families.items[0].plan, p).rank;
        if (dtype == FUS_NO_DTYPE)
            fus_line(&list, "{%s, NULL, 0, 0},", fus_c_string(arena, port->name));
        else
            fus_line(&list, "{%s, \"%s\", %zu, %d},", fus_c_string(arena, port->name),
                     fus_dtype_name(dtype), fus_dtype_size(dtype), rank);
    }
    return fus_text(&list);
}

/* A family's part of the tiling function */

static void print_terms(fus_size_program program, fus_writer *writer)
{
    static const char *const functions[] = {[FUS_TERM_SUM] = "SUM",
                                            [FUS_TERM_PRODUCT] = "product",
                                            [FUS_TERM_QUOTIENT] = "QUOTIENT",
                                            [FUS_TERM_ROUNDED_UP] = "ROUNDED_UP",
                                            [FUS_TERM_MAXIMUM] = "MAXIMUM"};
    fus_arena *arena = writer->arena;
    for (uint32_t t = 0; t < program.count; t++) {
        const fus_term *term = &program.terms[t];
        const char *value =
            term->kind == FUS_TERM_GIVEN
                ? fus_format(arena, "givens[%" PRIu32 "]", t)
                : fus_format(arena, "%s(%s, %s)", functions[term->kind],
                             size_text(arena, "t", term->a), size_text(arena, "t", term->b));
        fus_line(writer, "TERM(%" PRIu32 ", %s, %" PRId64 ", %" PRId64 ");", t, value, term->lowest,
                 term->highest);
    }
}

/* The cost model has counted blocks for the example alone. */
static void print_example_test(const fus_family *family, fus_writer *writer)
{
    fus_write(writer, "const int is_example = 1");
    for (uint32_t t = 0; t < family->sizes.count; t++) {
        const fus_term *term = &family->sizes.terms[t];
        if (term->kind == FUS_TERM_GIVEN && term->lowest < term->highest)
            fus_write(writer, " && t[%" PRIu32 "] == %" PRId64, t, family->plan->sizes[t]);
    }
    fus_line(writer, ";");
}

static void print_launch(const ascend_module *module, uint32_t number, const char *prefix,
                         fus_writer *writer)
{
    const ascend_launch *launch = &module->launches.items[number];
    const ascend_program *program = &launch->program;
    const ascend_signature signature = ascend_signature_of(program, writer->arena);
    fus_line(writer, "{ // %s", ascend_launch_title(launch, writer->arena));
    writer->depth++;
    fus_writer data = {.arena = writer->arena};
    for (const ascend_formal *formal = signature.items; formal->kind != ASCEND_BLOCKS; formal++) {
        if (formal->kind != ASCEND_DATUM)
            continue;
        fus_line(writer, "const int64_t %s = %s;", formal->name,
                 size_text(writer->arena, "t", formal->value));
        fus_write(&data, "%s%s", data.length ? ", " : "", formal->name);
    }
    const ascend_settings *settings = module->settings;
    const int most = settings->blocks ? launch->blocks : ascend_most_blocks(settings, program);
    fus_line(writer, "const int64_t tiles = %s;",
             ascend_scalar_text(program, program->tile_count, writer->arena));
    /* A relay has slots for no more blocks than the chip has. */
    const char *asked = program->is_mixed ? fus_format(writer->arena, "MINIMUM(blocks, %d)",
                                                       ascend_most_blocks(settings, program))
                                          : "blocks";
    fus_line(writer, "const int64_t most = blocks ? %s : is_example ? %d : %d;", asked,
             launch->blocks, most);
    fus_line(writer, "tiling->kernels[%" PRIu32 "] = (%s_kernel_tiling){", number, prefix);
    fus_line(writer, "    %" PRIu32 ", BLOCKS(tiles, most, %d), %d, %d, {%s}};", launch->key,
             launch->sub_blocks, launch->sub_blocks, program->is_mixed,
             data.length ? fus_text(&data) : "0");
    fus_close(writer);
}

static void print_family(const fus_coverage *coverage, uint32_t f, const char *prefix,
                         fus_writer *writer)
{
    const fus_family *family = &coverage->families.items[f];
    const ascend_module *module = ascend_module_of(coverage, f);
    fus_arena *arena = writer->arena;
    fus_open(writer,
             "static int tile%" PRIu32
             "(const int64_t *givens, uint32_t blocks, %s_tiling *tiling)",
             f + 1, prefix);
    fus_line(writer, "int64_t t[%" PRIu32 "];", family->sizes.count + 1);
    fus_line(writer, "(void)t, (void)givens, (void)blocks, (void)tiling;");
    print_terms(family->sizes, writer);
    for (uint32_t o = 0; o < module->graph->outputs.count; o++) {
        const fus_shape shape = fus_output_shape(family->plan, o);
        fus_line(writer, "tiling->output_ranks[%" PRIu32 "] = %d;", o, shape.rank);
        for (int a = 0; a < shape.rank; a++)
            fus_line(writer, "tiling->output_shapes[%" PRIu32 "][%d] = %s;", o, a,
                     size_text(arena, "t", shape.dims[a]));
    }
    if (module->launches.count) {
        fus_line(writer, "tiling->key = %" PRIu32 ";", f + 1);
        for (uint32_t r = 1; r <= module->region_count; r++)
            fus_line(writer, "tiling->regions[%" PRIu32 "] = %s;", r,
                     size_text(arena, "t", module->region_starts[r]));
        fus_line(writer, "tiling->workspace_bytes = tiling->regions[%" PRIu32 "];",
                 module->region_count);
        fus_line(writer, "tiling->verdict_bytes = %" PRId64 ";", module->verdict_bytes);
        print_example_test(family, writer);
    }
    for (uint32_t l = 0; l < module->launches.count; l++)
        print_launch(module, l, prefix, writer);
    fus_line(writer, "return 1;");
    fus_close(writer);
    fus_end_line(writer);
}

/* The tiling function */

static void print_refusal(uint32_t input, const char *text, fus_writer *writer)
{
    fus_line(writer, "return tiling->refusal = %s, %" PRIu32 ";", fus_c_string(writer->arena, text),
             input + 1);
}

/* An open dimension is read at its first mention. */
static void print_axis_check(const fus_coverage *coverage, uint32_t i, int axis, bool *is_read,
                             fus_writer *writer)
{
    fus_arena *arena = writer->arena;
    const int64_t size = coverage->inputs[i].shape[axis];
    const char *found = fus_format(arena, "input_shapes[%" PRIu32 "][%d]", i, axis);
    const char *wanted = size_text(arena, "sizes", size);
    const char *place =
        fus_format(arena, "input '%s', axis %d", program_of(coverage)->inputs.items[i].name, axis);
    const fus_dimension *range =
        fus_is_plain(size) ? NULL : &coverage->dimensions.items[fus_term_of(size)];
    if (!range || is_read[fus_term_of(size)]) {
        fus_write(writer, "if (%s != %s)\n        ", found, wanted);
        print_refusal(i,
                      range ? fus_format(arena, "%s: expected the size that '%s' has before", place,
                                         range->name)
                            : fus_format(arena, "%s: expected %s", place, wanted),
                      writer);
        return;
    }
    is_read[fus_term_of(size)] = true;
    fus_line(writer, "%s = %s;", wanted, found);
    fus_write(writer, "if (%s < %" PRId64 " || %s > %" PRId64 ")\n        ", wanted, range->lowest,
              wanted, range->highest);
    print_refusal(i,
                  fus_format(arena, "%s: expected dimension '%s' to be %" PRId64 " to %" PRId64,
                             place, range->name, range->lowest, range->highest),
                  writer);
}

static void print_choice(const fus_coverage *coverage, fus_writer *writer)
{
    fus_line(writer, "int64_t sizes[%" PRIu32 "];", coverage->dimensions.count + 1);
    fus_line(writer, "(void)sizes;");
    bool *is_read = FUS_NEW(writer->arena, bool, coverage->dimensions.count);
    fus_writer givens = {.arena = writer->arena};
    uint32_t open_input = 0;
    for (uint32_t i = 0; i < program_of(coverage)->inputs.count; i++) {
        const fus_tensor *input = &coverage->inputs[i];
        for (int a = 0; a < input->rank && input->dtype != FUS_NO_DTYPE; a++) {
            print_axis_check(coverage, i, a, is_read, writer);
            fus_write(&givens, "%s, ", size_text(writer->arena, "sizes", input->shape[a]));
            open_input = fus_is_plain(input->shape[a]) ? open_input : i;
        }
    }
    fus_line(writer, "const int64_t givens[] = {%s0};", fus_text(&givens));
    for (uint32_t f = 0; f < coverage->families.count; f++)
        fus_line(writer, "if (tile%" PRIu32 "(givens, blocks, tiling))\n        return 0;", f + 1);
    print_refusal(open_input, "no family of this export serves these sizes together", writer);
}

static void print_checks(const ascend_module *module, uint32_t family, fus_writer *writer)
{
    const ascend_buffer *buffers = module->buffers.items;
    for (uint32_t v = 0; v < module->verdicts.count; v++) {
        const ascend_verdict *verdict = &module->verdicts.items[v];
        fus_line(writer,
                 "if (tiling->key == %" PRIu32 " && has_failed(verdicts, %" PRId64 ", %" PRId64
                 ", %s, %s, message, size))",
                 family + 1, buffers[verdict->failed].offset,
                 verdict->culprit == FUS_ABSENT ? -1 : buffers[verdict->culprit].offset,
                 fus_c_string(writer->arena, verdict->requirement->before),
                 fus_c_string(writer->arena, verdict->requirement->after));
        fus_line(writer, "    return 1;");
    }
}

ascend_host ascend_print_host(const fus_coverage *coverage, const char *prefix, fus_arena *arena)
{
    ascend_host host = {.input_list = port_list(coverage, true, arena),
                        .output_list = port_list(coverage, false, arena)};
    fus_writer ports = {.arena = arena}, families = {.arena = arena};
    fus_writer choice = {.arena = arena, .depth = 1}, checks = {.arena = arena, .depth = 1};
    describe_ports(coverage, &ports);
    print_choice(coverage, &choice);
    for (uint32_t f = 0; f < coverage->families.count; f++) {
        const ascend_module *module = ascend_module_of(coverage, f);
        print_family(coverage, f, prefix, &families);
        print_checks(module, f, &checks);
        host.most_launches = fus_max(host.most_launches, module->launches.count);
        host.most_regions = fus_max(host.most_regions, module->region_count);
        for (uint32_t l = 0; l < module->launches.count; l++) {
            const ascend_program *kernel = &module->launches.items[l].program;
            host.most_data = fus_max(host.most_data, ascend_signature_of(kernel, arena).count -
                                                         kernel->arguments.count - 1);
        }
    }
    host.ports = fus_text(&ports);
    host.families = fus_text(&families);
    host.choice = fus_text(&choice);
    host.checks = fus_text(&checks);
    return host;
}
