#include "target/ascend/host.h"

#include "base/integer.h"
#include "base/text.h"
#include "target/ascend/print.h"
#include "target/ascend/report.h"

#include <inttypes.h>

/* Which open size an input's axis has, or -1. */
static int size_at(const ascend_host *host, uint32_t input, int axis)
{
    for (int z = 0; z < host->sizing.count; z++)
        if (fus_has_bit(host->sizing.sizes[z].axes[input], axis))
            return z;
    return -1;
}

static const char *dimension_text(const ascend_host *host, uint32_t input, int axis,
                                  fus_arena *arena)
{
    int size = size_at(host, input, axis);
    return size < 0 ? fus_format(arena, "%" PRId64, host->inputs[input].shape[axis])
                    : fus_format(arena, "sizes[%d]", size);
}

/* The header */

static void describe_input(const ascend_host *host, uint32_t i, fus_writer *writer)
{
    const fus_tensor *input = &host->inputs[i];
    fus_write(writer, "// Input %" PRIu32 ", '%s': ", i,
              fus_printable(writer->arena, host->plan->program->inputs.items[i].name, ""));
    if (input->dtype == FUS_NO_DTYPE) {
        fus_line(writer, "not read, since its default is built in.");
        return;
    }
    fus_write(writer, "%s [", fus_dtype_name(input->dtype));
    for (int a = 0; a < input->rank; a++)
        fus_write(writer, "%s%s", a ? ", " : "", dimension_text(host, i, a, writer->arena));
    const bool is_pinned = fus_is_pinned(host->module->graph, i);
    fus_line(writer, "]%s", is_pinned ? ", and the kernels serve only the sample's values." : "");
}

static void describe_ports(const ascend_host *host, fus_writer *writer)
{
    const fus_program *program = host->plan->program;
    for (uint32_t i = 0; i < program->inputs.count; i++)
        describe_input(host, i, writer);
    for (uint32_t o = 0, figure = 0; o < program->outputs.count; o++) {
        const fus_port *port = &program->outputs.items[o];
        fus_write(writer, "// Output %" PRIu32 ", '%s': %s [", o,
                  fus_printable(writer->arena, port->name, ""), fus_dtype_name(port->dtype));
        for (int a = 0; a < host->plan->outputs[o].shape.rank; a++)
            fus_write(writer, "%s%s", a ? ", " : "",
                      ascend_figure_text(&host->sizing, figure++, writer->arena));
        fus_line(writer, "]");
    }
    for (int z = 0; z < host->sizing.count; z++) {
        const ascend_size *size = &host->sizing.sizes[z];
        fus_line(writer,
                 "// sizes[%d], '%s', may be %" PRId64 " to %" PRId64 ". The tiles suit %" PRId64
                 ".",
                 z, fus_printable(writer->arena, size->name ? size->name : "?", ""), size->low,
                 size->high, size->given);
    }
}

