/* From the statements of a map to instructions: chooses the loop of each, finds the copies that can
 * be left out, and allocates registers in one linear scan. */
#include "target/cpu/interpreter/program.h"

static const fus_statement *statement_at(const fus_step *step, uint32_t s)
{
    return &step->body.items[s];
}

static uint32_t lane_bytes(fus_dtype dtype)
{
    return (uint32_t)fus_max((int64_t)fus_dtype_size(dtype), sizeof(float));
}

/* Whether vectors look the same in this slot as in a register. */
static bool is_like_a_register(const fus_slot *slot)
{
    return slot->lanes == FUS_CONTIGUOUS && !slot->streams &&
           fus_dtype_size(slot->dtype) == lane_bytes(slot->dtype);
}

static bool changes_no_bit(fus_op op, fus_overload types)
{
    const bool is_whole = fus_dtype_size(types.result) == lane_bytes(types.operand);
    if (op == FUS_OP_BITCAST)
        return is_whole || types.result == types.operand;
    return op == FUS_OP_CAST && is_whole && fus_is(types.result, FUS_INTEGER) &&
           fus_is(types.operand, FUS_INTEGER);
}

static void select_primitive(const fus_interpreter *interpreter, const fus_step *step,
                             fus_instruction *it)
{
    const fus_statement *primitive = statement_at(step, it->value);
    const fus_overload types = fus_overload_of(step, primitive);
    it->args[FUS_GUARD_ARG] = 0;
    if (fus_accumulates(step, it->value)) {
        it->opcode = FUS_DO_ACCUMULATE;
        it->loop = interpreter->accumulate(primitive->op, primitive->dtype);
        it->slot = primitive[1].access.buffer;
        it->args[0] = 0;
    } else if (changes_no_bit(primitive->op, types)) {
        it->opcode = FUS_DO_CHOOSE;
    } else {
        it->opcode = FUS_DO_COMPUTE;
        it->loop = interpreter->compute(primitive->op, primitive->bound, types);
    }
}

static void select_access(const fus_interpreter *interpreter, const fus_step *step,
                          fus_instruction *it)
{
    const fus_slot *slot = &step->slots.items[it->slot];
    const fus_memory_loops *loops = interpreter->memory(fus_lane_dtype(slot->dtype));
    const uint32_t index = it->args[0];
    if (slot->is_written) {
        it->opcode = FUS_DO_STORE;
        it->loop = slot->lanes == FUS_STRIDED ? loops->store_strided
                   : slot->streams            ? loops->stream
                                              : loops->store;
    } else if (index && step->scopes[index] == FUS_EACH_VECTOR) {
        it->opcode = FUS_DO_LOAD;
        it->loop = loops->gather;
    } else {
        it->opcode = index                      ? FUS_DO_LOAD_ROWS
                     : is_like_a_register(slot) ? FUS_DO_BORROW
                                                : FUS_DO_LOAD;
        it->loop = loops->load[slot->lanes];
    }
}

static fus_instruction select_instruction(const fus_interpreter *interpreter, const fus_step *step,
                                          uint32_t s)
{
    const fus_statement *statement = statement_at(step, s);
    fus_instruction it = {.scope = step->scopes[s],
                          .value = s,
                          .slot = statement->access.buffer,
                          .destination = FUS_NO_SLOT};
    for (int a = 0; a < FUS_ARGS; a++)
        it.args[a] = statement->args[a];
    if (statement->action == FUS_GUARD) {
        it.opcode = FUS_DO_GUARD;
        return it;
    }
    it.element_bytes = (uint32_t)fus_dtype_size(statement->dtype);
    it.lane_bytes = lane_bytes(statement->dtype);
    if (statement->action == FUS_COMPUTE)
        select_primitive(interpreter, step, &it);
    else if (fus_touches_memory(statement))
        select_access(interpreter, step, &it);
    else
        it.opcode = statement->action == FUS_CHOOSE ? FUS_DO_CHOOSE : FUS_DO_POSITION;
    return it;
}

/* Has the instruction that makes a stored value write it in place. */
static void coalesce_store(const fus_step *step, fus_instruction *all, const fus_instruction *store)
{
    fus_instruction *maker = &all[store->args[0]];
    while (maker->opcode == FUS_DO_CHOOSE && !maker->args[FUS_GUARD_ARG])
        maker = &all[maker->args[0]];
    if (maker->scope == FUS_EACH_VECTOR && is_like_a_register(&step->slots.items[store->slot]))
        maker->destination = store->slot;
}

