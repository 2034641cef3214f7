#include "target/ascend/host.h"
#include "target/ascend/print.h"
#include "target/ascend/report.h"
#include "target/ascend/target.h"

#include <inttypes.h>
#include <string.h>

/* Where one family's kernels and constants are in the export. */
typedef struct {
    uint32_t *kernels; /* By launch. */
    int64_t *offsets;  /* By buffer. */
} family_places;

/* Families share the kernels and constants that they have in common. */
typedef struct {
    const fus_coverage *coverage;
    fus_arena *arena;
    family_places *places;
    fus_table by_content; /* The number of a kernel, or the offset of a constant in alignments. */
    FUS_LIST(const ascend_launch *) kernels;
    FUS_LIST(ascend_buffer) constants;
    int64_t constant_bytes;
} exporter;

static uint32_t place_kernel(exporter *x, const ascend_launch *launch)
{
    fus_writer source = {.arena = x->arena};
    ascend_print_kernel(&launch->program, 0, &source);
    const fus_hash key = fus_hash_text(fus_text(&source));
    if (fus_table_get(&x->by_content, key) == FUS_ABSENT) {
        fus_table_set(x->arena, &x->by_content, key, x->kernels.count);
        FUS_PUSH(x->arena, x->kernels, launch);
    }
    return fus_table_get(&x->by_content, key);
}

static int64_t place_constant(exporter *x, ascend_buffer buffer)
{
    const int64_t bytes = ascend_buffer_bytes(&buffer);
    const fus_hash key = fus_hash_extend(fus_hash_text("constant"), buffer.data, (size_t)bytes);
    if (fus_table_get(&x->by_content, key) == FUS_ABSENT) {
        fus_table_set(x->arena, &x->by_content, key,
                      (uint32_t)(x->constant_bytes / ASCEND_BUFFER_ALIGNMENT));
        buffer.offset = x->constant_bytes;
        x->constant_bytes += fus_round_up(bytes, ASCEND_BUFFER_ALIGNMENT);
        FUS_PUSH(x->arena, x->constants, buffer);
    }
    return (int64_t)fus_table_get(&x->by_content, key) * ASCEND_BUFFER_ALIGNMENT;
}

static family_places place_family(exporter *x, const ascend_module *module)
{
    const family_places places = {FUS_NEW(x->arena, uint32_t, module->launches.count),
                                  FUS_NEW(x->arena, int64_t, module->buffers.count)};
    for (uint32_t l = 0; l < module->launches.count; l++)
        places.kernels[l] = place_kernel(x, &module->launches.items[l]);
    for (uint32_t b = 0; b < module->buffers.count; b++)
        if (module->buffers.items[b].data)
            places.offsets[b] = place_constant(x, module->buffers.items[b]);
    return places;
}

static void print_declarations(const exporter *x, fus_writer *writer)
{
    fus_line(writer, "// The kernels. Include PTO first.\n#pragma once\n\n#include <stdint.h>");
    for (uint32_t k = 0; k < x->kernels.count; k++) {
        fus_end_line(writer);
        ascend_print_declaration(&x->kernels.items[k]->program, k, writer);
        fus_line(writer, ";");
    }
}

/* The two kinds of core take different flags of the device compiler, and so a file each. */
static void print_kernels(const exporter *x, bool for_cube, fus_writer *writer)
{
    fus_line(writer,
             "// Kernels for the %s cores.\n#include \"tiles.hpp\"\n\nusing namespace tiles;",
             for_cube ? "cube" : "vector");
    for (uint32_t k = 0; k < x->kernels.count; k++) {
        const ascend_launch *launch = x->kernels.items[k];
        if (launch->program.is_cube != for_cube)
            continue;
        fus_line(writer, "\n// %s", ascend_launch_title(launch, writer->arena));
        ascend_print_kernel(&launch->program, k, writer);
    }
}

static const char *pointer_text(const exporter *x, uint32_t family, uint32_t index)
{
    fus_arena *arena = x->arena;
    if (index == FUS_ABSENT)
        return "nullptr";
    const ascend_buffer *buffer = &ascend_module_of(x->coverage, family)->buffers.items[index];
    switch (buffer->storage) {
    case FUS_IN_INPUT:
        return fus_format(arena, "(uint8_t *)inputs[%" PRIu32 "]", buffer->index);
    case FUS_IN_OUTPUT:
        return fus_format(arena, "(uint8_t *)outputs[%" PRIu32 "]", buffer->index);
    case FUS_IN_CONSTANT:
        return fus_format(arena, "(uint8_t *)constants + %" PRId64,
                          x->places[family].offsets[index]);
    case FUS_IN_WORKSPACE:
        break;
    }
    return fus_format(arena, "(uint8_t *)workspace + tiling->regions[%" PRIu32 "]", buffer->index);
}

