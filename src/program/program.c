#include "program/program.h"

#include "base/integer.h"
#include "base/pages.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

fus_status fus_program_new(fus_program **program, fus_error *error)
{
    *program = calloc(1, sizeof **program);
    if (!*program)
        return fus_fail(error, FUS_NO_MEMORY, "out of memory");
    (*program)->metadata = (fus_metadata){"", "", "", "", "", "", .version = 0};
    return FUS_OK;
}

void fus_program_free(fus_program *program)
{
    if (!program)
        return;
    fus_arena_release(&program->arena);
    free(program);
}

void *fus_alloc_weights(fus_arena *arena, size_t bytes)
{
    enum { CACHE_LINE = 64, MANY = 1024 };
    if (bytes < MANY)
        return fus_alloc(arena, bytes, 1);
    size_t alignment = bytes >= FUS_HUGE_PAGE_BYTES ? FUS_HUGE_PAGE_BYTES : CACHE_LINE;
    char *memory = fus_alloc(arena, bytes + alignment, 1);
    memory += -(uintptr_t)memory % alignment;
    if (alignment == FUS_HUGE_PAGE_BYTES)
        (void)madvise(memory, bytes, MADV_HUGEPAGE);
    return memory;
}

fus_status fus_make_shape(fus_arena *arena, const int64_t *dims, size_t rank, fus_shape *shape,
                          fus_error *error)
{
    if (rank > FUS_MAX_RANK)
        return fus_fail(error, FUS_UNSUPPORTED, "found rank %zu, and the limit is %d", rank,
                        FUS_MAX_RANK);
    *shape = (fus_shape){.rank = (int)rank};
    for (size_t axis = 0; axis < rank; axis++)
        shape->dims[axis] = dims[axis];
    if (!fus_shape_is_valid(shape))
        return fus_fail(error, FUS_INVALID,
                        "found shape %s, expected no negative dimension and at most 2^56 elements",
                        fus_shape_text(arena, shape));
    return FUS_OK;
}

fus_status fus_check_dtype_number(fus_dtype dtype, fus_error *error)
{
    if (!fus_dtype_name(dtype))
        return fus_fail(error, FUS_INVALID, "the number %d names no dtype", (int)dtype);
    return FUS_OK;
}

fus_status fus_check_open_shape(const fus_port *port, fus_error *error)
{
    if (port->rank < FUS_UNKNOWN || port->rank > FUS_MAX_RANK)
        return fus_fail(error, FUS_INVALID, "found rank %d, expected FUS_UNKNOWN or 0 to %d",
                        port->rank, FUS_MAX_RANK);
    for (int axis = 0; axis < port->rank; axis++)
        if (port->shape[axis] < FUS_UNKNOWN)
            return fus_fail(error, FUS_INVALID,
                            "axis %d: found %" PRId64 ", expected FUS_UNKNOWN or a size", axis,
                            port->shape[axis]);
    return FUS_OK;
}

static void reserve_no_value(fus_program *program)
{
    if (program->values.count == 0)
        FUS_PUSH(&program->arena, program->values, (fus_value){.name = ""});
}

fus_value_id fus_new_value(fus_program *program, const char *name)
{
    reserve_no_value(program);
    FUS_PUSH(&program->arena, program->values, (fus_value){.name = name});
    return (fus_value_id){program->values.count - 1};
}

fus_value_id fus_value_named(fus_program *program, const char *name)
{
    reserve_no_value(program);
    if (!*name)
        return (fus_value_id){0};

    fus_hash key = fus_hash_text(name);
    uint32_t index = fus_table_get(&program->by_name, key);
    if (index == FUS_ABSENT) {
        index = fus_new_value(program, name).index;
        fus_table_set(&program->arena, &program->by_name, key, index);
    }
    return (fus_value_id){index};
}

fus_status fus_add_input(fus_program *program, const fus_port *port, fus_error *error)
{
    fus_value_id id = fus_value_named(program, port->name);
    fus_value *value = &program->values.items[id.index];
    if (!id.index)
        return fus_fail(error, FUS_INVALID, "input %" PRIu32 " has no name", program->inputs.count);
    if (value->is_input)
        return fus_fail(error, FUS_INVALID, "input \"%s\" is declared twice", port->name);
    value->is_input = true;
    value->dtype = port->dtype;
    FUS_PUSH(&program->arena, program->inputs, *port);
    FUS_PUSH(&program->arena, program->input_values, id);
    return FUS_OK;
}

fus_status fus_add_constant(fus_program *program, const char *name, const fus_literal *literal,
                            fus_error *error)
{
    return fus_set_constant(program, fus_value_named(program, name), literal, error);
}

