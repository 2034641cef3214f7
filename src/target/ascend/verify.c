/* Happens-before is kept as a vector clock for each pipe. Instructions are taken in the order of
 * issue, in which a wait comes after its set unless the program can hang. */
#include "target/ascend/verify.h"

#include "base/integer.h"
#include "target/ascend/walk.h"

#include <inttypes.h>

#define FAULT(error, ...) fus_fail(error, FUS_INTERNAL, __VA_ARGS__)

/* The second vector core of a block has pipes of its own. */
enum { PIPES = ASCEND_SUB_BLOCKS * ASCEND_PIPE_COUNT };

static int own_pipe(const ascend_walk *walk, ascend_pipe pipe)
{
    return walk->sub_block * ASCEND_PIPE_COUNT + (int)pipe;
}

static const char *name_of(int pipe)
{
    return ascend_pipe_names[pipe % ASCEND_PIPE_COUNT];
}

/* For each pipe, a count of its instructions. */
typedef struct {
    int64_t of[PIPES];
} clock;

/* One slot of one tile. */
typedef struct {
    uint32_t tile;
    int sub_block;
    int64_t address;
    clock written, read; /* When last. */
    uint32_t holder;     /* The tile that last wrote any of its bytes; 0 if none has. */
} region;

/* One slot of a relay. */
typedef struct {
    uint32_t argument;
    int64_t slot;
    clock used[2]; /* Read, and written. */
    bool is_written;
} relay_slot;

typedef struct {
    bool is_set;
    clock finished;
} flag;

typedef struct {
    const ascend_chip *chip;
    fus_arena *arena;
    FUS_LIST(region) regions;
    FUS_LIST(relay_slot) relay_slots;
    clock issued;
    clock finished[PIPES]; /* What each pipe knows to be over. */
    flag flags[ASCEND_SUB_BLOCKS][ASCEND_PIPE_COUNT][ASCEND_PIPE_COUNT][ASCEND_EVENTS];
} checker;

/* Tiles and types */

static fus_status check_tile(const ascend_chip *chip, const ascend_tile *tile, fus_error *error)
{
    const char *memory = ascend_memory_names[tile->memory];
    if ((tile->offset | tile->slot_bytes | tile->row_bytes) % ASCEND_BLOCK_BYTES != 0)
        return FAULT(error, "it or its rows are not aligned to %d bytes", ASCEND_BLOCK_BYTES);
    if (tile->layout != ASCEND_ROWS && tile->rows % ASCEND_BOX_ROWS != 0)
        return FAULT(error, "its rows are not aligned to whole boxes");
    if (tile->rows > ASCEND_MOST_ROWS || tile->rows * tile->row_bytes > tile->bytes)
        return FAULT(error, "it cannot have %" PRId64 " rows", tile->rows);
    if (tile->offset < 0 || ascend_tile_end(tile) > chip->bytes[tile->memory])
        return FAULT(error, "it lies at %" PRId64 " to %" PRId64 ", but the %s holds %" PRId64,
                     tile->offset, ascend_tile_end(tile), memory, chip->bytes[tile->memory]);
    return FUS_OK;
}

static fus_status check_types(const checker *check, const ascend_program *program,
                              const ascend_instruction *instruction, fus_error *error)
{
    const ascend_argument *argument = &program->arguments.items[instruction->global.argument];
    ascend_op op = instruction->op;
    fus_dtype from = op == ASCEND_LOAD ? argument->dtype : ascend_main_operand(instruction)->dtype;
    fus_dtype to = op == ASCEND_STORE ? argument->dtype : instruction->result.dtype;
    bool may_narrow = ascend_pipe_of(program, instruction) == ASCEND_FIX &&
                      (from != FUS_I32 || instruction->sources[1].tile);
    if (!ascend_is_legal(check->chip, op, instruction->mode, from, to) ||
        (op == ASCEND_STORE && from != to && !may_narrow))
        return FAULT(error, "the %s has none from %s to %s", check->chip->name,
                     fus_dtype_name(from), fus_dtype_name(to));
    if (ascend_has_trait(op, ASCEND_NEEDS_SCRATCH) && !instruction->scratch.tile)
        return FAULT(error, "it has no scratch");
    return FUS_OK;
}

