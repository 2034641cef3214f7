#include "target/ascend/values.h"

#include "base/integer.h"
#include "reference/arithmetic.h"

#include <stddef.h>

ascend_id ascend_add_value(ascend_body *body, ascend_value value)
{
    if (body->values.count == 0)
        FUS_PUSH(body->arena, body->values, (ascend_value){.dtype = FUS_F32});
    value.varies = fus_strided_axes(&value.at);
    for (int a = FUS_COUNT(value.args); a-- > 0;) {
        const ascend_value *operand = ascend_at(body, value.args[a]);
        value.varies |= operand->varies;
        value.depth = (int)fus_max(value.depth, operand->depth);
        if (operand->lack && value.lack != body->label)
            value.lack = operand->lack;
    }
    if (value.kind == ASCEND_IS_REDUCED) {
        value.varies &= ~body->serial;
        value.depth++;
    }

    fus_hash key = fus_hash_bytes(&value, offsetof(ascend_value, varies));
    uint32_t known = fus_table_get(&body->by_hash, key);
    if (known != FUS_ABSENT && !value.lack)
        return known;
    fus_table_set(body->arena, &body->by_hash, key, body->values.count);
    FUS_PUSH(body->arena, body->values, value);
    return body->values.count - 1;
}

ascend_id ascend_lack(ascend_body *body, fus_dtype dtype)
{
    return ascend_add_value(body,
                            (ascend_value){ASCEND_IS_LACKING, .dtype = dtype, .lack = body->label});
}

ascend_id ascend_constant(ascend_body *body, fus_dtype dtype, uint64_t bits)
{
    /* The 910B cannot fill a tile with 64 bits, but it can widen one. */
    if (dtype == FUS_I64 && (int64_t)bits == (int32_t)bits && !body->settings->chip->is_950)
        return ascend_convert(body, ascend_constant(body, FUS_I32, (uint32_t)bits), dtype,
                              ASCEND_TO_NEAREST);
    if (!ascend_is_legal(body->settings->chip, ASCEND_SPLAT, ASCEND_PLAIN, dtype, dtype))
        return ascend_lack(body, dtype);
    return ascend_add_value(body, (ascend_value){ASCEND_IS_CONSTANT, .dtype = dtype, .bits = bits});
}

ascend_id ascend_real(ascend_body *body, double value)
{
    return ascend_constant(body, FUS_F32, fus_encode_float(FUS_F32, value));
}

ascend_id ascend_like(ascend_body *body, ascend_id like, double value)
{
    fus_dtype dtype = ascend_type_of(body, like);
    return ascend_constant(body, dtype,
                           fus_is(dtype, FUS_FLOAT)
                               ? fus_encode_float(dtype, value)
                               : fus_wrap_integer(dtype, (uint64_t)(int64_t)value));
}

static ascend_id compute(ascend_body *body, ascend_value value, fus_dtype from)
{
    if (!ascend_is_legal(body->settings->chip, value.op, value.mode, from, value.dtype))
        return ascend_lack(body, value.dtype);
    return ascend_add_value(body, value);
}

ascend_id ascend_unary(ascend_body *body, ascend_op op, ascend_id x)
{
    return ascend_binary(body, op, x, 0);
}

ascend_id ascend_binary(ascend_body *body, ascend_op op, ascend_id a, ascend_id b)
{
    fus_dtype dtype = ascend_type_of(body, a);
    if (ascend_at(body, a)->kind == ASCEND_IS_CONSTANT && ascend_has_trait(op, ASCEND_COMMUTES) &&
        ascend_at(body, b)->kind != ASCEND_IS_CONSTANT)
        return ascend_binary(body, op, b, a);
    return compute(body, (ascend_value){ASCEND_IS_COMPUTED, op, .dtype = dtype, .args = {a, b}},
                   dtype);
}

ascend_id ascend_with(ascend_body *body, ascend_id x, ascend_op op, double constant)
{
    return ascend_binary(body, op, x, ascend_like(body, x, constant));
}

ascend_id ascend_alias(ascend_body *body, ascend_id x, fus_dtype dtype)
{
    const ascend_value *value = ascend_at(body, x);
    if (value->dtype == dtype)
        return x;
    if (value->kind == ASCEND_IS_ALIAS)
        return ascend_alias(body, value->args[0], dtype);
    if (value->kind == ASCEND_IS_CONSTANT)
        return ascend_constant(body, dtype, value->bits);
    return ascend_add_value(body, (ascend_value){ASCEND_IS_ALIAS, .dtype = dtype, .args = {x}});
}