static void print_call(const exporter *x, uint32_t family, uint32_t number, fus_writer *writer)
{
    const ascend_program *program =
        &ascend_module_of(x->coverage, family)->launches.items[number].program;
    const ascend_signature signature = ascend_signature_of(program, writer->arena);
    fus_line(writer, "MODEL_LAUNCH(model_kernel%" PRIu32 ", kernels[%" PRIu32 "], stream,",
             x->places[family].kernels[number], number);
    for (uint32_t f = 0; f < signature.count; f++) {
        const ascend_formal *formal = &signature.items[f];
        switch (formal->kind) {
        case ASCEND_POINTER:
            fus_line(writer, "    %s, // %s",
                     pointer_text(x, family, program->arguments.items[formal->index].buffer),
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

static void print_launcher(const exporter *x, fus_writer *writer)
{
    fus_line(writer, "#include \"model.h\"\n#include \"tiles.hpp\"\n\n#ifndef MODEL_LAUNCH\n"
                     "#define MODEL_LAUNCH(kernel, tiling, stream, ...) \\\n"
                     "    kernel<<<(tiling).blocks, nullptr, stream>>>(__VA_ARGS__)\n#endif\n");
    fus_open(writer, "void model_launch(const model_tiling *tiling, void *const inputs[], void "
                     "*const outputs[],\n                  void *constants, void *workspace, void "
                     "*stream)");
    if (x->kernels.count)
        fus_line(writer, "const model_kernel_tiling *kernels = tiling->kernels;");
    for (uint32_t f = 0; f < x->coverage->families.count; f++) {
        const uint32_t count = ascend_module_of(x->coverage, f)->launches.count;
        if (count == 0)
            continue;
        fus_open(writer, "if (tiling->key == %" PRIu32 ")", f + 1);
        for (uint32_t l = 0; l < count; l++)
            print_call(x, f, l, writer);
        fus_close(writer);
    }
    fus_close(writer);
}

static void add_constants(const exporter *x, fus_folder *export)
{
    char *bytes = fus_alloc(x->arena, (size_t)x->constant_bytes, 1);
    for (uint32_t c = 0; c < x->constants.count; c++) {
        const ascend_buffer *buffer = &x->constants.items[c];
        memcpy(bytes + buffer->offset, buffer->data, (size_t)ascend_buffer_bytes(buffer));
    }
    fus_folder_bytes(export, "constants.bin", bytes, (size_t)x->constant_bytes);
}

fus_status ascend_export(const fus_coverage *coverage, const char *prefix, fus_folder *export,
                         fus_error *error)
{
    (void)prefix, (void)error;
    exporter x = {coverage, export->arena,
                  .places = FUS_NEW(export->arena, family_places, coverage->families.count)};
    for (uint32_t f = 0; f < coverage->families.count; f++)
        x.places[f] = place_family(&x, ascend_module_of(coverage, f));

    enum { HEADER, TILING, LAUNCHER, DECLARATIONS, VECTOR, CUBE, FILES };
    static const char *const names[] = {"model.h",   "tiling.c",   "launch.cpp",
                                        "kernels.h", "vector.cpp", "cube.cpp"};
    fus_writer texts[FILES];
    for (int f = 0; f < FILES; f++)
        texts[f] = (fus_writer){.arena = x.arena};
    ascend_print_header(coverage, &texts[HEADER]);
    ascend_print_tiling(coverage, &texts[TILING]);
    print_launcher(&x, &texts[LAUNCHER]);
    print_declarations(&x, &texts[DECLARATIONS]);
    print_kernels(&x, false, &texts[VECTOR]);
    print_kernels(&x, true, &texts[CUBE]);
    for (int f = 0; f < FILES; f++)
        fus_folder_text(export, names[f], fus_text(&texts[f]));
    fus_folder_text(export, "tiles.hpp", ascend_tiles_header());
    add_constants(&x, export);
    return FUS_OK;
}
