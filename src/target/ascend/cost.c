/* One walk makes a bill for all the tiles. A core pays its share of that, at the rates that the
 * number of cores leaves it, so trying another number walks nothing. */
#include "target/ascend/cost.h"

#include "base/integer.h"
#include "target/ascend/walk.h"

#include <math.h>

typedef struct {
    ascend_transfer transfer;
    double calls;
} item;

typedef struct {
    const ascend_settings *settings;
    fus_arena *arena;
    FUS_LIST(item) transfers;
    double fixed[ASCEND_PIPE_COUNT]; /* What does not depend on the number of cores. */
    double once[ASCEND_PIPE_COUNT];  /* What every core pays in full. */
    bool has_large_load;
} bill;

static void bill_transfer(bill *owed, const ascend_walk *walk, const ascend_instruction *transfer)
{
    enum { LARGE_LOAD_ON_910B = 25000, LARGE_ROW_ON_950 = 256, ELEMENTS_AT_ONCE = 32 };
    const ascend_operand *operand = ascend_main_operand(transfer);
    ascend_transfer moved = {transfer->op == ASCEND_STORE, ascend_value_of(walk, operand->rows),
                             ascend_value_of(walk, operand->columns),
                             .element_bytes = (int64_t)fus_dtype_size(operand->dtype)};
    moved.gap = moved.rows > 1 ? ascend_value_of(walk, transfer->global.stride) - moved.columns : 0;
    double calls = walk->weight;
    if (transfer->op == ASCEND_GATHER) { /* A load for each row, or for each few elements. */
        const bool takes_rows = transfer->mode == ASCEND_WHOLE_ROWS;
        const int64_t runs = takes_rows ? moved.rows : moved.rows * moved.columns;
        moved.rows = takes_rows ? 1 : fus_min(runs, ELEMENTS_AT_ONCE);
        moved.columns = takes_rows ? moved.columns : 1;
        moved.gap = !takes_rows;
        calls *= (double)runs / (double)moved.rows;
    }
    const int64_t row_bytes = moved.columns * moved.element_bytes;
    if (!moved.is_store)
        owed->has_large_load |= owed->settings->chip->is_950
                                    ? row_bytes >= LARGE_ROW_ON_950
                                    : moved.rows * row_bytes >= LARGE_LOAD_ON_910B;
    FUS_PUSH(owed->arena, owed->transfers, (item){moved, calls});
}

static double vector_cycles(const bill *owed, const ascend_walk *walk,
                            const ascend_instruction *work)
{
    const ascend_settings *settings = owed->settings;
    bool expands = work->op == ASCEND_ROW_EXPAND || work->op == ASCEND_COL_EXPAND;
    const ascend_operand *operand = expands ? &work->result : ascend_main_operand(work);
    const int64_t rows = ascend_value_of(walk, operand->rows);
    const int64_t columns = ascend_value_of(walk, operand->columns);
    if (work->where && settings->chip->is_950) /* The walk comes here for each outer call. */
        return ascend_where_cycles(work->where, (int64_t)fus_dtype_size(operand->dtype),
                                   rows > 1 ? rows : columns, settings->uses_revision_a) /
               (double)fus_max(work->where->outer_call_count, 1);
    return ascend_vector_cycles(settings->chip, work->op, work->value.index, operand->dtype,
                                work->result.dtype, rows, columns);
}

/* Bytes a cycle are those of PTO's model of the 910B, and cores do not compete for them. The cube
 * multiplies one box by another in a cycle. Each instruction is given the head of a load. */
static double cube_cycles(const ascend_walk *walk, const ascend_instruction *work)
{
    enum { HEAD = 27 };
    static const double bytes_a_cycle[ASCEND_MEMORY_COUNT] = {
        [ASCEND_L1] = 78.4,  [ASCEND_L0A] = 256,        [ASCEND_L0B] = 128,
        [ASCEND_L0C] = 40.6, [ASCEND_BIAS_TABLE] = 128, [ASCEND_SCALE_TABLE] = 128};
    const ascend_operand *operand = ascend_main_operand(work);
    const int64_t rows = ascend_value_of(walk, operand->rows);
    const int64_t row_bytes = fus_round_up(ascend_value_of(walk, operand->columns) *
                                               (int64_t)fus_dtype_size(operand->dtype),
                                           ASCEND_BLOCK_BYTES);
    if (work->op == ASCEND_MATMUL) {
        int64_t boxes = fus_ceil_div(rows, ASCEND_BOX_ROWS) * (row_bytes / ASCEND_BLOCK_BYTES);
        int64_t columns = ascend_value_of(walk, work->result.columns);
        return (double)(HEAD + boxes * fus_ceil_div(columns, ASCEND_BOX_ROWS));
    }
    const ascend_operand *end = work->op == ASCEND_STORE ? operand : &work->result;
    return HEAD +
           (double)(rows * row_bytes) / bytes_a_cycle[ascend_tile_of(walk->program, end)->memory];
}

