/* Cores share out the tiles of the parallel axes. If a tile holds all the terms of the reductions,
 * it is one step. Else there is a pass over the serial axes for each depth of reduction, and a last
 * step for what does not vary along them. */
#include "target/ascend/vector.h"

#include "base/integer.h"
#include "target/ascend/place.h"

typedef struct {
    ascend_nest nest;
    ascend_scalar extents[FUS_MAX_RANK];
    const bool *is_live;
} builder;

int64_t ascend_ub_budget(const ascend_chip *chip, const ascend_program *program)
{
    enum { RESERVED = 256, GATHER_CACHE_ON_950 = 32 << 10 };
    bool gathers = false;
    for (uint32_t i = 0; i < program->code.count && chip->is_950; i++)
        gathers |= program->code.items[i].op == ASCEND_GATHER;
    return chip->bytes[ASCEND_UB] - RESERVED - (gathers ? GATHER_CACHE_ON_950 : 0);
}

static int64_t size_along(const ascend_tiling *tiling, int axis)
{
    return axis == tiling->row_axis                        ? tiling->rows
           : axis == tiling->column_axis                   ? tiling->columns
           : tiling->repeats && axis == tiling->outer_axis ? tiling->repeats
                                                           : 1;
}

bool ascend_holds_all_terms(const ascend_body *body, const ascend_tiling *tiling)
{
    FUS_EACH_BIT (a, body->serial)
        if (fus_below(size_along(tiling, a), body->space.dims[a]))
            return false;
    return true;
}

static const char *axis_name(const builder *build, const char *stem, int axis)
{
    return fus_format(build->nest.program->arena, "%s%s%d", build->nest.body->name, stem, axis);
}

/* Notes where the tile starts on an axis, and how much of it is valid. */
static void enter_axis(builder *build, int axis, ascend_scalar corner)
{
    ascend_nest *nest = &build->nest;
    ascend_program *program = nest->program;
    nest->corner[axis] = corner;
    ascend_scalar left = ascend_combine(program, build->extents[axis], ASCEND_MINUS, corner);
    ascend_scalar valid =
        ascend_combine_with(program, left, ASCEND_LEAST, size_along(nest->tiling, axis));
    if (axis == nest->tiling->row_axis)
        nest->rows =
            ascend_let(program, fus_format(program->arena, "%srows", nest->body->name), valid);
    if (axis == nest->tiling->column_axis)
        nest->columns =
            ascend_let(program, fus_format(program->arena, "%scolumns", nest->body->name), valid);
}

static void open_parallel_axes(builder *build, fus_axes parallel)
{
    ascend_program *program = build->nest.program;
    ascend_scalar counts[FUS_MAX_RANK] = {0}, total = ascend_number(program, 1);
    FUS_EACH_BIT (a, parallel) {
        counts[a] =
            ascend_count_tiles(program, build->extents[a], size_along(build->nest.tiling, a));
        total = ascend_combine(program, total, ASCEND_TIMES, counts[a]);
    }
    ascend_scalar rest = ascend_open_tile_loop(program, total);
    for (int a = FUS_MAX_RANK; a-- > 0;) {
        if (!fus_has_bit(parallel, a))
            continue;
        bool is_outermost = a == fus_next_bit(parallel, 0);
        ascend_scalar index =
            is_outermost ? rest : ascend_combine(program, rest, ASCEND_MODULO, counts[a]);
        index =
            ascend_combine_with(program, index, ASCEND_TIMES, size_along(build->nest.tiling, a));
        enter_axis(build, a, ascend_let(program, axis_name(build, "i", a), index));
        rest = ascend_combine(program, rest, ASCEND_OVER, counts[a]);
    }
}

static bool is_reduction_at(const builder *build, ascend_id id, int depth)
{
    const ascend_value *value = ascend_at(build->nest.body, id);
    return build->is_live[id] && value->kind == ASCEND_IS_REDUCED && value->depth == depth;
}