fus_status fus_set_constant(fus_program *program, fus_value_id id, const fus_literal *literal,
                            fus_error *error)
{
    fus_value *value = &program->values.items[id.index];
    if (!id.index)
        return fus_fail(error, FUS_INVALID, "a constant has no name");
    if (value->literal)
        return fus_fail(error, FUS_INVALID, "constant \"%s\" is defined twice", value->name);
    value->literal = literal;
    if (!value->is_input)
        value->dtype = literal->dtype;
    return FUS_OK;
}

fus_status fus_add_output(fus_program *program, const fus_port *port, fus_error *error)
{
    fus_value_id id = fus_value_named(program, port->name);
    if (!id.index)
        return fus_fail(error, FUS_INVALID, "output %" PRIu32 " has no name",
                        program->outputs.count);
    FUS_PUSH(&program->arena, program->outputs, *port);
    FUS_PUSH(&program->arena, program->output_values, id);
    return FUS_OK;
}

fus_call *fus_add_call(fus_program *program, const fus_call *node)
{
    uint32_t position = program->nodes.count;
    FUS_PUSH(&program->arena, program->nodes, *node);
    program->nodes.items[position].position = position;
    return &program->nodes.items[position];
}

void fus_lacks(fus_program *program, const char *format, ...)
{
    char text[256];
    va_list args;
    va_start(args, format);
    (void)vsnprintf(text, sizeof text, format, args);
    va_end(args);

    fus_hash key = fus_hash_text(text);
    if (fus_table_get(&program->lacks_seen, key) != FUS_ABSENT)
        return;
    fus_table_set(&program->arena, &program->lacks_seen, key, program->lacks.count);
    FUS_PUSH(&program->arena, program->lacks, fus_format(&program->arena, "%s", text));
}

fus_status fus_report_lacks(fus_program *program, fus_error *error)
{
    if (program->lacks.count == 0)
        return FUS_OK;
    fus_writer list = {.arena = &program->arena};
    for (uint32_t i = 0; i < program->lacks.count; i++)
        fus_write(&list, "%s%s", i ? ", " : "", program->lacks.items[i]);
    return fus_fail(error, FUS_UNSUPPORTED, "Fusile does not support %s", fus_text(&list));
}

size_t fus_literal_bytes(const fus_literal *literal)
{
    const size_t count = (size_t)fus_elements(&literal->shape);
    return literal->is_bit_packed ? (count * (size_t)fus_dtype_bits(literal->dtype) + 7) / 8
                                  : count * fus_dtype_size(literal->dtype);
}

fus_dtype fus_dtype_numbered(fus_program *program, int64_t number)
{
    enum { STRING = 8 };
    if (number >= 0 && number <= INT32_MAX && fus_dtype_name((fus_dtype)number))
        return (fus_dtype)number;
    if (number == STRING)
        fus_lacks(program, "dtype string");
    else
        fus_lacks(program, "dtype number %" PRId64, number);
    return FUS_NO_DTYPE;
}

fus_attribute fus_ints_named(fus_arena *arena, const char *name, const int64_t *values,
                             size_t count)
{
    const int64_t *copy = fus_copy(arena, values, count, sizeof *values);
    return (fus_attribute){name, FUS_HOLDS_INTS, count, .ints = copy};
}

fus_attribute fus_floats_named(fus_arena *arena, const char *name, const float *values,
                               size_t count)
{
    double *copy = FUS_NEW(arena, double, count);
    for (size_t i = 0; i < count; i++)
        copy[i] = values[i];
    return (fus_attribute){name, FUS_HOLDS_FLOATS, count, .floats = copy};
}

const fus_attribute *fus_find_attribute(const fus_call *node, const char *name)
{
    for (uint32_t i = 0; i < node->attributes.count; i++)
        if (strcmp(node->attributes.items[i].name, name) == 0)
            return &node->attributes.items[i];
    return NULL;
}

void fus_locate_call(fus_error *error, const fus_call *node)
{
    if (node->place)
        fus_locate(error, "%s: %s", node->place, node->source_op ? node->source_op : node->op);
    else if (*node->name)
        fus_locate(error, "node \"%s\" (%s)", node->name, node->op);
    else
        fus_locate(error, "node %" PRIu32 " (%s)", node->position, node->op);
    if (error && node->excerpt) {
        fus_error located = *error;
        fus_describe(error, located.status, "%s\n%s", located.message, node->excerpt);
    }
}

uint32_t fus_count_prerequisites(const fus_call *node)
{
    return 1 + node->inputs.count + node->body.arguments.count + node->body.results.count;
}

fus_value_id fus_prerequisite(const fus_call *node, uint32_t number)
{
    if (number <= node->inputs.count)
        return number ? node->inputs.items[number - 1] : node->guard;
    number -= 1 + node->inputs.count;
    return number < node->body.arguments.count
               ? node->body.arguments.items[number]
               : node->body.results.items[number - node->body.arguments.count];
}
