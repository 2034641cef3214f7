#include "target/ascend/place.h"

#include "base/integer.h"

#include <string.h>

enum { OPERANDS = ASCEND_SOURCES + 2 };

/* By instruction. */
typedef struct {
    uint32_t first, last;
} life;

static uint32_t tile_at(const ascend_instruction *instruction, int operand)
{
    if (operand < ASCEND_SOURCES)
        return instruction->sources[operand].tile;
    return operand == ASCEND_SOURCES ? instruction->result.tile : instruction->scratch.tile;
}

/* What a loop takes from before it lives to its end. Instruction 0 touches no tile. */
static life *lives_of(const ascend_program *program)
{
    life *lives = FUS_NEW(program->arena, life, program->tiles.count);
    uint32_t loops[ASCEND_DEEPEST_LOOP] = {0};
    int depth = 0;
    for (uint32_t i = 0; i < program->code.count; i++) {
        const ascend_instruction *next = &program->code.items[i];
        for (int o = 0; o < OPERANDS; o++) {
            life *span = &lives[tile_at(next, o)];
            *span = (life){span->first ? span->first : i, i};
        }
        if (next->op == ASCEND_LOOP)
            loops[depth++] = i;
        if (next->op != ASCEND_END || depth == 0)
            continue;
        const uint32_t start = loops[--depth];
        for (uint32_t t = 1; t < program->tiles.count; t++)
            if (lives[t].first < start && lives[t].last > start)
                lives[t].last = i;
    }
    return lives;
}

/* The tiles of a round lie side by side in a slot, which is as large as the largest round. */
static int64_t place_ring(ascend_program *program, const life *lives, ascend_scalar ring,
                          int64_t base)
{
    int64_t used = 0, slot_bytes = 0, slots = 0;
    for (uint32_t i = 0; i < program->code.count; i++) {
        const ascend_instruction *next = &program->code.items[i];
        ascend_tile *tile = &program->tiles.items[next->result.tile];
        if (next->op == ASCEND_ASSIGN && next->variable.index == ring.index)
            used = 0;
        if (tile->slot.index != ring.index || lives[next->result.tile].first != i)
            continue;
        tile->offset = base + used;
        used += tile->bytes;
        slot_bytes = fus_max(slot_bytes, used);
        slots = tile->slots;
    }
    for (uint32_t t = 1; t < program->tiles.count; t++)
        if (program->tiles.items[t].slot.index == ring.index)
            program->tiles.items[t].slot_bytes = slot_bytes;
    return base + slots * slot_bytes;
}

/* The live tiles, in the order of their addresses. */
typedef struct {
    uint32_t *tiles, count;
} occupants;

static void take_first_gap(ascend_program *program, const life *lives, occupants *live,
                           uint32_t tile, int64_t base)
{
    uint32_t kept = 0;
    for (uint32_t i = 0; i < live->count; i++)
        if (lives[live->tiles[i]].last >= lives[tile].first)
            live->tiles[kept++] = live->tiles[i];

    ascend_tile *tiles = program->tiles.items;
    uint32_t at = 0;
    for (; at < kept && tiles[live->tiles[at]].offset < base + tiles[tile].bytes; at++)
        base = ascend_tile_end(&tiles[live->tiles[at]]);
    tiles[tile].offset = base;
    memmove(live->tiles + at + 1, live->tiles + at, (kept - at) * sizeof *live->tiles);
    live->tiles[at] = tile;
    live->count = kept + 1;
}

void ascend_place_in_ub(ascend_program *program, const ascend_scalar *rings, int ring_count)
{
    const life *lives = lives_of(program);
    int64_t base = 0;
    for (int r = 0; r < ring_count; r++)
        base = place_ring(program, lives, rings[r], base);

    occupants live = {FUS_NEW(program->arena, uint32_t, program->tiles.count), 0};
    for (uint32_t i = 0; i < program->code.count; i++) {
        for (int o = ASCEND_SOURCES; o < OPERANDS; o++) {
            uint32_t tile = tile_at(&program->code.items[i], o);
            const ascend_tile *own = &program->tiles.items[tile];
            if (tile && own->memory == ASCEND_UB && !own->slot.index && lives[tile].first == i)
                take_first_gap(program, lives, &live, tile, base);
        }
    }
}
