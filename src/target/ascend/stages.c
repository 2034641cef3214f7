#include "target/ascend/stages.h"

enum { WIDEST_PIECE = 256, LONGEST_PIECE = 2048, PIECE_MULTIPLE = 8 };

ascend_relay_end ascend_open_relay_of(ascend_program *program, ascend_slot slot, bool is_cubes)
{
    const bool is_head = slot == ASCEND_X;
    const ascend_pipe of_cube = is_head ? ASCEND_CUBE_MTE2 : ASCEND_FIX,
                      of_vectors = is_head ? ASCEND_MTE3 : ASCEND_MTE2;
    const ascend_relay_end end = {is_cubes ? of_cube : of_vectors, is_cubes ? of_vectors : of_cube,
                                  is_cubes != is_head,
                                  .first_event = is_head ? 2 * ASCEND_RELAY_SLOTS : 0};
    return ascend_open_relay(program, is_head ? "head_slot" : "tail_slot", end);
}

ascend_scalar ascend_slot_start(ascend_program *program, ascend_slot slot,
                                const ascend_relay_end *end)
{
    ascend_scalar number =
        ascend_combine_with(program, program->core, ASCEND_TIMES, ASCEND_RELAY_SLOTS);
    number = ascend_combine(program, number, ASCEND_PLUS, end->slot);
    return ascend_combine_with(program, number, ASCEND_TIMES,
                               program->arguments.items[slot].slot_elements);
}

typedef struct {
    ascend_vector_cores cores;
    const ascend_product *product;
    const ascend_tiling *tiling;
    ascend_relay_end ends[ASCEND_SLOT_COUNT];
} builder;

/* One stage's work on one of the cube's tiles. */
typedef struct {
    const ascend_stage *stage;
    ascend_box box;
    ascend_slot_access slot;
    int64_t longest[FUS_MAX_RANK]; /* That the box can be. */
} task;

static void span_axis(ascend_program *program, task *work, int axis, const ascend_scalar range[2],
                      int64_t longest, int64_t stride_in_slot)
{
    if (axis == FUS_NO_AXIS)
        return;
    work->box.turn_axis = work->box.axes ? work->box.turn_axis : axis;
    work->box.axes |= fus_bit(axis);
    work->box.corner[axis] = range[0];
    work->box.end[axis] = ascend_combine(program, range[0], ASCEND_PLUS, range[1]);
    work->longest[axis] = longest;
    work->slot.at.strides[axis] = stride_in_slot;
}

/* Whether more of the body's matrices are contiguous along `axis` than along `other`. */
static bool prefers(const ascend_body *body, int axis, int other)
{
    int lead = 0;
    for (uint32_t i = 0; i < body->values.count + body->stores.count; i++) {
        const bool is_value = i < body->values.count;
        const fus_affine *at =
            is_value ? &body->values.items[i].at : &body->stores.items[i - body->values.count].at;
        if (at->strides[axis] && at->strides[other] &&
            (!is_value || body->values.items[i].kind == ASCEND_IS_LOADED))
            lead += (at->strides[axis] == 1) - (at->strides[other] == 1);
    }
    return lead > 0;
}

static int64_t piece_of(int64_t length, int64_t pieces, int64_t multiple, int64_t most)
{
    return fus_min(fus_round_up(fus_ceil_div(length, pieces), multiple), most);
}

static ascend_tiling tiling_of(const task *work, int64_t pieces)
{
    const int down = work->stage->row_axis, across = work->stage->column_axis;
    if (down == FUS_NO_AXIS || across == FUS_NO_AXIS) {
        const int only = down == FUS_NO_AXIS ? across : down;
        const int64_t length = only == FUS_NO_AXIS ? 1 : work->longest[only];
        return (ascend_tiling){1, piece_of(length, pieces, ASCEND_BLOCK_BYTES, LONGEST_PIECE),
                               FUS_NO_AXIS, only, .is_resident = true};
    }
    pieces = work->box.turn_axis == down ? pieces : fus_max(pieces / ASCEND_SUB_BLOCKS, 1);
    const int64_t rows = piece_of(work->longest[down], pieces, PIECE_MULTIPLE, LONGEST_PIECE);
    const int64_t columns = piece_of(work->longest[across], 1, PIECE_MULTIPLE, WIDEST_PIECE);
    return prefers(work->stage->body, down, across)
               ? (ascend_tiling){columns, rows, across, down, .is_resident = true}
               : (ascend_tiling){rows, columns, down, across, .is_resident = true};
}

static task begin_task(builder *build, ascend_slot slot, const ascend_place *place)
{
    ascend_program *program = build->cores.program;
    task work = {slot == ASCEND_X ? &build->product->head : &build->product->tail,
                 .slot = {build->product->slots[slot].buffer,
                          .start = ascend_slot_start(program, slot, &build->ends[slot])}};
    FUS_EACH_BIT (a, build->product->batch)
        work.box.corner[a] = place->batch[a];
    return work;
}