static fus_status add_to_bill(void *job, const ascend_walk *walk,
                              const ascend_instruction *instruction, fus_error *error)
{
    (void)error;
    bill *owed = job;
    if (!ascend_touches_tiles(instruction->op))
        return FUS_OK;
    const ascend_program *program = walk->program;
    const ascend_pipe pipe = ascend_pipe_of(program, instruction);
    const ascend_tile *result = ascend_tile_of(program, &instruction->result);
    if (pipe >= ASCEND_CUBE_MTE2)
        (result->is_kept ? owed->once : owed->fixed)[pipe] +=
            walk->weight * cube_cycles(walk, instruction);
    else if (!ascend_touches_global(instruction->op))
        owed->fixed[pipe] += walk->weight * vector_cycles(owed, walk, instruction);
    else
        bill_transfer(owed, walk, instruction);
    return FUS_OK;
}

static void add_start_ups(const bill *owed, int64_t cores, ascend_cycles *cycles)
{
    const bool is_950 = owed->settings->chip->is_950;
    const double n = (double)cores;
    const double on_950 = owed->has_large_load ? 1174.3 : 775;
    const double on_910b = owed->has_large_load ? 32.72 * n + 1575.03 : 15.89 * n + 882.09;
    cycles->pipes[ASCEND_MTE2] += is_950 ? on_950 : on_910b;
    cycles->pipes[ASCEND_V] += is_950 ? on_950 : 37.37;
    cycles->pipes[ASCEND_MTE3] += is_950 ? 571 : 497.36;
}

static double slowest(const ascend_cycles *cycles, ascend_pipe first, ascend_pipe end)
{
    double most = 0;
    for (ascend_pipe pipe = first; pipe < end; pipe++)
        most = fmax(most, cycles->pipes[pipe]);
    return most;
}

/* Pipes overlap perfectly, so the slowest decides. But a cube and its vector cores overlap only
 * from one tile to the next, so the quicker side adds the time of one. */
static ascend_cycles settle(const bill *owed, const ascend_program *program, int64_t cores)
{
    enum { KERNEL_START_UP_ON_910B = 300 };
    const ascend_chip *chip = owed->settings->chip;
    const int64_t tiles = ascend_tile_count(program), rounds = fus_ceil_div(tiles, cores);
    const int64_t vector_cores = program->is_mixed ? cores * ASCEND_SUB_BLOCKS : cores;
    const double share = (double)rounds / (double)tiles;
    ascend_cycles cycles = {0};
    for (uint32_t i = 0; i < owed->transfers.count; i++) {
        const item *next = &owed->transfers.items[i];
        cycles.pipes[next->transfer.is_store ? ASCEND_MTE3 : ASCEND_MTE2] +=
            share * next->calls * ascend_transfer_cycles(chip, &next->transfer, vector_cores);
    }
    for (int p = 0; p < ASCEND_PIPE_COUNT; p++)
        cycles.pipes[p] += share * owed->fixed[p] + owed->once[p];
    const double quicker_side = fmin(slowest(&cycles, 0, ASCEND_CUBE_MTE2),
                                     slowest(&cycles, ASCEND_CUBE_MTE2, ASCEND_PIPE_COUNT));
    if (!program->is_cube || program->is_mixed)
        add_start_ups(owed, vector_cores, &cycles);
    cycles.total = slowest(&cycles, 0, ASCEND_PIPE_COUNT) + quicker_side / (double)rounds +
                   (chip->is_950 ? 0 : KERNEL_START_UP_ON_910B);
    return cycles;
}

int ascend_sub_blocks(const ascend_settings *settings, const ascend_program *program)
{
    return settings->binds_sub_blocks && !program->is_cube ? ASCEND_SUB_BLOCKS : 1;
}

int ascend_most_blocks(const ascend_settings *settings, const ascend_program *program)
{
    bool takes_whole_cores = program->is_cube || settings->binds_sub_blocks;
    return settings->chip->vector_cores / (takes_whole_cores ? ASCEND_SUB_BLOCKS : 1);
}

ascend_cycles ascend_price(const ascend_settings *settings, const ascend_program *program,
                           int *blocks, fus_arena *scratch)
{
    bill owed = {.settings = settings, .arena = scratch};
    /* Full tiles and the last are priced apart. */
    (void)ascend_run_walk((ascend_walk){program, .cores = 1, .leading_rounds = 1, add_to_bill,
                                        &owed, .goes_straight = true},
                          scratch, NULL);
    const int64_t each = ascend_sub_blocks(settings, program), tiles = ascend_tile_count(program);
    *blocks = (int)fus_min(*blocks, ascend_most_blocks(settings, program));
    if (*blocks)
        return settle(&owed, program, *blocks * each);

    /* More cores only pay if they shorten the busiest one's loop. */
    ascend_cycles best = {.total = INFINITY};
    for (int count = 1; count <= ascend_most_blocks(settings, program); count++) {
        if (count > 1 &&
            fus_ceil_div(tiles, count * each) == fus_ceil_div(tiles, (count - 1) * each))
            continue;
        ascend_cycles cycles = settle(&owed, program, count * each);
        if (cycles.total < best.total) {
            best = cycles;
            *blocks = count;
        }
    }
    return best;
}
