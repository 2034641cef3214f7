/* Loads and stores of the vector cores. A transfer moves contiguous runs, one to a row of a tile,
 * so what is contiguous down the tile, or nowhere, travels turned and is transposed in UB. */
#include "target/ascend/step.h"

#include "base/integer.h"

typedef struct {
    ascend_spread spread;
    bool is_turned;
    bool is_one_run; /* The rows follow each other in global memory. */
    ascend_global global;
} route;

/* A buffer that is read as two types is passed twice. */
static uint32_t argument_for(ascend_nest *nest, uint32_t buffer, fus_dtype dtype)
{
    ascend_program *program = nest->program;
    for (uint32_t a = 0; a < program->arguments.count; a++)
        if (program->arguments.items[a].buffer == buffer &&
            program->arguments.items[a].dtype == dtype)
            return a;
    const ascend_buffer *held = &nest->module->buffers.items[buffer];
    static const char *const kinds[] = {[FUS_IN_WORKSPACE] = "work",
                                        [FUS_IN_INPUT] = "in",
                                        [FUS_IN_CONSTANT] = "constant",
                                        [FUS_IN_OUTPUT] = "out"};
    const char *name =
        fus_format(program->arena, "%s%u", kinds[held->storage], program->arguments.count);
    const int64_t size = (int64_t)fus_dtype_size(dtype);
    const int64_t elements = size == (int64_t)fus_dtype_size(held->dtype)
                                 ? held->elements
                                 : fus_over(ascend_buffer_bytes(held), size);
    FUS_PUSH(program->arena, program->arguments,
             (ascend_argument){name, buffer, dtype, elements, 0});
    return program->arguments.count - 1;
}

static bool is_relay(const ascend_nest *nest, uint32_t buffer)
{
    return nest->relay && nest->relay->buffer == buffer;
}

static ascend_scalar offset_in_slot(const ascend_nest *nest)
{
    ascend_program *program = nest->program;
    ascend_scalar offset = nest->relay->start;
    FUS_EACH_BIT (a, fus_strided_axes(&nest->relay->at)) {
        const ascend_scalar within =
            ascend_combine(program, nest->corner[a], ASCEND_MINUS, nest->relay->corner[a]);
        offset = ascend_combine(
            program, offset, ASCEND_PLUS,
            ascend_combine_with(program, within, ASCEND_TIMES, nest->relay->at.strides[a]));
    }
    return offset;
}

static bool can_turn(const ascend_nest *nest, fus_dtype dtype)
{
    return ascend_is_legal(nest->body->settings->chip, ASCEND_TRANSPOSE, ASCEND_PLAIN, dtype,
                           dtype);
}

static route plan_route(ascend_nest *nest, const char *name, uint32_t buffer, fus_dtype dtype,
                        const fus_affine *at)
{
    ascend_program *program = nest->program;
    const bool is_relayed = is_relay(nest, buffer);
    at = is_relayed ? &nest->relay->at : at;
    route way = {.spread = ascend_spread_of(nest, fus_strided_axes(at))};
    int along = way.spread & ASCEND_ACROSS ? nest->tiling->column_axis : FUS_NO_AXIS;
    int between = way.spread & ASCEND_DOWN ? nest->tiling->row_axis : FUS_NO_AXIS;
    way.is_turned = along == FUS_NO_AXIS ? between != FUS_NO_AXIS && at->strides[between] == 1 &&
                                               can_turn(nest, dtype)
                                         : at->strides[along] != 1;
    if (way.is_turned) {
        int swapped = along;
        along = between;
        between = swapped;
    }

    const int64_t run = along == FUS_NO_AXIS || is_relayed ? 1 : nest->body->space.dims[along];
    const bool is_dense = nest->tiling->is_dense && way.spread == ASCEND_FULL;
    nest->is_impossible |= (along != FUS_NO_AXIS && at->strides[along] != 1) ||
                           (between != FUS_NO_AXIS && fus_below(at->strides[between], run)) ||
                           (is_dense && way.is_turned);
    way.is_one_run = is_dense && !way.is_turned && fus_matches(at->strides[between], run);
    way.global.argument = argument_for(nest, buffer, dtype);
    way.global.offset =
        is_relayed
            ? offset_in_slot(nest)
            : ascend_position(program, name, at, fus_all_axes(&nest->body->space), nest->corner);
    if (is_relayed && between != FUS_NO_AXIS)
        way.global.stride = ascend_number(program, at->strides[between]);
    else if (between != FUS_NO_AXIS && !way.is_one_run)
        way.global.stride =
            ascend_distance(program, fus_format(program->arena, "%s_stride%d", name, between),
                            at->strides[between]);
    return way;
}

