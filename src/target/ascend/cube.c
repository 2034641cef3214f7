/* Cores share out the tiles of the result. Each step along k loads both operands to L1, unless one
 * is kept there whole, moves them to L0, and multiplies. The bias goes along with the first.
 *
 * An image comes to L1 a few planes at a time, as the band of rows that the tile's windows cover,
 * and serves all the steps over those planes. */
#include "target/ascend/cube.h"

#include "base/integer.h"
#include "target/ascend/integers.h"
#include "target/ascend/stages.h"

enum { M = ASCEND_ROW, N = ASCEND_COLUMN, K = ASCEND_TERM };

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
    ascend_ring l1, l0, sums, scales, image;
    ascend_relay_end head, tail;
    int64_t used[ASCEND_MEMORY_COUNT];

    ascend_place at;
    uint32_t in_l1[ASCEND_SLOT_COUNT]; /* Tiles. */
    ascend_patches patches;            /* Of the planes at hand, */
    ascend_scalar first_term;          /* which start here. */
} builder;

/* Places */

static int64_t side_of(const ascend_tiling *tiling, int side)
{
    return side == M ? tiling->rows : side == N ? tiling->columns : tiling->depth;
}

static ascend_scalar extent_of(ascend_program *program, const ascend_product *product, int side)
{
    static const char *const names[] = {"m", "n", "k"};
    return ascend_parameter(program, names[side],
                            side == M   ? product->m
                            : side == N ? product->n
                                        : product->k);
}

static ascend_scalar count_of(ascend_program *program, const ascend_product *product,
                              const ascend_tiling *tiling, int side)
{
    return ascend_count_tiles(program, extent_of(program, product, side), side_of(tiling, side));
}

static ascend_scalar batch_extent(ascend_program *program, const ascend_product *product, int axis)
{
    return ascend_parameter(program, fus_format(program->arena, "extent%d", axis),
                            product->space.dims[axis]);
}

static const char *const corner_names[] = {"row", "column", "term"};

static void enter(ascend_program *program, ascend_place *place, int side, ascend_scalar corner,
                  ascend_scalar end, int64_t size)
{
    static const char *const names[] = {"rows", "columns", "depth"};
    const ascend_scalar left = ascend_combine(program, end, ASCEND_MINUS, corner);
    place->corner[side] = corner;
    place->valid[side] =
        ascend_let(program, names[side], ascend_combine_with(program, left, ASCEND_LEAST, size));
}

ascend_place ascend_locate_tile(ascend_program *program, const ascend_product *product,
                                const ascend_tiling *tiling, ascend_scalar tile)
{
    ascend_place place = {0};
    for (int turn = 0; turn < 2; turn++) {
        const int side = tiling->goes_down_first == (turn == 0) ? M : N;
        const ascend_scalar count = count_of(program, product, tiling, side);
        ascend_scalar index = ascend_combine(program, tile, ASCEND_MODULO, count);
        index = ascend_combine_with(program, index, ASCEND_TIMES, side_of(tiling, side));
        enter(program, &place, side, ascend_let(program, corner_names[side], index),
              extent_of(program, product, side), side_of(tiling, side));
        tile = ascend_combine(program, tile, ASCEND_OVER, count);
    }
    FUS_EACH_BIT (a, product->batch) {
        const ascend_scalar extent = batch_extent(program, product, a);
        place.batch[a] = ascend_let(program, fus_format(program->arena, "i%d", a),
                                    ascend_combine(program, tile, ASCEND_MODULO, extent));
        tile = ascend_combine(program, tile, ASCEND_OVER, extent);
    }
    return place;
}

/* The row of the image, or of its padding, at which a window starts. */
static ascend_scalar top_of(ascend_program *program, const ascend_windows *windows,
                            ascend_scalar window, int64_t offset)
{
    ascend_scalar stop = ascend_combine_with(program, window, ASCEND_OVER, windows->across.stops);
    stop = ascend_combine_with(program, stop, ASCEND_TIMES, windows->down.stride);
    return ascend_combine_with(program, stop, ASCEND_PLUS, windows->down.first + offset);
}

