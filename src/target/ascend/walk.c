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
    case ASCEND_GREATEST:
        return fus_max(left, right);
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

/* One core */

typedef struct {
    uint32_t at;
    int64_t start, step, rounds, next_round;
    double outer_weight;
} open_loop;

typedef struct {
    ascend_walk walk;
    uint32_t at, end;
    open_loop loops[ASCEND_DEEPEST_LOOP];
    int depth;
} walker;

/* Goes to the start of the innermost loop's body, or out of the loop if it has no more rounds. */
static void begin_round(walker *core)
{
    ascend_walk *walk = &core->walk;
    open_loop *open = &core->loops[core->depth - 1];
    const ascend_instruction *loop = &walk->program->code.items[open->at];
    const int64_t round = open->next_round;
    if (round >= open->rounds) {
        walk->weight = open->outer_weight;
        core->at = (round ? core->at : end_of_loop(&walk->program->code, open->at)) + 1;
        core->depth--;
        return;
    }
    const bool skips = walk->leading_rounds && !loop->fills_slots &&
                       round + 1 == walk->leading_rounds + loop->starts_apart;
    const int64_t stands_for = skips ? fus_max(open->rounds - 1 - round, 1) : 1;
    open->next_round += stands_for;
    walk->weight = open->outer_weight * (double)stands_for;
    walk->values[loop->variable.index] = open->start + round * open->step;
    core->at = open->at + 1;
}

static void enter_loop(walker *core, const ascend_instruction *loop)
{
    const int64_t start = ascend_value_of(&core->walk, loop->value);
    const int64_t step = fus_max(ascend_value_of(&core->walk, loop->step), 1);
    const int64_t length = fus_max(ascend_value_of(&core->walk, loop->limit) - start, 0);
    core->loops[core->depth++] =
        (open_loop){core->at, start, step, fus_ceil_div(length, step), 0, core->walk.weight};
    begin_round(core);
}

/* Does the scalar unit's own work up to the next instruction that it issues. NULL at the end. */
static const ascend_instruction *next_issued(walker *core)
{
    ascend_walk *walk = &core->walk;
    while (core->at < core->end) {
        const ascend_instruction *next = &walk->program->code.items[core->at];
        if (next->op == ASCEND_LOOP) {
            enter_loop(core, next);
        } else if (next->op == ASCEND_END) {
            begin_round(core);
        } else if (next->op == ASCEND_ASSIGN) {
            walk->values[next->variable.index] = ascend_value_of(walk, next->value);
            core->at++;
        } else if (next->op == ASCEND_HAND_TO_VECTORS ||
                   (next->when.index && !ascend_value_of(walk, next->when))) {
            core->at++;
        } else {
            return next;
        }
    }
    return NULL;
}

static walker new_walker(ascend_walk walk, int sub_block, uint32_t at, uint32_t end,
                         fus_arena *arena)
{
    const ascend_program *program = walk.program;
    walk.values = FUS_NEW(arena, int64_t, program->expressions.count);
    walk.values[program->core.index] = walk.core;
    walk.values[program->cores.index] = walk.cores;
    walk.values[program->sub_block.index] = walk.sub_block = sub_block;
    walk.weight = 1;
    return (walker){walk, at, end, .depth = 0};
}

/* A block */

/* By flag and vector core, the sets that have not been awaited. */
typedef int pending_flags[ASCEND_EVENTS][ASCEND_SUB_BLOCKS];

/* Returns false if it is a wait that has to go on. A flag that does not exist is the visitor's. */
static bool pass_flag(const walker *core, const ascend_instruction *flag, pending_flags pending)
{
    const int64_t event = ascend_value_of(&core->walk, flag->value);
    if (event < 0 || event >= ASCEND_EVENTS)
        return true;
    const unsigned peers = ascend_peers_of(&core->walk, flag);
    FUS_EACH_BIT (s, flag->op == ASCEND_WAIT_FLAG ? peers : 0)
        if (!pending[event][s])
            return false;
    FUS_EACH_BIT (s, peers)
        pending[event][s] += flag->op == ASCEND_WAIT_FLAG ? -1 : 1;
    return true;
}

/* Without `pending` it never waits. */
static fus_status take_turn(walker *core, pending_flags pending, bool *has_moved, fus_error *error)
{
    for (const ascend_instruction *next; (next = next_issued(core)); core->at++) {
        if (next->is_between_cores && pending && !pass_flag(core, next, pending))
            break;
        *has_moved = true;
        FUS_TRY(core->walk.visit(core->walk.job, &core->walk, next, error));
    }
    return FUS_OK;
}

fus_status ascend_run_walk(ascend_walk walk, fus_arena *arena, fus_error *error)
{
    const ascend_code *code = &walk.program->code;
    bool has_moved = true;
    if (!walk.program->is_mixed || walk.goes_straight) {
        walker core = new_walker(walk, 0, 0, code->count, arena);
        return take_turn(&core, NULL, &has_moved, error);
    }
    uint32_t border = 0;
    while (code->items[border].op != ASCEND_HAND_TO_VECTORS)
        border++;
    walker cores[] = {new_walker(walk, 0, 0, border, arena),
                      new_walker(walk, 0, border, code->count, arena),
                      new_walker(walk, 1, border, code->count, arena)};
    pending_flags pending = {{0}};
    while (has_moved) {
        has_moved = false;
        for (int c = 0; c < FUS_COUNT(cores); c++)
            FUS_TRY(take_turn(&cores[c], pending, &has_moved, error));
    }
    for (int c = 0; c < FUS_COUNT(cores); c++)
        if (cores[c].at < cores[c].end)
            return fus_fail(error, FUS_INTERNAL, "a core waits for another for ever: a deadlock");
    return FUS_OK;
}
