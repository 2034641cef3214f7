#include "target/ascend/step.h"

#include "base/integer.h"
#include "reference/arithmetic.h"

#include <math.h>

enum { MASK_BITS = 8 };

ascend_spread ascend_spread_of(const ascend_nest *nest, fus_axes varies)
{
    const int row = nest->tiling->row_axis, column = nest->tiling->column_axis;
    return (row != FUS_NO_AXIS && fus_has_bit(varies, row) ? ASCEND_DOWN : 0) |
           (column != FUS_NO_AXIS && fus_has_bit(varies, column) ? ASCEND_ACROSS : 0);
}

ascend_operand ascend_new_tile(ascend_step *step, fus_dtype dtype, int64_t rows, int64_t columns)
{
    ascend_program *program = step->nest->program;
    /* A mask has whole bytes, so its compare and select run on to the end of one. */
    int64_t bytes = fus_round_up(columns, MASK_BITS) * (int64_t)fus_dtype_size(dtype);
    const ascend_tile tile = {ASCEND_UB, ASCEND_ROWS, rows,
                              .row_bytes =
                                  fus_round_up(bytes, step->nest->body->settings->alignment)};
    const ascend_scalar one = ascend_number(program, 1);
    return (ascend_operand){ascend_add_tile(program, tile), dtype, one, .columns = one};
}

ascend_operand ascend_new_operand(ascend_step *step, fus_dtype dtype, ascend_spread spread)
{
    const ascend_nest *nest = step->nest;
    const bool is_dense = nest->tiling->is_dense && spread == ASCEND_FULL;
    const int64_t rows = spread & ASCEND_DOWN ? nest->tiling->rows : 1;
    const int64_t columns =
        (spread & ASCEND_ACROSS ? nest->tiling->columns : 1) * (is_dense ? rows : 1);
    ascend_operand operand =
        ascend_new_tile(step, dtype, is_dense ? 1 : rows,
                        dtype == FUS_BOOL ? fus_ceil_div(columns, MASK_BITS) : columns);
    operand.is_dense = is_dense;
    if (is_dense) {
        operand.columns = ascend_combine(nest->program, nest->rows, ASCEND_TIMES, nest->columns);
    } else {
        operand.rows = spread & ASCEND_DOWN ? nest->rows : operand.rows;
        operand.columns = spread & ASCEND_ACROSS ? nest->columns : operand.columns;
    }
    if (dtype == FUS_BOOL)
        operand.columns = ascend_count_tiles(nest->program, operand.columns, MASK_BITS);
    return operand;
}

ascend_operand ascend_as_rows(ascend_nest *nest, ascend_operand operand)
{
    if (!operand.is_dense)
        return operand;
    const int64_t row_bytes = nest->tiling->columns * (int64_t)fus_dtype_size(operand.dtype);
    nest->is_impossible |= row_bytes % nest->body->settings->alignment != 0;
    return (ascend_operand){operand.tile, operand.dtype, nest->rows, nest->columns,
                            .row_bytes = row_bytes};
}

ascend_operand ascend_work(ascend_step *step, ascend_instruction instruction)
{
    ascend_nest *nest = step->nest;
    const ascend_operand result = instruction.result;
    nest->is_impossible |=
        !ascend_is_legal(nest->body->settings->chip, instruction.op, instruction.mode,
                         ascend_main_operand(&instruction)->dtype, result.dtype);
    if (ascend_has_trait(instruction.op, ASCEND_KNOWS_ROWS) ||
        instruction.mode == ASCEND_WHOLE_ROWS) {
        instruction.result = ascend_as_rows(nest, result);
        instruction.scratch = ascend_as_rows(nest, instruction.scratch);
        instruction.sources[0] = ascend_as_rows(nest, instruction.sources[0]);
    }
    FUS_PUSH(nest->program->arena, step->work, instruction);
    return result;
}

/* Values */

static ascend_operand make(ascend_step *step, ascend_id id, ascend_spread spread);

static const ascend_value *value_of(const ascend_step *step, ascend_id id)
{
    return ascend_at(step->nest->body, id);
}

static ascend_spread own_spread(const ascend_step *step, ascend_id id)
{
    return ascend_spread_of(step->nest, value_of(step, id)->varies);
}

static const char *name_of(const ascend_step *step, ascend_id id)
{
    return fus_format(step->nest->program->arena, "%sv%u", step->nest->body->name, id);
}