void ascend_print_header(const ascend_host *host, fus_writer *writer)
{
    const ascend_module *module = host->module;
    const fus_program *program = host->plan->program;
    int64_t most_data = 1;
    for (uint32_t l = 0; l < module->launches.count; l++) {
        const ascend_program *kernel = &module->launches.items[l].program;
        most_data = fus_max(most_data, ascend_signature_of(kernel, writer->arena).count -
                                           kernel->arguments.count - 1);
    }
    fus_line(writer, "// A model for the Ascend %s, exported by Fusile. Tensors are dense.\n//",
             module->settings->chip->name);
    describe_ports(host, writer);
    fus_line(writer,
             "#pragma once\n\n#include <stdint.h>\n\n#ifdef __cplusplus\nextern \"C\" {\n#endif\n\n"
             "enum { MODEL_INPUTS = %" PRIu32 ", MODEL_OUTPUTS = %" PRIu32
             ", MODEL_KERNELS = %" PRIu32 " };\n"
             "enum { MODEL_KEY_EMPTY, MODEL_KEY_GENERAL }; // An empty result takes no work.\n\n"
             "typedef struct {\n"
             "    uint32_t key; // Of its template, as `fusile explain` shows.\n"
             "    uint32_t blocks, sub_blocks;\n"
             "    int64_t data[%" PRId64 "];\n"
             "} model_kernel_tiling;\n\n"
             "typedef struct {\n"
             "    uint32_t key;\n"
             "    int64_t output_shapes[%" PRId64 "][%d];\n"
             "    int64_t workspace_bytes;\n"
             "    int64_t regions[%" PRIu32 "]; // Where each part of the workspace starts.\n"
             "    model_kernel_tiling kernels[%" PRId64 "];\n"
             "} model_tiling;\n",
             program->inputs.count, program->outputs.count, module->launches.count, most_data,
             fus_max(program->outputs.count, 1), FUS_MAX_RANK, module->region_count + 1,
             fus_max(module->launches.count, 1));
    fus_line(
        writer,
        "// Returns 0, or else 1 + the number of an input whose shape is not served. `blocks` is\n"
        "// the most that a kernel may use; 0 leaves it to the cost model.\n"
        "int model_tile(const int64_t *const input_shapes[], uint32_t blocks, model_tiling "
        "*tiling);\n\n"
        "// Queues the kernels. The pointers are the device's; `constants` holds constants.bin.\n"
        "void model_launch(const model_tiling *tiling, void *const inputs[], void *const "
        "outputs[],\n                  void *constants, void *workspace, void *stream);\n\n"
        "#ifdef __cplusplus\n}\n#endif");
}

/* The tiling function */

static void print_shape_checks(const ascend_host *host, fus_writer *writer)
{
    const ascend_sizing *sizing = &host->sizing;
    uint32_t sizes_read = 0;
    for (uint32_t i = 0; i < host->plan->program->inputs.count; i++) {
        const fus_tensor *input = &host->inputs[i];
        for (int a = 0; a < input->rank && input->dtype != FUS_NO_DTYPE; a++) {
            const int z = size_at(host, i, a);
            if (z < 0 || fus_has_bit(sizes_read, z)) {
                fus_line(writer, "if (input_shapes[%" PRIu32 "][%d] != %s)", i, a,
                         dimension_text(host, i, a, writer->arena));
            } else {
                sizes_read |= fus_bit(z);
                fus_line(writer, "sizes[%d] = input_shapes[%" PRIu32 "][%d];", z, i, a);
                fus_line(writer, "if (sizes[%d] < %" PRId64 " || sizes[%d] > %" PRId64 ")", z,
                         sizing->sizes[z].low, z, sizing->sizes[z].high);
            }
            fus_line(writer, "    return %" PRIu32 ";", i + 1);
        }
    }
}

static void print_output_shapes(const ascend_host *host, fus_writer *writer)
{
    const fus_graph *graph = host->module->graph;
    for (uint32_t o = 0, figure = 0; o < graph->outputs.count; o++)
        for (int a = 0; a < host->plan->outputs[o].shape.rank; a++)
            fus_line(writer, "tiling->output_shapes[%" PRIu32 "][%d] = %s;", o, a,
                     ascend_figure_text(&host->sizing, figure++, writer->arena));
    for (int z = 0; z < host->sizing.count; z++) {
        if (host->sizing.sizes[z].low == 0) {
            fus_line(writer, "if (sizes[%d] == 0)", z);
            fus_line(writer, "    return 0;");
        }
    }
}

static void print_workspace(const ascend_host *host, fus_writer *writer)
{
    const ascend_module *module = host->module;
    for (uint32_t b = 0; b < module->buffers.count; b++) {
        const ascend_buffer *buffer = &module->buffers.items[b];
        if (buffer->storage == FUS_IN_WORKSPACE && buffer->elements)
            fus_line(
                writer, "make_room(tiling, %" PRIu32 ", (int64_t)%zu * (%s));", buffer->index,
                fus_dtype_size(buffer->dtype),
                ascend_figure_text(&host->sizing, host->sizing.first_buffer + b, writer->arena));
    }
    if (module->region_count) {
        fus_line(writer, "for (int region = 0; region < %" PRIu32 "; region++)",
                 module->region_count);
        fus_line(writer, "    tiling->regions[region + 1] += tiling->regions[region];");
    }
    fus_line(writer, "tiling->workspace_bytes = tiling->regions[%" PRIu32 "];",
             module->region_count);
}

