/* Cores share out the tiles of the result. Each step along k loads both operands to L1, unless one
 * is kept there whole, moves them to L0, and multiplies. The bias goes along with the first. */
#include "target/ascend/cube.h"

#include "base/integer.h"
#include "target/ascend/synchronise.h"

enum { M, N, K, DIMENSIONS };

/* The dimensions that the rows and columns of each slot run along. */
static const int rows_of[] = {[ASCEND_X] = M, [ASCEND_FILTER] = K, [ASCEND_Y] = M};
static const int columns_of[] = {
    [ASCEND_X] = K, [ASCEND_FILTER] = N, [ASCEND_BIAS] = N, [ASCEND_SCALE0] = N, [ASCEND_Y] = N};
static const char *const slot_names[] = {"x", "filter", "bias", "offset_w", "scale0", "y"};

typedef struct {
    const ascend_module *module;
    const ascend_product *product;
    const ascend_tiling *tiling;
    ascend_program *program;
    ascend_ring l1, l0, sums, scales;
    int64_t used[ASCEND_MEMORY_COUNT];

    int64_t sizes[DIMENSIONS];
    ascend_scalar extents[DIMENSIONS], counts[DIMENSIONS];
    ascend_scalar corner[DIMENSIONS], valid[DIMENSIONS], batch[FUS_MAX_RANK];
    uint32_t in_l1[ASCEND_SLOT_COUNT]; /* Tiles. */
} builder;

static bool has(const builder *build, ascend_slot slot)
{
    return build->product->slots[slot].buffer != FUS_ABSENT;
}

static bool is_one_row(ascend_slot slot)
{
    return slot == ASCEND_BIAS || slot == ASCEND_SCALE0;
}

static bool is_kept(const builder *build, ascend_slot slot)
{
    return slot <= ASCEND_FILTER && build->tiling->kept_tiles[slot];
}

static fus_dtype tile_type(const builder *build, ascend_slot slot)
{
    const ascend_argument *arguments = build->program->arguments.items;
    if (slot == ASCEND_Y)
        return arguments[ASCEND_X].dtype == FUS_I8 ? FUS_I32 : FUS_F32;
    return arguments[slot].dtype;
}

static uint32_t add_tile(builder *build, ascend_slot slot, ascend_memory memory,
                         ascend_scalar which, int64_t slots)
{
    bool goes_down = memory == ASCEND_L1 && build->product->slots[slot].goes_down;
    ascend_tile tile = {memory,
                        is_one_row(slot) ? ASCEND_ROWS
                        : goes_down      ? ASCEND_BOXES_DOWN
                                         : ASCEND_BOXES,
                        is_one_row(slot) ? 1 : build->sizes[rows_of[slot]],
                        build->sizes[columns_of[slot]] *
                            (int64_t)fus_dtype_size(tile_type(build, slot)),
                        .offset = build->used[memory],
                        .slots = slots,
                        .slot = which,
                        .is_kept = memory == ASCEND_L1 && is_kept(build, slot)};
    tile.slot_bytes = tile.rows * tile.row_bytes;
    build->used[memory] += slots * tile.slot_bytes;
    return ascend_add_tile(build->program, tile);
}

static ascend_operand operand_for(const builder *build, ascend_slot slot, uint32_t tile)
{
    ascend_scalar rows =
        is_one_row(slot) ? ascend_number(build->program, 1) : build->valid[rows_of[slot]];
    return (ascend_operand){tile, tile_type(build, slot), rows, build->valid[columns_of[slot]]};
}

