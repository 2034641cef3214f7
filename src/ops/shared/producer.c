#include "ops/shared/producer.h"

#include "ir/range.h"
#include "ir/rewrite.h"
#include "ops/shared/quantized.h"
#include "reference/reference.h"

#include <string.h>

enum { DATA, WEIGHTS, BIAS };

static bool is_named(const fus_call *call, const char *op)
{
    return call && !call->row->domain && strcmp(call->row->name, op) == 0;
}

/* The operand, traced back through a few changes of name. Counts any other readers on the way. */
static uint32_t source_of(const fus_lowering *node, uint32_t slot, uint32_t *other_readers)
{
    enum { MOST_RENAMINGS = 4 };
    uint32_t value = node->call->inputs.items[slot].index;
    *other_readers = node->program->values.items[value].reader_count - 1;
    for (int n = 0; n < MOST_RENAMINGS && is_named(node->producers[value], "Identity"); n++) {
        value = node->producers[value]->inputs.items[0].index;
        *other_readers += node->program->values.items[value].reader_count - 1;
    }
    return value;
}

/* Whether the operand is the first result of ONNX's operator `op`, and if so that node. */
static bool find_producer(const fus_lowering *node, uint32_t slot, const char *op,
                          fus_lowering *producer)
{
    if (node->substitutes || !fus_has_operand(node, slot) || fus_failed(node->graph))
        return false;
    *producer = *node;
    producer->call = node->producers[source_of(node, slot, &(uint32_t){0})];
    return is_named(producer->call, op);
}

/* Batch norm */

/* The axis of the weights that becomes axis 1 of the result, or FUS_NO_AXIS. */
static int find_layer(const fus_lowering *node, fus_lowering *layer)
{
    if (find_producer(node, DATA, "Conv", layer))
        return 0;
    if (find_producer(node, DATA, "Gemm", layer))
        return fus_flag(layer, "transB", false) ? 0 : 1;
    bool has_matrices = find_producer(node, DATA, "MatMul", layer) &&
                        fus_rank_of(node->graph, fus_operand(layer, DATA)) == 2 &&
                        fus_rank_of(node->graph, fus_operand(layer, WEIGHTS)) == 2;
    return has_matrices ? 1 : FUS_NO_AXIS;
}

/* What the layer adds to its products, lined up with its result; or no node. */
static fus_ref bias_of(fus_lowering *layer, int rank)
{
    fus_ref bias = fus_operand(layer, BIAS);
    double beta = fus_float_attribute(layer, "beta", 1);
    if (!bias.index || beta == 0)
        return FUS_NO_REF;
    return rank > 2 ? fus_align(layer->graph, bias, 1, rank)
                    : fus_with(layer->graph, bias, FUS_OP_MUL, beta);
}

/* Whether the weights can take the gains without overflow or underflow. */
static bool can_take_gains(fus_graph *graph, fus_ref weights, fus_ref gain)
{
    const fus_node gains = *fus_at(graph, gain);
    if (!fus_at(graph, weights)->is_constant || !gains.is_constant)
        return false;
    const void *values = fus_evaluate(graph, gain, NULL);
    return values && fus_has_normal_products(graph, weights,
                                             fus_const(graph, gains.dtype, &gains.shape, values));
}

fus_ref fus_fold_into_weights(fus_lowering *node, fus_channel_map map)
{
    fus_graph *graph = node->graph;
    fus_lowering layer, dequantizer;
    const int axis = find_layer(node, &layer);
    const fus_dtype dtype = fus_operand_dtype(node, DATA);
    uint32_t other_readers;
    source_of(node, DATA, &other_readers);
    /* Narrower weights would be rounded far more coarsely than the sums are. */
    if (axis == FUS_NO_AXIS || other_readers > 0 || fus_carrier(dtype) != dtype ||
        find_producer(&layer, WEIGHTS, "DequantizeLinear", &dequantizer))
        return FUS_NO_REF;
    fus_ref weights = fus_operand(&layer, WEIGHTS);
    if (!can_take_gains(graph, weights, map.gain) ||
        !fus_may_rewrite(graph, FUS_REWRITE_FOLDED_BATCH_NORM))
        return FUS_NO_REF;

    const int rank = fus_rank_of(graph, weights);
    fus_ref bias = bias_of(&layer, rank), mean = map.mean;
    fus_ref offset = bias.index ? fus_sub(graph, bias, mean) : fus_unary(graph, FUS_OP_NEG, mean);
    offset = fus_add(graph, fus_mul(graph, offset, map.gain), map.shift);
    fus_ref gain = fus_align(graph, fus_join_axes(graph, map.gain, 0, rank), axis, rank);
    const fus_ref operands[] = {fus_operand(&layer, DATA), fus_mul(graph, weights, gain),
                                FUS_NO_REF};
    layer.substitutes = operands;
    graph->origin = &layer.call->origin;
    fus_ref products = fus_failed(graph) ? FUS_NO_REF : layer.call->row->lower(graph, &layer);
    graph->origin = &node->call->origin;
    return fus_add(graph, products, offset);
}

/* Quantised products */

/* Gives the scale, or no node if the operand is not made of bytes and scales of that form. */
static fus_ref split_dequantized(const fus_lowering *node, uint32_t slot, int kept_axis,
                                 fus_ref *integers)
{
    fus_graph *graph = node->graph;
    fus_lowering dequantizer;
    if (!find_producer(node, slot, "DequantizeLinear", &dequantizer) ||
        !(FUS_BYTE_INTS >> fus_operand_dtype(&dequantizer, 0) & 1) ||
        fus_operand_dtype(node, slot) != FUS_F32)
        return FUS_NO_REF;
    fus_ref scale = fus_widen(graph, fus_grid_parameter(&dequantizer, 1));
    const fus_shape shape = fus_shape_of(graph, scale);
    *integers =
        fus_centered(graph, fus_operand(&dequantizer, 0), fus_grid_parameter(&dequantizer, 2));
    if (shape.rank == 0)
        return scale;
    bool is_kept = kept_axis != FUS_NO_AXIS && fus_elements(&shape) == shape.dims[kept_axis];
    return is_kept ? fus_join_axes(graph, scale, 0, shape.rank) : FUS_NO_REF;
}

bool fus_find_integer_factors(fus_lowering *node, int64_t terms, int kept_axis,
                              fus_integer_factors *factors)
{
    enum { MOST_TERMS = INT32_MAX / (UINT8_MAX * UINT8_MAX) };
    fus_ref data_scale = split_dequantized(node, DATA, FUS_NO_AXIS, &factors->data);
    fus_ref weight_scale = split_dequantized(node, WEIGHTS, kept_axis, &factors->weights);
    if (!data_scale.index || !weight_scale.index || terms > MOST_TERMS ||
        !fus_may_rewrite(node->graph, FUS_REWRITE_INTEGER_CONTRACTION))
        return false;
    fus_graph *graph = node->graph;
    const fus_dtype dtype =
        fus_has_normal_products(graph, data_scale, weight_scale) ? FUS_F32 : FUS_F64;
    factors->unit =
        fus_mul(graph, fus_cast(graph, data_scale, dtype), fus_cast(graph, weight_scale, dtype));
    return true;
}

fus_ref fus_scale_sums(fus_graph *graph, fus_ref sums, fus_ref unit)
{
    return fus_cast(graph, fus_mul(graph, fus_cast(graph, sums, fus_type_of(graph, unit)), unit),
                    FUS_F32);
}