/* The tile that a value of this spread is when turned. */
static ascend_operand new_turned(ascend_step *step, fus_dtype dtype, ascend_spread spread)
{
    ascend_nest *nest = step->nest;
    bool across = spread & ASCEND_ACROSS, down = spread & ASCEND_DOWN;
    ascend_operand turned = ascend_new_tile(step, dtype, across ? nest->tiling->columns : 1,
                                            down ? nest->tiling->rows : 1);
    turned.rows = across ? nest->columns : turned.rows;
    turned.columns = down ? nest->rows : turned.columns;
    return turned;
}

/* The instruction works on whole squares, and may write the rows that complete one. */
static ascend_operand transpose(ascend_step *step, ascend_operand result, ascend_operand source)
{
    ascend_program *program = step->nest->program;
    const ascend_tile from = *ascend_tile_of(program, &source);
    const int64_t size = (int64_t)fus_dtype_size(source.dtype), side = size == 1 ? 32 : 16;
    ascend_tile *to = &program->tiles.items[result.tile];
    const int64_t rows = fus_round_up(to->rows, ASCEND_BLOCK_BYTES / size);
    to->bytes = rows * to->row_bytes;
    ascend_operand scratch =
        ascend_new_tile(step, source.dtype, rows, fus_round_up(from.rows, side));
    return ascend_work(step, (ascend_instruction){ASCEND_TRANSPOSE, .result = result,
                                                  .scratch = scratch, .sources = {source}});
}

static void join_ring(ascend_program *program, const ascend_operand *operand,
                      const ascend_ring *ring)
{
    program->tiles.items[operand->tile].slot = ring->slot;
    program->tiles.items[operand->tile].slots = ring->slots;
}

/* A lone run is given its own length as its stride. */
static ascend_global completed(ascend_global global, const ascend_operand *travelling)
{
    global.stride = global.stride.index ? global.stride : travelling->columns;
    return global;
}

static ascend_operand load_by(ascend_step *step, fus_dtype dtype, const route *way)
{
    ascend_program *program = step->nest->program;
    ascend_operand arrived =
        (way->is_turned ? new_turned : ascend_new_operand)(step, dtype, way->spread);
    join_ring(program, &arrived, &step->nest->incoming);
    const ascend_operand moved = way->is_one_run ? arrived : ascend_as_rows(step->nest, arrived);
    FUS_PUSH(program->arena, step->loads,
             (ascend_instruction){ASCEND_LOAD, .result = moved,
                                  .global = completed(way->global, &moved)});
    return way->is_turned ? transpose(step, ascend_new_operand(step, dtype, way->spread), arrived)
                          : arrived;
}

ascend_operand ascend_load(ascend_step *step, const char *name, uint32_t buffer, fus_dtype dtype,
                           const fus_affine *at)
{
    const route way = plan_route(step->nest, name, buffer, dtype, at);
    return load_by(step, dtype, &way);
}