static ascend_global global_for(const builder *build, ascend_slot slot)
{
    ascend_program *program = build->program;
    const ascend_matrix *matrix = &build->product->slots[slot];
    const char *name = slot_names[slot];
    ascend_scalar offset =
        ascend_position(program, name, &matrix->start, build->product->batch, build->batch);
    if (is_one_row(slot))
        return (ascend_global){slot, ascend_combine(program, offset, ASCEND_PLUS, build->corner[N]),
                               build->valid[N]};
    ascend_scalar stride =
        ascend_parameter(program, fus_format(program->arena, "%s_stride", name), matrix->stride);
    ascend_scalar run = build->corner[matrix->goes_down ? columns_of[slot] : rows_of[slot]];
    ascend_scalar within = build->corner[matrix->goes_down ? rows_of[slot] : columns_of[slot]];
    offset = ascend_combine(program, offset, ASCEND_PLUS,
                            ascend_combine(program, run, ASCEND_TIMES, stride));
    return (ascend_global){slot, ascend_combine(program, offset, ASCEND_PLUS, within), stride};
}

static void load(builder *build, ascend_slot slot, ascend_scalar when)
{
    ascend_instruction transfer = {ASCEND_LOAD, .when = when, .global = global_for(build, slot)};
    transfer.result = operand_for(build, slot, build->in_l1[slot]);
    ascend_emit(build->program, transfer);
}

static ascend_operand move(builder *build, ascend_slot slot, uint32_t tile, ascend_scalar when)
{
    const ascend_operand result = operand_for(build, slot, tile);
    ascend_emit(build->program,
                (ascend_instruction){ASCEND_MOVE, .when = when, .result = result,
                                     .sources = {operand_for(build, slot, build->in_l1[slot])}});
    return result;
}

static void enter(builder *build, int dimension, ascend_scalar corner)
{
    static const char *const names[] = {"rows", "columns", "depth"};
    ascend_program *program = build->program;
    ascend_scalar left = ascend_combine(program, build->extents[dimension], ASCEND_MINUS, corner);
    build->corner[dimension] = corner;
    build->valid[dimension] =
        ascend_let(program, names[dimension],
                   ascend_combine_with(program, left, ASCEND_LEAST, build->sizes[dimension]));
}

static const char *const corner_names[] = {"row", "column", "term"};

static void open_dimension(builder *build, int dimension, bool fills_slots)
{
    ascend_program *program = build->program;
    ascend_scalar corner = ascend_open_loop(program, corner_names[dimension], (ascend_scalar){0},
                                            build->extents[dimension], build->sizes[dimension]);
    program->code.items[program->code.count - 1].fills_slots = fills_slots;
    enter(build, dimension, corner);
}

/* Points a kept operand's variable at the part that the corner is in. */
static void find_part(builder *build, ascend_slot slot)
{
    ascend_program *program = build->program;
    const int side = slot == ASCEND_X ? M : N;
    ascend_scalar band =
        ascend_combine_with(program, build->corner[side], ASCEND_OVER, build->sizes[side]);
    ascend_scalar step =
        ascend_combine_with(program, build->corner[K], ASCEND_OVER, build->sizes[K]);
    band = ascend_combine(program, band, ASCEND_TIMES, build->counts[K]);
    ascend_assign(program, program->tiles.items[build->in_l1[slot]].slot,
                  ascend_combine(program, band, ASCEND_PLUS, step));
}

static void keep_whole(builder *build, ascend_slot slot)
{
    ascend_program *program = build->program;
    ascend_scalar part = ascend_let(
        program, fus_format(program->arena, "%s_part", slot_names[slot]), (ascend_scalar){0});
    build->in_l1[slot] = add_tile(build, slot, ASCEND_L1, part, build->tiling->kept_tiles[slot]);
    open_dimension(build, slot == ASCEND_X ? M : N, true);
    open_dimension(build, K, true);
    find_part(build, slot);
    load(build, slot, (ascend_scalar){0});
    ascend_close_loop(program);
    ascend_close_loop(program);
}

