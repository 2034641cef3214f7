/* One step of an optimiser. After the rate and the number of steps so far, the inputs are lists of
 * equal length: the parameters, their gradients, and each kind of state. */
#include "program/lowering.h"

#include <inttypes.h>

enum { RATE, STEPS, FIRST_TENSOR, MOST_STATES = 2 };

typedef struct {
    fus_ref rate, steps; /* In f64. */
    fus_ref gradient, states[MOST_STATES];
} step;

/* Updates the states, and gives what the parameter is to lose. */
typedef fus_ref rule(fus_graph *graph, fus_lowering *node, step *now);

static fus_ref scaled_by(fus_graph *graph, fus_ref x, fus_ref factor)
{
    return fus_mul(graph, x, fus_cast(graph, factor, fus_type_of(graph, x)));
}

static fus_ref take_steps(fus_graph *graph, fus_lowering *node, uint32_t states, rule *change_of)
{
    const uint32_t tensors = node->call->inputs.count - FIRST_TENSOR,
                   count = tensors / (2 + states);
    if (tensors % (2 + states) || node->call->outputs.count != count * (1 + states))
        return fus_reject(graph, FUS_INVALID,
                          "found %" PRIu32 " tensors and %" PRIu32 " outputs, expected %" PRIu32
                          " and %" PRIu32 " for each parameter",
                          tensors, node->call->outputs.count, 2 + states, 1 + states);
    fus_ref x = FUS_NO_REF;
    for (uint32_t i = count; i-- > 0;) {
        x = fus_operand(node, FIRST_TENSOR + i);
        fus_ref decay =
            fus_with(graph, x, FUS_OP_MUL, fus_float_attribute(node, "norm_coefficient", 0));
        step now = {fus_cast(graph, fus_scalar_operand(node, RATE), FUS_F64),
                    fus_cast(graph, fus_scalar_operand(node, STEPS), FUS_F64),
                    .gradient = fus_add(graph, decay, fus_operand(node, FIRST_TENSOR + count + i))};
        for (uint32_t s = 0; s < states; s++)
            now.states[s] = fus_operand(node, FIRST_TENSOR + (2 + s) * count + i);
        x = fus_sub(graph, x, change_of(graph, node, &now));
        x = fus_with(graph, x, FUS_OP_MUL,
                     1 - fus_float_attribute(node, "norm_coefficient_post", 0));
        fus_set_result(node, i, x);
        for (uint32_t s = 0; s < states; s++)
            fus_set_result(node, (1 + s) * count + i, now.states[s]);
    }
    return x;
}

static fus_ref over_root(fus_graph *graph, fus_lowering *node, fus_ref x, fus_ref squares)
{
    const double epsilon = fus_float_attribute(node, "epsilon", 1e-6F);
    return fus_div(graph, x,
                   fus_with(graph, fus_unary(graph, FUS_OP_SQRT, squares), FUS_OP_ADD, epsilon));
}

/* `later`, except at the first step, where it is 1. */
static fus_ref after_first(fus_graph *graph, const step *now, fus_ref later)
{
    return fus_select(graph, fus_with(graph, now->steps, FUS_OP_LE, 0), fus_like(graph, later, 1),
                      later);
}

static fus_ref adagrad(fus_graph *graph, fus_lowering *node, step *now)
{
    fus_ref age =
        fus_with(graph, now->steps, FUS_OP_MUL, fus_float_attribute(node, "decay_factor", 0));
    now->states[0] = fus_add(graph, now->states[0], fus_mul(graph, now->gradient, now->gradient));
    return scaled_by(graph, over_root(graph, node, now->gradient, now->states[0]),
                     fus_div(graph, now->rate, fus_with(graph, age, FUS_OP_ADD, 1)));
}

static fus_ref momentum(fus_graph *graph, fus_lowering *node, step *now)
{
    const double alpha = fus_float_attribute(node, "alpha", 0);
    fus_ref beta =
        after_first(graph, now, fus_like(graph, now->rate, fus_float_attribute(node, "beta", 0)));
    fus_ref velocity = now->states[0] =
        fus_add(graph, fus_with(graph, now->states[0], FUS_OP_MUL, alpha),
                scaled_by(graph, now->gradient, beta));
    if (fus_choice(node, "mode", "standard nesterov"))
        velocity = fus_add(graph, now->gradient, fus_with(graph, velocity, FUS_OP_MUL, alpha));
    return scaled_by(graph, velocity, now->rate);
}

/* Moves a running mean toward x, and gives the weight that its terms have so far. */
static fus_ref follow(fus_graph *graph, step *now, int state, fus_ref x, double memory)
{
    now->states[state] = fus_add(graph, fus_with(graph, now->states[state], FUS_OP_MUL, memory),
                                 fus_with(graph, x, FUS_OP_MUL, 1 - memory));
    fus_ref missing =
        fus_binary(graph, FUS_OP_POW, fus_like(graph, now->steps, memory), now->steps);
    return after_first(graph, now, fus_sub(graph, fus_like(graph, missing, 1), missing));
}

static fus_ref adam(fus_graph *graph, fus_lowering *node, step *now)
{
    fus_ref squares = fus_mul(graph, now->gradient, now->gradient);
    fus_ref first = follow(graph, now, 0, now->gradient, fus_float_attribute(node, "alpha", 0.9F));
    fus_ref second = follow(graph, now, 1, squares, fus_float_attribute(node, "beta", 0.999F));
    fus_ref correction = fus_div(graph, fus_unary(graph, FUS_OP_SQRT, second), first);
    return scaled_by(graph, over_root(graph, node, now->states[0], now->states[1]),
                     fus_mul(graph, now->rate, correction));
}

static fus_ref lower_adagrad(fus_graph *graph, fus_lowering *node)
{
    return take_steps(graph, node, 1, adagrad);
}

static fus_ref lower_adam(fus_graph *graph, fus_lowering *node)
{
    return take_steps(graph, node, 2, adam);
}

static fus_ref lower_momentum(fus_graph *graph, fus_lowering *node)
{
    return take_steps(graph, node, 1, momentum);
}

/* clang-format off */
#define REALS (FUS_ONLY(F32) | FUS_ONLY(F64))
#define OPTIMIZER(name, ...)                                                                     \
    {name, 1, REALS, FUS_SLOTS({"R", REALS}, {"T", FUS_ONLY(I64)}, {"inputs", FUS_T | FUS_VARIADIC}), \
     FUS_SLOTS({"outputs", FUS_T | FUS_VARIADIC}), .domain = "ai.onnx.preview.training", __VA_ARGS__}

const fus_operator fus_optimizer_operators[] = {
    OPTIMIZER("Adagrad", .attributes = "decay_factor epsilon norm_coefficient",
              .lower = lower_adagrad),
    OPTIMIZER("Adam", .attributes = "alpha beta epsilon norm_coefficient norm_coefficient_post",
              .lower = lower_adam),
    OPTIMIZER("Momentum", .required = "alpha beta mode norm_coefficient", .lower = lower_momentum),
    {0},
};
/* clang-format on */