ascend_band ascend_locate_band(ascend_program *program, const ascend_windows *windows,
                               const ascend_place *place)
{
    const ascend_sweep *down = &windows->down;
    const ascend_scalar end =
        ascend_combine(program, place->corner[M], ASCEND_PLUS, place->valid[M]);
    const ascend_scalar last = ascend_combine_with(program, end, ASCEND_MINUS, 1);
    const ascend_scalar above =
        ascend_let(program, "above", top_of(program, windows, place->corner[M], 0));
    const ascend_scalar below =
        ascend_let(program, "below", top_of(program, windows, last, ascend_span(down, 1)));
    const ascend_scalar top =
        ascend_let(program, "top", ascend_combine_with(program, above, ASCEND_GREATEST, 0));
    const ascend_scalar bottom =
        ascend_let(program, "bottom",
                   ascend_combine(program, below, ASCEND_LEAST,
                                  ascend_parameter(program, "image_height", down->extent)));
    const ascend_slide slide = {
        ascend_let(program, "height", ascend_combine(program, bottom, ASCEND_MINUS, top)),
        ascend_combine(program, top, ASCEND_MINUS, above),
        ascend_combine(program, below, ASCEND_MINUS, bottom),
        down->size,
        down->stride,
        down->dilation};
    return (ascend_band){
        top, slide,
        ascend_combine_with(program, place->corner[M], ASCEND_MODULO, windows->across.stops)};
}

/* Operands */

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
    const fus_dtype factors =
        build->module->buffers.items[build->product->slots[ASCEND_X].buffer].dtype;
    if (slot == ASCEND_Y)
        return factors == FUS_I8 ? FUS_I32 : FUS_F32;
    return slot <= ASCEND_FILTER ? factors : build->program->arguments.items[slot].dtype;
}

