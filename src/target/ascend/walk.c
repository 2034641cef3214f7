#include "target/ascend/walk.h"

#include "base/integer.h"

int64_t ascend_value_of(const ascend_walk *walk, ascend_scalar scalar)
{
    const ascend_expression *expression = ascend_expression_of(walk->program, scalar);
    if (expression->form == ASCEND_NUMBER)
        return expression->value;
    if (expression->is_parameter)
        return ascend_size_at(walk, expression->value);
    if (expression->form == ASCEND_VARIABLE)
        return walk->values ? walk->values[scalar.index] : 0;

    int64_t left = ascend_value_of(walk, expression->left);
    int64_t right = ascend_value_of(walk, expression->right);
    switch (expression->form) {
    case ASCEND_PLUS:
        return left + right;
    case ASCEND_MINUS:
        return left - right;
    case ASCEND_TIMES:
        return left * right;
    case ASCEND_OVER:
        return right ? left / right : 0;
    case ASCEND_MODULO:
        return right ? left % right : 0;
    case ASCEND_LEAST:
        return fus_min(left, right);
    default:
        return left == right;
    }
}

int64_t ascend_address_of(const ascend_walk *walk, const ascend_operand *operand)
{
    const ascend_tile *tile = ascend_tile_of(walk->program, operand);
    return tile->offset + ascend_value_of(walk, tile->slot) * tile->slot_bytes;
}

int64_t ascend_tile_count(const ascend_program *program)
{
    return ascend_value_of(&(ascend_walk){.program = program}, program->tile_count);
}

static uint32_t end_of_loop(const ascend_code *code, uint32_t at)
{
    for (int depth = 1; depth > 0;) {
        ascend_op op = code->items[++at].op;
        depth += (op == ASCEND_LOOP) - (op == ASCEND_END);
    }
    return at;
}

static fus_status run_span(ascend_walk *walk, uint32_t at, uint32_t end, fus_error *error);

static fus_status run_loop(ascend_walk *walk, uint32_t at, uint32_t end, fus_error *error)
{
    const ascend_instruction *loop = &walk->program->code.items[at];
    const int64_t start = ascend_value_of(walk, loop->value);
    const int64_t step = fus_max(ascend_value_of(walk, loop->step), 1);
    const int64_t rounds = fus_ceil_div(ascend_value_of(walk, loop->limit) - start, step);
    const double outer_weight = walk->weight;
    for (int64_t round = 0, stands_for = 1; round < rounds; round += stands_for) {
        bool skips = round + 1 == walk->leading_rounds && !loop->fills_slots;
        stands_for = skips ? fus_max(rounds - 1 - round, 1) : 1;
        walk->weight = outer_weight * (double)stands_for;
        walk->values[loop->variable.index] = start + round * step;
        FUS_TRY(run_span(walk, at + 1, end, error));
    }
    walk->weight = outer_weight;
    return FUS_OK;
}

static fus_status run_span(ascend_walk *walk, uint32_t at, uint32_t end, fus_error *error)
{
    for (; at < end; at++) {
        const ascend_instruction *instruction = &walk->program->code.items[at];
        if (instruction->op == ASCEND_LOOP) {
            uint32_t loop = at;
            at = end_of_loop(&walk->program->code, loop);
            FUS_TRY(run_loop(walk, loop, at, error));
        } else if (instruction->op == ASCEND_ASSIGN) {
            walk->values[instruction->variable.index] = ascend_value_of(walk, instruction->value);
        } else if (!instruction->when.index || ascend_value_of(walk, instruction->when)) {
            FUS_TRY(walk->visit(walk->job, walk, instruction, error));
        }
    }
    return FUS_OK;
}

fus_status ascend_run_walk(ascend_walk walk, fus_arena *arena, fus_error *error)
{
    const ascend_program *program = walk.program;
    walk.values = FUS_NEW(arena, int64_t, program->expressions.count);
    walk.values[program->core.index] = walk.core;
    walk.values[program->cores.index] = walk.cores;
    walk.weight = 1;
    return run_span(&walk, 0, program->code.count, error);
}
