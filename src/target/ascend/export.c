#include "base/embedded.h"
#include "target/ascend/host.h"
#include "target/ascend/print.h"
#include "target/ascend/report.h"
#include "target/ascend/target.h"
#include "target/skeleton.h"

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
    const char *prefix;
    family_places *places;
    fus_table by_content; /* The number of a kernel, or the offset of a constant in alignments. */
    FUS_LIST(const ascend_launch *) kernels;
    FUS_LIST(ascend_buffer) constants;
    int64_t constant_bytes;
} exporter;

static uint32_t place_kernel(exporter *x, const ascend_launch *launch)
{
    fus_writer source = {.arena = x->arena};
    ascend_print_kernel(&launch->program, "", &source);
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

static const char *kernel_name(const exporter *x, uint32_t number)
{
    return fus_format(x->arena, "%s_kernel%" PRIu32, x->prefix, number);
}

static void print_declarations(const exporter *x, fus_writer *writer)
{
    fus_line(writer, "// The kernels. Include PTO first.\n#pragma once\n\n#include <stdint.h>");
    for (uint32_t k = 0; k < x->kernels.count; k++) {
        fus_end_line(writer);
        ascend_print_declaration(&x->kernels.items[k]->program, kernel_name(x, k), writer);
        fus_line(writer, ";");
    }
}

/* Each kind of kernel takes different flags of the device compiler, and so has a file. */
static const char *const kinds[] = {"vector", "cube", "mixed"};

/* Returns whether there are any. */
static bool print_kernels(const exporter *x, int kind, fus_writer *writer)
{
    bool has_any = false;
    fus_line(writer, "// The %s kernels.\n#include \"tiles.hpp\"\n\nusing namespace tiles;",
             kinds[kind]);
    for (uint32_t k = 0; k < x->kernels.count; k++) {
        const ascend_launch *launch = x->kernels.items[k];
        if (launch->program.is_cube + launch->program.is_mixed != kind)
            continue;
        fus_line(writer, "\n// %s", ascend_launch_title(launch, writer->arena));
        ascend_print_kernel(&launch->program, kernel_name(x, k), writer);
        has_any = true;
    }
    return has_any;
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
    fus_line(writer, "%s_LAUNCH(%s, kernels[%" PRIu32 "], stream,",
             fus_capitals(x->arena, x->prefix), kernel_name(x, x->places[family].kernels[number]),
             number);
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
        case ASCEND_SWITCHBOARD:
            fus_line(writer, "    switchboard, // %s", formal->name);
            break;
        case ASCEND_BLOCKS:
            fus_line(writer, "    kernels[%" PRIu32 "].blocks);", number);
            break;
        }
    }
}

static const char *launches_text(const exporter *x)
{
    fus_writer text = {.arena = x->arena, .depth = 1}, *writer = &text;
    if (x->kernels.count)
        fus_line(writer, "const %s_kernel_tiling *kernels = tiling->kernels;", x->prefix);
    for (uint32_t f = 0; f < x->coverage->families.count; f++) {
        const uint32_t count = ascend_module_of(x->coverage, f)->launches.count;
        if (count == 0)
            continue;
        fus_open(writer, "if (tiling->key == %" PRIu32 ")", f + 1);
        for (uint32_t l = 0; l < count; l++)
            print_call(x, f, l, writer);
        fus_close(writer);
    }
    return fus_text(writer);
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

static const char *number_text(const exporter *x, int64_t number)
{
    return fus_format(x->arena, "%" PRId64, number);
}

/* `sources` are the files that hold kernels. */
static void add_skeleton(const exporter *x, const char *sources, bool has_mixed, fus_folder *export)
{
#include "ascend_skeleton.inc"
    const ascend_host host = ascend_print_host(x->coverage, x->prefix, x->arena);
    const ascend_chip *chip = ascend_module_of(x->coverage, 0)->settings->chip;
    const fus_program *program = x->coverage->families.items[0].plan->program;
    const fus_blank blanks[] = {
        {"prefix", x->prefix},
        {"PREFIX", fus_capitals(x->arena, x->prefix)},
        {"chip", chip->name},
        {"architecture", chip->is_950 ? "dav-c310" : "dav-c220"},
        {"sources", sources},
        {"if_mixed", has_mixed ? "" : NULL},
        {"inputs", number_text(x, program->inputs.count)},
        {"outputs", number_text(x, program->outputs.count)},
        {"kernels", number_text(x, host.most_launches)},
        {"most_rank", number_text(x, FUS_MAX_RANK)},
        {"output_room", number_text(x, fus_max(program->outputs.count, 1))},
        {"kernel_room", number_text(x, fus_max(host.most_launches, 1))},
        {"data_room", number_text(x, fus_max(host.most_data, 1))},
        {"region_room", number_text(x, host.most_regions + 1)},
        {"ports", host.ports},
        {"input_list", host.input_list},
        {"output_list", host.output_list},
        {"families", host.families},
        {"choice", host.choice},
        {"checks", host.checks},
        {"launches", launches_text(x)},
    };
    fus_add_skeleton(export, fus_embedded_text(embedded), blanks);
}

fus_status ascend_export(const fus_coverage *coverage, const char *prefix, fus_folder *export,
                         fus_error *error)
{
    FUS_TRY(fus_check_prefix(prefix, error));
    fus_arena *arena = export->arena;
    exporter x = {coverage, arena, prefix,
                  .places = FUS_NEW(arena, family_places, coverage->families.count)};
    for (uint32_t f = 0; f < coverage->families.count; f++)
        x.places[f] = place_family(&x, ascend_module_of(coverage, f));

    fus_writer declarations = {.arena = arena}, sources = {.arena = arena};
    print_declarations(&x, &declarations);
    fus_folder_text(export, "kernels.h", fus_text(&declarations));
    bool has_any = false;
    for (int kind = 0; kind < FUS_COUNT(kinds); kind++) {
        fus_writer kernels = {.arena = arena};
        const char *name = fus_format(arena, "%s.cpp", kinds[kind]);
        has_any = print_kernels(&x, kind, &kernels);
        fus_folder_text(export, name, fus_text(&kernels));
        if (has_any)
            fus_write(&sources, "%s%s", sources.length ? " " : "", name);
    }
    add_skeleton(&x, fus_text(&sources), has_any, export); /* The mixed ones came last. */
    add_constants(&x, export);
    return FUS_OK;
}
