/* Loads and stores of the vector cores. A transfer moves contiguous runs, one to a row of a tile,
 * so what is contiguous down the tile, or nowhere, travels turned and is transposed in UB. */
#include "target/ascend/step.h"

#include "base/integer.h"

typedef struct {
    ascend_spread spread;
    bool is_turned;
    ascend_global global;
} route;

static uint32_t argument_for(ascend_nest *nest, uint32_t buffer)
{
    ascend_program *program = nest->program;
    for (uint32_t a = 0; a < program->arguments.count; a++)
        if (program->arguments.items[a].buffer == buffer)
            return a;
    const ascend_buffer *held = &nest->module->buffers.items[buffer];
    static const char *const kinds[] = {[FUS_IN_WORKSPACE] = "work",
                                        [FUS_IN_INPUT] = "in",
                                        [FUS_IN_CONSTANT] = "constant",
                                        [FUS_IN_OUTPUT] = "out"};
    const char *name =
        fus_format(program->arena, "%s%u", kinds[held->storage], program->arguments.count);
    FUS_PUSH(program->arena, program->arguments,
             (ascend_argument){name, buffer, FUS_NO_DTYPE, held->elements});
    return program->arguments.count - 1;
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

    const int64_t run = along == FUS_NO_AXIS ? 1 : nest->body->space.dims[along];
    nest->is_impossible |= (along != FUS_NO_AXIS && at->strides[along] != 1) ||
                           (between != FUS_NO_AXIS && fus_below(at->strides[between], run));
    way.global.argument = argument_for(nest, buffer);
    program->arguments.items[way.global.argument].dtype = dtype;
    way.global.offset =
        ascend_position(program, name, at, fus_all_axes(&nest->body->space), nest->corner);
    if (between != FUS_NO_AXIS)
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
    FUS_PUSH(program->arena, step->loads,
             (ascend_instruction){ASCEND_LOAD, .result = arrived,
                                  .global = completed(way->global, &arrived)});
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
    const route way = {
        spread, spread == ASCEND_DOWN, {.argument = argument_for(nest, nest->module->counting)}};
    ascend_argument *argument = &nest->program->arguments.items[way.global.argument];
    argument->dtype = FUS_I32;
    nest->is_impossible |= spread == ASCEND_ACROSS && nest->tiling->columns > argument->elements;
    return load_by(step, FUS_I32, &way);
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
    FUS_PUSH(program->arena, step->stores,
             (ascend_instruction){ASCEND_STORE, .sources = {value},
                                  .global = completed(way.global, &value)});
}