static fus_status check_extents(const ascend_walk *walk, const ascend_operand *operand,
                                fus_error *error)
{
    const ascend_tile *tile = ascend_tile_of(walk->program, operand);
    int64_t rows = ascend_value_of(walk, operand->rows);
    int64_t bytes =
        ascend_value_of(walk, operand->columns) * (int64_t)fus_dtype_size(operand->dtype);
    int64_t slot = ascend_value_of(walk, tile->slot);
    const int64_t capacity = ascend_row_capacity(walk->program, operand);
    const int64_t first = ascend_value_of(walk, operand->first_row);
    const int64_t row_bytes = ascend_row_bytes(walk->program, operand);
    if (rows < 1 || rows > capacity || bytes < 1 || bytes > row_bytes ||
        row_bytes % ASCEND_BLOCK_BYTES || first < 0 || (first + capacity) * row_bytes > tile->bytes)
        return FAULT(error, "%" PRId64 " rows of %" PRId64 " bytes do not suit tile %" PRIu32, rows,
                     bytes, operand->tile);
    if (slot < 0 || slot >= tile->slots)
        return FAULT(error, "tile %" PRIu32 " has no slot %" PRId64, operand->tile, slot);
    return FUS_OK;
}

static fus_status check_transfer(const ascend_walk *walk, const ascend_instruction *transfer,
                                 fus_error *error)
{
    const ascend_operand *operand = ascend_main_operand(transfer);
    const ascend_argument *argument = &walk->program->arguments.items[transfer->global.argument];
    const ascend_tile *tile = ascend_tile_of(walk->program, operand);
    bool goes_down = tile->layout == ASCEND_BOXES_DOWN;
    int64_t runs = ascend_value_of(walk, goes_down ? operand->columns : operand->rows);
    int64_t length = ascend_value_of(walk, goes_down ? operand->rows : operand->columns);
    int64_t first = ascend_value_of(walk, transfer->global.offset);
    int64_t stride = ascend_value_of(walk, transfer->global.stride);
    if (transfer->op == ASCEND_GATHER) {
        runs = ascend_value_of(walk, transfer->global.limit);
        length = transfer->mode == ASCEND_WHOLE_ROWS ? length : 1;
    }
    bool is_boxed_load = transfer->op == ASCEND_LOAD && tile->layout != ASCEND_ROWS;
    if (stride < length || (is_boxed_load && stride > ASCEND_LONGEST_CUBE_STRIDE))
        return FAULT(error, "runs of %" PRId64 " cannot be %" PRId64 " apart", length, stride);
    const int64_t elements = ascend_size_at(walk, argument->elements);
    if (first < 0 || first + (runs - 1) * stride + length > elements)
        return FAULT(error, "it leaves the %" PRId64 " elements of %s", elements, argument->name);
    return FUS_OK;
}

static bool is_sound_slide(const ascend_walk *walk, const ascend_slide *slide, int64_t *stops)
{
    const int64_t extent = ascend_value_of(walk, slide->extent);
    const int64_t before = ascend_value_of(walk, slide->before),
                  after = ascend_value_of(walk, slide->after);
    *stops = ascend_stops(slide, before + extent + after);
    return extent >= 1 && extent <= UINT16_MAX && fus_min(before, after) >= 0 &&
           fus_max(before, after) <= UINT8_MAX;
}

static fus_status check_windows(const ascend_walk *walk, const ascend_instruction *work,
                                fus_error *error)
{
    const ascend_patches *patches = work->patches;
    int64_t down = 0, across = 0;
    if (!is_sound_slide(walk, &patches->down, &down) ||
        !is_sound_slide(walk, &patches->across, &across))
        return FAULT(error, "its image or its padding is out of range");
    const int64_t plane_bytes = ascend_value_of(walk, patches->planes) * ASCEND_BLOCK_BYTES;
    const int64_t pixels =
        ascend_value_of(walk, patches->down.extent) * ascend_value_of(walk, patches->across.extent);
    const int64_t rows =
        ascend_value_of(walk, patches->first_row) + ascend_value_of(walk, work->result.rows);
    const int64_t terms =
        ascend_value_of(walk, patches->first_term) + ascend_value_of(walk, work->result.columns);
    if (pixels * plane_bytes > ascend_tile_of(walk->program, work->sources)->bytes ||
        rows > fus_min(down * across, UINT16_MAX) || terms > UINT16_MAX ||
        terms * (int64_t)fus_dtype_size(work->result.dtype) >
            plane_bytes * patches->down.size * patches->across.size)
        return FAULT(error, "it leaves its image");
    return FUS_OK;
}

/* Order and liveness */

static region *region_of(checker *check, const ascend_walk *walk, const ascend_operand *operand)
{
    int64_t address = ascend_address_of(walk, operand);
    for (uint32_t i = 0; i < check->regions.count; i++)
        if (check->regions.items[i].tile == operand->tile &&
            check->regions.items[i].sub_block == walk->sub_block &&
            check->regions.items[i].address == address)
            return &check->regions.items[i];
    FUS_PUSH(check->arena, check->regions,
             (region){operand->tile, walk->sub_block, .address = address});
    return &check->regions.items[check->regions.count - 1];
}

static bool overlap(const ascend_program *program, const region *a, const region *b)
{
    const ascend_tile *first = &program->tiles.items[a->tile];
    const ascend_tile *second = &program->tiles.items[b->tile];
    return first->memory == second->memory && a->sub_block == b->sub_block &&
           a->address < b->address + second->bytes && b->address < a->address + first->bytes;
}