static void open_tiles(builder *build)
{
    ascend_program *program = build->program;
    const ascend_product *product = build->product;
    ascend_scalar total = ascend_combine(program, build->counts[M], ASCEND_TIMES, build->counts[N]);
    ascend_scalar batches[FUS_MAX_RANK];
    FUS_EACH_BIT (a, product->batch) {
        batches[a] = ascend_parameter(program, fus_format(program->arena, "extent%d", a),
                                      product->space.dims[a]);
        total = ascend_combine(program, total, ASCEND_TIMES, batches[a]);
    }
    ascend_scalar rest = ascend_open_tile_loop(program, total);
    for (int turn = 0; turn < 2; turn++) {
        int dimension = build->tiling->goes_down_first == (turn == 0) ? M : N;
        ascend_scalar index =
            ascend_combine(program, rest, ASCEND_MODULO, build->counts[dimension]);
        index = ascend_combine_with(program, index, ASCEND_TIMES, build->sizes[dimension]);
        enter(build, dimension, ascend_let(program, corner_names[dimension], index));
        rest = ascend_combine(program, rest, ASCEND_OVER, build->counts[dimension]);
    }
    FUS_EACH_BIT (a, product->batch) {
        build->batch[a] = ascend_let(program, fus_format(program->arena, "i%d", a),
                                     ascend_combine(program, rest, ASCEND_MODULO, batches[a]));
        rest = ascend_combine(program, rest, ASCEND_OVER, batches[a]);
    }
}

static void add_step(builder *build, const ascend_operand *sums)
{
    static const ascend_memory destinations[] = {ASCEND_L0A, ASCEND_L0B, ASCEND_BIAS_TABLE};
    ascend_program *program = build->program;
    const ascend_scalar is_first = ascend_combine_with(program, build->corner[K], ASCEND_SAME, 0);
    const ascend_scalar when[] = {{0}, {0}, is_first};
    const ascend_slot last = has(build, ASCEND_BIAS) ? ASCEND_BIAS : ASCEND_FILTER;

    ascend_claim(program, &build->l1);
    for (ascend_slot slot = ASCEND_X; slot <= last; slot++) {
        if (is_kept(build, slot)) {
            find_part(build, slot);
            continue;
        }
        build->in_l1[slot] = add_tile(build, slot, ASCEND_L1, build->l1.slot, build->l1.slots);
        load(build, slot, when[slot]);
    }
    ascend_hand_over(program, &build->l1);

    ascend_instruction multiply = {ASCEND_MATMUL, .when = is_first, .result = *sums};
    ascend_claim(program, &build->l0);
    for (ascend_slot slot = ASCEND_X; slot <= last; slot++) {
        uint32_t tile = add_tile(build, slot, destinations[slot], build->l0.slot, build->l0.slots);
        multiply.sources[slot] = move(build, slot, tile, when[slot]);
    }
    ascend_release(program, &build->l1);
    ascend_hand_over(program, &build->l0);

    ascend_emit(program, multiply);
    multiply.when = build->corner[K];
    multiply.sources[2] = *sums;
    ascend_emit(program, multiply);
    ascend_release(program, &build->l0);
}

static ascend_operand fetch_scales(builder *build)
{
    ascend_program *program = build->program;
    build->in_l1[ASCEND_SCALE0] =
        add_tile(build, ASCEND_SCALE0, ASCEND_L1, build->scales.slot, build->scales.slots);
    ascend_claim(program, &build->scales);
    load(build, ASCEND_SCALE0, (ascend_scalar){0});
    ascend_hand_over(program, &build->scales);
    /* A simulator keeps the two tables in one buffer, so their addresses stay apart. */
    build->used[ASCEND_SCALE_TABLE] = build->used[ASCEND_BIAS_TABLE];
    uint32_t table = add_tile(build, ASCEND_SCALE0, ASCEND_SCALE_TABLE, (ascend_scalar){0}, 1);
    ascend_operand scales = move(build, ASCEND_SCALE0, table, (ascend_scalar){0});
    ascend_release(program, &build->scales);
    return scales;
}