static ascend_operand apply(ascend_step *step, ascend_op op, ascend_spread spread, ascend_operand a,
                            ascend_operand b)
{
    ascend_instruction instruction = {op, .sources = {a, b}};
    instruction.result = ascend_new_operand(step, a.dtype, spread);
    if (ascend_has_trait(op, ASCEND_NEEDS_SCRATCH))
        instruction.scratch =
            ascend_new_operand(step, a.dtype, b.tile ? spread : spread | ASCEND_ACROSS);
    return ascend_work(step, instruction);
}

static ascend_operand apply_scalar(ascend_step *step, ascend_op op, ascend_spread spread,
                                   ascend_operand x, ascend_scalar scalar)
{
    ascend_operand result = ascend_new_operand(step, x.dtype, spread);
    return ascend_work(step,
                       (ascend_instruction){op, .result = result, .sources = {x}, .value = scalar});
}

static ascend_operand widen(ascend_step *step, ascend_operand x, ascend_spread from,
                            ascend_spread to)
{
    if (to & ~from & ASCEND_ACROSS)
        x = apply(step, ASCEND_ROW_EXPAND, from | ASCEND_ACROSS, x, (ascend_operand){0});
    if (to & ~from & ASCEND_DOWN)
        x = apply(step, ASCEND_COL_EXPAND, to, x, (ascend_operand){0});
    return x;
}

/* Of floats, only a finite float32 has a literal that keeps all its bits. */
static bool has_literal(fus_dtype dtype, uint64_t bits)
{
    return !fus_is(dtype, FUS_FLOAT) ||
           (dtype == FUS_F32 && isfinite(fus_decode_float(dtype, bits)));
}

static ascend_scalar literal(ascend_step *step, fus_dtype dtype, uint64_t bits)
{
    return ascend_number(step->nest->program,
                         (int64_t)(dtype == FUS_F32 ? bits : fus_extend_integer(dtype, bits)));
}

static ascend_scalar corner_position(ascend_step *step, ascend_id id)
{
    const ascend_nest *nest = step->nest;
    return ascend_position(nest->program, name_of(step, id), &value_of(step, id)->at,
                           fus_all_axes(&nest->body->space), nest->corner);
}

/* The value as the scalar unit has it, or none. */
static ascend_scalar as_scalar(ascend_step *step, ascend_id id)
{
    const ascend_value *value = value_of(step, id);
    if (value->kind == ASCEND_IS_CONSTANT && has_literal(value->dtype, value->bits))
        return literal(step, value->dtype, value->bits);
    if (value->kind == ASCEND_IS_POSITION && own_spread(step, id) == ASCEND_POINT)
        return corner_position(step, id);
    return (ascend_scalar){0};
}

static ascend_operand splat(ascend_step *step, fus_dtype dtype, uint64_t bits, ascend_spread spread)
{
    fus_dtype filled =
        has_literal(dtype, bits) ? dtype : fus_dtype_of(FUS_SIGNED, fus_dtype_size(dtype));
    ascend_instruction fill = {ASCEND_SPLAT, .value = literal(step, filled, bits)};
    fill.result = ascend_new_operand(step, filled, spread);
    ascend_operand result = ascend_work(step, fill);
    result.dtype = dtype;
    return result;
}

static ascend_operand make_position(ascend_step *step, ascend_id id)
{
    const ascend_nest *nest = step->nest;
    const ascend_spread spread = own_spread(step, id);
    ascend_operand sum = {0};
    for (ascend_spread way = ASCEND_ACROSS; way <= ASCEND_DOWN; way++) {
        if (!(spread & way))
            continue;
        int axis = way == ASCEND_DOWN ? nest->tiling->row_axis : nest->tiling->column_axis;
        ascend_scalar stride = ascend_distance(
            nest->program, fus_format(nest->program->arena, "%s_stride%d", name_of(step, id), axis),
            value_of(step, id)->at.strides[axis]);
        ascend_operand term =
            apply_scalar(step, ASCEND_MUL, way, ascend_load_counting(step, way), stride);
        if (!sum.tile)
            term = apply_scalar(step, ASCEND_ADD, way, term, corner_position(step, id));
        term = widen(step, term, way, spread);
        sum = sum.tile ? apply(step, ASCEND_ADD, spread, sum, term) : term;
    }
    return sum.tile ? sum
                    : ascend_work(step, (ascend_instruction){
                                            ASCEND_SPLAT, .value = corner_position(step, id),
                                            .result = ascend_new_operand(step, FUS_I32, spread)});
}

