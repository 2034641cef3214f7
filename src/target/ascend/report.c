#include "target/ascend/report.h"

#include "base/integer.h"
#include "base/text.h"
#include "target/ascend/cube.h"
#include "target/ascend/print.h"
#include "target/ascend/walk.h"

#include <inttypes.h>

#define AS_NAME(id, name) name,
static const char *const field_names[] = {ASCEND_KEY_FIELDS(AS_NAME)};
#undef AS_NAME

static const char *const template_names[] = {
    [ASCEND_MAP] = "map", [ASCEND_RESIDENT] = "resident", [ASCEND_PASSES] = "passes"};

const char *ascend_launch_title(const ascend_launch *launch, fus_arena *arena)
{
    enum { MOST_NAMED = 6 };
    const fus_kernel *kernel = launch->kernel;
    fus_writer title = {.arena = arena};
    fus_write(&title, "%s%s%s, %s", launch->has_head ? "head, " : "", launch->role,
              launch->has_tail ? " and tail" : "", fus_kernel_kind(kernel));
    for (uint32_t o = 0; o < kernel->origins.count && o < MOST_NAMED; o++)
        fus_write(&title, "%s %s '%s'", o ? "," : ":",
                  fus_printable(arena, kernel->origins.items[o]->op, ""),
                  fus_printable(arena, kernel->origins.items[o]->name, ""));
    if (kernel->origins.count > MOST_NAMED)
        fus_write(&title, " and %" PRIu32 " more", kernel->origins.count - MOST_NAMED);
    return fus_text(&title);
}

/* Both kinds of core have an MTE2. */
static const char *pipe_name(const ascend_launch *launch, int pipe)
{
    return pipe == ASCEND_MTE2 && launch->program.is_mixed ? "vector MTE2"
                                                           : ascend_pipe_names[pipe];
}

static double total_cycles(const ascend_module *module)
{
    double total = 0;
    for (uint32_t l = 0; l < module->launches.count; l++)
        total += module->launches.items[l].cycles.total;
    return total;
}

static const char *source_of(const ascend_module *module, uint32_t number, fus_arena *arena)
{
    fus_writer source = {.arena = arena};
    ascend_print_kernel(&module->launches.items[number].program,
                        fus_format(arena, "model_kernel%" PRIu32, number), &source);
    return fus_text(&source);
}

/* Text */

static const char *list_text(fus_arena *arena, const int64_t *values, int count)
{
    return fus_shape_text(arena, &(fus_shape){count, {values[0], values[1]}});
}

static void describe_where(const ascend_where *where, fus_writer *writer)
{
    fus_arena *arena = writer->arena;
    if (!where->valid) {
        fus_line(writer, "Where: no record, since its mask is a scalar");
        return;
    }
    fus_line(writer,
             "Where: output_dims %s, strides %s, outer_call_count %" PRId64
             ", is_bcast_src0 %d, is_bcast_src1 %d",
             list_text(arena, where->output_dims, where->rank),
             list_text(arena, where->output_strides, where->rank), where->outer_call_count,
             where->is_bcast_src0, where->is_bcast_src1);
}

static void describe_tiling(const ascend_launch *launch, fus_writer *writer)
{
    const ascend_tiling *tiling = &launch->tiling;
    fus_write(writer, "tile: %" PRId64 " x %" PRId64, tiling->rows, tiling->columns);
    if (launch->program.is_cube)
        fus_write(writer, " x %" PRId64, tiling->depth);
    if (tiling->repeats)
        fus_write(writer, ", repeated %" PRId64 " times", tiling->repeats);
    fus_write(writer, "%s", tiling->is_dense ? ", dense" : "");
    fus_write(writer, "; tiles: %" PRId64 "; blocks: %d", ascend_tile_count(&launch->program),
              launch->blocks);
    fus_line(writer, "%s", launch->sub_blocks > 1 ? ", of two sub-blocks" : "");

    fus_write(writer, "tiling key: %" PRIu32 " (", launch->key);
    if (!launch->program.is_cube)
        fus_write(writer, "%s", template_names[launch->key]);
    FUS_EACH_BIT (field, launch->program.is_cube ? launch->key : 0)
        fus_write(writer, "%s%s", field == fus_next_bit(launch->key, 0) ? "" : ", ",
                  field_names[field]);
    fus_line(writer, ")");
}

static void describe_launch(const ascend_launch *launch, fus_writer *writer)
{
    const ascend_program *program = &launch->program;
    describe_tiling(launch, writer);
    fus_write(writer, "bytes:");
    for (int m = 0, listed = 0; m < ASCEND_MEMORY_COUNT; m++)
        if (ascend_bytes_used(program, m))
            fus_write(writer, "%s %s %" PRId64, listed++ ? "," : "", ascend_memory_names[m],
                      ascend_bytes_used(program, m));
    fus_end_line(writer);
    fus_write(writer, "cycles: %.0f; by pipe:", launch->cycles.total);
    for (int p = 0, listed = 0; p < ASCEND_PIPE_COUNT; p++)
        if (launch->cycles.pipes[p] > 0)
            fus_write(writer, "%s %s %.0f", listed++ ? "," : "", pipe_name(launch, p),
                      launch->cycles.pipes[p]);
    fus_end_line(writer);
    for (uint32_t i = 0; i < program->code.count; i++)
        if (program->code.items[i].where)
            describe_where(program->code.items[i].where, writer);
}