/* The pass that makes a store, or -1 if it follows them all. */
static int pass_of(const ascend_body *body, uint32_t store)
{
    const ascend_store *wanted = &body->stores.items[store];
    return fus_strided_axes(&wanted->at) & body->serial ? ascend_at(body, wanted->value)->depth
                                                        : -1;
}

/* With the totals of all shallower reductions at hand, works out the next ones. Returns false if
 * there are none. */
static bool add_pass(builder *build, int pass)
{
    ascend_nest *nest = &build->nest;
    const ascend_body *body = nest->body;
    ascend_step start = ascend_begin_step(nest);
    for (ascend_id id = 1; id < body->values.count; id++)
        if (is_reduction_at(build, id, pass + 1))
            ascend_start_total(&start, id);
    if (pass == 0)
        ascend_start_carries(&start);
    bool reduces = start.work.count > 0, stores = false;
    ascend_end_step(&start);
    for (uint32_t s = 0; s < body->stores.count; s++)
        stores |= pass_of(body, s) == pass;
    if (!reduces && !stores)
        return false;

    FUS_EACH_BIT (a, body->serial)
        enter_axis(build, a,
                   ascend_open_loop(nest->program, axis_name(build, "i", a), (ascend_scalar){0},
                                    build->extents[a], size_along(nest->tiling, a)));
    ascend_step step = ascend_begin_step(nest);
    for (ascend_id id = 1; id < body->values.count; id++)
        if (is_reduction_at(build, id, pass + 1))
            ascend_add_to_total(&step, id);
    for (uint32_t s = 0; s < body->stores.count; s++)
        if (pass_of(body, s) == pass)
            ascend_add_store(&step, s);
    if (pass == 0)
        ascend_advance_carries(&step);
    ascend_end_step(&step);
    FUS_EACH_BIT (a, body->serial)
        ascend_close_loop(nest->program);
    return reduces;
}

/* Works out what all repeats of the tile share, and opens the loop over them. */
static void open_repeats(builder *build)
{
    ascend_nest *nest = &build->nest;
    ascend_program *program = nest->program;
    const int axis = nest->tiling->outer_axis;
    ascend_spreads *hoisted = FUS_NEW(program->arena, ascend_spreads, nest->body->values.count);
    ascend_step shared = ascend_begin_step(nest);
    for (ascend_id id = 1; id < nest->body->values.count; id++)
        if (build->is_live[id] && fus_has_bit(ascend_at(nest->body, id)->varies, axis))
            ascend_hoist_operands(&shared, id, axis, hoisted);
    ascend_end_step(&shared);
    nest->hoisted = hoisted;
    ascend_scalar end =
        ascend_combine_with(program, nest->corner[axis], ASCEND_PLUS, nest->tiling->repeats);
    end = ascend_combine(program, end, ASCEND_LEAST, build->extents[axis]);
    nest->corner[axis] = ascend_open_loop(program, "repeat", nest->corner[axis], end, 1);
}

static void add_tile_body(builder *build)
{
    ascend_nest *nest = &build->nest;
    const ascend_body *body = nest->body;
    if (nest->tiling->is_resident) {
        FUS_EACH_BIT (a, body->serial)
            enter_axis(build, a, (ascend_scalar){0});
    } else {
        for (int pass = 0; add_pass(build, pass);)
            pass++;
    }
    if (nest->tiling->repeats)
        open_repeats(build);
    ascend_step last = ascend_begin_step(nest);
    for (uint32_t s = 0; s < body->stores.count; s++)
        if (nest->tiling->is_resident || pass_of(body, s) < 0)
            ascend_add_store(&last, s);
    ascend_end_step(&last);
    if (nest->tiling->repeats)
        ascend_close_loop(nest->program);
}

static bool suits(const ascend_body *body, const ascend_tiling *tiling)
{
    if (tiling->row_axis >= body->space.rank || tiling->column_axis >= body->space.rank)
        return false;
    const fus_axes tiled = fus_axis_set(tiling->row_axis) | fus_axis_set(tiling->column_axis);
    return (tiling->is_resident ? ascend_holds_all_terms(body, tiling) : !tiling->repeats) &&
           !(body->keeps_order && tiled & body->serial) &&
           (!tiling->is_dense || body->space.dims[tiling->column_axis] == tiling->columns);
}

