/* Classification losses. Scores have their classes on axis 1, and labels lack that axis. */
#include "ops/shared/composite.h"
#include "program/lowering.h"

enum { REDUCE_MEAN, REDUCE_SUM, REDUCE_NONE };

static bool expect_shapes(fus_graph *graph, fus_lowering *node)
{
    if (!fus_expect_rank(node, 0, 2, FUS_MAX_RANK))
        return false;
    fus_shape scores = fus_shape_of(graph, fus_operand(node, 0));
    fus_shape expected[] = {[1] = {1, {scores.dims[0]}}, [2] = {1, {scores.dims[1]}}};
    fus_append_dims(graph, &expected[1], &scores, 2, scores.rank);
    for (uint32_t slot = 1; slot <= 2 && fus_has_operand(node, slot); slot++)
        fus_expect_shape(node, slot, &expected[slot]);
    return !fus_failed(graph);
}

static fus_ref likelihood_loss(fus_graph *graph, fus_lowering *node, fus_ref log_probabilities)
{
    fus_ref labels = fus_cast(graph, fus_operand(node, 1), FUS_I64);
    fus_shape shape = fus_shape_of(graph, labels);
    fus_ref is_ignored = fus_filled(graph, FUS_BOOL, &shape, 0);
    if (fus_find_attribute(node->call, "ignore_index"))
        is_ignored =
            fus_with_int(graph, labels, FUS_OP_EQ, fus_int_attribute(node, "ignore_index", 0));
    labels = fus_select(graph, is_ignored, fus_int(graph, FUS_I64, 0), labels);
    fus_require_within(graph, "label", labels, 0,
                       fus_minus(fus_extent_of(graph, log_probabilities, 1), 1));

    fus_ref picked =
        fus_take_along(graph, log_probabilities, fus_join_axes(graph, labels, 1, 1), 1);
    fus_ref loss = fus_unary(graph, FUS_OP_NEG, fus_reshape(graph, picked, &shape));
    fus_ref weight = fus_has_operand(node, 2)
                         ? fus_take(graph, fus_wide_operand(node, 2), labels, 0)
                         : fus_like(graph, loss, 1);
    fus_ref zero = fus_like(graph, loss, 0);
    loss = fus_select(graph, is_ignored, zero, fus_mul(graph, loss, weight));

    int reduction = fus_choice(node, "reduction", "mean sum none");
    if (reduction == REDUCE_NONE)
        return loss;
    fus_axes all = fus_axis_range(0, shape.rank);
    loss = fus_sum(graph, loss, all);
    if (reduction == REDUCE_MEAN)
        loss =
            fus_div(graph, loss, fus_sum(graph, fus_select(graph, is_ignored, zero, weight), all));
    return fus_squeeze(graph, loss, all);
}

static fus_ref lower_negative_log_likelihood(fus_graph *graph, fus_lowering *node)
{
    if (!expect_shapes(graph, node))
        return FUS_NO_REF;
    return likelihood_loss(graph, node, fus_wide_operand(node, 0));
}

static fus_ref lower_softmax_cross_entropy(fus_graph *graph, fus_lowering *node)
{
    if (!expect_shapes(graph, node))
        return FUS_NO_REF;
    fus_ref log_probabilities = fus_log_softmax(graph, fus_wide_operand(node, 0), fus_bit(1));
    fus_set_result(node, 1, log_probabilities);
    return likelihood_loss(graph, node, log_probabilities);
}

static const fus_slot_rule labelled[] = {
    {"scores", FUS_T}, {"labels", FUS_INDICES}, {"weights", FUS_T | FUS_OPTIONAL}, {0}};

/* clang-format off */
const fus_operator fus_loss_operators[] = {
    {"NegativeLogLikelihoodLoss", 12, FUS_FLOATS, labelled,
     .attributes = "ignore_index reduction", .lower = lower_negative_log_likelihood},
    {"SoftmaxCrossEntropyLoss", 12, FUS_FLOATS, labelled,
     FUS_SLOTS({"output", FUS_T}, {"log_prob", FUS_T | FUS_OPTIONAL}),
     .attributes = "ignore_index reduction", .lower = lower_softmax_cross_entropy},
    {0},
};
/* clang-format on */
