/* Recurrent layers. The inputs of all steps go through their weights in one product, and a loop
 * does the rest. */
#include "ops/onnx/recurrent.h"

#include "ir/loop.h"
#include "ops/shared/composite.h"

#include <string.h>
#include <strings.h>

enum { INPUT, WEIGHTS, RECURRENCE, BIAS, LENGTHS, FIRST_STATE, FIRST_MEMORY, PEEPHOLES };
enum { FORWARD, REVERSE, BOTH };

/* Each is [batch, hidden]. Only an LSTM has a memory. */
typedef struct {
    fus_ref hidden, memory;
} state;

typedef struct one_way one_way;

typedef struct {
    int gates;
    const char *functions; /* The default activations, with spaces between. */
    int function_count;
    /* `drive` is what the step's input gives to all gates: [batch, gates * hidden]. */
    state (*step)(fus_graph *graph, const one_way *layer, fus_ref drive, state before);
    bool has_memory;
    fus_weighing *weigh; /* If not NULL, it takes both products. */
} cell_kind;

/* One direction of a node. */
struct one_way {
    fus_lowering *node;
    int64_t steps, batch, width;
    bool is_batch_first;
    const cell_kind *cell;
    int direction;
    const fus_call *functions; /* Each activation, as a node of the operator that it names. */
    fus_ref recurrent_bias, peepholes; /* Gates lie along their last axes. */
};

static fus_ref gates_of(fus_graph *graph, const one_way *layer, fus_ref x, int first, int count)
{
    int last = (int)fus_max(fus_rank_of(graph, x) - 1, 0);
    return fus_slice(graph, x, last, first * layer->width, 1, count * layer->width);
}

static fus_ref gate(fus_graph *graph, const one_way *layer, fus_ref x, int number)
{
    return gates_of(graph, layer, x, number, 1);
}

/* What x gives to some gates, through the weights in this slot. */
static fus_ref weighed(const one_way *layer, fus_ref x, uint32_t slot, int first, int count)
{
    fus_graph *graph = layer->node->graph;
    if (layer->cell->weigh)
        return gates_of(graph, layer, layer->cell->weigh(layer->node, x, slot, layer->direction),
                        first, count);
    fus_ref weights = fus_entry(graph, fus_wide_operand(layer->node, slot), 0, layer->direction);
    weights = gates_of(graph, layer, fus_swap_axes(graph, weights, 0, 1), first, count);
    return fus_matmul(graph, x, weights);
}

static fus_ref feed_back(fus_graph *graph, const one_way *layer, fus_ref hidden, int first,
                         int count)
{
    return fus_add(graph, weighed(layer, hidden, RECURRENCE, first, count),
                   gates_of(graph, layer, layer->recurrent_bias, first, count));
}

static fus_ref apply(fus_graph *graph, const one_way *layer, int function, fus_ref x)
{
    fus_lowering activation = *layer->node;
    activation.call = &layer->functions[function];
    activation.substitutes = &x;
    return fus_failed(graph) ? FUS_NO_REF : activation.call->row->lower(graph, &activation);
}

static fus_ref activate(fus_graph *graph, const one_way *layer, int function, fus_ref x)
{
    const double clip = fus_float_attribute(layer->node, "clip", -1);
    if (clip >= 0)
        x = fus_with(graph, fus_with(graph, x, FUS_OP_MAX, -clip), FUS_OP_MIN, clip);
    return apply(graph, layer, function, x);
}

static fus_ref complement(fus_graph *graph, fus_ref x)
{
    return fus_sub(graph, fus_like(graph, x, 1), x);
}

static state step_plain(fus_graph *graph, const one_way *layer, fus_ref drive, state before)
{
    fus_ref sum = fus_add(graph, drive, feed_back(graph, layer, before.hidden, 0, 1));
    return (state){.hidden = activate(graph, layer, 0, sum)};
}

