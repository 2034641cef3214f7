/* The statements that work point by point. A thread's coordinates always name a real point, so
 * only stores ask whether the point is the thread's own. */
#include "base/integer.h"
#include "target/cuda/emit.h"

#include <inttypes.h>

static bool is_aligned(const fus_cuda_emitter *e, const fus_statement *statement)
{
    return fus_cuda_is_aligned(statement, e->geometry.lane_axis, e->schedule->lanes);
}

static fus_cuda_value classify(const fus_cuda_emitter *e, const fus_statement *statement)
{
    const fus_cuda_schedule *schedule = e->schedule;
    const bool has_lanes = schedule->lanes > 1;
    if (statement->action == FUS_REDUCE)
        return (fus_cuda_value){.by_lane = has_lanes && !fus_cuda_lanes_lie_along(schedule)};
    if (statement->action == FUS_SCAN || statement->action == FUS_ARGSORT ||
        statement->action == FUS_SCATTER)
        return (fus_cuda_value){.by_chunk = true, .by_lane = has_lanes};

    /* A guard whose ends fall between chunks holds for all the lanes of one, or for none. */
    const bool is_whole = statement->action == FUS_GUARD && is_aligned(e, statement) &&
                          fus_surely_divides(schedule->lanes, statement->access.limit);
    const bool is_tiled =
        schedule->template == FUS_CUDA_ELEMENTS || schedule->template == FUS_CUDA_TRANSPOSED;
    fus_cuda_value value = {
        .by_chunk = (fus_strided_axes(&statement->access.at) & schedule->along) ||
                    (statement->action == FUS_STORE && is_tiled),
        .by_lane = has_lanes && !is_whole && fus_stride_on(statement, e->geometry.lane_axis)};
    for (int a = 0; a < FUS_ARGS; a++) {
        value.by_chunk |= e->values[statement->args[a]].by_chunk;
        value.by_lane |= e->values[statement->args[a]].by_lane;
    }
    return value;
}

void fus_cuda_classify_values(fus_cuda_emitter *e)
{
    for (uint32_t s = 1; s < e->kernel->body.count; s++)
        e->values[s] = classify(e, fus_cuda_statement(e, s));
}

static const char *chunk_of(const fus_cuda_emitter *e, uint32_t s)
{
    return fus_format(e->scratch, "v%" PRIu32 "%s", s, e->values[s].by_chunk ? "[t]" : "");
}

const char *fus_cuda_value_at(const fus_cuda_emitter *e, uint32_t s)
{
    return fus_format(e->scratch, "%s%s", chunk_of(e, s), e->values[s].by_lane ? "[e]" : "");
}

const char *fus_cuda_loops(const fus_cuda_emitter *e, bool by_chunk, bool by_lane)
{
    fus_writer heads = {.arena = e->scratch};
    if (by_chunk)
        fus_write(&heads, "FUS_EACH(t, %d) ", e->schedule->chunks);
    if (by_lane)
        fus_write(&heads, "FUS_EACH(e, %d) ", e->schedule->lanes);
    return fus_text(&heads);
}

static void declare(fus_cuda_emitter *e, uint32_t s, const char *initializer)
{
    fus_write(&e->body, "%s v%" PRIu32, fus_dtype_tag(fus_cuda_statement(e, s)->dtype), s);
    if (e->values[s].by_chunk)
        fus_write(&e->body, "[%d]", e->schedule->chunks);
    if (e->values[s].by_lane)
        fus_write(&e->body, "[%d]", e->schedule->lanes);
    fus_line(&e->body, "%s;", initializer);
    e->values[s].is_written = true;
}

void fus_cuda_define(fus_cuda_emitter *e, uint32_t s, const char *expression)
{
    const fus_cuda_value *value = &e->values[s];
    if (!value->by_chunk && !value->by_lane) {
        declare(e, s, fus_format(e->scratch, " = %s", expression));
        return;
    }
    declare(e, s, "");
    fus_line(&e->body, "%s%s = %s;", fus_cuda_loops(e, value->by_chunk, value->by_lane),
             fus_cuda_value_at(e, s), expression);
}

/* "inside" where the statement's guard holds, if it has one, and else "outside". */
static const char *guarded(const fus_cuda_emitter *e, const fus_statement *statement,
                           const char *inside, const char *outside)
{
    uint32_t guard = statement->args[FUS_GUARD_ARG];
    return guard ? fus_format(e->scratch, "%s ? %s : %s", fus_cuda_value_at(e, guard), inside,
                              outside)
                 : inside;
}

