/* The way out of L0C is fixed hardware, so here alone the target looks for a pattern: sums, plus a
 * bias, and then either relu and a narrowing cast or the output stage of ops/cann/scale_word.c. */
#include "target/ascend/outlet.h"

#include "base/integer.h"
#include "reference/arithmetic.h"

enum { MULTIPLIER_BITS = ~0x1FFF }; /* Of a float32, those that a scale word keeps. */

typedef struct {
    const ascend_module *module;
    const fus_body *body;
    uint32_t *use_counts, *last_users;
    fus_axes *varies;
    fus_axes allowed;
} matcher;

static const fus_statement *at(const matcher *match, uint32_t index)
{
    return &match->body->items[index];
}

static bool computes(const matcher *match, uint32_t index, fus_op op)
{
    return at(match, index)->action == FUS_COMPUTE && at(match, index)->op == op;
}

/* The only user of x, if that is the primitive; else 0. */
static uint32_t then(const matcher *match, uint32_t x, fus_op op)
{
    return x && match->use_counts[x] == 1 && computes(match, match->last_users[x], op)
               ? match->last_users[x]
               : 0;
}

static uint32_t other_operand(const matcher *match, uint32_t user, uint32_t x)
{
    return at(match, user)->args[at(match, user)->args[0] == x];
}

static const ascend_buffer *loaded_buffer(const matcher *match, uint32_t index)
{
    const fus_statement *load = at(match, index);
    bool is_plain = load->action == FUS_LOAD && !load->args[FUS_GUARD_ARG];
    return is_plain ? &match->module->buffers.items[load->access.buffer] : NULL;
}

static bool is_constant(const matcher *match, uint32_t index, double value)
{
    const ascend_buffer *buffer = loaded_buffer(match, index);
    if (!buffer || !buffer->data || buffer->elements != 1)
        return false;
    return ascend_element(buffer->data, buffer->dtype, 0) ==
           (fus_is(buffer->dtype, FUS_FLOAT)
                ? fus_encode_float(buffer->dtype, value)
                : fus_wrap_integer(buffer->dtype, (uint64_t)(int64_t)value));
}

static uint32_t then_with(const matcher *match, uint32_t x, fus_op op, double value)
{
    uint32_t user = then(match, x, op);
    return user && is_constant(match, other_operand(match, user, x), value) ? user : 0;
}

static uint32_t then_cast(const matcher *match, uint32_t x, fus_dtype dtype)
{
    uint32_t user = then(match, x, FUS_OP_CAST);
    return user && at(match, user)->dtype == dtype ? user : 0;
}

/* The load that these multipliers come from, if scale words can stand for them. */
static uint32_t source_of_multipliers(const matcher *match, uint32_t index)
{
    if (match->varies[index] & ~match->allowed)
        return 0;
    const ascend_buffer *table = loaded_buffer(match, index);
    for (int64_t i = 0; table && i < table->elements; i++)
        if (!table->data || ascend_element(table->data, FUS_F32, i) & ~(uint64_t)MULTIPLIER_BITS)
            return 0;
    if (table)
        return index;

    uint32_t masked = computes(match, index, FUS_OP_BITCAST) ? at(match, index)->args[0] : 0;
    if (!computes(match, masked, FUS_OP_AND) ||
        !is_constant(match, at(match, masked)->args[1], MULTIPLIER_BITS))
        return 0;
    uint32_t low = at(match, masked)->args[0];
    const ascend_buffer *words =
        computes(match, low, FUS_OP_CAST) ? loaded_buffer(match, at(match, low)->args[0]) : NULL;
    bool are_words =
        words && fus_is(words->dtype, FUS_INTEGER) && fus_dtype_size(words->dtype) == 8;
    return are_words ? at(match, low)->args[0] : 0;
}

/* For x < 0 ? 0 : multipliers, which x is multiplied by, those multipliers. */
static uint32_t under_relu(const matcher *match, uint32_t select, uint32_t x)
{
    const uint32_t *args = at(match, select)->args;
    bool tests_sign = computes(match, select, FUS_OP_SELECT) && match->use_counts[select] == 1 &&
                      computes(match, args[0], FUS_OP_LT) && match->use_counts[args[0]] == 1 &&
                      at(match, args[0])->args[0] == x &&
                      is_constant(match, at(match, args[0])->args[1], 0);
    return tests_sign && is_constant(match, args[1], 0) ? args[2] : 0;
}