static uint32_t add_tile(builder *build, ascend_slot slot, ascend_memory memory,
                         ascend_scalar which, int64_t slots)
{
    bool goes_down = memory == ASCEND_L1 && build->product->slots[slot].goes_down;
    ascend_tile tile = {memory,
                        is_one_row(slot) ? ASCEND_ROWS
                        : goes_down      ? ASCEND_BOXES_DOWN
                                         : ASCEND_BOXES,
                        is_one_row(slot) ? 1 : side_of(build->tiling, rows_of[slot]),
                        side_of(build->tiling, columns_of[slot]) *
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
        is_one_row(slot) ? ascend_number(build->program, 1) : build->at.valid[rows_of[slot]];
    return (ascend_operand){tile, tile_type(build, slot), rows,
                            .columns = build->at.valid[columns_of[slot]]};
}

static ascend_global global_for(const builder *build, ascend_slot slot)
{
    ascend_program *program = build->program;
    const ascend_matrix *matrix = &build->product->slots[slot];
    const char *name = slot_names[slot];
    if (slot == ASCEND_Y && build->product->tail.body)
        return (ascend_global){slot, ascend_slot_start(program, slot, &build->tail),
                               .stride = ascend_number(program, build->tiling->columns)};
    ascend_scalar offset =
        ascend_position(program, name, &matrix->start, build->product->batch, build->at.batch);
    if (is_one_row(slot))
        return (ascend_global){slot,
                               ascend_combine(program, offset, ASCEND_PLUS, build->at.corner[N]),
                               .stride = build->at.valid[N]};
    ascend_scalar stride =
        ascend_parameter(program, fus_format(program->arena, "%s_stride", name), matrix->stride);
    ascend_scalar run = build->at.corner[matrix->goes_down ? columns_of[slot] : rows_of[slot]];
    ascend_scalar within = build->at.corner[matrix->goes_down ? rows_of[slot] : columns_of[slot]];
    offset = ascend_combine(program, offset, ASCEND_PLUS,
                            ascend_combine(program, run, ASCEND_TIMES, stride));
    return (ascend_global){slot, ascend_combine(program, offset, ASCEND_PLUS, within),
                           .stride = stride};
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

static ascend_instruction *open_side(builder *build, int side, ascend_scalar start,
                                     ascend_scalar end)
{
    ascend_program *program = build->program;
    const int64_t size = side_of(build->tiling, side);
    const uint32_t loop = program->code.count;
    enter(program, &build->at, side,
          ascend_open_loop(program, corner_names[side], start, end, size), end, size);
    return &program->code.items[loop];
}

static ascend_instruction *open_whole_side(builder *build, int side)
{
    return open_side(build, side, (ascend_scalar){0},
                     extent_of(build->program, build->product, side));
}

/* Points a kept operand's variable at the part that the corner is in. */
static void find_part(builder *build, ascend_slot slot)
{
    ascend_program *program = build->program;
    const int side = slot == ASCEND_X ? M : N;
    ascend_scalar band = ascend_combine_with(program, build->at.corner[side], ASCEND_OVER,
                                             side_of(build->tiling, side));
    ascend_scalar step =
        ascend_combine_with(program, build->at.corner[K], ASCEND_OVER, side_of(build->tiling, K));
    band = ascend_combine(program, band, ASCEND_TIMES,
                          count_of(program, build->product, build->tiling, K));
    ascend_assign(program, program->tiles.items[build->in_l1[slot]].slot,
                  ascend_combine(program, band, ASCEND_PLUS, step));
}

static void keep_whole(builder *build, ascend_slot slot)
{
    ascend_program *program = build->program;
    ascend_scalar part = ascend_let(
        program, fus_format(program->arena, "%s_part", slot_names[slot]), (ascend_scalar){0});
    build->in_l1[slot] = add_tile(build, slot, ASCEND_L1, part, build->tiling->kept_tiles[slot]);
    open_whole_side(build, slot == ASCEND_X ? M : N)->fills_slots = true;
    open_whole_side(build, K)->fills_slots = true;
    find_part(build, slot);
    load(build, slot, (ascend_scalar){0});
    ascend_close_loop(program);
    ascend_close_loop(program);
}

/* Images */

/* So many hold a whole number of steps, or are all that there are. */
static int64_t planes_at_once(const builder *build)
{
    const ascend_windows *windows = build->product->windows;
    int64_t planes = 1;
    while (planes < ascend_plane_count(windows) &&
           planes * ascend_plane_terms(windows) % build->tiling->depth)
        planes++;
    return planes;
}

/* A load takes one plane of the band, or of one row if rows do not follow each other in memory. */
static bool loads_whole_bands(const builder *build)
{
    const ascend_windows *windows = build->product->windows;
    const int64_t width = windows->across.extent;
    return windows->row_pitch == fus_times(width, build->product->slots[ASCEND_X].stride) &&
           ascend_band_height(windows, build->tiling->rows) * width <=
               ASCEND_MOST_ROWS - ASCEND_BOX_ROWS;
}

/* A load may clear all of its tile's capacity, so the last has room for that. */
static void add_image_tile(builder *build)
{
    const ascend_windows *windows = build->product->windows;
    const int64_t pixels =
        ascend_band_height(windows, build->tiling->rows) * windows->across.extent;
    const int64_t rows =
        fus_round_up(loads_whole_bands(build) ? pixels : windows->across.extent, ASCEND_BOX_ROWS);
    const int64_t bytes = (planes_at_once(build) * pixels + rows) * ASCEND_BLOCK_BYTES;
    build->in_l1[ASCEND_X] = ascend_add_tile(
        build->program,
        (ascend_tile){ASCEND_L1, ASCEND_PLANES, rows, ASCEND_BLOCK_BYTES, build->used[ASCEND_L1],
                      bytes, build->image.slots, bytes, build->image.slot, false});
    build->used[ASCEND_L1] += build->image.slots * bytes;
}

static ascend_scalar moved_on(ascend_program *program, ascend_scalar start, ascend_scalar count,
                              int64_t pace)
{
    return ascend_combine(program, start, ASCEND_PLUS,
                          ascend_combine_with(program, count, ASCEND_TIMES, pace));
}

static void load_planes(builder *build, const ascend_band *band, ascend_scalar first_plane)
{
    ascend_program *program = build->program;
    const ascend_product *product = build->product;
    const ascend_windows *windows = product->windows;
    const int64_t width = windows->across.extent, lanes = windows->plane_channels;
    const bool is_whole = loads_whole_bands(build);
    const ascend_scalar plane =
        ascend_open_loop(program, "plane", (ascend_scalar){0}, build->patches.planes, 1);
    const ascend_scalar line =
        is_whole ? (ascend_scalar){0}
                 : ascend_open_loop(program, "line", (ascend_scalar){0}, band->slide.extent, 1);
    const ascend_scalar channel = ascend_let(
        program, "channel",
        ascend_combine_with(program, ascend_combine(program, first_plane, ASCEND_PLUS, plane),
                            ASCEND_TIMES, lanes));
    const ascend_scalar start =
        product->head.body ? ascend_slot_start(program, ASCEND_X, &build->head)
                           : moved_on(program,
                                      ascend_position(program, "x", &product->slots[ASCEND_X].start,
                                                      product->batch, build->at.batch),
                                      band->top, windows->row_pitch);
    const ascend_scalar left =
        ascend_combine(program, ascend_number(program, windows->channels), ASCEND_MINUS, channel);
    const ascend_scalar lines_before =
        ascend_combine(program, ascend_combine(program, plane, ASCEND_TIMES, band->slide.extent),
                       ASCEND_PLUS, line);
    const ascend_operand piece = {
        build->in_l1[ASCEND_X], program->arguments.items[ASCEND_X].dtype,
        ascend_combine_with(program, is_whole ? band->slide.extent : ascend_number(program, 1),
                            ASCEND_TIMES, width),
        ascend_combine_with(program, left, ASCEND_LEAST, lanes),
        .first_row = ascend_combine_with(program, lines_before, ASCEND_TIMES, width)};
    const ascend_global global = {
        ASCEND_X,
        ascend_combine(program, moved_on(program, start, line, windows->row_pitch), ASCEND_PLUS,
                       channel),
        .stride = ascend_parameter(program, "x_stride", product->slots[ASCEND_X].stride)};
    ascend_emit(program, (ascend_instruction){ASCEND_LOAD, .result = piece, .global = global});
    for (int loops = is_whole ? 1 : 2; loops > 0; loops--)
        ascend_close_loop(program);
}

/* The instruction moves bits, and knows an 8-bit float only as a byte. */
static ascend_operand form_windows(builder *build, uint32_t tile)
{
    ascend_program *program = build->program;
    const ascend_operand windows = operand_for(build, ASCEND_X, tile);
    const ascend_scalar one = ascend_number(program, 1);
    ascend_patches *patches = fus_copy(program->arena, &build->patches, 1, sizeof *patches);
    patches->first_term =
        ascend_combine(program, build->at.corner[K], ASCEND_MINUS, build->first_term);
    ascend_instruction form = {ASCEND_WINDOWS, .result = windows, .patches = patches};
    form.result.dtype = program->arguments.items[ASCEND_X].dtype;
    form.sources[0] =
        (ascend_operand){build->in_l1[ASCEND_X], form.result.dtype, one, .columns = one};
    ascend_emit(program, form);
    return windows;
}

/* Steps */

static void add_step(builder *build, const ascend_operand *sums)
{
    static const ascend_memory destinations[] = {ASCEND_L0A, ASCEND_L0B, ASCEND_BIAS_TABLE};
    ascend_program *program = build->program;
    const ascend_scalar is_first =
        ascend_combine_with(program, build->at.corner[K], ASCEND_SAME, 0);
    const ascend_scalar when[] = {{0}, {0}, is_first};
    const ascend_slot last = has(build, ASCEND_BIAS) ? ASCEND_BIAS : ASCEND_FILTER;

    ascend_claim(program, &build->l1);
    for (ascend_slot slot = build->product->windows ? ASCEND_FILTER : ASCEND_X; slot <= last;
         slot++) {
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
        multiply.sources[slot] = slot == ASCEND_X && build->product->windows
                                     ? form_windows(build, tile)
                                     : move(build, slot, tile, when[slot]);
    }
    ascend_release(program, &build->l1);
    ascend_hand_over(program, &build->l0);

    ascend_emit(program, multiply);
    multiply.when = build->at.corner[K];
    multiply.sources[2] = *sums;
    ascend_emit(program, multiply);
    ascend_release(program, &build->l0);
}

static void add_steps(builder *build, const ascend_operand *sums, ascend_scalar start,
                      ascend_scalar end)
{
    open_side(build, K, start, end)->starts_apart = true;
    add_step(build, sums);
    ascend_close_loop(build->program);
}

static void add_steps_over_image(builder *build, const ascend_operand *sums)
{
    ascend_program *program = build->program;
    const ascend_windows *windows = build->product->windows;
    const ascend_sweep *across = &windows->across;
    const ascend_band band = ascend_locate_band(program, windows, &build->at);
    const int64_t after =
        fus_max(across->first + ascend_span(across, across->stops) - across->extent, 0);
    build->patches = (ascend_patches){
        band.slide,
        {ascend_number(program, across->extent), ascend_number(program, -across->first),
         ascend_number(program, after), across->size, across->stride, across->dilation},
        .first_row = band.first_row,
        .fill = windows->fill};
    add_image_tile(build);
    if (build->product->head.body)
        ascend_take_slot(program, &build->head);

    const ascend_scalar all = ascend_number(program, ascend_plane_count(windows));
    const ascend_scalar first =
        ascend_open_loop(program, "first_plane", (ascend_scalar){0}, all, planes_at_once(build));
    program->code.items[program->code.count - 1].starts_apart = true;
    build->patches.planes =
        ascend_let(program, "planes",
                   ascend_combine_with(program, ascend_combine(program, all, ASCEND_MINUS, first),
                                       ASCEND_LEAST, planes_at_once(build)));
    build->first_term =
        ascend_combine_with(program, first, ASCEND_TIMES, ascend_plane_terms(windows));
    ascend_claim(program, &build->image);
    load_planes(build, &band, first);
    ascend_hand_over(program, &build->image);
    add_steps(
        build, sums, build->first_term,
        moved_on(program, build->first_term, build->patches.planes, ascend_plane_terms(windows)));
    ascend_release(program, &build->image);
    ascend_close_loop(program);
    if (build->product->head.body)
        ascend_give_slot(program, &build->head);
}

/* Tiles */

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
    if (build->product->windows)
        add_steps_over_image(build, &sums);
    else
        add_steps(build, &sums, (ascend_scalar){0}, extent_of(program, build->product, K));

    ascend_instruction store = {ASCEND_STORE, build->product->has_relu ? ASCEND_RELU : ASCEND_PLAIN,
                                .sources = {sums}, .global = global_for(build, ASCEND_Y)};
    if (has(build, ASCEND_SCALE0))
        store.sources[1] = fetch_scales(build);
    ascend_hand_over(program, &build->sums);
    if (build->product->tail.body)
        ascend_take_slot(program, &build->tail);
    ascend_emit(program, store);
    if (build->product->tail.body)
        ascend_give_slot(program, &build->tail);
    ascend_release(program, &build->sums);
}

static int64_t relay_slot_elements(const builder *build, ascend_slot slot)
{
    const ascend_product *product = build->product;
    if (slot == ASCEND_X && product->head.body)
        return ascend_band_height(product->windows, build->tiling->rows) *
               product->windows->row_pitch;
    return slot == ASCEND_Y && product->tail.body ? build->tiling->rows * build->tiling->columns
                                                  : 0;
}

static void declare(builder *build)
{
    ascend_program *program = build->program;
    const ascend_product *product = build->product;
    const int64_t slots = ASCEND_RELAY_SLOTS * ascend_most_blocks(build->module->settings, program);
    for (ascend_slot slot = 0; slot < ASCEND_SLOT_COUNT; slot++) {
        ascend_argument argument = {slot_names[slot], product->slots[slot].buffer, FUS_U8, 0,
                                    relay_slot_elements(build, slot)};
        if (has(build, slot)) {
            const ascend_buffer *buffer = &build->module->buffers.items[argument.buffer];
            argument.dtype = slot == ASCEND_X && product->windows
                                 ? ascend_stored_type(buffer->dtype)
                                 : buffer->dtype;
            argument.elements =
                argument.slot_elements ? slots * argument.slot_elements : buffer->elements;
        }
        argument.dtype = slot == ASCEND_SCALE0 ? FUS_U64 : argument.dtype;
        FUS_PUSH(program->arena, program->arguments, argument);
    }
    for (int side = 0; side < ASCEND_SIDES; side++)
        extent_of(program, product, side);
}

/* The first step's hand-over orders these loads too. Returns whether the operands have room. */
static bool keep_operands(builder *build)
{
    const ascend_product *product = build->product;
    const ascend_tiling *tiling = build->tiling;
    bool fits = !(product->windows && is_kept(build, ASCEND_X));
    for (ascend_slot slot = ASCEND_X; slot <= ASCEND_FILTER && fits; slot++) {
        if (!is_kept(build, slot))
            continue;
        const int64_t bands = slot == ASCEND_X ? fus_over_up(product->m, tiling->rows)
                                               : fus_over_up(product->n, tiling->columns);
        const int64_t parts = fus_times(bands, fus_over_up(product->k, tiling->depth));
        fits &= !fus_below(tiling->kept_tiles[slot], parts) &&
                !fus_strided_axes(&product->slots[slot].start);
        keep_whole(build, slot);
    }
    return fits;
}

static void add_tiles(builder *build)
{
    ascend_program *program = build->program;
    const ascend_product *product = build->product;
    const ascend_tiling *tiling = build->tiling;
    build->l1 = ascend_open_ring(program, "l1", ASCEND_CUBE_MTE2, ASCEND_MTE1, tiling->l1_slots, 0);
    build->l0 = ascend_open_ring(program, "l0", ASCEND_MTE1, ASCEND_M, tiling->l0_slots, 0);
    build->sums = ascend_open_ring(program, "sums", ASCEND_M, ASCEND_FIX, tiling->l0_slots, 0);
    if (has(build, ASCEND_SCALE0))
        build->scales = ascend_open_ring(program, "scales", ASCEND_CUBE_MTE2, ASCEND_FIX, 1, 0);
    if (product->windows)
        build->image = ascend_open_ring(program, "image", ASCEND_CUBE_MTE2, ASCEND_MTE1,
                                        tiling->l0_slots, tiling->l1_slots);
    if (product->head.body)
        build->head = ascend_open_relay_of(program, ASCEND_X, true);
    if (product->tail.body)
        build->tail = ascend_open_relay_of(program, ASCEND_Y, true);

    ascend_scalar total = ascend_combine(program, count_of(program, product, tiling, M),
                                         ASCEND_TIMES, count_of(program, product, tiling, N));
    FUS_EACH_BIT (a, product->batch)
        total = ascend_combine(program, total, ASCEND_TIMES, batch_extent(program, product, a));
    build->at = ascend_locate_tile(program, product, tiling, ascend_open_tile_loop(program, total));
    add_tile_body(build);
    ascend_close_loop(program);

    const ascend_ring *rings[] = {&build->l1, &build->l0, &build->sums, &build->scales,
                                  &build->image};
    for (int r = 0; r < FUS_COUNT(rings); r++)
        ascend_close_ring(program, rings[r]);
    ascend_close_relay(program, &build->tail);
}

ascend_fit ascend_build_cube(const ascend_module *module, const ascend_product *product,
                             const ascend_tiling *tiling, ascend_program *program)
{
    builder build = {module, product, tiling, .program = program};
    program->is_cube = true;
    declare(&build);
    if (!keep_operands(&build))
        return ASCEND_IMPOSSIBLE;
    add_tiles(&build);
    for (int memory = 0; memory < ASCEND_MEMORY_COUNT; memory++)
        if (build.used[memory] > module->settings->chip->bytes[memory])
            return ASCEND_IMPOSSIBLE;
    if (product->windows &&
        (program->tiles.items[build.in_l1[ASCEND_X]].rows > ASCEND_MOST_ROWS ||
         planes_at_once(&build) * ascend_plane_terms(product->windows) > UINT16_MAX))
        return ASCEND_IMPOSSIBLE;
    return product->head.body || product->tail.body
               ? ascend_add_stages(module, product, tiling, program)
               : ASCEND_FITS;
}
