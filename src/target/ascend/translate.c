#include "target/ascend/translate.h"

#include "target/ascend/floats.h"
#include "target/ascend/halves.h"
#include "target/ascend/integers.h"

/* A statement's value in the two forms of integers.h. What no store needs costs nothing. */
typedef struct {
    ascend_id held, stored;
    ascend_halves halves; /* Only if it was made in halves. */
} forms;

typedef struct {
    const ascend_module *module;
    const fus_kernel *kernel;
    const ascend_range *ranges;
    ascend_body body;
    forms *made; /* By statement. */
} translation;

bool ascend_is_decided(const fus_kernel *kernel, const fus_access *guard, bool *holds)
{
    const fus_interval visited = fus_visited_positions(&kernel->space, &guard->at);
    *holds = visited.first >= 0 && !fus_below(guard->limit, visited.end);
    return *holds || visited.end <= 0 || !fus_below(visited.first, guard->limit);
}

static ascend_id position(translation *t, const fus_affine *at)
{
    if (!ascend_is_within(ascend_range_of_access(&t->kernel->space, at), FUS_I32))
        return ascend_lack(&t->body, FUS_I32);
    return ascend_add_value(&t->body,
                            (ascend_value){ASCEND_IS_POSITION, .dtype = FUS_I32, .at = *at});
}

static ascend_id scalar_position(translation *t, int64_t size)
{
    return position(t, &(fus_affine){.origin = size});
}

static ascend_id guard(translation *t, const fus_statement *statement)
{
    ascend_body *body = &t->body;
    bool holds = false;
    ascend_id inside = 0;
    if (ascend_is_decided(t->kernel, &statement->access, &holds)) {
        inside = ascend_real(body, holds);
    } else {
        ascend_id at = position(t, &statement->access.at);
        ascend_id last = scalar_position(t, fus_minus(statement->access.limit, 1));
        ascend_id nearest =
            ascend_binary(body, ASCEND_MIN, ascend_with(body, at, ASCEND_MAX, 0), last);
        inside = ascend_compare(body, nearest, ASCEND_EQUAL, at);
    }
    ascend_id outer = t->made[statement->args[FUS_GUARD_ARG]].held;
    return outer ? ascend_choose(body, inside, outer, ascend_real(body, 0)) : inside;
}

static bool is_wide(fus_dtype dtype)
{
    return dtype != FUS_NO_DTYPE && fus_dtype_size(dtype) == 8;
}

static ascend_halves halves_of(translation *t, uint32_t index)
{
    const forms *made = &t->made[index];
    return made->halves.low || !index ? made->halves : ascend_split(&t->body, made->held);
}

/* The access to one half of each 64-bit element, in words. */
static fus_affine at_half(const fus_affine *at, int half)
{
    fus_affine words = {.origin = fus_advance(half, 2, at->origin)};
    for (int a = 0; a < FUS_MAX_RANK; a++)
        words.strides[a] = fus_times(2, at->strides[a]);
    return words;
}

/* Of whole elements, or of one half of each if they have 64 bits. Positions are int32s. */
static ascend_id gather(translation *t, const fus_statement *statement, int half)
{
    ascend_body *body = &t->body;
    const fus_access *access = &statement->access;
    const bool is_halved = is_wide(statement->dtype);
    ascend_value gathered = {ASCEND_IS_GATHERED,
                             .dtype = is_halved ? FUS_I32 : ascend_stored_type(statement->dtype),
                             .buffer = access->buffer,
                             .at = is_halved ? at_half(&access->at, half) : access->at,
                             .limit = statement->args[FUS_GUARD_ARG] ? 0 : access->limit,
                             .stride = fus_times(1 + is_halved, access->stride)};
    if (fus_below(INT32_MAX >> is_halved, t->module->buffers.items[access->buffer].elements))
        return ascend_lack(body, gathered.dtype);

    ascend_id index = t->made[statement->args[0]].held;
    if (ascend_type_of(body, index) != FUS_I32)
        index = ascend_saturate(body, halves_of(t, statement->args[0]));
    index = ascend_binary(body, ASCEND_MIN, ascend_with(body, index, ASCEND_MAX, 0),
                          scalar_position(t, fus_minus(access->limit, 1)));
    const ascend_id moved =
        ascend_binary(body, ASCEND_MUL, index, scalar_position(t, gathered.stride));
    gathered.args[0] = index;
    gathered.args[1] = ascend_binary(body, ASCEND_ADD, moved, position(t, &gathered.at));
    return ascend_add_value(body, gathered);
}