static state step_gated(fus_graph *graph, const one_way *layer, fus_ref drive, state before)
{
    enum { UPDATE, RESET, CANDIDATE };
    fus_ref sums = fus_add(graph, gates_of(graph, layer, drive, UPDATE, 2),
                           feed_back(graph, layer, before.hidden, UPDATE, 2));
    fus_ref update = activate(graph, layer, 0, gate(graph, layer, sums, UPDATE));
    fus_ref reset = activate(graph, layer, 0, gate(graph, layer, sums, RESET));
    fus_ref recalled =
        fus_int_attribute(layer->node, "linear_before_reset", 0)
            ? fus_mul(graph, reset, feed_back(graph, layer, before.hidden, CANDIDATE, 1))
            : feed_back(graph, layer, fus_mul(graph, reset, before.hidden), CANDIDATE, 1);
    fus_ref candidate =
        activate(graph, layer, 1, fus_add(graph, gate(graph, layer, drive, CANDIDATE), recalled));
    fus_ref fresh = fus_mul(graph, complement(graph, update), candidate);
    return (state){.hidden = fus_add(graph, fresh, fus_mul(graph, update, before.hidden))};
}

static fus_ref peeping_gate(fus_graph *graph, const one_way *layer, fus_ref sums, int number,
                            fus_ref memory)
{
    fus_ref sum = gate(graph, layer, sums, number);
    if (layer->peepholes.index) {
        fus_ref peephole = gate(graph, layer, layer->peepholes, number);
        sum = fus_add(graph, sum, fus_mul(graph, peephole, memory));
    }
    return activate(graph, layer, 0, sum);
}

static state step_with_memory(fus_graph *graph, const one_way *layer, fus_ref drive, state before)
{
    enum { ADMIT, EMIT, KEEP, CANDIDATE, GATES };
    fus_ref sums = fus_add(graph, drive, feed_back(graph, layer, before.hidden, 0, GATES));
    fus_ref admit = peeping_gate(graph, layer, sums, ADMIT, before.memory);
    fus_ref keep = fus_flag(layer->node, "input_forget", false)
                       ? complement(graph, admit)
                       : peeping_gate(graph, layer, sums, KEEP, before.memory);
    fus_ref fresh = activate(graph, layer, 1, gate(graph, layer, sums, CANDIDATE));
    fresh = fus_mul(graph, admit, fresh);
    fus_ref memory = fus_add(graph, fus_mul(graph, keep, before.memory), fresh);
    fus_ref emit = peeping_gate(graph, layer, sums, EMIT, memory);
    return (state){fus_mul(graph, emit, apply(graph, layer, 2, memory)), memory};
}

/* Reading the node */

static bool expect_shapes(const one_way *layer, int directions)
{
    fus_lowering *node = layer->node;
    int64_t width = layer->width, rows = layer->cell->gates * width;
    int64_t features = fus_extent_of(node->graph, fus_operand(node, INPUT), 2);
    fus_shape states = {3, {directions, layer->batch, width}};
    if (layer->is_batch_first)
        states = (fus_shape){3, {layer->batch, directions, width}};
    fus_shape shapes[] = {[WEIGHTS] = {3, {directions, rows, features}},
                          [RECURRENCE] = {3, {directions, rows, width}},
                          [BIAS] = {2, {directions, 2 * rows}},
                          [LENGTHS] = {1, {layer->batch}},
                          [FIRST_STATE] = states,
                          [FIRST_MEMORY] = states,
                          [PEEPHOLES] = {2, {directions, 3 * width}}};
    for (uint32_t slot = WEIGHTS; layer->cell->weigh && slot <= RECURRENCE; slot++)
        shapes[slot] = (fus_shape){3, {directions, shapes[slot].dims[2], rows}};
    for (uint32_t slot = WEIGHTS; slot <= PEEPHOLES; slot++)
        if (fus_has_operand(node, slot))
            fus_expect_shape(node, slot, &shapes[slot]);
    return !fus_failed(node->graph);
}