/* Registers */

typedef struct {
    uint32_t *busy_until; /* By register: the last statement that reads it. */
    uint32_t count;
} register_pool;

static uint32_t take_register(register_pool *pool, uint32_t now, uint32_t until)
{
    uint32_t free = 0;
    while (free < pool->count && pool->busy_until[free] >= now)
        free++;
    pool->count += free == pool->count;
    pool->busy_until[free] = until;
    return free;
}

/* What a choice may name lives as long as the choice does. */
static const uint32_t *find_last_uses(const fus_instruction *all, uint32_t count, fus_arena *arena)
{
    uint32_t *last = FUS_NEW(arena, uint32_t, count);
    for (uint32_t s = count; s-- > 1;) {
        last[s] = (uint32_t)fus_max(last[s], s);
        for (int a = 0; a < FUS_GUARD_ARG; a++)
            last[all[s].args[a]] = (uint32_t)fus_max(last[all[s].args[a]],
                                                     all[s].opcode == FUS_DO_CHOOSE ? last[s] : s);
    }
    return last;
}

static void allocate_registers(fus_map_program *program, const uint32_t *last_uses,
                               fus_arena *arena)
{
    fus_instruction *first = program->each_strip.items, *end = first + program->each_strip.count;
    register_pool regular = {FUS_NEW(arena, uint32_t, program->value_count), 0};
    register_pool spare = {FUS_NEW(arena, uint32_t, program->value_count), 0};
    for (fus_instruction *it = first; it < end; it++)
        if (it->opcode != FUS_DO_CHOOSE && it->opcode < FUS_DO_STORE)
            it->home = take_register(it->opcode == FUS_DO_BORROW ? &spare : &regular, it->value,
                                     last_uses[it->value]);
    for (fus_instruction *it = first; it < end; it++) {
        it->home += it->opcode == FUS_DO_BORROW ? regular.count : 0;
        program->widest_lane = (uint32_t)fus_max(program->widest_lane, it->lane_bytes);
    }
    for (uint32_t i = 0; i < program->once.count; i++)
        program->once.items[i].home = i;
    program->registers = regular.count;
    program->spare_registers = spare.count;
}

static void add_prefetches(fus_map_program *program, const fus_step *step, fus_arena *arena)
{
    for (uint32_t k = 0; k < step->slots.count; k++)
        if (step->slots.items[k].lanes == FUS_AHEAD)
            FUS_PUSH(arena, program->each_strip,
                     (fus_instruction){FUS_DO_PREFETCH, .slot = k,
                                       .element_bytes =
                                           (uint32_t)fus_dtype_size(step->slots.items[k].dtype)});
}

const fus_map_program *fus_lower_map(const fus_interpreter *interpreter, const fus_step *step,
                                     fus_arena *arena)
{
    const uint32_t count = step->body.count;
    fus_map_program *program = FUS_NEW(arena, fus_map_program, 1);
    fus_instruction *all = FUS_NEW(arena, fus_instruction, count);
    program->value_count = count;
    for (uint32_t s = 1; s < count; s++) {
        all[s] = select_instruction(interpreter, step, s);
        if (all[s].opcode == FUS_DO_STORE && step->slots.items[all[s].slot].streams)
            program->stream = &all[s];
        else if (all[s].opcode == FUS_DO_STORE && all[s - 1].opcode != FUS_DO_ACCUMULATE)
            coalesce_store(step, all, &all[s]);
    }

    add_prefetches(program, step, arena);
    for (uint32_t s = 1; s < count; s++) {
        if (all[s - 1].opcode == FUS_DO_ACCUMULATE ||
            (s + 1 < count && all[s + 1].opcode == FUS_DO_ACCUMULATE))
            continue;
        fus_instructions *list = all[s].opcode == FUS_DO_GUARD ? &program->guards
                                 : all[s].scope == FUS_ONCE    ? &program->once
                                                               : &program->each_strip;
        FUS_PUSH(arena, *list, all[s]);
    }
    allocate_registers(program, find_last_uses(all, count, arena), arena);
    return program;
}