static ascend_id load(translation *t, const fus_statement *statement)
{
    const fus_access *access = &statement->access;
    const ascend_buffer *buffer = &t->module->buffers.items[access->buffer];
    const fus_dtype dtype = ascend_stored_type(statement->dtype);
    if (t->made[statement->args[FUS_GUARD_ARG]].held == ascend_real(&t->body, 0))
        return ascend_constant(&t->body, dtype, 0);
    if (buffer->data && buffer->elements == 1)
        return ascend_constant(&t->body, dtype, ascend_element(buffer->data, buffer->dtype, 0));
    if (statement->action == FUS_GATHER)
        return is_wide(dtype) ? ascend_lack(&t->body, dtype) : gather(t, statement, 0);
    return ascend_add_value(&t->body, (ascend_value){ASCEND_IS_LOADED, .dtype = dtype,
                                                     .buffer = access->buffer, .at = access->at});
}

static bool is_long(fus_dtype dtype)
{
    return fus_is(dtype, FUS_INTEGER) && fus_dtype_size(dtype) == 8;
}

/* The held values of two statements. 64-bit integers stay in 32 bits if they and the result fit. */
static void take_pair(translation *t, uint32_t user, const uint32_t *args, ascend_id pair[2])
{
    const fus_statement *statements = t->kernel->body.items;
    bool fits = statements[user].dtype == FUS_BOOL || ascend_is_within(t->ranges[user], FUS_I32);
    for (int i = 0; i < 2; i++)
        fits &= !args[i] || ascend_is_within(t->ranges[args[i]], FUS_I32);
    for (int i = 0; i < 2; i++) {
        pair[i] = t->made[args[i]].held;
        if (args[i] && is_long(statements[args[i]].dtype))
            pair[i] =
                ascend_convert(&t->body, pair[i], fits ? FUS_I32 : FUS_I64, ASCEND_TO_NEAREST);
    }
}

static ascend_id choose(translation *t, uint32_t user, uint32_t condition, const uint32_t *args)
{
    ascend_id pair[2];
    take_pair(t, user, args, pair);
    return ascend_choose(&t->body, t->made[condition].held, pair[0], pair[1]);
}

/* The plain load of a byte that a statement widens, or NULL. */
static const fus_access *widened_byte(const translation *t, uint32_t index)
{
    const fus_statement *cast = &t->kernel->body.items[index],
                        *load = &t->kernel->body.items[cast->args[0]];
    const bool is_byte =
        cast->op == FUS_OP_CAST && load->action == FUS_LOAD && load->dtype == FUS_U8;
    return is_byte && !load->args[FUS_GUARD_ARG] ? &load->access : NULL;
}

/* For low | high << 8 of neighbouring bytes, one load of both. Each alone is a transfer apiece. */
static ascend_id load_of_pair(translation *t, const fus_statement *either)
{
    const fus_statement *shift = &t->kernel->body.items[either->args[1]];
    if (shift->action != FUS_COMPUTE || shift->op != FUS_OP_SHL ||
        t->made[shift->args[1]].held != ascend_constant(&t->body, FUS_I32, 8))
        return 0;
    const fus_access *low = widened_byte(t, either->args[0]),
                     *high = widened_byte(t, shift->args[0]);
    if (!low || !high || low->buffer != high->buffer ||
        fus_plus(low->at.origin, 1) != high->at.origin || !fus_surely_divides(2, low->at.origin))
        return 0;
    ascend_value pair = {ASCEND_IS_LOADED, .dtype = FUS_I16, .buffer = low->buffer,
                         .at.origin = fus_over(low->at.origin, 2)};
    for (int a = 0; a < t->kernel->space.rank; a++) {
        if (low->at.strides[a] != high->at.strides[a] || !fus_surely_divides(2, low->at.strides[a]))
            return 0;
        pair.at.strides[a] = fus_over(low->at.strides[a], 2);
    }
    return ascend_hold(&t->body, ascend_add_value(&t->body, pair), FUS_U16,
                       ascend_range_of_dtype(FUS_U16));
}