ascend_operand ascend_load_counting(ascend_step *step, ascend_spread spread)
{
    ascend_nest *nest = step->nest;
    const route way = {spread, spread == ASCEND_DOWN,
                       .global.argument = argument_for(nest, nest->module->counting, FUS_I32)};
    const ascend_argument *argument = &nest->program->arguments.items[way.global.argument];
    nest->is_impossible |= spread == ASCEND_ACROSS && nest->tiling->columns > argument->elements;
    return load_by(step, FUS_I32, &way);
}

/* The 950 takes the rows of a table to be as long as what it gathers of them. */
bool ascend_gathers_rows(const ascend_nest *nest, const ascend_value *gathered)
{
    const int along = nest->tiling->column_axis;
    if (!gathered->limit ||
        ascend_spread_of(nest, fus_strided_axes(&gathered->at)) != ASCEND_ACROSS ||
        gathered->at.strides[along] != 1 ||
        ascend_spread_of(nest, ascend_at(nest->body, gathered->args[0])->varies) & ASCEND_ACROSS)
        return false;
    const int64_t length = nest->body->space.dims[along];
    return nest->body->settings->chip->is_950 ? !nest->relay && gathered->stride == length &&
                                                    !fus_below(nest->tiling->columns, length)
                                              : !fus_below(gathered->stride, length);
}

ascend_operand ascend_gather(ascend_step *step, const char *name, const ascend_value *gathered,
                             ascend_operand indices)
{
    ascend_nest *nest = step->nest;
    ascend_program *program = nest->program;
    const ascend_spread spread = ascend_spread_of(nest, gathered->varies);
    ascend_instruction gather = {
        ASCEND_GATHER, .global.argument = argument_for(nest, gathered->buffer, gathered->dtype)};
    int64_t limit = program->arguments.items[gather.global.argument].elements, stride = 1;
    if (ascend_gathers_rows(nest, gathered)) {
        gather.mode = ASCEND_WHOLE_ROWS;
        gather.global.offset = ascend_position(program, name, &gathered->at,
                                               fus_all_axes(&nest->body->space), nest->corner);
        limit = gathered->limit;
        stride = gathered->stride;
        if (spread & ASCEND_DOWN)
            indices = transpose(step, new_turned(step, FUS_I32, ASCEND_DOWN), indices);
    }
    gather.global.limit =
        ascend_distance(program, fus_format(program->arena, "%s_limit", name), limit);
    gather.global.stride =
        ascend_distance(program, fus_format(program->arena, "%s_pitch", name), stride);
    gather.sources[0] = indices;
    gather.result = ascend_new_operand(step, gathered->dtype, spread);
    return ascend_work(step, gather);
}

void ascend_put(ascend_step *step, const char *name, ascend_operand value,
                const ascend_store *store)
{
    ascend_nest *nest = step->nest;
    ascend_program *program = nest->program;
    const route way = plan_route(nest, name, store->buffer, value.dtype, &store->at);
    const ascend_tile *tile = ascend_tile_of(program, &value);
    bool can_leave =
        value.tile >= step->first_tile && tile->slot.index != nest->incoming.slot.index;
    if (way.is_turned) {
        value = transpose(step, new_turned(step, value.dtype, way.spread), value);
    } else if (!can_leave) {
        ascend_operand copy = ascend_new_operand(step, value.dtype, way.spread);
        value = ascend_work(step,
                            (ascend_instruction){ASCEND_MOVE, .result = copy, .sources = {value}});
    }
    join_ring(program, &value, &nest->outgoing);
    value = way.is_one_run ? value : ascend_as_rows(nest, value);
    if (is_relay(nest,
                 store->buffer)) { /* Its rows have room for whole blocks, which store quickly. */
        const int64_t block = ASCEND_BLOCK_BYTES / (int64_t)fus_dtype_size(value.dtype);
        value.columns = ascend_combine_with(
            program, ascend_count_tiles(program, value.columns, block), ASCEND_TIMES, block);
    }
    FUS_PUSH(program->arena, step->stores,
             (ascend_instruction){ASCEND_STORE, .sources = {value},
                                  .global = completed(way.global, &value)});
}
