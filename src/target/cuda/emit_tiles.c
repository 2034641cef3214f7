/* Every kernel but a product. x counts across and y along; see schedule.h.
 *
 * A statement's level is the number of reductions that lie one after another before it, and each
 * level has a pass along the axes. If one tile holds them whole, values stay in registers from pass
 * to pass. If not, each pass is a loop that computes again what it needs. */
#include "base/integer.h"
#include "target/cuda/emit.h"

#include <inttypes.h>

static bool loops(const fus_cuda_emitter *e)
{
    return fus_cuda_takes_turns(e->schedule, &e->geometry);
}

/* Whether a team's threads all have points along, in every tile. */
static bool is_full(const fus_cuda_emitter *e)
{
    const fus_cuda_geometry *g = &e->geometry;
    return fus_cuda_is_serial(e->schedule) && !fus_varies(g->points_along) &&
           g->points_along % g->tile_along == 0;
}

static const char *points_across(fus_cuda_emitter *e)
{
    return fus_cuda_number(e, "points across", e->geometry.points_across);
}

static const char *points_along(fus_cuda_emitter *e)
{
    return fus_cuda_number(e, "points along", e->geometry.points_along);
}

static void write_place_across(fus_cuda_emitter *e)
{
    fus_writer *w = &e->body;
    const fus_cuda_geometry *g = &e->geometry;
    const int team = e->schedule->team, width = e->schedule->width, lanes = g->tile_across / width;
    if (fus_cuda_lanes_lie_along(e->schedule))
        fus_line(w, "const index member = threadIdx.x %% %d, row = threadIdx.x / %d;", team, team);
    else
        fus_line(w, "const index member = threadIdx.x / %d, row = threadIdx.x %% %d * %d;", width,
                 width, lanes);
    if (e->schedule->template == FUS_CUDA_ELEMENTS) {
        fus_line(w, "const index first_y = (index)blockIdx.x * %d;", g->tile_along);
        return;
    }
    fus_line(w, "index block = blockIdx.x;");
    if (!fus_cuda_is_serial(e->schedule))
        fus_line(w, "const index first_y = %s * %d;",
                 fus_cuda_peel(e, "block", "tiles along", g->points_along, g->tile_along),
                 g->tile_along);
    else if (!loops(e))
        fus_line(w, "const index first_y = 0;");
    fus_line(w, "const index first_x = block * %d;", g->tile_across);
    fus_line(w, "const bool is_live = first_x + row < %s;", points_across(e));
    fus_line(w, "const index x = is_live ? first_x + row : 0;");
    fus_cuda_declare_coordinates(e, g->across);
    fus_cuda_set_coordinates(e, g->across, "x");
}

static void write_places_along(fus_cuda_emitter *e)
{
    fus_writer *w = &e->body;
    const fus_cuda_schedule *schedule = e->schedule;
    const int run = schedule->run, team = schedule->team;
    const int lanes = fus_cuda_lanes_lie_along(schedule) ? schedule->lanes : 1;
    fus_line(w, "bool live[%d];", schedule->chunks);
    fus_cuda_declare_coordinates(e, schedule->along);
    fus_open(w, "FUS_EACH(t, %d)", schedule->chunks);
    if (run == lanes)
        fus_line(w, "const index y = first_y + (member + t * %d) * %d;", team, run);
    else
        fus_line(w, "const index y = first_y + (member + t / %d * %d) * %d + t %% %d * %d;",
                 run / lanes, team, run, run / lanes, lanes);
    if (is_full(e))
        fus_line(w, "live[t] = is_live;");
    else
        fus_line(w, "live[t] = %sy < %s;",
                 schedule->template == FUS_CUDA_ELEMENTS ? "" : "is_live && ", points_along(e));
    fus_cuda_set_coordinates(e, schedule->along, is_full(e) ? "y" : "live[t] ? y : 0");
    fus_close(w);
}

/* Shared memory */

static bool has_shared_tile(const fus_cuda_emitter *e, uint32_t s, fus_action action)
{
    const fus_statement *statement = fus_cuda_statement(e, s);
    return statement->action == action &&
           fus_cuda_has_shared_tile(statement, e->schedule, e->geometry.lane_axis);
}