/* The instruction that is being issued may use a tile more than once. */
static fus_status check_after(const checker *check, int pipe, const clock *used, const char *how,
                              uint32_t tile, fus_error *error)
{
    for (int other = 0; other < PIPES; other++) {
        bool is_this_one = other == pipe && used->of[pipe] == check->issued.of[pipe];
        if (used->of[other] > check->finished[pipe].of[other] && !is_this_one)
            return FAULT(error, "nothing orders it after pipe %s has %s tile %" PRIu32,
                         name_of(other), how, tile);
    }
    return FUS_OK;
}

static fus_status check_read(checker *check, const ascend_walk *walk, int pipe,
                             const ascend_operand *operand, fus_error *error)
{
    FUS_TRY(check_extents(walk, operand, error));
    region *own = region_of(check, walk, operand);
    if (!own->holder)
        return FAULT(error, "it reads tile %" PRIu32 ", which was never written", own->tile);
    if (own->holder != own->tile)
        return FAULT(error, "it reads tile %" PRIu32 ", which was overwritten while live",
                     own->tile);
    own->read.of[pipe] = check->issued.of[pipe];
    return check_after(check, pipe, &own->written, "written", own->tile, error);
}

static fus_status check_write(checker *check, const ascend_walk *walk, int pipe,
                              const ascend_operand *operand, fus_error *error)
{
    enum { ANOTHER = -1 };
    FUS_TRY(check_extents(walk, operand, error));
    region *own = region_of(check, walk, operand);
    const int64_t now = check->issued.of[pipe];
    for (uint32_t i = 0; i < check->regions.count; i++) {
        region *other = &check->regions.items[i];
        if (!overlap(walk->program, own, other))
            continue;
        if (other != own && (other->read.of[pipe] == now || other->written.of[pipe] == now))
            return FAULT(error, "its tiles %" PRIu32 " and %" PRIu32 " overlap", own->tile,
                         other->tile);
        if (other != own || !operand->first_row.index)
            FUS_TRY(check_after(check, pipe, &other->written, "written", other->tile, error));
        FUS_TRY(check_after(check, pipe, &other->read, "read", other->tile, error));
        other->holder = other == own ? own->tile : (uint32_t)ANOTHER;
    }
    own->written.of[pipe] = now;
    return FUS_OK;
}

/* The cores at one end of a relay use different parts of a slot. Each use must follow all of the
 * other end's so far. */
static fus_status check_relay(checker *check, const ascend_walk *walk, int pipe,
                              const ascend_instruction *transfer, fus_error *error)
{
    const ascend_argument *relay = &walk->program->arguments.items[transfer->global.argument];
    const relay_slot wanted = {transfer->global.argument,
                               .slot = ascend_value_of(walk, transfer->global.offset) /
                                       relay->slot_elements};
    uint32_t i = 0;
    while (i < check->relay_slots.count &&
           (check->relay_slots.items[i].argument != wanted.argument ||
            check->relay_slots.items[i].slot != wanted.slot))
        i++;
    if (i == check->relay_slots.count)
        FUS_PUSH(check->arena, check->relay_slots, wanted);
    relay_slot *slot = &check->relay_slots.items[i];
    const bool writes = transfer->op == ASCEND_STORE;
    slot->is_written |= writes;
    slot->used[writes].of[pipe] = check->issued.of[pipe];
    if (!slot->is_written)
        return FAULT(error, "it reads a slot of %s that was never written", relay->name);
    for (int other = 0; other < PIPES; other++)
        if (slot->used[!writes].of[other] > check->finished[pipe].of[other])
            return FAULT(error, "nothing orders it after another core's pipe %s has used %s",
                         name_of(other), relay->name);
    return FUS_OK;
}

static fus_status check_work(checker *check, const ascend_walk *walk,
                             const ascend_instruction *instruction, fus_error *error)
{
    const ascend_pipe kind = ascend_pipe_of(walk->program, instruction);
    const int pipe = own_pipe(walk, kind);
    if (ascend_orders_itself(check->chip, kind))
        check->finished[pipe].of[pipe] = check->issued.of[pipe];
    check->issued.of[pipe]++;

    FUS_TRY(check_types(check, walk->program, instruction, error));
    if (instruction->op == ASCEND_WINDOWS)
        FUS_TRY(check_windows(walk, instruction, error));
    if (ascend_touches_global(instruction->op)) {
        FUS_TRY(check_transfer(walk, instruction, error));
        if (walk->program->arguments.items[instruction->global.argument].slot_elements)
            FUS_TRY(check_relay(check, walk, pipe, instruction, error));
    }
    for (int s = 0; s < ASCEND_SOURCES; s++)
        if (instruction->sources[s].tile)
            FUS_TRY(check_read(check, walk, pipe, &instruction->sources[s], error));
    if (instruction->scratch.tile)
        FUS_TRY(check_write(check, walk, pipe, &instruction->scratch, error));
    if (instruction->result.tile)
        FUS_TRY(check_write(check, walk, pipe, &instruction->result, error));
    return FUS_OK;
}