static builder new_builder(const ascend_vector_cores *cores, const ascend_body *body,
                           const ascend_tiling *tiling)
{
    ascend_body local = *body;
    local.arena = cores->program->arena;
    return (builder){{cores->module, body, tiling, cores->program, cores->incoming, cores->outgoing,
                      .totals = FUS_NEW(local.arena, ascend_operand, body->values.count)},
                     .is_live = ascend_live_values(&local)};
}

ascend_vector_cores ascend_open_vector_cores(const ascend_module *module, ascend_program *program)
{
    const int slots = module->settings->slots;
    const ascend_ring incoming =
        ascend_open_ring(program, "incoming", ASCEND_MTE2, ASCEND_V, slots, 0);
    return (ascend_vector_cores){
        module, program, incoming,
        ascend_open_ring(program, "outgoing", ASCEND_V, ASCEND_MTE3, slots, 0), false};
}

ascend_fit ascend_close_vector_cores(const ascend_vector_cores *cores)
{
    ascend_program *program = cores->program;
    ascend_close_ring(program, &cores->incoming);
    ascend_close_ring(program, &cores->outgoing);
    if (cores->is_impossible)
        return ASCEND_IMPOSSIBLE;

    ascend_place_in_ub(program, (ascend_scalar[]){cores->incoming.slot, cores->outgoing.slot}, 2);
    for (uint32_t t = 1; t < program->tiles.count; t++)
        if (program->tiles.items[t].rows > ASCEND_MOST_ROWS)
            return ASCEND_TOO_LARGE;
    return ascend_bytes_used(program, ASCEND_UB) <=
                   ascend_ub_budget(cores->module->settings->chip, program)
               ? ASCEND_FITS
               : ASCEND_TOO_LARGE;
}

ascend_fit ascend_build_vector(const ascend_module *module, const ascend_body *body,
                               const ascend_tiling *tiling, ascend_program *program)
{
    if (!suits(body, tiling))
        return ASCEND_IMPOSSIBLE;
    ascend_vector_cores cores = ascend_open_vector_cores(module, program);
    builder build = new_builder(&cores, body, tiling);
    for (int a = 0; a < body->space.rank; a++)
        build.extents[a] =
            ascend_parameter(program, axis_name(&build, "extent", a), body->space.dims[a]);
    open_parallel_axes(&build, fus_all_axes(&body->space) & ~body->serial);
    add_tile_body(&build);
    ascend_close_loop(program);
    cores.is_impossible = build.nest.is_impossible;
    return ascend_close_vector_cores(&cores);
}

void ascend_cover_box(ascend_vector_cores *cores, const ascend_body *body,
                      const ascend_tiling *tiling, const ascend_box *box,
                      const ascend_slot_access *relay)
{
    ascend_program *program = cores->program;
    builder build = new_builder(cores, body, tiling);
    build.nest.relay = relay;
    for (int a = 0; a < FUS_MAX_RANK; a++) {
        build.nest.corner[a] = box->corner[a];
        build.extents[a] = box->end[a];
    }
    const int first = box->turn_axis;
    FUS_EACH_BIT (a, box->axes) {
        const int64_t size = size_along(tiling, a);
        const ascend_scalar turn =
            ascend_combine_with(program, program->sub_block, ASCEND_TIMES, a == first ? size : 0);
        enter_axis(&build, a,
                   ascend_open_loop(program, axis_name(&build, "i", a),
                                    ascend_combine(program, box->corner[a], ASCEND_PLUS, turn),
                                    box->end[a], a == first ? ASCEND_SUB_BLOCKS * size : size));
    }
    add_tile_body(&build);
    FUS_EACH_BIT (a, box->axes)
        ascend_close_loop(program);
    cores->is_impossible |= build.nest.is_impossible;
}