/* Copies between memory and the shared tiles of the loads, or of the stores. */
static void write_sweep(fus_cuda_emitter *e, fus_action action)
{
    fus_writer *w = &e->body;
    const fus_cuda_geometry *g = &e->geometry;
    e->chunk_axes = 0;
    const int lanes = fus_cuda_sweep_lanes(e->kernel, e->schedule);
    fus_open(w, "fus_sweep<%d, %d, %d, %d>([&](int, index r, index c)", g->tile_across,
             g->tile_along, lanes, g->threads);
    fus_line(w, "const bool is_inside = first_x + r < %s && first_y + c < %s;", points_across(e),
             points_along(e));
    fus_cuda_declare_coordinates(e, fus_all_axes(&e->kernel->space));
    fus_cuda_set_coordinates(e, g->across, "is_inside ? first_x + r : 0");
    fus_cuda_set_coordinates(e, e->schedule->along, "is_inside ? first_y + c : 0");
    for (uint32_t s = 1; s < e->kernel->body.count; s++) {
        if (!has_shared_tile(e, s, action))
            continue;
        const fus_statement *statement = fus_cuda_statement(e, s);
        const char *buffer =
            fus_cuda_buffer(e, statement->access.buffer, statement->dtype, action == FUS_STORE);
        const char *position = fus_cuda_position(e, statement, false);
        if (action == FUS_LOAD)
            fus_line(w, "fus_fetch<%d>(&tile%" PRIu32 "[r][c], &%s[%s]);", lanes, s, buffer,
                     position);
        else
            fus_line(w, "if (is_inside) fus_deliver<%d>(&%s[%s], &tile%" PRIu32 "[r][c]);", lanes,
                     buffer, position, s);
    }
    w->depth--;
    fus_line(w, "});");
    e->chunk_axes = e->schedule->along;
}

static bool declare_tiles(fus_cuda_emitter *e, fus_action action)
{
    bool has_any = false;
    for (uint32_t s = 1; s < e->kernel->body.count; s++) {
        if (has_shared_tile(e, s, action)) { /* Rows of odd length start in different banks. */
            fus_line(&e->body, "__shared__ %s tile%" PRIu32 "[%d][%d];",
                     fus_dtype_tag(fus_cuda_statement(e, s)->dtype), s, e->geometry.tile_across,
                     e->geometry.tile_along | 1);
            has_any = true;
        }
    }
    return has_any;
}

static void write_tiled_loads(fus_cuda_emitter *e)
{
    if (!declare_tiles(e, FUS_LOAD))
        return;
    write_sweep(e, FUS_LOAD);
    fus_line(&e->body, "__syncthreads();");
    for (uint32_t s = 1; s < e->kernel->body.count; s++)
        if (has_shared_tile(e, s, FUS_LOAD))
            fus_cuda_define(e, s,
                            fus_format(e->scratch, "tile%" PRIu32 "[row%s][member + t * %d]", s,
                                       e->values[s].by_lane ? " + e" : "", e->schedule->team));
}

/* Reductions and scans */

/* A long f32 sum keeps its running total in f64, which holds it to the bound on any data. */
static fus_dtype total_dtype(const fus_cuda_emitter *e, const fus_statement *statement)
{
    bool is_long = loops(e) || statement->action == FUS_SCAN;
    return is_long && statement->op == FUS_OP_ADD && statement->dtype == FUS_F32 ? FUS_F64
                                                                                 : statement->dtype;
}

static const char *identity(const fus_cuda_emitter *e, fus_op combiner, fus_dtype dtype)
{
    return fus_cuda_literal(e, dtype, fus_identity_bits(combiner, dtype));
}

static bool totals_by_lane(const fus_cuda_emitter *e)
{
    return e->schedule->lanes > 1 && !fus_cuda_lanes_lie_along(e->schedule);
}

static const char *total_at(const fus_cuda_emitter *e, uint32_t s)
{
    return fus_format(e->scratch, "total%" PRIu32 "%s", s, totals_by_lane(e) ? "[e]" : "");
}

static void start_total(fus_cuda_emitter *e, uint32_t s)
{
    const fus_statement *statement = fus_cuda_statement(e, s);
    const fus_dtype dtype = total_dtype(e, statement);
    fus_write(&e->body, "%s ", fus_dtype_tag(dtype));
    if (totals_by_lane(e))
        fus_line(&e->body, "total%" PRIu32 "[%d];", s, e->schedule->lanes);
    fus_line(&e->body, "%s%s = %s;", fus_cuda_loops(e, false, totals_by_lane(e)), total_at(e, s),
             identity(e, statement->op, dtype));
}