static bool take_output_stage(const matcher *match, ascend_outlet *outlet)
{
    const double largest = fus_largest_float(FUS_F16);
    const uint32_t x = then_cast(match, outlet->last, FUS_F32), product = match->last_users[x];
    if (!x || !computes(match, product, FUS_OP_MUL))
        return false;
    const uint32_t factor = other_operand(match, product, x), plain = under_relu(match, factor, x);
    const uint32_t scales = source_of_multipliers(match, plain ? plain : factor);
    uint32_t last = then_with(match, product, FUS_OP_MAX, -largest);
    last = then_cast(match, then_with(match, last, FUS_OP_MIN, largest), FUS_F16);
    if (!scales || !last || match->use_counts[x] != (plain ? 2 : 1))
        return false;
    *outlet = (ascend_outlet){outlet->bias, scales, plain, last, 0};
    return true;
}

static void take_relu_and_cast(const matcher *match, bool may_take_relu, ascend_outlet *outlet)
{
    static const fus_dtype halves[] = {FUS_F16, FUS_BF16};
    uint32_t relu = may_take_relu ? then_with(match, outlet->last, FUS_OP_MAX, 0) : 0;
    outlet->has_relu = relu;
    outlet->last = relu ? relu : outlet->last;
    for (int h = 0; h < FUS_COUNT(halves); h++) {
        uint32_t narrow = then_cast(match, outlet->last, halves[h]);
        if (!narrow)
            continue;
        /* Relu gives the same before the rounding as after it. */
        relu = then_with(match, then_cast(match, narrow, FUS_F32), FUS_OP_MAX, 0);
        relu = may_take_relu ? then_cast(match, relu, halves[h]) : 0;
        outlet->has_relu |= relu != 0;
        outlet->last = relu ? relu : narrow;
        return;
    }
}

/* What depends on the sums counts as varying along every axis. */
static void trace_uses(matcher *match, fus_arena *arena, uint32_t contraction)
{
    const uint32_t count = match->body->count;
    match->use_counts = FUS_NEW(arena, uint32_t, count);
    match->last_users = FUS_NEW(arena, uint32_t, count);
    match->varies = FUS_NEW(arena, fus_axes, count);
    for (uint32_t s = 1; s < count; s++) {
        match->varies[s] =
            s == contraction ? UINT32_MAX : fus_strided_axes(&at(match, s)->access.at);
        for (int a = 0; a < FUS_ARGS; a++) {
            const uint32_t operand = at(match, s)->args[a];
            match->use_counts[operand]++;
            match->last_users[operand] = s;
            match->varies[s] |= match->varies[operand];
        }
    }
}

static bool has_own_bias(const ascend_module *module, const fus_kernel *kernel)
{
    for (uint32_t b = 0; b < module->biased.count; b++)
        for (uint32_t o = 0; o < kernel->origins.count; o++)
            if (module->biased.items[b] == kernel->origins.items[o])
                return true;
    return false;
}

ascend_outlet ascend_find_outlet(const ascend_module *module, const fus_kernel *kernel,
                                 uint32_t contraction, fus_axes allowed)
{
    matcher match = {module, &kernel->body, .allowed = allowed};
    trace_uses(&match, module->arena, contraction);
    /* A float bias becomes a term of the sum, which only the product's own operator may make it.
     * This relu may drop a NaN. */
    const ascend_settings *settings = module->settings;
    const bool is_exact = at(&match, contraction)->dtype == FUS_I32;
    const bool may_take = is_exact || settings->fast;
    const bool may_add = may_take || (!settings->strict && has_own_bias(module, kernel));

    ascend_outlet outlet = {.last = contraction};
    const uint32_t sum = may_add ? then(&match, contraction, FUS_OP_ADD) : 0;
    if (sum && !(match.varies[other_operand(&match, sum, contraction)] & ~match.allowed))
        outlet = (ascend_outlet){.bias = other_operand(&match, sum, contraction), .last = sum};
    if (!is_exact || !take_output_stage(&match, &outlet))
        take_relu_and_cast(&match, may_take, &outlet);
    const uint32_t user = match.last_users[outlet.last];
    outlet.store =
        match.use_counts[outlet.last] == 1 && at(&match, user)->action == FUS_STORE ? user : 0;
    return outlet;
}