static ascend_id primitive(translation *t, uint32_t index, fus_op op)
{
    ascend_body *body = &t->body;
    const fus_statement *statement = &t->kernel->body.items[index];
    const uint32_t *args = statement->args;
    const fus_dtype from = t->kernel->body.items[args[0]].dtype;
    if (op == FUS_OP_SELECT)
        return choose(t, index, args[0], args + 1);
    if (op == FUS_OP_CAST)
        return ascend_cast(body, t->made[args[0]].held, from, statement->dtype, t->ranges[args[0]]);

    const ascend_id both = op == FUS_OP_OR && from == FUS_U32 ? load_of_pair(t, statement) : 0;
    if (both)
        return both;

    ascend_id pair[2];
    take_pair(t, index, args, pair);
    if (!fus_is(from, FUS_FLOAT))
        return ascend_integer_primitive(body, op, from, pair[0], pair[1]);
    if (from != FUS_F32)
        return ascend_lack(body, statement->dtype == FUS_BOOL ? FUS_F32 : FUS_I64);
    if (!fus_has_trait(op, FUS_COMPARES))
        return ascend_float_primitive(body, op, pair[0], pair[1]);
    ascend_mode relation = op == FUS_OP_EQ   ? ASCEND_EQUAL
                           : op == FUS_OP_LT ? ASCEND_LESS
                                             : ASCEND_AT_MOST;
    return ascend_compare(body, pair[0], relation, pair[1]);
}

static ascend_id reduce(translation *t, uint32_t index, fus_op combiner, ascend_id x)
{
    ascend_body *body = &t->body;
    const fus_dtype dtype = t->kernel->body.items[index].dtype;
    if (is_long(dtype) && !ascend_is_within(t->ranges[index], FUS_I32))
        x = ascend_convert(body, x, FUS_I64, ASCEND_TO_NEAREST);
    if (!fus_is(dtype, FUS_FLOAT))
        return ascend_reduce_integers(body, combiner, dtype, x);
    if (dtype != FUS_F32)
        return ascend_lack(body, FUS_I64);
    if (combiner == FUS_OP_MAX || combiner == FUS_OP_MIN)
        return ascend_reduce_extreme(body, combiner == FUS_OP_MAX ? ASCEND_MAX : ASCEND_MIN, x);
    return ascend_reduce(body, combiner == FUS_OP_ADD ? ASCEND_ADD : ASCEND_MUL, x);
}

static ascend_id carried_from(translation *t, ascend_id initial)
{
    ascend_value carried = {ASCEND_IS_CARRIED, .dtype = ascend_type_of(&t->body, initial),
                            .args = {initial}, .bits = t->body.carries.count};
    FUS_EACH_BIT (a, fus_parallel_axes(t->kernel))
        carried.at.strides[a] = 1;
    const ascend_id id = ascend_add_value(&t->body, carried);
    FUS_PUSH(t->body.arena, t->body.carries, (ascend_carry){id, 0});
    return id;
}

static ascend_id held_value(translation *t, uint32_t index)
{
    const fus_statement *statement = &t->kernel->body.items[index];
    switch (statement->action) {
    case FUS_POSITION:
        return position(t, &statement->access.at);
    case FUS_GUARD:
        return guard(t, statement);
    case FUS_CHOOSE:
        return choose(t, index, statement->args[FUS_GUARD_ARG], statement->args);
    case FUS_COMPUTE:
        return primitive(t, index, statement->op);
    case FUS_REDUCE:
        return reduce(t, index, statement->op, t->made[statement->args[0]].held);
    case FUS_SCAN:
        if (!is_wide(statement->dtype))
            return carried_from(t, t->made[statement->args[0]].held);
        break;
    case FUS_CONTRACT:
        if (statement->op == FUS_OP_NONE)
            return reduce(t, index, FUS_OP_ADD, primitive(t, index, FUS_OP_MUL));
        break;
    default:
        break;
    }
    ascend_id lacking = ascend_lack(&t->body, ascend_stored_type(statement->dtype));
    return ascend_hold(&t->body, lacking, statement->dtype, t->ranges[index]);
}

static forms translate(translation *t, uint32_t index)
{
    ascend_body *body = &t->body;
    const fus_statement *statement = &t->kernel->body.items[index];
    const forms *operand = &t->made[statement->args[0]];
    const fus_dtype dtype = statement->dtype;
    forms made = {0};
    if (fus_reads_memory(statement) || statement->op == FUS_OP_BITCAST) {
        made.stored = fus_reads_memory(statement)
                          ? load(t, statement)
                          : ascend_alias(body, operand->stored, ascend_stored_type(dtype));
        made.held = ascend_hold(body, made.stored, dtype, t->ranges[index]);
        return made;
    }
    made.held = held_value(t, index);
    /* Putting a narrow integer away wraps it, so its cast need not. */
    bool narrows =
        statement->op == FUS_OP_CAST && fus_is(dtype, FUS_INTEGER) && fus_carrier(dtype) != dtype;
    made.stored = ascend_put_away(body, narrows ? operand->held : made.held, dtype);
    return made;
}