static const char *limit_of(fus_cuda_emitter *e, const fus_statement *statement)
{
    return fus_cuda_number(e, "limit", statement->access.limit);
}

/* The position of an access, moved by its stride times a coordinate that comes from data. */
static const char *moved_position(fus_cuda_emitter *e, const fus_statement *statement, bool by_lane,
                                  const char *coordinate)
{
    const char *start = fus_cuda_position(e, statement, by_lane);
    const char *stride = fus_cuda_number(e, "stride of an index", statement->access.stride);
    return fus_format(e->scratch, "%s + %s * %s", start, coordinate, stride);
}

static const char *read_position(fus_cuda_emitter *e, const fus_statement *read, bool by_lane)
{
    if (read->action == FUS_LOAD)
        return fus_cuda_position(e, read, by_lane);
    return moved_position(e, read, by_lane,
                          fus_format(e->scratch, "fus_clamp(%s, %s)",
                                     fus_cuda_value_at(e, read->args[0]), limit_of(e, read)));
}

static void write_read(fus_cuda_emitter *e, uint32_t s)
{
    const fus_statement *read = fus_cuda_statement(e, s);
    const char *zero = fus_format(e->scratch, "%s()", fus_dtype_tag(read->dtype));
    const char *scalar = fus_cuda_scalar(e, read);
    if (scalar) {
        fus_cuda_define(e, s, guarded(e, read, scalar, zero));
        return;
    }
    const char *buffer = fus_cuda_buffer(e, read->access.buffer, read->dtype, false);
    const uint32_t guard = read->args[FUS_GUARD_ARG];
    if (!is_aligned(e, read) || e->values[guard].by_lane || e->values[read->args[0]].by_lane) {
        const char *element =
            fus_format(e->scratch, "%s[%s]%s", buffer, read_position(e, read, e->values[s].by_lane),
                       read->dtype == FUS_BOOL ? " != 0" : "");
        fus_cuda_define(e, s, guarded(e, read, element, zero));
        return;
    }
    declare(e, s, guard ? " = {}" : "");
    fus_write(&e->body, "%s", fus_cuda_loops(e, e->values[s].by_chunk, false));
    if (guard)
        fus_write(&e->body, "if (%s) ", fus_cuda_value_at(e, guard));
    fus_line(&e->body, "fus_load(%s, &%s[%s]);", chunk_of(e, s), buffer,
             read_position(e, read, false));
}

/* "if (...) " for the one thread that writes an element, or nothing if that is any thread. */
static const char *if_is_writer(const fus_cuda_emitter *e, uint32_t s)
{
    if (e->schedule->template == FUS_CUDA_PRODUCT)
        return "";
    if (!e->values[s].by_chunk)
        return "if (is_live && member == 0) ";
    fus_writer test = {.arena = e->scratch};
    fus_write(&test, "if (live[t]");
    const fus_axes moving = fus_strided_axes(&fus_cuda_statement(e, s)->access.at);
    FUS_EACH_BIT (a, fus_all_axes(&e->kernel->space) & ~moving)
        fus_write(&test, " && %s == 0", fus_cuda_coordinate(e, a));
    fus_write(&test, ") ");
    return fus_text(&test);
}

static void write_store(fus_cuda_emitter *e, uint32_t s)
{
    const fus_statement *store = fus_cuda_statement(e, s);
    const fus_cuda_value *value = &e->values[s];
    const char *buffer = fus_cuda_buffer(e, store->access.buffer, store->dtype, true);
    uint32_t stored = store->args[0];
    if (fus_cuda_has_shared_tile(store, e->schedule, e->geometry.lane_axis)) {
        fus_line(&e->body, "%stile%" PRIu32 "[row%s][member + t * %d] = %s;",
                 fus_cuda_loops(e, true, value->by_lane), s, value->by_lane ? " + e" : "",
                 e->schedule->team, fus_cuda_value_at(e, stored));
    } else if (is_aligned(e, store)) {
        if (!e->values[stored].by_lane) {
            fus_cuda_define(e, s, fus_cuda_value_at(e, stored));
            stored = s;
        }
        fus_line(&e->body, "%s%sfus_store(&%s[%s], %s);", fus_cuda_loops(e, value->by_chunk, false),
                 if_is_writer(e, s), buffer, fus_cuda_position(e, store, false),
                 chunk_of(e, stored));
    } else {
        fus_line(&e->body, "%s%s%s[%s] = %s;", fus_cuda_loops(e, value->by_chunk, value->by_lane),
                 if_is_writer(e, s), buffer, fus_cuda_position(e, store, value->by_lane),
                 fus_cuda_value_at(e, stored));
    }
}