static void do_task(builder *build, ascend_slot slot, task *work)
{
    ascend_program *program = build->cores.program;
    if (!work->box.axes) /* One element, which one core takes. */
        span_axis(program, work, work->stage->body->space.rank,
                  (ascend_scalar[]){{0}, ascend_number(program, 1)}, 1, 0);
    work->slot.corner = work->box.corner;
    const ascend_tiling tiling = tiling_of(work, fus_max(build->tiling->pieces, ASCEND_SUB_BLOCKS));
    ascend_take_slot(program, &build->ends[slot]);
    ascend_cover_box(&build->cores, work->stage->body, &tiling, &work->box, &work->slot);
    ascend_give_slot(program, &build->ends[slot]);
}

static void add_head(builder *build, ascend_scalar tile)
{
    ascend_program *program = build->cores.program;
    const ascend_windows *windows = build->product->windows;
    const ascend_place place = ascend_locate_tile(program, build->product, build->tiling, tile);
    const ascend_band band = ascend_locate_band(program, windows, &place);
    const int64_t width = windows->across.extent,
                  height = ascend_band_height(windows, build->tiling->rows);
    const int64_t pitch = build->product->slots[ASCEND_X].stride;
    task work = begin_task(build, ASCEND_X, &place);
    if (work.stage->line_axis != FUS_NO_AXIS) {
        span_axis(program, &work, work.stage->line_axis,
                  (ascend_scalar[]){band.top, band.slide.extent}, height, width * pitch);
        span_axis(program, &work, work.stage->row_axis,
                  (ascend_scalar[]){{0}, ascend_number(program, width)}, width, pitch);
    } else {
        const ascend_scalar pixels[] = {
            ascend_combine_with(program, band.top, ASCEND_TIMES, width),
            ascend_combine_with(program, band.slide.extent, ASCEND_TIMES, width)};
        span_axis(program, &work, work.stage->row_axis, pixels, height * width, pitch);
    }
    span_axis(program, &work, work.stage->column_axis,
              (ascend_scalar[]){{0}, ascend_number(program, windows->channels)}, windows->channels,
              1);
    do_task(build, ASCEND_X, &work);
}

static void add_tail(builder *build, ascend_scalar tile)
{
    ascend_program *program = build->cores.program;
    const ascend_tiling *tiling = build->tiling;
    const ascend_place place = ascend_locate_tile(program, build->product, tiling, tile);
    task work = begin_task(build, ASCEND_Y, &place);
    span_axis(program, &work, work.stage->row_axis,
              (ascend_scalar[]){place.corner[ASCEND_ROW], place.valid[ASCEND_ROW]}, tiling->rows,
              tiling->columns);
    span_axis(program, &work, work.stage->column_axis,
              (ascend_scalar[]){place.corner[ASCEND_COLUMN], place.valid[ASCEND_COLUMN]},
              tiling->columns, 1);
    do_task(build, ASCEND_Y, &work);
}

/* The head runs a tile ahead of the tail, or the cube would wait for both. */
static void add_both(builder *build, const ascend_scalar share[2])
{
    ascend_program *program = build->cores.program;
    const ascend_scalar turn = ascend_open_loop(
        program, "turn", share[0], ascend_combine_with(program, share[1], ASCEND_PLUS, 1), 1);
    program->code.items[program->code.count - 1].starts_apart = true;
    const ascend_scalar next = ascend_combine_with(program, turn, ASCEND_PLUS, 1);
    const ascend_scalar last = ascend_combine_with(program, turn, ASCEND_MINUS, 1);
    add_head(build, ascend_open_loop(program, "tile", turn,
                                     ascend_combine(program, next, ASCEND_LEAST, share[1]), 1));
    ascend_close_loop(program);
    add_tail(build,
             ascend_open_loop(program, "tile",
                              ascend_combine(program, last, ASCEND_GREATEST, share[0]), turn, 1));
    ascend_close_loop(program);
}

ascend_fit ascend_add_stages(const ascend_module *module, const ascend_product *product,
                             const ascend_tiling *tiling, ascend_program *program)
{
    program->is_mixed = true;
    ascend_emit(program, (ascend_instruction){.op = ASCEND_HAND_TO_VECTORS});
    builder build = {ascend_open_vector_cores(module, program), product, .tiling = tiling};
    if (product->head.body)
        build.ends[ASCEND_X] = ascend_open_relay_of(program, ASCEND_X, false);
    if (product->tail.body)
        build.ends[ASCEND_Y] = ascend_open_relay_of(program, ASCEND_Y, false);
    ascend_scalar share[2];
    ascend_share_tiles(program, program->tile_count, share);
    if (product->head.body && product->tail.body)
        add_both(&build, share);
    else if (product->head.body)
        add_head(&build, ascend_open_loop(program, "tile", share[0], share[1], 1));
    else if (product->tail.body)
        add_tail(&build, ascend_open_loop(program, "tile", share[0], share[1], 1));
    ascend_close_loop(program);
    ascend_close_relay(program, &build.ends[ASCEND_X]);
    return ascend_close_vector_cores(&build.cores);
}
