#include "target/ascend/program.h"

#include "base/integer.h"

#include <string.h>

static ascend_scalar add_expression(ascend_program *program, ascend_expression expression)
{
    FUS_PUSH(program->arena, program->expressions, expression);
    return (ascend_scalar){program->expressions.count - 1};
}

static ascend_scalar ascend_variable(ascend_program *program, const char *name)
{
    return add_expression(program, (ascend_expression){ASCEND_VARIABLE, .name = name});
}

ascend_program ascend_new_program(fus_arena *arena)
{
    ascend_program program = {.arena = arena};
    ascend_number(&program, 0);
    ascend_add_tile(&program, (ascend_tile){0});
    program.core = ascend_variable(&program, "core");
    program.cores = ascend_variable(&program, "cores");
    program.sub_block = ascend_variable(&program, "sub_block");
    return program;
}

ascend_scalar ascend_number(ascend_program *program, int64_t value)
{
    return add_expression(program, (ascend_expression){ASCEND_NUMBER, .value = value});
}

ascend_scalar ascend_parameter(ascend_program *program, const char *name, int64_t value)
{
    for (uint32_t i = 0; i < program->expressions.count; i++) {
        const ascend_expression *known = &program->expressions.items[i];
        if (known->is_parameter && strcmp(known->name, name) == 0)
            return (ascend_scalar){i};
    }
    return add_expression(program, (ascend_expression){ASCEND_VARIABLE, .value = value,
                                                       .name = name, .is_parameter = true});
}

static bool is_number(const ascend_program *program, ascend_scalar scalar, int64_t value)
{
    const ascend_expression *expression = ascend_expression_of(program, scalar);
    return expression->form == ASCEND_NUMBER && expression->value == value;
}

ascend_scalar ascend_combine(ascend_program *program, ascend_scalar left, ascend_arithmetic form,
                             ascend_scalar right)
{
    bool adds = form == ASCEND_PLUS || form == ASCEND_MINUS;
    bool scales = form == ASCEND_TIMES || form == ASCEND_OVER;
    if ((adds || scales) && is_number(program, right, scales))
        return left;
    if ((form == ASCEND_PLUS || form == ASCEND_TIMES) && is_number(program, left, scales))
        return right;
    if (form == ASCEND_TIMES && (is_number(program, left, 0) || is_number(program, right, 0)))
        return ascend_number(program, 0);
    return add_expression(program, (ascend_expression){form, left, right, .name = NULL});
}

ascend_scalar ascend_combine_with(ascend_program *program, ascend_scalar left,
                                  ascend_arithmetic form, int64_t right)
{
    return ascend_combine(program, left, form, ascend_number(program, right));
}

ascend_scalar ascend_count_tiles(ascend_program *program, ascend_scalar extent, int64_t size)
{
    ascend_scalar padded = ascend_combine_with(program, extent, ASCEND_PLUS, size - 1);
    return ascend_combine_with(program, padded, ASCEND_OVER, size);
}

ascend_scalar ascend_distance(ascend_program *program, const char *name, int64_t value)
{
    return value == 0 || value == 1 ? ascend_number(program, value)
                                    : ascend_parameter(program, name, value);
}

ascend_scalar ascend_position(ascend_program *program, const char *name, const fus_affine *affine,
                              fus_axes axes, const ascend_scalar *at)
{
    ascend_scalar sum = ascend_number(program, affine->origin);
    if (affine->origin)
        sum =
            ascend_distance(program, fus_format(program->arena, "%s_origin", name), affine->origin);
    FUS_EACH_BIT (a, axes) {
        if (!affine->strides[a])
            continue;
        ascend_scalar stride = ascend_distance(
            program, fus_format(program->arena, "%s_stride%d", name, a), affine->strides[a]);
        sum = ascend_combine(program, sum, ASCEND_PLUS,
                             ascend_combine(program, at[a], ASCEND_TIMES, stride));
    }
    return sum;
}