static void write_scatter(fus_cuda_emitter *e, const fus_statement *scatter)
{
    const char *coordinate = fus_cuda_value_at(e, scatter->args[1]);
    const char *update = fus_cuda_value_at(e, scatter->args[0]);
    const char *buffer = fus_cuda_buffer(e, scatter->access.buffer, scatter->dtype, true);
    fus_open(&e->body, "%sif (live[t] && (u64)%s < %s)", fus_cuda_loops(e, true, false), coordinate,
             limit_of(e, scatter));
    fus_line(&e->body, "auto &element = %s[%s];", buffer,
             moved_position(e, scatter, false, fus_format(e->scratch, "(index)%s", coordinate)));
    if (scatter->op == FUS_OP_NONE)
        fus_line(&e->body, "element = %s;", update);
    else
        fus_line(&e->body, "element = fus_%s((%s)element, %s);", fus_op_info(scatter->op)->name,
                 fus_dtype_tag(scatter->dtype), update);
    fus_close(&e->body);
}

static const char *primitive(const fus_cuda_emitter *e, const fus_statement *statement)
{
    const fus_op_row *op = fus_op_info(statement->op);
    fus_writer call = {.arena = e->scratch};
    fus_write(&call, "fus_%s", op->name);
    if (statement->op == FUS_OP_CAST || statement->op == FUS_OP_BITCAST)
        fus_write(&call, "<%s>", fus_dtype_tag(statement->dtype));
    for (int a = 0; a < op->arity; a++)
        fus_write(&call, "%s%s", a ? ", " : "(", fus_cuda_value_at(e, statement->args[a]));
    fus_write(&call, ")");
    return fus_text(&call);
}

static const char *expression(fus_cuda_emitter *e, uint32_t s)
{
    const fus_statement *statement = fus_cuda_statement(e, s);
    if (statement->action == FUS_COMPUTE)
        return primitive(e, statement);
    if (statement->action == FUS_CHOOSE)
        return guarded(e, statement, fus_cuda_value_at(e, statement->args[0]),
                       fus_cuda_value_at(e, statement->args[1]));
    const char *position = fus_cuda_position(e, statement, e->values[s].by_lane);
    if (statement->action == FUS_POSITION)
        return fus_format(e->scratch, "(i64)(%s)", position);
    return guarded(e, statement,
                   fus_format(e->scratch, "%s < %s", position, limit_of(e, statement)), "false");
}

static void write_statement(fus_cuda_emitter *e, uint32_t s)
{
    const fus_statement *statement = fus_cuda_statement(e, s);
    if (fus_reads_memory(statement))
        write_read(e, s);
    else if (statement->action == FUS_STORE)
        write_store(e, s);
    else if (statement->action == FUS_SCATTER)
        write_scatter(e, statement);
    else
        fus_cuda_define(e, s, expression(e, s));
    e->values[s].is_written = true;
}

/* Loads come first and stores last, so that all the loads are in flight at once. */
static int turn_of(const fus_statement *statement)
{
    if (statement->action == FUS_GUARD || statement->action == FUS_LOAD)
        return 0;
    return fus_writes_memory(statement) ? 2 : 1;
}

void fus_cuda_write_statements(fus_cuda_emitter *e, bool *is_wanted)
{
    const uint32_t count = e->kernel->body.count;
    for (uint32_t s = count; s-- > 1;) {
        is_wanted[s] &= !e->values[s].is_written;
        for (int a = 0; is_wanted[s] && a < FUS_ARGS; a++)
            is_wanted[fus_cuda_statement(e, s)->args[a]] = true;
    }
    for (int turn = 0; turn < 3; turn++)
        for (uint32_t s = 1; s < count; s++)
            if (is_wanted[s] && turn_of(fus_cuda_statement(e, s)) == turn)
                write_statement(e, s);
}
