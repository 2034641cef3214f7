#include "target/ascend/translate.h"

#include "target/ascend/floats.h"
#include "target/ascend/integers.h"

/* A statement's value in the two forms of integers.h. What no store needs costs nothing. */
typedef struct {
    ascend_id held, stored;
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

static ascend_id guard(translation *t, const fus_statement *statement)
{
    ascend_body *body = &t->body;
    bool holds = false;
    ascend_id inside = 0;
    if (ascend_is_decided(t->kernel, &statement->access, &holds)) {
        inside = ascend_real(body, holds);
    } else {
        ascend_id at = position(t, &statement->access.at);
        ascend_id last =
            position(t, &(fus_affine){.origin = fus_minus(statement->access.limit, 1)});
        ascend_id nearest =
            ascend_binary(body, ASCEND_MIN, ascend_with(body, at, ASCEND_MAX, 0), last);
        inside = ascend_compare(body, nearest, ASCEND_EQUAL, at);
    }
    ascend_id outer = t->made[statement->args[FUS_GUARD_ARG]].held;
    return outer ? ascend_choose(body, inside, outer, ascend_real(body, 0)) : inside;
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
    if (statement->action == FUS_LOAD || statement->op == FUS_OP_BITCAST) {
        made.stored = statement->action == FUS_LOAD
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

/* Says what a statement is, in case the chip lacks it. */
static void introduce(translation *t, const fus_statement *statement)
{
    static const fus_op ops[] = {[FUS_LOAD] = FUS_OP_VIEW,         [FUS_GATHER] = FUS_OP_GATHER,
                                 [FUS_POSITION] = FUS_OP_IOTA,     [FUS_GUARD] = FUS_OP_VIEW,
                                 [FUS_CHOOSE] = FUS_OP_VIEW,       [FUS_REDUCE] = FUS_OP_REDUCE,
                                 [FUS_SCAN] = FUS_OP_SCAN,         [FUS_ARGSORT] = FUS_OP_ARGSORT,
                                 [FUS_CONTRACT] = FUS_OP_CONTRACT, [FUS_SCATTER] = FUS_OP_SCATTER};
    const bool computes = statement->action == FUS_COMPUTE;
    const fus_op op = computes ? statement->op : ops[statement->action];
    const fus_dtype from = t->kernel->body.items[statement->args[0]].dtype;
    const char *name = fus_dtype_name(statement->dtype);
    t->body.primitive = op;
    if (op == FUS_OP_CAST)
        t->body.label = fus_format(t->body.arena, "cast from %s to %s", fus_dtype_name(from), name);
    else
        t->body.label = fus_format(t->body.arena, "%s of %s", fus_op_info(op)->name,
                                   fus_has_trait(op, FUS_COMPARES) ? fus_dtype_name(from) : name);
}

ascend_body ascend_translate(const ascend_module *module, const fus_kernel *kernel,
                             const ascend_range *ranges)
{
    translation t = {
        module, kernel, ranges,
        .body = {module->arena, module->settings, kernel->space, kernel->roles.serial, .label = ""},
        .made = FUS_NEW(module->arena, forms, kernel->body.count)};
    for (uint32_t s = 1; s < kernel->body.count; s++) {
        const fus_statement *statement = &kernel->body.items[s];
        if (statement->action != FUS_STORE) {
            introduce(&t, statement);
            t.made[s] = translate(&t, s);
        }
        if (fus_writes_memory(statement)) {
            uint32_t written = statement->action == FUS_STORE ? statement->args[0] : s;
            FUS_PUSH(module->arena, t.body.stores,
                     (ascend_store){t.made[written].stored, statement->access.buffer,
                                    statement->access.at});
        }
    }
    return t.body;
}
