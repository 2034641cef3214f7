#include "target/ascend/synchronise.h"

static void advance(ascend_program *program, ascend_scalar slot, int64_t slots)
{
    ascend_scalar next = ascend_combine_with(program, slot, ASCEND_PLUS, 1);
    ascend_assign(program, slot, ascend_combine_with(program, next, ASCEND_MODULO, slots));
}

/* Rings */

static void flag(ascend_program *program, ascend_op op, const ascend_ring *ring, bool says_full,
                 ascend_scalar slot)
{
    ascend_emit(program,
                (ascend_instruction){
                    op, .value = ascend_combine_with(program, slot, ASCEND_PLUS, ring->first_event),
                    .from = says_full ? ring->producer : ring->consumer,
                    .to = says_full ? ring->consumer : ring->producer});
}

ascend_ring ascend_open_ring(ascend_program *program, const char *name, ascend_pipe producer,
                             ascend_pipe consumer, int64_t slots, int64_t first_event)
{
    const ascend_ring ring = {producer, consumer, slots,
                              ascend_let(program, name, ascend_number(program, 0)), first_event};
    for (int64_t slot = 0; slot < slots; slot++)
        flag(program, ASCEND_SET_FLAG, &ring, false, ascend_number(program, slot));
    return ring;
}

void ascend_claim(ascend_program *program, const ascend_ring *ring)
{
    flag(program, ASCEND_WAIT_FLAG, ring, false, ring->slot);
}

void ascend_hand_over(ascend_program *program, const ascend_ring *ring)
{
    flag(program, ASCEND_SET_FLAG, ring, true, ring->slot);
    flag(program, ASCEND_WAIT_FLAG, ring, true, ring->slot);
}

void ascend_release(ascend_program *program, const ascend_ring *ring)
{
    flag(program, ASCEND_SET_FLAG, ring, false, ring->slot);
    advance(program, ring->slot, ring->slots);
}

void ascend_close_ring(ascend_program *program, const ascend_ring *ring)
{
    for (int64_t slot = 0; slot < ring->slots; slot++)
        flag(program, ASCEND_WAIT_FLAG, ring, false, ascend_number(program, slot));
}

/* Relays. Events that say a slot is free come first, and then those that say it is full. */

static void relay_flag(ascend_program *program, ascend_op op, const ascend_relay_end *end,
                       ascend_scalar slot)
{
    const bool sets = op == ASCEND_SET_FLAG, says_full = sets == end->is_producer;
    const int64_t first = end->first_event + (says_full ? ASCEND_RELAY_SLOTS : 0);
    ascend_emit(program, (ascend_instruction){
                             op, .value = ascend_combine_with(program, slot, ASCEND_PLUS, first),
                             .from = sets ? end->own : end->other,
                             .to = sets ? end->other : end->own, .is_between_cores = true});
}

ascend_relay_end ascend_open_relay(ascend_program *program, const char *name, ascend_relay_end end)
{
    end.slot = ascend_let(program, name, ascend_number(program, 0));
    for (int slot = 0; slot < ASCEND_RELAY_SLOTS && !end.is_producer; slot++)
        relay_flag(program, ASCEND_SET_FLAG, &end, ascend_number(program, slot));
    return end;
}

void ascend_take_slot(ascend_program *program, const ascend_relay_end *end)
{
    relay_flag(program, ASCEND_WAIT_FLAG, end, end->slot);
}

void ascend_give_slot(ascend_program *program, const ascend_relay_end *end)
{
    relay_flag(program, ASCEND_SET_FLAG, end, end->slot);
    advance(program, end->slot, ASCEND_RELAY_SLOTS);
}

void ascend_close_relay(ascend_program *program, const ascend_relay_end *end)
{
    for (int slot = 0; slot < ASCEND_RELAY_SLOTS && end->is_producer; slot++)
        relay_flag(program, ASCEND_WAIT_FLAG, end, ascend_number(program, slot));
}