/* 64 bits, where the chip has no instruction for them */

static ascend_halves compute_halves(translation *t, const fus_statement *statement)
{
    ascend_body *body = &t->body;
    const uint32_t *args = statement->args;
    const fus_dtype from = t->kernel->body.items[args[0]].dtype;
    if (statement->op == FUS_OP_SELECT)
        return ascend_choose_halves(body, t->made[args[0]].held, halves_of(t, args[1]),
                                    halves_of(t, args[2]));
    if (statement->op == FUS_OP_BITCAST)
        return halves_of(t, args[0]);
    if (fus_is(from, FUS_FLOAT) || fus_is(statement->dtype, FUS_FLOAT))
        return (ascend_halves){0};
    if (statement->op != FUS_OP_CAST)
        return ascend_halved_primitive(body, statement->op, from, halves_of(t, args[0]),
                                       halves_of(t, args[1]));
    return from == FUS_U32
               ? (ascend_halves){t->made[args[0]].held, ascend_constant(body, FUS_I32, 0)}
               : halves_of(t, args[0]);
}

/* No halves if there is no way. */
static ascend_halves make_halves(translation *t, const fus_statement *statement)
{
    ascend_body *body = &t->body;
    const uint32_t *args = statement->args;
    switch (statement->action) {
    case FUS_LOAD: /* It is a constant, or would not be lacking. */
        return ascend_constant_halves(
            body,
            ascend_element(t->module->buffers.items[statement->access.buffer].data, FUS_I64, 0));
    case FUS_GATHER:
        return (ascend_halves){gather(t, statement, 0), gather(t, statement, 1)};
    case FUS_CHOOSE:
        return ascend_choose_halves(body, t->made[args[FUS_GUARD_ARG]].held, halves_of(t, args[0]),
                                    halves_of(t, args[1]));
    case FUS_COMPUTE:
        return compute_halves(t, statement);
    case FUS_REDUCE:
        return is_long(statement->dtype)
                   ? ascend_reduce_halves(body, statement->op, statement->dtype,
                                          halves_of(t, args[0]))
                   : (ascend_halves){0};
    case FUS_SCAN: {
        const ascend_halves initial = halves_of(t, args[0]);
        const ascend_id low = carried_from(t, initial.low);
        return (ascend_halves){low, carried_from(t, initial.high)};
    }
    default:
        return (ascend_halves){0};
    }
}

/* A second try at a statement whose value is lacking. */
static forms translate_in_halves(translation *t, uint32_t index)
{
    ascend_body *body = &t->body;
    const fus_statement *statement = &t->kernel->body.items[index];
    const fus_dtype dtype = statement->dtype,
                    from = t->kernel->body.items[statement->args[0]].dtype;
    forms made = t->made[index];
    if (is_wide(dtype)) {
        made.halves = make_halves(t, statement);
        if (made.halves.low)
            made.held = is_long(dtype) && ascend_is_within(t->ranges[index], FUS_I32)
                            ? made.halves.low
                            : ascend_join(body, made.halves);
    } else if (statement->action == FUS_COMPUTE && is_long(from) && !fus_is(dtype, FUS_FLOAT)) {
        const ascend_halves x = halves_of(t, statement->args[0]);
        made.held = statement->op == FUS_OP_CAST
                        ? x.low
                        : ascend_compare_halves(body, statement->op, from, x,
                                                halves_of(t, statement->args[1]));
    }
    made.stored =
        made.held == t->made[index].held ? made.stored : ascend_put_away(body, made.held, dtype);
    return made;
}

/* Kernels */

