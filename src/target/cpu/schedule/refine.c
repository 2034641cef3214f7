#include "target/cpu/schedule/refine.h"

#include "target/cpu/schedule/loops.h"

#include <math.h>
#include <string.h>

/* Up to this many f32 terms in a chain stay within the bound on sums. */
enum { LONGEST_F32_CHAIN = 12 };

static bool is_long_chain(const fus_kernel *kernel, const fus_statement *statement)
{
    bool is_chain = statement->action == FUS_SCAN ||
                    (statement->action == FUS_REDUCE && kernel->form == FUS_REDUCES_COLUMNS);
    return is_chain && statement->op == FUS_OP_ADD && statement->dtype == FUS_F32 &&
           fus_below(LONGEST_F32_CHAIN, fus_points(&kernel->space, kernel->roles.serial));
}

static uint32_t append_cast(fus_arena *arena, fus_body *body, uint32_t value, fus_dtype dtype)
{
    return fus_append(arena, body,
                      (fus_statement){FUS_COMPUTE, FUS_OP_CAST, dtype, .args = {value}});
}

static uint32_t append_in_f64(fus_arena *arena, fus_body *body, fus_statement sum)
{
    sum.args[0] = append_cast(arena, body, sum.args[0], FUS_F64);
    sum.dtype = FUS_F64;
    return append_cast(arena, body, fus_append(arena, body, sum), FUS_F32);
}

static fus_bound_kind bound_of(const fus_fusion *fusion, const fus_statement *load, fus_op op)
{
    if (load->action != FUS_LOAD || load->args[FUS_GUARD_ARG] || load->dtype != FUS_F32)
        return FUS_NO_BOUND;
    const fus_node *node = fus_at(fusion->graph, fusion->buffers.items[load->access.buffer].node);
    if (node->op != FUS_OP_CONST || fus_elements(&node->shape) != 1)
        return FUS_NO_BOUND;
    float bound = *(const float *)node->data;
    if (op == FUS_OP_MAX && bound == 0 && !signbit(bound))
        return FUS_ZERO_BOUND;
    return fabsf(bound) > 0 ? FUS_PLAIN_BOUND : FUS_NO_BOUND;
}

static void mark_bound(const fus_fusion *fusion, const fus_body *body, fus_statement *extreme)
{
    uint32_t first = extreme->args[0];
    if (bound_of(fusion, &body->items[first], extreme->op) != FUS_NO_BOUND) {
        extreme->args[0] = extreme->args[1];
        extreme->args[1] = first;
    }
    extreme->bound = bound_of(fusion, &body->items[extreme->args[1]], extreme->op);
}

/* The load of 16 bits that the value has as its low half, or NULL. */
static const fus_statement *load_of_half(const fus_body *body, uint32_t value)
{
    const fus_statement *it = &body->items[value];
    while (it->action == FUS_COMPUTE &&
           (it->op == FUS_OP_BITCAST || (it->op == FUS_OP_CAST && it->dtype == FUS_U32 &&
                                         body->items[it->args[0]].dtype == FUS_U16)))
        it = &body->items[it->args[0]];
    return it->action == FUS_LOAD && fus_dtype_size(it->dtype) == sizeof(uint16_t) ? it : NULL;
}

/* A pair of neighbours in memory that passes for an f32 is one load. */
static void load_whole_pair(const fus_body *body, fus_statement *word)
{
    const fus_statement *pair = &body->items[word->args[0]];
    if (pair->action != FUS_COMPUTE || pair->op != FUS_OP_PAIR)
        return;
    const fus_statement *low = load_of_half(body, pair->args[0]),
                        *high = load_of_half(body, pair->args[1]);
    if (!low || !high || low->access.buffer != high->access.buffer ||
        low->args[FUS_GUARD_ARG] != high->args[FUS_GUARD_ARG])
        return;
    fus_access access = low->access;
    fus_affine *at = &access.at;
    if (memcmp(at->strides, high->access.at.strides, sizeof at->strides) != 0 ||
        fus_plus(at->origin, 1) != high->access.at.origin || !fus_surely_divides(2, at->origin))
        return;
    at->origin = fus_over(at->origin, 2);
    FUS_EACH_BIT (a, fus_strided_axes(at)) {
        if (!fus_surely_divides(2, at->strides[a]))
            return;
        at->strides[a] = fus_over(at->strides[a], 2);
    }
    *word = (fus_statement){FUS_LOAD, .dtype = FUS_F32,
                            .args[FUS_GUARD_ARG] = low->args[FUS_GUARD_ARG], .access = access};
}

fus_body fus_refine_body(const fus_fusion *fusion, const fus_kernel *kernel, fus_arena *arena)
{
    fus_body body = {0};
    uint32_t *moved = FUS_NEW(arena, uint32_t, kernel->body.count);
    for (uint32_t s = 1; s < kernel->body.count; s++) {
        fus_statement statement = kernel->body.items[s];
        for (int a = 0; a < FUS_ARGS; a++)
            statement.args[a] = moved[statement.args[a]];
        if (statement.action == FUS_COMPUTE &&
            (statement.op == FUS_OP_MAX || statement.op == FUS_OP_MIN))
            mark_bound(fusion, &body, &statement);
        if (statement.action == FUS_COMPUTE && statement.op == FUS_OP_BITCAST &&
            statement.dtype == FUS_F32)
            load_whole_pair(&body, &statement);
        moved[s] = is_long_chain(kernel, &statement) ? append_in_f64(arena, &body, statement)
                                                     : fus_append(arena, &body, statement);
    }
    return body;
}
