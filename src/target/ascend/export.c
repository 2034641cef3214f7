#include "target/ascend/host.h"
#include "target/ascend/print.h"
#include "target/ascend/report.h"
#include "target/coverage.h"

#include <inttypes.h>
#include <string.h>

static void print_declarations(const ascend_host *host, fus_writer *writer)
{
    fus_line(writer, "// The kernels. Include PTO first.\n#pragma once\n\n#include <stdint.h>");
    for (uint32_t l = 0; l < host->module->launches.count; l++) {
        fus_end_line(writer);
        ascend_print_declaration(&host->module->launches.items[l].program, l, writer);
        fus_line(writer, ";");
    }
}

/* The two kinds of core take different flags of the device compiler, and so a file each. */
static void print_kernels(const ascend_module *module, bool for_cube, fus_writer *writer)
{
    fus_line(writer,
             "// Kernels for the %s cores.\n#include \"tiles.hpp\"\n\nusing namespace tiles;",
             for_cube ? "cube" : "vector");
    for (uint32_t l = 0; l < module->launches.count; l++) {
        const ascend_launch *launch = &module->launches.items[l];
        if (launch->program.is_cube != for_cube)
            continue;
        fus_line(writer, "\n// %s", ascend_launch_title(launch, writer->arena));
        ascend_print_kernel(&launch->program, l, writer);
    }
}

static void print_vector_kernels(const ascend_host *host, fus_writer *writer)
{
    print_kernels(host->module, false, writer);
}

static void print_cube_kernels(const ascend_host *host, fus_writer *writer)
{
    print_kernels(host->module, true, writer);
}

static const char *pointer_text(const ascend_module *module, uint32_t index, fus_arena *arena)
{
    if (index == FUS_ABSENT)
        return "nullptr";
    const ascend_buffer *buffer = &module->buffers.items[index];
    switch (buffer->storage) {
    case FUS_IN_INPUT:
        return fus_format(arena, "(uint8_t *)inputs[%" PRIu32 "]", buffer->index);
    case FUS_IN_OUTPUT:
        return fus_format(arena, "(uint8_t *)outputs[%" PRIu32 "]", buffer->index);
    case FUS_IN_CONSTANT:
        return fus_format(arena, "(uint8_t *)constants + %" PRId64, buffer->offset);
    case FUS_IN_WORKSPACE:
        break;
    }
    return fus_format(arena, "(uint8_t *)workspace + tiling->regions[%" PRIu32 "]", buffer->index);
}

static void print_call(const ascend_module *module, uint32_t number, fus_writer *writer)
{
    const ascend_program *program = &module->launches.items[number].program;
    const ascend_signature signature = ascend_signature_of(program, writer->arena);
    fus_line(writer, "MODEL_LAUNCH(model_kernel%" PRIu32 ", kernels[%" PRIu32 "], stream,", number,
             number);
    for (uint32_t f = 0; f < signature.count; f++) {
        const ascend_formal *formal = &signature.items[f];
        switch (formal->kind) {
        case ASCEND_POINTER:
            fus_line(
                writer, "    %s, // %s",
                pointer_text(module, program->arguments.items[formal->index].buffer, writer->arena),
                formal->name);
            break;
        case ASCEND_DATUM:
            fus_line(writer, "    kernels[%" PRIu32 "].data[%" PRIu32 "], // %s", number,
                     formal->index, formal->name);
            break;
        case ASCEND_BLOCKS:
            fus_line(writer, "    kernels[%" PRIu32 "].blocks);", number);
            break;
        }
    }
}

static void print_launcher(const ascend_host *host, fus_writer *writer)
{
    fus_line(writer, "#include \"model.h\"\n#include \"tiles.hpp\"\n\n#ifndef MODEL_LAUNCH\n"
                     "#define MODEL_LAUNCH(kernel, tiling, stream, ...) \\\n"
                     "    kernel<<<(tiling).blocks, nullptr, stream>>>(__VA_ARGS__)\n#endif\n");
    fus_open(writer, "void model_launch(const model_tiling *tiling, void *const inputs[], void "
                     "*const outputs[],\n                  void *constants, void *workspace, void "
                     "*stream)");
    fus_line(writer, "if (tiling->key == MODEL_KEY_EMPTY)");
    fus_line(writer, "    return;");
    if (host->module->launches.count)
        fus_line(writer, "const model_kernel_tiling *kernels = tiling->kernels;");
    for (uint32_t l = 0; l < host->module->launches.count; l++)
        print_call(host->module, l, writer);
    fus_close(writer);
}

static void add_constants(const ascend_module *module, fus_folder *export)
{
    char *bytes = fus_alloc(export->arena, (size_t)module->constant_bytes, 1);
    for (uint32_t b = 0; b < module->buffers.count; b++) {
        const ascend_buffer *buffer = &module->buffers.items[b];
        if (buffer->data)
            memcpy(bytes + buffer->offset, buffer->data, (size_t)ascend_buffer_bytes(buffer));
    }
    fus_folder_bytes(export, "constants.bin", bytes, (size_t)module->constant_bytes);
}

fus_status ascend_export(const fus_coverage *coverage, const char *prefix, fus_folder *export,
                         fus_error *error)
{
    (void)prefix, (void)error;
    const fus_plan *plan = coverage->families.items[0].plan;
    const fus_tensor *inputs = coverage->inputs;
    static const struct {
        const char *name;
        void (*print)(const ascend_host *host, fus_writer *writer);
    } files[] = {{"model.h", ascend_print_header},     {"tiling.c", ascend_print_tiling},
                 {"launch.cpp", print_launcher},       {"kernels.h", print_declarations},
                 {"vector.cpp", print_vector_kernels}, {"cube.cpp", print_cube_kernels}};
    const ascend_host host = {plan, inputs, plan->executable,
                              ascend_find_sizing(plan, inputs, export->arena)};
    for (size_t f = 0; f < sizeof files / sizeof *files; f++) {
        fus_writer text = {.arena = export->arena};
        files[f].print(&host, &text);
        fus_folder_text(export, files[f].name, fus_text(&text));
    }
    fus_folder_text(export, "tiles.hpp", ascend_tiles_header());
    add_constants(host.module, export);
    return FUS_OK;
}