/* Barriers */

typedef struct {
    const ascend_tile *tile;
    bool is_write;
} use;

/* The pass over one pipe. */
typedef struct {
    const ascend_program *program;
    ascend_pipe pipe;
    FUS_LIST(use) pending; /* Since the last barrier. */
    bool *needs_barrier;   /* By instruction. */
} barrier_pass;

static bool clashes(const barrier_pass *pass, const ascend_operand *operand, bool is_write)
{
    const ascend_tile *tile = ascend_tile_of(pass->program, operand);
    for (uint32_t i = 0; operand->tile && i < pass->pending.count; i++) {
        const ascend_tile *other = pass->pending.items[i].tile;
        if ((is_write || pass->pending.items[i].is_write) && tile->memory == other->memory &&
            tile->offset < other->offset + other->bytes &&
            other->offset < tile->offset + tile->bytes)
            return true;
    }
    return false;
}

static void note(barrier_pass *pass, const ascend_operand *operand, bool is_write)
{
    if (operand->tile && !operand->first_row.index)
        FUS_PUSH(pass->program->arena, pass->pending,
                 (use){ascend_tile_of(pass->program, operand), is_write});
}

static void issue(barrier_pass *pass, uint32_t at)
{
    const ascend_instruction *next = &pass->program->code.items[at];
    bool *needs_barrier = &pass->needs_barrier[at];
    *needs_barrier |= clashes(pass, &next->result, true) || clashes(pass, &next->scratch, true);
    for (int s = 0; s < ASCEND_SOURCES; s++)
        *needs_barrier |= clashes(pass, &next->sources[s], false);
    if (*needs_barrier && !next->when.index)
        pass->pending.count = 0;
    note(pass, &next->result, true);
    note(pass, &next->scratch, true);
    for (int s = 0; s < ASCEND_SOURCES; s++)
        note(pass, &next->sources[s], false);
}

/* A ring that moves on answers for the slot that it leaves. */
static void forget_slots(barrier_pass *pass, ascend_scalar slot)
{
    uint32_t kept = 0;
    for (uint32_t i = 0; i < pass->pending.count; i++)
        if (pass->pending.items[i].tile->slot.index != slot.index)
            pass->pending.items[kept++] = pass->pending.items[i];
    pass->pending.count = kept;
}

/* Returns where the loop that it is in ends. A loop is scanned twice, so that its start meets what
 * its end leaves pending. */
static uint32_t scan(barrier_pass *pass, uint32_t at)
{
    const ascend_code *code = &pass->program->code;
    for (; at < code->count && code->items[at].op != ASCEND_END; at++) {
        const ascend_instruction *next = &code->items[at];
        if (next->op == ASCEND_LOOP) {
            scan(pass, at + 1);
            at = scan(pass, at + 1);
        } else if (next->op == ASCEND_ASSIGN) {
            forget_slots(pass, next->variable);
        } else if (ascend_touches_tiles(next->op) &&
                   ascend_pipe_of(pass->program, next) == pass->pipe) {
            issue(pass, at);
        }
    }
    return at;
}

void ascend_insert_barriers(ascend_program *program, const ascend_chip *chip)
{
    const ascend_code code = program->code;
    bool *needs_barrier = FUS_NEW(program->arena, bool, code.count);
    for (ascend_pipe pipe = 0; pipe < ASCEND_PIPE_COUNT; pipe++)
        if (!ascend_orders_itself(chip, pipe))
            scan(&(barrier_pass){program, pipe, .needs_barrier = needs_barrier}, 0);

    program->code = (ascend_code){0};
    for (uint32_t i = 0; i < code.count; i++) {
        const ascend_instruction *next = &code.items[i];
        if (needs_barrier[i])
            ascend_emit(program, (ascend_instruction){ASCEND_BARRIER, .when = next->when,
                                                      .from = ascend_pipe_of(program, next)});
        ascend_emit(program, *next);
    }
}