/* Lists a thread's terms in order, and gives the element for chunk t and lane e. */
static const char *list_terms(fus_cuda_emitter *e, uint32_t s, fus_dtype dtype)
{
    const fus_statement *statement = fus_cuda_statement(e, s);
    const int lanes = totals_by_lane(e) ? 1 : e->schedule->lanes;
    const char *term = lanes > 1 ? fus_format(e->scratch, "terms%" PRIu32 "[t * %d + e]", s, lanes)
                                 : fus_format(e->scratch, "terms%" PRIu32 "[t]", s);
    fus_line(&e->body, "%s terms%" PRIu32 "[%d];", fus_dtype_tag(dtype), s,
             e->schedule->chunks * lanes);
    const char *value = fus_cuda_value_at(e, statement->args[0]);
    if (!is_full(e))
        value = fus_format(e->scratch, "live[t] ? %s : %s", value,
                           identity(e, statement->op, statement->dtype));
    fus_line(&e->body, "%s%s = %s;", fus_cuda_loops(e, true, lanes > 1), term, value);
    return term;
}

static void add_to_total(fus_cuda_emitter *e, uint32_t s)
{
    const fus_statement *reduce = fus_cuda_statement(e, s);
    const char *combiner = fus_op_info(reduce->op)->name, *total = total_at(e, s);
    if (totals_by_lane(e))
        fus_open(&e->body, "FUS_EACH(e, %d)", e->schedule->lanes);
    list_terms(e, s, reduce->dtype);
    fus_line(&e->body, "%s = fus_%s(%s, (%s)fus_fold<%s, fus_%s>(terms%" PRIu32 "));", total,
             combiner, total, fus_dtype_tag(total_dtype(e, reduce)), fus_dtype_tag(reduce->dtype),
             combiner, s);
    if (totals_by_lane(e))
        fus_close(&e->body);
}

static void finish_total(fus_cuda_emitter *e, uint32_t s)
{
    const fus_statement *reduce = fus_cuda_statement(e, s);
    const int step = fus_cuda_lanes_lie_along(e->schedule) ? 1 : e->schedule->width;
    fus_cuda_define(e, s,
                    fus_format(e->scratch, "fus_fold_team<%s, fus_%s, %d, %d, %d>(%s)",
                               fus_dtype_tag(total_dtype(e, reduce)), fus_op_info(reduce->op)->name,
                               e->schedule->team, step, e->geometry.threads, total_at(e, s)));
}

static void write_scan(fus_cuda_emitter *e, uint32_t s)
{
    const fus_statement *scan = fus_cuda_statement(e, s);
    const char *term = list_terms(e, s, total_dtype(e, scan));
    fus_line(&e->body, "fus_scan<%s, fus_%s, %d, %d>(terms%" PRIu32 ", %s);",
             fus_dtype_tag(total_dtype(e, scan)), fus_op_info(scan->op)->name, e->schedule->team,
             e->geometry.threads, s, total_at(e, s));
    fus_cuda_define(e, s, term);
}

/* Sorts. The result is dense, and the keys lie in the same way in scratch. */

static const char *sort_keys(fus_cuda_emitter *e)
{
    return fus_cuda_buffer(e, FUS_CUDA_SCRATCH_BUFFER, FUS_U64, true);
}

static const fus_statement *sort_store(const fus_cuda_emitter *e)
{
    return fus_cuda_statement(e, e->kernel->body.count - 1);
}

/* Stores the keys, and lets the kernel's own store write each one's position beside it. */
static void write_keys(fus_cuda_emitter *e, uint32_t s)
{
    const char *keys = sort_keys(e);
    fus_line(&e->body, "FUS_EACH(t, 1) if (live[t]) %s[%s] = fus_sort_key(%s);", keys,
             fus_cuda_position(e, sort_store(e), false),
             fus_cuda_value_at(e, fus_cuda_statement(e, s)->args[0]));
    fus_cuda_define(e, s, "first_y + member");
}