/* Says what a statement is, in case the chip lacks it. */
static ascend_gap introduce(translation *t, const fus_statement *statement)
{
    static const fus_op ops[] = {
        [FUS_LOAD] = FUS_OP_VIEW,  [FUS_GATHER] = FUS_OP_GATHER,    [FUS_POSITION] = FUS_OP_IOTA,
        [FUS_GUARD] = FUS_OP_VIEW, [FUS_CHOOSE] = FUS_OP_VIEW,      [FUS_REDUCE] = FUS_OP_REDUCE,
        [FUS_SCAN] = FUS_OP_SCAN,  [FUS_CONTRACT] = FUS_OP_CONTRACT};
    const bool computes = statement->action == FUS_COMPUTE;
    const fus_op op = computes ? statement->op : ops[statement->action];
    const fus_dtype from = t->kernel->body.items[statement->args[0]].dtype;
    const char *name = fus_dtype_name(statement->dtype);
    if (op == FUS_OP_CAST)
        return (ascend_gap){
            op, fus_format(t->body.arena, "cast from %s to %s", fus_dtype_name(from), name)};
    return (ascend_gap){op,
                        fus_format(t->body.arena, "%s of %s", fus_op_info(op)->name,
                                   fus_has_trait(op, FUS_COMPARES) ? fus_dtype_name(from) : name)};
}

static void add_value(translation *t, uint32_t index)
{
    ascend_body *body = &t->body;
    const ascend_gap gap = introduce(t, &t->kernel->body.items[index]);
    forms *made = &t->made[index];
    body->label = gap.label;
    *made = translate(t, index);
    if (ascend_at(body, made->held)->lack)
        *made = translate_in_halves(t, index);
    if (ascend_at(body, made->halves.low ? made->halves.low : made->stored)->lack == gap.label)
        FUS_PUSH(body->arena, body->gaps, gap);
}

static void add_store(translation *t, const fus_statement *store)
{
    ascend_body *body = &t->body;
    const forms *made = &t->made[store->args[0]];
    const fus_access *to = &store->access;
    if (!made->halves.low || !ascend_at(body, made->stored)->lack) {
        FUS_PUSH(body->arena, body->stores, (ascend_store){made->stored, to->buffer, to->at});
        return;
    }
    FUS_PUSH(body->arena, body->stores,
             (ascend_store){made->halves.low, to->buffer, at_half(&to->at, 0)});
    FUS_PUSH(body->arena, body->stores,
             (ascend_store){made->halves.high, to->buffer, at_half(&to->at, 1)});
}

static void close_carries(translation *t, const fus_statement *carried)
{
    const uint32_t next = ascend_next_of(carried);
    const ascend_halves parts =
        is_wide(carried->dtype) ? halves_of(t, next) : (ascend_halves){t->made[next].held, 0};
    for (uint32_t c = 0; c < t->body.carries.count; c++)
        t->body.carries.items[c].next = c ? parts.high : parts.low;
}

/* A short float sum across rows, such as that over a token's experts, has the graph's own order. */
static bool keeps_order(const fus_kernel *kernel)
{
    enum { FEW_TERMS = 32 };
    const fus_axes serial = kernel->roles.serial;
    bool sums = false;
    for (uint32_t s = 1; s < kernel->body.count; s++) {
        const fus_statement *statement = &kernel->body.items[s];
        sums |= statement->op == FUS_OP_ADD && statement->action == FUS_REDUCE &&
                statement->dtype == FUS_F32;
        FUS_EACH_BIT (a, statement->action == FUS_LOAD ? serial : 0)
            if (statement->access.at.strides[a] == 1 &&
                fus_strided_axes(&statement->access.at) == fus_all_axes(&kernel->space))
                return false;
    }
    const int64_t terms = fus_points(&kernel->space, serial);
    return sums && kernel->form == FUS_REDUCES_COLUMNS && !fus_varies(terms) && terms <= FEW_TERMS;
}

ascend_body ascend_translate(const ascend_module *module, const fus_kernel *kernel,
                             const ascend_range *ranges)
{
    translation t = {module, kernel, ranges,
                     .body = {module->arena, module->settings, kernel->space, kernel->roles.serial,
                              "", .label = ""},
                     .made = FUS_NEW(module->arena, forms, kernel->body.count)};
    for (uint32_t s = 1; s < kernel->body.count; s++) {
        if (kernel->body.items[s].action == FUS_STORE)
            add_store(&t, &kernel->body.items[s]);
        else
            add_value(&t, s);
    }
    for (uint32_t s = 1; s < kernel->body.count; s++)
        if (kernel->body.items[s].action == FUS_SCAN)
            close_carries(&t, &kernel->body.items[s]);
    t.body.keeps_order = t.body.carries.count || keeps_order(kernel);
    return t.body;
}