/* The operand, with as many columns as the mask has bits. */
static ascend_operand under_mask(ascend_step *step, ascend_operand x, const ascend_operand *mask)
{
    x.columns = ascend_combine_with(step->nest->program, mask->columns, ASCEND_TIMES, MASK_BITS);
    return x;
}

/* Makes two operands, a constant last, so that its tile is held for the shortest time. */
static void make_pair(ascend_step *step, const ascend_id *ids, ascend_spread spread,
                      ascend_operand pair[2])
{
    int first = value_of(step, ids[0])->kind == ASCEND_IS_CONSTANT;
    pair[first] = make(step, ids[first], spread);
    pair[!first] = make(step, ids[!first], spread);
}

static ascend_operand make_mask(ascend_step *step, const ascend_value *value, ascend_spread spread)
{
    ascend_instruction compare = {ASCEND_COMPARE, .mode = value->mode};
    make_pair(step, value->args, spread, compare.sources);
    compare.result = ascend_new_operand(step, FUS_BOOL, spread);
    for (int s = 0; s < 2; s++)
        compare.sources[s] = under_mask(step, compare.sources[s], &compare.result);
    return ascend_work(step, compare);
}

/* A record has no way to say that the mask is a scalar, so such a select gets none. */
static const ascend_where *record(ascend_step *step, const ascend_value *select,
                                  const ascend_operand *result, ascend_spread spread)
{
    const ascend_nest *nest = step->nest;
    ascend_where *where = FUS_NEW(nest->program->arena, ascend_where, 1);
    if (own_spread(step, select->args[0]) == ASCEND_POINT)
        return where;
    const ascend_tiling *tiling = nest->tiling;
    const bool repeats = tiling->repeats && fus_has_bit(select->varies, tiling->outer_axis);
    fus_shape extents = {
        3, {repeats ? tiling->repeats : 1, spread & ASCEND_DOWN ? tiling->rows : 1, 1}};
    if (spread & ASCEND_ACROSS)
        extents.dims[2] =
            fus_min(tiling->columns, fus_estimate(nest->body->space.dims[tiling->column_axis]));
    const int64_t pitch =
        ascend_row_bytes(nest->program, result) / (int64_t)fus_dtype_size(result->dtype);
    const int64_t strides[] = {0, result->is_dense ? tiling->columns : pitch, 1};
    *where = ascend_record_where(&extents, strides, !value_of(step, select->args[1])->varies,
                                 !value_of(step, select->args[2])->varies);
    return where;
}

static ascend_operand make_select(ascend_step *step, const ascend_value *value,
                                  ascend_spread spread)
{
    enum { SCRATCH_WORDS = 16 };
    ascend_instruction select = {ASCEND_SELECT, .sources = {make(step, value->args[0], spread)}};
    make_pair(step, value->args + 1, spread, select.sources + 1);
    const ascend_operand result = ascend_new_operand(step, value->dtype, spread);
    select.result = under_mask(step, result, &select.sources[0]);
    for (int s = 1; s < ASCEND_SOURCES; s++)
        select.sources[s] = under_mask(step, select.sources[s], &select.sources[0]);
    select.scratch = ascend_new_tile(step, FUS_U32, 1, SCRATCH_WORDS);
    select.where = record(step, value, &result, spread);
    ascend_work(step, select);
    return result;
}

static ascend_operand make_computed(ascend_step *step, const ascend_value *value,
                                    ascend_spread spread)
{
    if (value->op == ASCEND_SELECT)
        return make_select(step, value, spread);
    if (!value->args[1]) {
        ascend_instruction unary = {value->op, value->mode,
                                    .sources = {make(step, value->args[0], spread)}};
        unary.result = ascend_new_operand(step, value->dtype, spread);
        if (value->op == ASCEND_HIGH_WORDS) { /* It leaves no gaps between rows. */
            ascend_program *program = step->nest->program;
            program->tiles.items[unary.result.tile].row_bytes =
                ascend_row_bytes(program, unary.sources) / 2;
        }
        return ascend_work(step, unary);
    }
    ascend_scalar scalar = ascend_has_trait(value->op, ASCEND_TAKES_SCALAR)
                               ? as_scalar(step, value->args[1])
                               : (ascend_scalar){0};
    if (scalar.index)
        return apply_scalar(step, value->op, spread, make(step, value->args[0], spread), scalar);
    ascend_operand pair[2];
    make_pair(step, value->args, spread, pair);
    return apply(step, value->op, spread, pair[0], pair[1]);
}