static void write_sort(fus_cuda_emitter *e)
{
    const char *keys = sort_keys(e), *count = points_along(e);
    fus_line(&e->body, "fus_sort<%d>(&%s[x * %s], &%s[x * %s], %s, member, is_live);",
             e->schedule->team, keys, count,
             fus_cuda_buffer(e, sort_store(e)->access.buffer, FUS_I64, true), count, count);
}

/* Passes */

typedef struct {
    bool *terms, *writes;      /* By statement: what it must compute first, and last. */
    FUS_LIST(uint32_t) serial; /* The statements between, which work along the axes. */
    bool has_work;
} pass;

static bool is_serial(const fus_statement *statement)
{
    return statement->action == FUS_REDUCE || statement->action == FUS_SCAN ||
           statement->action == FUS_ARGSORT;
}

static pass plan_pass(const fus_cuda_emitter *e, const int *levels, int level)
{
    const uint32_t count = e->kernel->body.count;
    pass p = {FUS_NEW(e->scratch, bool, count), .writes = FUS_NEW(e->scratch, bool, count)};
    for (uint32_t s = 1; s < count; s++) {
        const fus_statement *statement = fus_cuda_statement(e, s);
        if (is_serial(statement) && levels[statement->args[0]] == level) {
            p.terms[statement->args[0]] = true;
            FUS_PUSH(e->scratch, p.serial, s);
        }
        p.writes[s] = fus_writes_memory(statement) && e->values[s].by_chunk && levels[s] == level;
        p.has_work |= p.writes[s] || p.serial.count > 0;
    }
    return p;
}

static void write_pass(fus_cuda_emitter *e, const pass *p)
{
    const fus_form form = e->kernel->form;
    for (uint32_t i = 0; i < p->serial.count && form != FUS_SORTS; i++)
        start_total(e, p->serial.items[i]);
    if (loops(e)) {
        fus_open(&e->body, "for (index first_y = 0; first_y < %s; first_y += %d)", points_along(e),
                 e->geometry.tile_along);
        write_places_along(e);
    }
    fus_cuda_write_statements(e, p->terms);
    for (uint32_t i = 0; i < p->serial.count; i++)
        (form == FUS_SORTS   ? write_keys
         : form == FUS_SCANS ? write_scan
                             : add_to_total)(e, p->serial.items[i]);
    fus_cuda_write_statements(e, p->writes);
    if (loops(e)) {
        fus_close(&e->body);
        for (uint32_t s = 1; s < e->kernel->body.count; s++)
            e->values[s].is_written &= !e->values[s].by_chunk;
    }
    for (uint32_t i = 0; i < p->serial.count && form != FUS_SORTS && form != FUS_SCANS; i++)
        finish_total(e, p->serial.items[i]);
}

static int *find_levels(const fus_cuda_emitter *e, int *highest)
{
    int *levels = FUS_NEW(e->scratch, int, e->kernel->body.count);
    for (uint32_t s = 1; s < e->kernel->body.count; s++) {
        const fus_statement *statement = fus_cuda_statement(e, s);
        for (int a = 0; a < FUS_ARGS; a++)
            levels[s] = (int)fus_max(levels[s], levels[statement->args[a]]);
        levels[s] += statement->action == FUS_REDUCE;
        *highest = (int)fus_max(*highest, levels[s]);
    }
    return levels;
}

void fus_cuda_emit_tiles(fus_cuda_emitter *e)
{
    write_place_across(e);
    if (!loops(e))
        write_places_along(e);
    write_tiled_loads(e);
    const bool has_tiled_stores = declare_tiles(e, FUS_STORE);

    int highest = 0;
    const int *levels = find_levels(e, &highest);
    for (int level = 0; level <= highest; level++) {
        bool *is_same_along = FUS_NEW(e->scratch, bool, e->kernel->body.count);
        for (uint32_t s = 1; s < e->kernel->body.count; s++)
            is_same_along[s] = levels[s] == level && !e->values[s].by_chunk;
        fus_cuda_write_statements(e, is_same_along);
        const pass p = plan_pass(e, levels, level);
        if (p.has_work)
            write_pass(e, &p);
    }
    if (has_tiled_stores) {
        fus_line(&e->body, "__syncthreads();");
        write_sweep(e, FUS_STORE);
    }
    if (e->kernel->form == FUS_SORTS)
        write_sort(e);
}