ascend_id ascend_convert(ascend_body *body, ascend_id x, fus_dtype dtype, ascend_mode rounding)
{
    const ascend_value *value = ascend_at(body, x);
    if (value->dtype == dtype)
        return x;
    if (value->kind == ASCEND_IS_CONSTANT && fus_carrier(value->dtype) == FUS_F32 &&
        dtype == FUS_F32)
        return ascend_real(body, fus_decode_float(value->dtype, value->bits));
    return compute(body,
                   (ascend_value){ASCEND_IS_COMPUTED, ASCEND_CONVERT, rounding, dtype, .args = {x}},
                   value->dtype);
}

ascend_id ascend_reduce(ascend_body *body, ascend_op combiner, ascend_id x)
{
    fus_dtype dtype = ascend_type_of(body, x);
    if (!body->serial)
        return x;
    return compute(body, (ascend_value){ASCEND_IS_REDUCED, combiner, .dtype = dtype, .args = {x}},
                   dtype);
}

static ascend_id mask_of(ascend_body *body, ascend_id a, ascend_mode relation, ascend_id b)
{
    return compute(
        body,
        (ascend_value){ASCEND_IS_COMPUTED, ASCEND_COMPARE, relation, FUS_BOOL, .args = {a, b}},
        ascend_type_of(body, a));
}

static ascend_id select_by(ascend_body *body, ascend_id mask, ascend_id a, ascend_id b)
{
    fus_dtype dtype = ascend_type_of(body, a);
    return compute(
        body,
        (ascend_value){ASCEND_IS_COMPUTED, ASCEND_SELECT, .dtype = dtype, .args = {mask, a, b}},
        dtype);
}

ascend_id ascend_compare(ascend_body *body, ascend_id a, ascend_mode relation, ascend_id b)
{
    const ascend_id yes = ascend_real(body, 1), no = ascend_real(body, 0);
    const fus_dtype dtype = ascend_type_of(body, a);
    if (dtype != FUS_I32 ||
        ascend_is_legal(body->settings->chip, ASCEND_COMPARE, relation, dtype, FUS_BOOL))
        return select_by(body, mask_of(body, a, relation, b), yes, no);

    /* a <= b if the larger is b, and a < b unless it is a. */
    ascend_id larger = ascend_binary(body, ASCEND_MAX, a, b);
    if (relation == ASCEND_AT_MOST)
        return select_by(body, mask_of(body, larger, ASCEND_EQUAL, b), yes, no);
    return select_by(body, mask_of(body, larger, ASCEND_EQUAL, a), no, yes);
}

ascend_id ascend_compare_with(ascend_body *body, ascend_id x, ascend_mode relation, double bound)
{
    return ascend_compare(body, x, relation, ascend_like(body, x, bound));
}

ascend_id ascend_choose(ascend_body *body, ascend_id truth, ascend_id a, ascend_id b)
{
    const ascend_id yes = ascend_real(body, 1), no = ascend_real(body, 0);
    if (truth == yes || truth == no)
        return truth == yes ? a : b;
    const ascend_value made = *ascend_at(body, truth);
    if (made.op == ASCEND_SELECT && made.args[1] == yes && made.args[2] == no)
        return select_by(body, made.args[0], a, b);
    if (made.op == ASCEND_SELECT && made.args[1] == no && made.args[2] == yes)
        return select_by(body, made.args[0], b, a);
    return select_by(body, mask_of(body, no, ASCEND_LESS, truth), a, b);
}

bool *ascend_live_values(const ascend_body *body)
{
    bool *is_live = FUS_NEW(body->arena, bool, body->values.count);
    for (uint32_t s = 0; s < body->stores.count; s++)
        is_live[body->stores.items[s].value] = true;
    for (uint32_t c = 0; c < body->carries.count; c++)
        is_live[body->carries.items[c].carried] = is_live[body->carries.items[c].next] = true;
    for (ascend_id id = body->values.count; id-- > 1;)
        for (int a = 0; is_live[id] && a < FUS_COUNT(body->values.items[id].args); a++)
            is_live[body->values.items[id].args[a]] = true;
    return is_live;
}