/* Two of the activations are no longer operators of their own. */

static fus_ref lower_affine(fus_graph *graph, fus_lowering *node)
{
    fus_ref x = fus_operand(node, 0);
    x = fus_with(graph, x, FUS_OP_MUL, fus_float_attribute(node, "alpha", 1));
    return fus_with(graph, x, FUS_OP_ADD, fus_float_attribute(node, "beta", 0));
}

static fus_ref lower_scaled_tanh(fus_graph *graph, fus_lowering *node)
{
    fus_ref x = fus_operand(node, 0);
    x = fus_with(graph, x, FUS_OP_MUL, fus_float_attribute(node, "beta", 1));
    return fus_with(graph, fus_unary(graph, FUS_OP_TANH, x), FUS_OP_MUL,
                    fus_float_attribute(node, "alpha", 1));
}

/* NULL if ONNX lists no such activation. Exporters differ in their capitals. */
static const fus_operator *find_activation(const char *name)
{
    static const char *const operators[] = {"Elu",      "HardSigmoid", "LeakyRelu",
                                            "Relu",     "Sigmoid",     "Softplus",
                                            "Softsign", "Tanh",        "ThresholdedRelu"};
    static const fus_operator retired[] = {
        {"Affine", .attributes = "alpha beta", .lower = lower_affine},
        {"ScaledTanh", .attributes = "alpha beta", .lower = lower_scaled_tanh}};
    for (int i = 0; i < FUS_COUNT(operators); i++)
        if (strcasecmp(name, operators[i]) == 0)
            return fus_find_operator("", operators[i], FUS_NEWEST_OPSET);
    for (int i = 0; i < FUS_COUNT(retired); i++)
        if (strcasecmp(name, retired[i].name) == 0)
            return &retired[i];
    return NULL;
}

/* Hands out a list of parameters, in order, to the functions that take one of this name. */
static void deal_parameters(fus_lowering *node, const char *list_name, const char *name,
                            fus_call *functions, int count)
{
    const fus_attribute *list = fus_attribute_of(node, list_name, FUS_HOLDS_FLOATS);
    size_t dealt = 0;
    for (int i = 0; list && i < count && dealt < list->count; i++) {
        if (fus_word_position(functions[i].row->attributes, name) < 0)
            continue;
        const fus_attribute parameter = {name, FUS_HOLDS_FLOATS, 1,
                                         .floats = &list->floats[dealt++]};
        FUS_PUSH(node->graph->arena, functions[i].attributes, parameter);
    }
}

/* Those of one direction, and then of the other. NULL after a failure. */
static const fus_call *read_functions(fus_lowering *node, const cell_kind *cell, int directions)
{
    fus_arena *arena = node->graph->arena;
    const fus_attribute *list = fus_attribute_of(node, "activations", FUS_HOLDS_TEXT);
    char *rest = list ? fus_format(arena, "%s", list->text)
                      : fus_format(arena, "%s %s", cell->functions, cell->functions);
    const int count = directions * cell->function_count;
    fus_call *functions = FUS_NEW(arena, fus_call, count);
    for (int i = 0; i < count; i++) {
        const char *name = strsep(&rest, " ");
        functions[i] = (fus_call){.inputs.count = 1, .row = name ? find_activation(name) : NULL};
        if (functions[i].row)
            continue;
        if (name)
            fus_reject(node->graph, FUS_INVALID,
                       "attribute \"activations\": ONNX has no activation \"%s\"", name);
        else
            fus_reject(node->graph, FUS_INVALID, "attribute \"activations\": found %d, expected %d",
                       i, count);
        return NULL;
    }
    deal_parameters(node, "activation_alpha", "alpha", functions, count);
    deal_parameters(node, "activation_beta", "beta", functions, count);
    return functions;
}