static void add_tile_body(builder *build)
{
    ascend_program *program = build->program;
    uint32_t tile = add_tile(build, ASCEND_Y, ASCEND_L0C, build->sums.slot, build->sums.slots);
    const ascend_operand sums = operand_for(build, ASCEND_Y, tile);
    ascend_claim(program, &build->sums);
    open_dimension(build, K, false);
    add_step(build, &sums);
    ascend_close_loop(program);

    ascend_instruction store = {ASCEND_STORE, build->product->has_relu ? ASCEND_RELU : ASCEND_PLAIN,
                                .sources = {sums}, .global = global_for(build, ASCEND_Y)};
    if (has(build, ASCEND_SCALE0))
        store.sources[1] = fetch_scales(build);
    ascend_hand_over(program, &build->sums);
    ascend_emit(program, store);
    ascend_release(program, &build->sums);
}

static void declare(builder *build)
{
    static const char *const names[] = {"m", "n", "k"};
    ascend_program *program = build->program;
    const ascend_product *product = build->product;
    for (ascend_slot slot = 0; slot < ASCEND_SLOT_COUNT; slot++) {
        ascend_argument argument = {slot_names[slot], product->slots[slot].buffer, FUS_U8, 0};
        if (has(build, slot)) {
            argument.dtype = build->module->buffers.items[argument.buffer].dtype;
            argument.elements = build->module->buffers.items[argument.buffer].elements;
        }
        argument.dtype = slot == ASCEND_SCALE0 ? FUS_U64 : argument.dtype;
        FUS_PUSH(program->arena, program->arguments, argument);
    }
    const int64_t extents[] = {product->m, product->n, product->k};
    for (int d = 0; d < DIMENSIONS; d++) {
        build->extents[d] = ascend_parameter(program, names[d], extents[d]);
        build->counts[d] = ascend_count_tiles(program, build->extents[d], build->sizes[d]);
    }
}

bool ascend_build_cube(const ascend_module *module, const ascend_product *product,
                       const ascend_tiling *tiling, ascend_program *program)
{
    builder build = {module, product, tiling, program,
                     .sizes = {tiling->rows, tiling->columns, tiling->depth}};
    program->is_cube = true;
    declare(&build);
    bool fits = true;
    for (ascend_slot slot = ASCEND_X; slot <= ASCEND_FILTER; slot++) {
        if (!is_kept(&build, slot))
            continue;
        const int64_t bands = slot == ASCEND_X ? fus_over_up(product->m, tiling->rows)
                                               : fus_over_up(product->n, tiling->columns);
        const int64_t parts = fus_times(bands, fus_over_up(product->k, tiling->depth));
        fits &= !fus_below(tiling->kept_tiles[slot], parts) &&
                !fus_strided_axes(&product->slots[slot].start);
        keep_whole(&build, slot); /* The first step's hand-over orders these loads too. */
    }

    build.l1 = ascend_open_ring(program, "l1", ASCEND_MTE2, ASCEND_MTE1, tiling->l1_slots);
    build.l0 = ascend_open_ring(program, "l0", ASCEND_MTE1, ASCEND_M, tiling->l0_slots);
    build.sums = ascend_open_ring(program, "sums", ASCEND_M, ASCEND_FIX, tiling->l0_slots);
    if (has(&build, ASCEND_SCALE0))
        build.scales = ascend_open_ring(program, "scales", ASCEND_MTE2, ASCEND_FIX, 1);
    open_tiles(&build);
    add_tile_body(&build);
    ascend_close_loop(program);
    const ascend_ring *rings[] = {&build.l1, &build.l0, &build.sums, &build.scales};
    for (int r = 0; r < FUS_COUNT(rings); r++)
        ascend_close_ring(program, rings[r]);

    for (int memory = 0; memory < ASCEND_MEMORY_COUNT; memory++)
        fits &= build.used[memory] <= module->settings->chip->bytes[memory];
    return fits;
}