/* Returns the next launch's first figure. */
static uint32_t print_launch(const ascend_host *host, uint32_t number, uint32_t figure,
                             fus_writer *writer)
{
    const ascend_launch *launch = &host->module->launches.items[number];
    const ascend_program *program = &launch->program;
    const ascend_signature signature = ascend_signature_of(program, writer->arena);
    fus_line(writer, "{ // %s", ascend_launch_title(launch, writer->arena));
    writer->depth++;
    fus_writer data = {.arena = writer->arena};
    for (uint32_t f = 0; f < signature.count; f++) {
        if (signature.items[f].kind != ASCEND_DATUM)
            continue;
        fus_line(writer, "const int64_t %s = %s;", signature.items[f].name,
                 ascend_figure_text(&host->sizing, figure++, writer->arena));
        fus_write(&data, "%s%s", data.length ? ", " : "", signature.items[f].name);
    }
    const ascend_settings *settings = host->module->settings;
    const int most = settings->blocks ? launch->blocks : ascend_most_blocks(settings, program);
    fus_line(writer, "const int64_t tiles = %s;",
             ascend_scalar_text(program, program->tile_count, writer->arena));
    fus_line(writer, "const int64_t most = blocks ? blocks : is_as_exported ? %d : %d;",
             launch->blocks, most);
    fus_line(writer, "tiling->kernels[%" PRIu32 "] = (model_kernel_tiling){", number);
    fus_line(writer, "    %" PRIu32 ", blocks_for(tiles, most, %d), %d, {%s}};", launch->key,
             launch->sub_blocks, launch->sub_blocks, data.length ? fus_text(&data) : "0");
    fus_close(writer);
    return figure;
}

static void print_helpers(const ascend_module *module, fus_writer *writer)
{
    if (module->launches.count)
        fus_line(writer,
                 "static uint32_t blocks_for(int64_t tiles, int64_t most, int sub_blocks)\n{\n"
                 "    const int64_t busy = (tiles + sub_blocks - 1) / sub_blocks;\n"
                 "    return (uint32_t)(busy < most ? busy : most);\n}\n");
    if (module->region_count)
        fus_line(writer,
                 "// Until they are summed, regions[r + 1] is the size of region r.\n"
                 "static void make_room(model_tiling *tiling, int region, int64_t bytes)\n{\n"
                 "    if (tiling->regions[region + 1] < bytes)\n"
                 "        tiling->regions[region + 1] = (bytes + %d) / %d * %d;\n}\n",
                 ASCEND_BUFFER_ALIGNMENT - 1, ASCEND_BUFFER_ALIGNMENT, ASCEND_BUFFER_ALIGNMENT);
}

void ascend_print_tiling(const ascend_host *host, fus_writer *writer)
{
    const ascend_module *module = host->module;
    fus_line(writer, "#include \"model.h\"\n\n#include <string.h>\n");
    print_helpers(module, writer);
    fus_open(writer, "int model_tile(const int64_t *const input_shapes[], uint32_t blocks, "
                     "model_tiling *tiling)");
    fus_line(writer, "(void)input_shapes, (void)blocks;");
    fus_line(writer, "memset(tiling, 0, sizeof *tiling);");
    if (host->sizing.count)
        fus_line(writer, "int64_t sizes[%d];", host->sizing.count);
    print_shape_checks(host, writer);
    print_output_shapes(host, writer);
    if (module->launches.count) {
        fus_end_line(writer);
        fus_line(writer, "tiling->key = MODEL_KEY_GENERAL;");
        print_workspace(host, writer);
        fus_write(writer, "const int is_as_exported = %s", host->sizing.count ? "" : "1");
        for (int z = 0; z < host->sizing.count; z++)
            fus_write(writer, "%ssizes[%d] == %" PRId64, z ? " && " : "", z,
                      host->sizing.sizes[z].given);
        fus_line(writer, ";");
    }
    for (uint32_t l = 0, figure = host->sizing.first_datum; l < module->launches.count; l++)
        figure = print_launch(host, l, figure, writer);
    fus_line(writer, "return 0;");
    fus_close(writer);
}