/* One direction's part of an operand. If that is absent, zeros of `shape`, or else FUS_NO_REF. */
static fus_ref part_of(const one_way *layer, uint32_t slot, const fus_shape *shape)
{
    fus_lowering *node = layer->node;
    fus_graph *graph = node->graph;
    if (!fus_has_operand(node, slot))
        return shape ? fus_filled(graph, fus_type_of(graph, fus_wide_operand(node, 0)), shape, 0)
                     : FUS_NO_REF;
    int axis = layer->is_batch_first && (slot == FIRST_STATE || slot == FIRST_MEMORY);
    return fus_entry(graph, fus_wide_operand(node, slot), axis, layer->direction);
}

/* Sets the layer's vectors, and returns the drive of all steps, which lie along its first axis. */
static fus_ref drive_layer(fus_graph *graph, one_way *layer)
{
    const int gates = layer->cell->gates;
    fus_ref biases = part_of(layer, BIAS, &(fus_shape){1, {layer->width * gates * 2}});
    layer->recurrent_bias = gates_of(graph, layer, biases, gates, gates);
    layer->peepholes = part_of(layer, PEEPHOLES, NULL);
    fus_ref inputs =
        fus_swap_axes(graph, fus_wide_operand(layer->node, INPUT), 0, layer->is_batch_first);
    return fus_add(graph, weighed(layer, inputs, WEIGHTS, 0, gates),
                   gates_of(graph, layer, biases, 0, gates));
}

/* The loop */

/* `inside` for the sequences that are long enough to have this step, and `beyond` for the rest. */
static fus_ref at_step(const one_way *layer, fus_ref step, fus_ref inside, fus_ref beyond)
{
    fus_graph *graph = layer->node->graph;
    if (!fus_has_operand(layer->node, LENGTHS))
        return inside;
    fus_ref lengths = fus_align(graph, fus_operand(layer->node, LENGTHS), 0, 2);
    return fus_select(graph, fus_less(graph, step, fus_cast(graph, lengths, FUS_I64)), inside,
                      beyond);
}

static fus_ref in_order(fus_graph *graph, fus_ref steps, bool is_backward)
{
    return is_backward ? fus_flip(graph, steps, 0) : steps;
}

/* Takes the state through all steps, and returns the hidden state after each. */
static fus_ref run_steps(const one_way *layer, fus_ref drives, bool is_backward, state *now)
{
    const cell_kind *cell = layer->cell;
    fus_graph *graph = layer->node->graph;
    fus_loop_builder loop = fus_begin_loop(graph, layer->steps);
    fus_ref step =
        fus_trip_slice(&loop, in_order(graph, fus_iota(graph, layer->steps), is_backward));
    fus_ref drive = fus_trip_slice(&loop, in_order(graph, drives, is_backward));
    state before = {.hidden = fus_carry(&loop, now->hidden)};
    if (cell->has_memory)
        before.memory = fus_carry(&loop, now->memory);
    const state after = cell->step(graph, layer, drive, before);
    fus_ref output = at_step(layer, step, after.hidden, fus_like(graph, drives, 0));
    fus_ref carried[2] = {at_step(layer, step, after.hidden, before.hidden)};
    if (cell->has_memory)
        carried[1] = at_step(layer, step, after.memory, before.memory);
    fus_end_loop(&loop, carried);
    *now = (state){carried[0], carried[1]};
    return in_order(graph, fus_stack_trips(&loop, output), is_backward);
}