static void report_text(const fus_report *report, fus_writer *writer)
{
    const ascend_module *module = report->executable;
    fus_line(writer,
             "Ascend %s. Kernels: %" PRIu32 "; predicted cycles: %.0f; workspace: %" PRId64
             " bytes",
             module->settings->chip->name, module->launches.count, total_cycles(module),
             module->workspace_bytes);
    if (module->launches.count == 0)
        fus_line(writer, "The result is empty: tiling key 0, and no work.");
    for (uint32_t l = 0; l < module->launches.count; l++) {
        const ascend_launch *launch = &module->launches.items[l];
        fus_line(writer, "\nkernel %" PRIu32 ": %s", l, ascend_launch_title(launch, writer->arena));
        writer->depth++;
        describe_launch(launch, writer);
        writer->depth--;
        if (report->with_source)
            fus_write(writer, "\n%s", source_of(module, l, writer->arena));
    }
}

/* JSON */

static void where_json(const ascend_where *where, fus_json *json)
{
    fus_json_open_object(json, NULL);
    fus_json_bool(json, "valid", where->valid);
    fus_json_bool(json, "is_bcast_src0", where->is_bcast_src0);
    fus_json_bool(json, "is_bcast_src1", where->is_bcast_src1);
    fus_json_int(json, "outer_call_count", where->outer_call_count);
    fus_json_ints(json, "output_dims", where->output_dims, where->rank);
    fus_json_ints(json, "output_strides", where->output_strides, where->rank);
    fus_json_ints(json, "mask_strides", where->mask_strides, where->rank);
    fus_json_ints(json, "input_strides", where->input_strides, where->rank);
    fus_json_close_object(json);
}

static void cube_json(const ascend_launch *launch, fus_json *json)
{
    fus_json_bool(json, "is_convolution", launch->is_convolution);
    fus_json_bool(json, "has_head", launch->has_head);
    fus_json_bool(json, "has_tail", launch->has_tail);
    fus_json_open_object(json, "key_fields");
    for (int field = 0; field < ASCEND_FIELD_COUNT; field++)
        fus_json_bool(json, field_names[field], fus_has_bit(launch->key, field));
    fus_json_close_object(json);
    fus_json_open_object(json, "slots");
    for (ascend_slot a = 0; a < ASCEND_SLOT_COUNT; a++)
        fus_json_bool(json, launch->program.arguments.items[a].name,
                      launch->program.arguments.items[a].buffer != FUS_ABSENT);
    fus_json_close_object(json);
}

static void launch_json(const ascend_launch *launch, fus_json *json)
{
    const ascend_program *program = &launch->program;
    const int64_t tile[] = {launch->tiling.rows, launch->tiling.columns, launch->tiling.depth};
    fus_json_string(json, "role", launch->role);
    fus_json_string(json, "kind", fus_kernel_kind(launch->kernel));
    fus_json_open_array(json, "nodes");
    for (uint32_t o = 0; o < launch->kernel->origins.count; o++)
        fus_json_string(json, NULL, launch->kernel->origins.items[o]->name);
    fus_json_close_array(json);
    fus_json_ints(json, "tile", tile, program->is_cube ? 3 : 2);
    fus_json_int(json, "tiles", ascend_tile_count(program));
    fus_json_int(json, "blocks", launch->blocks);
    fus_json_int(json, "sub_blocks", launch->sub_blocks);
    fus_json_int(json, "key", launch->key);
    if (program->is_cube)
        cube_json(launch, json);

    fus_json_open_object(json, "bytes");
    for (int m = 0; m < ASCEND_MEMORY_COUNT; m++)
        if (ascend_bytes_used(program, m))
            fus_json_int(json, ascend_memory_names[m], ascend_bytes_used(program, m));
    fus_json_close_object(json);
    fus_json_number(json, "cycles", launch->cycles.total);
    fus_json_open_object(json, "pipes");
    for (int p = 0; p < ASCEND_PIPE_COUNT; p++)
        if (launch->cycles.pipes[p] > 0)
            fus_json_number(json, pipe_name(launch, p), launch->cycles.pipes[p]);
    fus_json_close_object(json);
    fus_json_open_array(json, "where");
    for (uint32_t i = 0; i < program->code.count; i++)
        if (program->code.items[i].where)
            where_json(program->code.items[i].where, json);
    fus_json_close_array(json);
}

static void report_json(const fus_report *report, fus_json *json)
{
    const ascend_module *module = report->executable;
    fus_json_string(json, "target", "ascend");
    fus_json_string(json, "chip", module->settings->chip->name);
    fus_json_number(json, "cycles", total_cycles(module));
    fus_json_int(json, "workspace_bytes", module->workspace_bytes);
    fus_json_open_array(json, "kernels");
    for (uint32_t l = 0; l < module->launches.count; l++) {
        fus_json_open_object(json, NULL);
        launch_json(&module->launches.items[l], json);
        if (report->with_source)
            fus_json_string(json, "source", source_of(module, l, json->writer->arena));
        fus_json_close_object(json);
    }
    fus_json_close_array(json);
}

fus_report ascend_report(const fus_plan *plan)
{
    static const fus_report_target target = {.summary_as_text = report_text,
                                             .summary_as_json = report_json};
    return (fus_report){&target, .executable = plan->executable};
}
