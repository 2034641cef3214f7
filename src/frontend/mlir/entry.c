/* The function that is run. Its arguments are the program's inputs. The outputs are its results,
 * and then the memref arguments that it writes, under their own names.
 *
 * A Triton kernel's last six arguments are no inputs: they are the size of the grid, and the place
 * of an instance in it. */
#include "frontend/mlir/function.h"
#include "frontend/mlir/memory.h"

#include <inttypes.h>

enum { GRID_AXES = 3, LAUNCH_ARGUMENTS = 2 * GRID_AXES };

static fus_port port_of(fus_arena *arena, const char *prefix, uint32_t index, const mlir_type *type)
{
    fus_port port = {fus_format(arena, "%s%" PRIu32, prefix, index), type->dtype, type->shape.rank};
    for (int axis = 0; axis < port.rank; axis++) {
        port.shape[axis] = type->shape.dims[axis];
        if (port.shape[axis] == FUS_UNKNOWN)
            port.dim_names[axis] = fus_format(arena, "%s.%d", port.name, axis);
    }
    return port;
}

/* The launcher supplies these, so the user need not. */
static bool is_scratch(const mlir_function *entry, uint32_t index)
{
    static const char *const marks[] = {"WorkspaceArgIdx", "SyncBlockLockArgIdx"};
    for (int i = 0; i < FUS_COUNT(marks); i++) {
        const mlir_attribute *mark = mlir_find_entry(&entry->op->attributes, marks[i]);
        if (mark && mark->kind == MLIR_INTEGER && mark->integer == index)
            return true;
    }
    return false;
}

static mlir_known add_input(mlir_converter *converter, const mlir_function *entry, uint32_t index)
{
    fus_program *program = converter->program;
    const mlir_type *type = &entry->op->region->arguments.items[index]->type;
    fus_port port = port_of(&program->arena, "arg", index, type);
    fus_add_input(program, &port, NULL);
    fus_value_id id = fus_value_named(program, port.name);
    fus_value *value = &program->values.items[id.index];
    value->is_size = type->is_index && !type->is_tensor && !type->is_memref;
    if (!type->is_memref)
        return (mlir_known){id};
    if (is_scratch(entry, index) && port.rank == 1 && port.shape[0] == FUS_UNKNOWN)
        value->literal =
            MLIR_KEEP(&program->arena, fus_literal, {type->dtype, {1, {0}}, &program->arena});
    return (mlir_known){.view = mlir_shared_buffer(converter, id, type, port)};
}

static void add_output(mlir_converter *converter, fus_port port, fus_value_id value)
{
    fus_program *program = converter->program;
    FUS_PUSH(&program->arena, program->outputs, port);
    FUS_PUSH(&program->arena, program->output_values, value);
}

static void add_result(mlir_converter *converter, uint32_t index, const mlir_value *value)
{
    const mlir_known known = converter->known[value->index];
    add_output(converter, port_of(&converter->program->arena, "result", index, &value->type),
               known.view ? mlir_load(converter, known.view) : known.id);
}

static void add_buffers(mlir_converter *converter, bool only_written)
{
    for (const mlir_buffer *b = converter->buffers.items; b != FUS_END(converter->buffers); b++)
        if (b->port && (b->is_written || !only_written))
            add_output(converter, *b->port, b->contents);
}

/* The grid */

static bool takes_grid(mlir_converter *converter, const mlir_function *entry, bool is_asked_for)
{
    if (!is_asked_for && !mlir_find_entry(&entry->op->attributes, "global_kernel"))
        return false;
    const mlir_values *arguments = &entry->op->region->arguments;
    const mlir_attribute *signature = mlir_find_entry(&entry->op->attributes, "function_type");
    bool fits = arguments->count >= LAUNCH_ARGUMENTS && !(signature && signature->results.count);
    for (uint32_t i = 1; fits && i <= LAUNCH_ARGUMENTS; i++)
        fits = mlir_same_type(&arguments->items[arguments->count - i]->type, &(mlir_type){FUS_I32});
    if (is_asked_for && !fits)
        mlir_reject(converter, FUS_INVALID,
                    "option 'grid' is for a Triton kernel, which has no results and whose last six "
                    "arguments are i32");
    return fits;
}

static mlir_known launch_argument(mlir_converter *converter, int position)
{
    const int axis = position % GRID_AXES;
    fus_value_id x = mlir_index(converter, position < GRID_AXES ? converter->grid[axis] : 0);
    if (position >= GRID_AXES && converter->grid[axis] > 1) {
        x = mlir_emit_for_all(converter, "mlir.program_id", &x, 1, true);
        mlir_with_grid(converter);
        mlir_with_int(converter, "axis", axis);
    }
    return (mlir_known){mlir_convert_to(converter, x, FUS_I32, FUS_TYPE_FN_CAST_SIGNED)};
}

/* The whole */

static void keep_function_hints(mlir_converter *converter, const mlir_function *entry)
{
    const mlir_entries *attributes = &entry->op->attributes;
    mlir_keep_hints(converter, attributes, fus_format(converter->arena, "@%s", entry->name));
    const mlir_attribute *lists = mlir_find_entry(attributes, "arg_attrs");
    const mlir_values *arguments = &entry->op->region->arguments;
    for (uint32_t i = 0; lists && i < lists->entries.count && i < arguments->count; i++)
        if (lists->entries.items[i].value->kind == MLIR_DICTIONARY)
            mlir_keep_hints(converter, &lists->entries.items[i].value->entries,
                            arguments->items[i]->name);
}

void mlir_convert_entry(mlir_converter *converter, const mlir_function *entry, const int grid[3])
{
    fus_arena *arena = &converter->program->arena;
    const char *at = entry->op->at;
    converter->frame =
        (mlir_frame){entry->op, fus_format(arena, "@%s", entry->name),
                     mlir_place(converter->in, at, arena), mlir_excerpt(converter->in, at, arena)};
    fus_value_named(converter->program, ""); /* Takes the index that means no value. */
    keep_function_hints(converter, entry);
    converter->instances = 1;
    for (int axis = 0; axis < GRID_AXES; axis++)
        converter->instances *= converter->grid[axis] = fus_max(grid[axis], 1);

    const uint32_t total = entry->op->region->arguments.count;
    const uint32_t inputs = total - (takes_grid(converter, entry, grid[0]) ? LAUNCH_ARGUMENTS : 0);
    mlir_known *arguments = FUS_NEW(converter->arena, mlir_known, total);
    for (uint32_t i = 0; i < total; i++)
        arguments[i] = i < inputs ? add_input(converter, entry, i)
                                  : launch_argument(converter, (int)(i - inputs));
    uint32_t count = 0;
    mlir_value *const *results = mlir_inline(converter, entry, arguments, total, &count);
    for (uint32_t i = 0; results && i < count; i++)
        add_result(converter, i, results[i]);
    add_buffers(converter, true);
    if (converter->program->outputs.count == 0) /* Its accesses and assertions are still checked. */
        add_buffers(converter, false);
    if (converter->program->outputs.count == 0)
        mlir_reject(converter, FUS_UNSUPPORTED, "Fusile does not support an entry without results");
}