uint32_t ascend_add_tile(ascend_program *program, ascend_tile tile)
{
    tile.slots = fus_max(tile.slots, 1);
    tile.bytes = fus_max(tile.bytes, tile.rows * tile.row_bytes);
    FUS_PUSH(program->arena, program->tiles, tile);
    return program->tiles.count - 1;
}

void ascend_emit(ascend_program *program, ascend_instruction instruction)
{
    FUS_PUSH(program->arena, program->code, instruction);
}

void ascend_assign(ascend_program *program, ascend_scalar variable, ascend_scalar value)
{
    ascend_emit(program, (ascend_instruction){ASCEND_ASSIGN, .variable = variable, .value = value});
}

ascend_scalar ascend_let(ascend_program *program, const char *name, ascend_scalar value)
{
    ascend_scalar variable = ascend_variable(program, name);
    ascend_assign(program, variable, value);
    return variable;
}

ascend_scalar ascend_open_loop(ascend_program *program, const char *name, ascend_scalar start,
                               ascend_scalar limit, int64_t step)
{
    ascend_instruction loop = {ASCEND_LOOP, .value = start, .limit = limit};
    loop.variable = ascend_variable(program, name);
    loop.step = ascend_number(program, step);
    ascend_emit(program, loop);
    return loop.variable;
}

void ascend_close_loop(ascend_program *program)
{
    ascend_emit(program, (ascend_instruction){.op = ASCEND_END});
}

static ascend_scalar first_tile_of(ascend_program *program, ascend_scalar core, ascend_scalar tiles)
{
    return ascend_combine(program, ascend_combine(program, core, ASCEND_TIMES, tiles), ASCEND_OVER,
                          program->cores);
}

void ascend_share_tiles(ascend_program *program, ascend_scalar tile_count, ascend_scalar share[2])
{
    program->tile_count = tile_count;
    ascend_scalar tiles = ascend_let(program, "tiles", tile_count);
    ascend_scalar next = ascend_combine_with(program, program->core, ASCEND_PLUS, 1);
    share[0] = first_tile_of(program, program->core, tiles);
    share[1] = ascend_let(program, "end", first_tile_of(program, next, tiles));
}

ascend_scalar ascend_open_tile_loop(ascend_program *program, ascend_scalar tile_count)
{
    ascend_scalar share[2];
    ascend_share_tiles(program, tile_count, share);
    return ascend_open_loop(program, "tile", share[0], share[1], 1);
}

int64_t ascend_bytes_used(const ascend_program *program, ascend_memory memory)
{
    int64_t end = 0;
    for (uint32_t t = 1; t < program->tiles.count; t++)
        if (program->tiles.items[t].memory == memory)
            end = fus_max(end, ascend_tile_end(&program->tiles.items[t]));
    return end;
}

ascend_pipe ascend_pipe_of(const ascend_program *program, const ascend_instruction *instruction)
{
    if (instruction->op == ASCEND_STORE)
        return ascend_tile_of(program, instruction->sources)->memory == ASCEND_UB ? ASCEND_MTE3
                                                                                  : ASCEND_FIX;
    const ascend_memory memory = ascend_tile_of(program, &instruction->result)->memory;
    if (instruction->op == ASCEND_LOAD)
        return memory == ASCEND_UB ? ASCEND_MTE2 : ASCEND_CUBE_MTE2;
    switch (memory) { /* A gather orders itself with the vector pipe, both ways. */
    case ASCEND_UB:
        return ASCEND_V;
    case ASCEND_L0C:
        return ASCEND_M;
    case ASCEND_SCALE_TABLE:
        return ASCEND_FIX;
    default:
        return ASCEND_MTE1;
    }
}

const ascend_operand *ascend_main_operand(const ascend_instruction *instruction)
{
    const ascend_op op = instruction->op;
    if (op == ASCEND_SELECT || op == ASCEND_GATHER || op == ASCEND_WINDOWS ||
        !instruction->sources[0].tile)
        return &instruction->result;
    return &instruction->sources[0];
}