/* The reduction of the terms that lie in this tile. */
static ascend_operand reduce_tile(ascend_step *step, ascend_id id)
{
    static const ascend_op folds[][ASCEND_FULL] = {
        [ASCEND_ADD] = {0, ASCEND_ROW_SUM, ASCEND_COL_SUM},
        [ASCEND_MAX] = {0, ASCEND_ROW_MAX, ASCEND_COL_MAX},
        [ASCEND_MIN] = {0, ASCEND_ROW_MIN, ASCEND_COL_MIN}};
    const ascend_value *value = value_of(step, id);
    const ascend_spread serial = ascend_spread_of(step->nest, step->nest->body->serial);
    ascend_spread spread = own_spread(step, id) | serial;
    ascend_operand x = make(step, value->args[0], spread);
    for (ascend_spread way = ASCEND_ACROSS; way <= ASCEND_DOWN; way++) {
        if (!(serial & way))
            continue;
        spread &= ~way;
        if ((int)value->op < FUS_COUNT(folds) && folds[value->op][way])
            x = apply(step, folds[value->op][way], spread, x, (ascend_operand){0});
        else
            step->nest->is_impossible = true;
    }
    return x;
}

static ascend_operand make_at_own_spread(ascend_step *step, ascend_id id)
{
    const ascend_value *value = value_of(step, id);
    switch (value->kind) {
    case ASCEND_IS_POSITION:
        return make_position(step, id);
    case ASCEND_IS_LOADED:
        return ascend_load(step, name_of(step, id), value->buffer, value->dtype, &value->at);
    case ASCEND_IS_GATHERED: {
        const bool takes_rows = ascend_gathers_rows(step->nest, value);
        const ascend_spread spread = own_spread(step, takes_rows ? value->args[0] : id);
        return ascend_gather(step, name_of(step, id), value,
                             make(step, value->args[!takes_rows], spread));
    }
    case ASCEND_IS_CARRIED:
        return step->nest->totals[id];
    case ASCEND_IS_REDUCED:
        return step->nest->totals[id].tile ? step->nest->totals[id] : reduce_tile(step, id);
    default:
        return make_computed(step, value, own_spread(step, id));
    }
}

/* `spread` includes the value's own. Recurses no deeper than a kernel is large. */
static ascend_operand make(ascend_step *step, ascend_id id, ascend_spread spread)
{
    const ascend_value *value = value_of(step, id);
    const ascend_spread own = own_spread(step, id);
    if (value->kind == ASCEND_IS_CONSTANT)
        return splat(step, value->dtype, value->bits, spread);
    ascend_operand *made = &step->made[id][spread];
    if (made->tile)
        return *made;
    if (step->nest->hoisted && step->nest->hoisted[id][spread].tile) {
        *made = step->nest->hoisted[id][spread];
    } else if (value->kind == ASCEND_IS_ALIAS) {
        *made = make(step, value->args[0], spread);
        made->dtype = value->dtype;
    } else if (value->op == ASCEND_COMPARE) {
        *made = make_mask(step, value, spread);
    } else {
        *made = spread == own ? make_at_own_spread(step, id)
                              : widen(step, make(step, id, own), own, spread);
    }
    return *made;
}

/* Steps */

ascend_step ascend_begin_step(ascend_nest *nest)
{
    ascend_step step = {.nest = nest, .first_tile = nest->program->tiles.count};
    step.made = fus_alloc(nest->program->arena, nest->body->values.count, sizeof *step.made);
    return step;
}

void ascend_start_total(ascend_step *step, ascend_id reduction)
{
    static const fus_op combiners[] = {
        [ASCEND_ADD] = FUS_OP_ADD, [ASCEND_MUL] = FUS_OP_MUL, [ASCEND_MAX] = FUS_OP_MAX,
        [ASCEND_MIN] = FUS_OP_MIN, [ASCEND_AND] = FUS_OP_AND, [ASCEND_OR] = FUS_OP_OR,
        [ASCEND_XOR] = FUS_OP_XOR};
    const ascend_value *value = value_of(step, reduction);
    uint64_t identity = fus_identity_bits(combiners[value->op], value->dtype);
    step->nest->totals[reduction] =
        splat(step, value->dtype, identity, own_spread(step, reduction));
}