/* Flags */

static fus_status fail_flag(ascend_pipe from, ascend_pipe to, int64_t event, const char *fault,
                            fus_error *error)
{
    return FAULT(error, "flag %" PRId64 " from %s to %s %s", event, ascend_pipe_names[from],
                 ascend_pipe_names[to], fault);
}

/* A flag between cores is kept for each vector core that it concerns. */
static fus_status check_flag(checker *check, const ascend_walk *walk,
                             const ascend_instruction *instruction, fus_error *error)
{
    const ascend_pipe from = instruction->from, to = instruction->to;
    const int64_t event = ascend_value_of(walk, instruction->value);
    const bool spans_cores = (from >= ASCEND_CUBE_MTE2) != (to >= ASCEND_CUBE_MTE2);
    if (event < 0 || event >= ASCEND_EVENTS || from == to ||
        spans_cores != instruction->is_between_cores)
        return fail_flag(from, to, event, "does not exist", error);
    const bool sets = instruction->op == ASCEND_SET_FLAG;
    const int pipe = own_pipe(walk, sets ? from : to);
    clock *known = &check->finished[pipe];
    FUS_EACH_BIT (s, spans_cores ? ascend_peers_of(walk, instruction) : 1U << walk->sub_block) {
        flag *signal = &check->flags[s][from][to][event];
        if (signal->is_set == sets)
            return fail_flag(from, to, event,
                             sets ? "is set twice without a wait"
                                  : "is awaited before it is set: a deadlock",
                             error);
        signal->is_set = sets;
        if (sets) {
            signal->finished = *known;
            signal->finished.of[pipe] = check->issued.of[pipe];
        }
        for (int p = 0; !sets && p < PIPES; p++)
            known->of[p] = fus_max(known->of[p], signal->finished.of[p]);
    }
    return FUS_OK;
}

static fus_status check_leftover_flags(const checker *check, fus_error *error)
{
    for (ascend_pipe from = 0; from < ASCEND_PIPE_COUNT; from++)
        for (ascend_pipe to = 0; to < ASCEND_PIPE_COUNT; to++)
            for (int event = 0; event < ASCEND_EVENTS; event++)
                if (check->flags[0][from][to][event].is_set ||
                    check->flags[1][from][to][event].is_set)
                    return fail_flag(from, to, event, "is left set at the end", error);
    return FUS_OK;
}

static fus_status visit(void *job, const ascend_walk *walk, const ascend_instruction *instruction,
                        fus_error *error)
{
    checker *check = job;
    if (instruction->op == ASCEND_BARRIER) {
        const int pipe = own_pipe(walk, instruction->from);
        check->finished[pipe].of[pipe] = check->issued.of[pipe];
        return FUS_OK;
    }
    if (!ascend_touches_tiles(instruction->op))
        return check_flag(check, walk, instruction, error);
    fus_status status = check_work(check, walk, instruction, error);
    if (status != FUS_OK)
        fus_locate(error, "instruction %td (%s)", instruction - walk->program->code.items,
                   ascend_op_name(instruction->op));
    return status;
}

static fus_status check_core(ascend_walk walk, const ascend_chip *chip, fus_arena *scratch,
                             fus_error *error)
{
    checker *check = FUS_NEW(scratch, checker, 1);
    check->chip = chip;
    check->arena = scratch;
    walk.visit = visit;
    walk.job = check;
    FUS_TRY(ascend_run_walk(walk, scratch, error));
    return check_leftover_flags(check, error);
}

fus_status ascend_verify(const ascend_program *program, const ascend_chip *chip, int64_t cores,
                         fus_arena *scratch, fus_error *error)
{
    int64_t slots = 1;
    for (uint32_t t = 1; t < program->tiles.count; t++) {
        fus_status status = check_tile(chip, &program->tiles.items[t], error);
        if (status != FUS_OK) {
            fus_locate(error, "tile %" PRIu32, t);
            return status;
        }
        slots = fus_clamp(program->tiles.items[t].slots, slots, ASCEND_EVENTS);
    }
    /* One core alone has the most rounds, and so meets what a wider launch might not. */
    ascend_walk walk = {.program = program, .cores = 1, .leading_rounds = slots + 1};
    FUS_TRY(check_core(walk, chip, scratch, error));
    walk.cores = cores;
    return cores > 1 ? check_core(walk, chip, scratch, error) : FUS_OK;
}