static fus_ref lower_layer(fus_graph *graph, fus_lowering *node, const cell_kind *cell)
{
    if (!fus_expect_rank(node, INPUT, 3, 3) || !fus_expect_rank(node, RECURRENCE, 3, 3))
        return FUS_NO_REF;
    const int way = fus_choice(node, "direction", "forward reverse bidirectional");
    const int directions = way == BOTH ? 2 : 1, time = fus_flag(node, "layout", false);
    const fus_shape input = fus_shape_of(graph, fus_operand(node, INPUT));
    int64_t width =
        fus_fixed(graph, fus_extent_of(graph, fus_operand(node, RECURRENCE), cell->weigh ? 1 : 2));
    width = fus_bounded_int(node, "hidden_size", width, 1, INT32_MAX);
    one_way layer = {node,  input.dims[time],       input.dims[!time],
                     width, .is_batch_first = time, .cell = cell};
    layer.functions = read_functions(node, cell, directions);
    if (!expect_shapes(&layer, directions))
        return FUS_NO_REF;

    const fus_shape states = {2, {layer.batch, width}};
    fus_ref sequences[2], hiddens[2], memories[2];
    for (int d = 0; d < directions; d++, layer.functions += cell->function_count) {
        layer.direction = d;
        fus_ref drives = drive_layer(graph, &layer);
        state now = {part_of(&layer, FIRST_STATE, &states), part_of(&layer, FIRST_MEMORY, &states)};
        fus_ref outputs = run_steps(&layer, drives, way == REVERSE || d == 1, &now);
        sequences[d] = fus_swap_axes(graph, outputs, 0, time);
        hiddens[d] = now.hidden;
        memories[d] = now.memory;
    }
    fus_set_result(node, 1, fus_stack(graph, hiddens, (uint32_t)directions, time));
    if (node->call->outputs.count > 2)
        fus_set_result(node, 2, fus_stack(graph, memories, (uint32_t)directions, time));
    return fus_stack(graph, sequences, (uint32_t)directions, time + 1);
}

static fus_ref lower_rnn(fus_graph *graph, fus_lowering *node)
{
    return lower_layer(graph, node, &(cell_kind){1, "Tanh", 1, .step = step_plain});
}

static fus_ref lower_gru(fus_graph *graph, fus_lowering *node)
{
    return lower_layer(graph, node, &(cell_kind){3, "Sigmoid Tanh", 2, .step = step_gated});
}

fus_ref fus_lower_weighed_lstm(fus_lowering *node, fus_weighing *weigh)
{
    const cell_kind cell = {4, "Sigmoid Tanh Tanh", 3, step_with_memory, true, .weigh = weigh};
    return lower_layer(node->graph, node, &cell);
}

static fus_ref lower_lstm(fus_graph *graph, fus_lowering *node)
{
    (void)graph;
    return fus_lower_weighed_lstm(node, NULL);
}

/* clang-format off */
#define MAYBE_T (FUS_T | FUS_OPTIONAL)
#define OPERANDS {"X", FUS_T}, {"W", FUS_T}, {"R", FUS_T}, {"B", MAYBE_T}, \
                 {"sequence_lens", FUS_ONLY(I32) | FUS_OPTIONAL}, {"initial_h", MAYBE_T}
#define RESULTS {"Y", MAYBE_T}, {"Y_h", MAYBE_T}
#define RECURS "activation_alpha activation_beta activations clip direction hidden_size layout"

/* Until opset 7, output_sequence said whether Y might be left out. */
#define LAYER(name, inputs, outputs, more, function)                                             \
    {name, 1, FUS_FLOATS, inputs, outputs, .attributes = RECURS more " output_sequence",         \
     .lower = function},                                                                         \
    {name, 7, FUS_FLOATS, inputs, outputs, .attributes = RECURS more, .lower = function}

static const fus_slot_rule operands[] = {OPERANDS, {0}}, results[] = {RESULTS, {0}};
static const fus_slot_rule lstm_operands[] = {OPERANDS, {"initial_c", MAYBE_T}, {"P", MAYBE_T}, {0}};
static const fus_slot_rule lstm_results[] = {RESULTS, {"Y_c", MAYBE_T}, {0}};

const fus_operator fus_recurrent_operators[] = {
    LAYER("RNN",  operands,      results,      "",                     lower_rnn),
    LAYER("GRU",  operands,      results,      " linear_before_reset", lower_gru),
    LAYER("LSTM", lstm_operands, lstm_results, " input_forget",        lower_lstm),
    {0},
};
/* clang-format on */