void ascend_add_to_total(ascend_step *step, ascend_id reduction)
{
    const ascend_op op = value_of(step, reduction)->op;
    const ascend_operand total = step->nest->totals[reduction];
    const ascend_operand part = reduce_tile(step, reduction);
    ascend_instruction fold = {op, .result = total, .sources = {total, part}};
    if (op == ASCEND_XOR) /* It may not write over a source. */
        fold = (ascend_instruction){
            ASCEND_MOVE, .result = total,
            .sources = {apply(step, op, own_spread(step, reduction), total, part)}};
    ascend_work(step, fold);
}

static ascend_operand move(ascend_step *step, ascend_operand to, ascend_operand from)
{
    return ascend_work(step, (ascend_instruction){ASCEND_MOVE, .result = to, .sources = {from}});
}

void ascend_start_carries(ascend_step *step)
{
    const ascend_body *body = step->nest->body;
    for (uint32_t c = 0; c < body->carries.count; c++) {
        const ascend_id id = body->carries.items[c].carried;
        const ascend_operand first = make(step, value_of(step, id)->args[0], own_spread(step, id));
        step->nest->totals[id] =
            move(step, ascend_new_operand(step, first.dtype, own_spread(step, id)), first);
    }
}

/* All are worked out before any is overwritten. */
void ascend_advance_carries(ascend_step *step)
{
    const ascend_body *body = step->nest->body;
    for (int moves = 0; moves < 2; moves++) {
        for (uint32_t c = 0; c < body->carries.count; c++) {
            const ascend_carry *carry = &body->carries.items[c];
            const ascend_operand next = make(step, carry->next, own_spread(step, carry->carried));
            if (moves)
                move(step, step->nest->totals[carry->carried], next);
        }
    }
}

static bool is_in_ring(const ascend_program *program, const ascend_operand *operand,
                       const ascend_ring *ring)
{
    return operand->tile && ascend_tile_of(program, operand)->slot.index == ring->slot.index;
}

void ascend_hoist_operands(ascend_step *step, ascend_id user, int axis, ascend_spreads *hoisted)
{
    const ascend_value *value = value_of(step, user);
    const ascend_spread spread = own_spread(step, user);
    for (int a = 0; a < FUS_COUNT(value->args) && value->kind == ASCEND_IS_COMPUTED; a++) {
        const ascend_value *operand = value_of(step, value->args[a]);
        ascend_operand *kept = &hoisted[value->args[a]][spread];
        if (!operand->varies || fus_has_bit(operand->varies, axis) || kept->tile ||
            as_scalar(step, value->args[a]).index)
            continue;
        *kept = make(step, value->args[a], spread);
        if (is_in_ring(step->nest->program, kept, &step->nest->incoming))
            *kept = move(step, ascend_new_operand(step, kept->dtype, spread), *kept);
    }
}

void ascend_add_store(ascend_step *step, uint32_t store)
{
    const ascend_store *wanted = &step->nest->body->stores.items[store];
    ascend_spread spread = ascend_spread_of(step->nest, fus_strided_axes(&wanted->at));
    ascend_put(step,
               fus_format(step->nest->program->arena, "%sstore%u", step->nest->body->name, store),
               make(step, wanted->value, spread), wanted);
}

static void transfer_all(ascend_program *program, const ascend_code *transfers)
{
    for (uint32_t i = 0; i < transfers->count; i++)
        ascend_emit(program, transfers->items[i]);
}

/* The incoming slot is freed after its last read, and the outgoing one claimed for its first write.
 */
void ascend_end_step(ascend_step *step)
{
    const ascend_nest *nest = step->nest;
    ascend_program *program = nest->program;
    uint32_t last_read = FUS_ABSENT, first_write = FUS_ABSENT;
    for (uint32_t i = 0; i < step->work.count; i++) {
        const ascend_instruction *next = &step->work.items[i];
        for (int s = 0; s < ASCEND_SOURCES; s++)
            last_read = is_in_ring(program, &next->sources[s], &nest->incoming) ? i : last_read;
        if (first_write == FUS_ABSENT && is_in_ring(program, &next->result, &nest->outgoing))
            first_write = i;
    }
    if (step->loads.count) {
        ascend_claim(program, &nest->incoming);
        transfer_all(program, &step->loads);
        ascend_hand_over(program, &nest->incoming);
    }
    for (uint32_t i = 0; i < step->work.count; i++) {
        if (i == first_write)
            ascend_claim(program, &nest->outgoing);
        ascend_emit(program, step->work.items[i]);
        if (i == last_read)
            ascend_release(program, &nest->incoming);
    }
    if (step->stores.count) {
        ascend_hand_over(program, &nest->outgoing);
        transfer_all(program, &step->stores);
        ascend_release(program, &nest->outgoing);
    }
}
