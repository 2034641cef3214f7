/* Integers are the hard part. One backward sweep over the graph tells what each is used as, which
 * gives a first range. Arithmetic on the way to an index can make that too wide, so the graph's own
 * requirements are then tried, and the ranges behind one that fails are halved until it holds. */
#include "tools/sample.h"

#include "base/integer.h"
#include "base/quota.h"
#include "base/writer.h"
#include "reference/arithmetic.h"
#include "reference/array.h"
#include "reference/reference.h"
#include "runtime/context.h"
#include "runtime/model.h"
#include "tools/sample_shapes.h"

#include <string.h>

enum { SPAN = 100 }; /* The magnitude of an integer that nothing constrains. */

/* What becomes of an integer. */
typedef struct {
    int64_t limit; /* The shortest axis that it indexes, or 0. */
    bool is_divisor;
    bool is_number; /* It is computed with, where a mask would only be tested or converted. */
} usage;

typedef struct {
    fus_tensor *tensor; /* NULL for an input that is not ours to change. */
    int64_t count;
    uint64_t seed;
    int64_t low, high; /* Integers are drawn from [low, high). */
    bool is_mask;
    bool is_size; /* It has one value, which only a broken requirement changes. */
} sample;

/* Drawing */

/* SplitMix64, by Steele, Lea and Flood. */
static uint64_t next_random(uint64_t *state)
{
    uint64_t bits = *state += UINT64_C(0x9e3779b97f4a7c15);
    bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
    return bits ^ bits >> 31;
}

static int64_t draw_integer(const sample *self, int64_t position, uint64_t random)
{
    if (!self->is_mask)
        return self->low + (int64_t)(random % (uint64_t)(self->high - self->low));
    /* A row of a mask that hid everything would make NaN of a softmax. */
    const fus_tensor *tensor = self->tensor;
    bool starts_row = tensor->rank == 0 || position % tensor->shape[tensor->rank - 1] == 0;
    return starts_row || random % 4 != 0;
}

static void draw(const sample *self)
{
    const bool is_complex = fus_is(self->tensor->dtype, FUS_COMPLEX);
    fus_dtype dtype = is_complex ? fus_carrier(self->tensor->dtype) : self->tensor->dtype;
    uint64_t state = self->seed;
    const bool is_float = fus_is(dtype, FUS_FLOAT);
    uint64_t bits[FUS_BATCH];
    FUS_EACH_BATCH (first, size, (is_complex ? 2 : 1) * self->count) {
        for (int64_t i = 0; i < size; i++) {
            uint64_t random = next_random(&state);
            /* E8M0 has no sign. */
            double real = (double)(int64_t)(dtype == FUS_F8E8M0 ? random >> 1 : random) * 0x1p-63;
            bits[i] = is_float ? fus_encode_float(dtype, real)
                               : (uint64_t)draw_integer(self, first + i, random);
        }
        fus_set_elements(self->tensor->data, dtype, first, size, bits);
    }
}

/* Usage */

static void merge(usage *into, usage from)
{
    if (from.limit && (!into->limit || from.limit < into->limit))
        into->limit = from.limit;
    into->is_divisor |= from.is_divisor;
    into->is_number |= from.is_number;
}

/* `result` is the usage of the node itself. */
static usage usage_of_operand(const fus_graph *graph, const fus_node *node, uint32_t slot,
                              usage result)
{
    bool is_index = (node->op == FUS_OP_GATHER || node->op == FUS_OP_SCATTER) && slot == 1;
    if (is_index)
        return (usage){.limit = fus_at(graph, node->args[0])->shape.dims[node->axis]};
    if ((node->op == FUS_OP_DIV || node->op == FUS_OP_REM) && slot == 1)
        return (usage){.is_divisor = true, .is_number = true};
    bool keeps_values = node->op == FUS_OP_VIEW || node->op == FUS_OP_CONCAT ||
                        node->op == FUS_OP_GATHER || node->op == FUS_OP_CAST;
    result.is_number |= !keeps_values && node->op != FUS_OP_EQ;
    return result;
}

/* For each of the model's inputs. */
static usage *find_usages(fus_arena *arena, const fus_graph *graph, size_t input_count)
{
    usage *of_input = FUS_NEW(arena, usage, input_count);
    usage *of_node = FUS_NEW(arena, usage, graph->nodes.count);
    const bool *is_live = fus_live_nodes(graph, arena);
    for (uint32_t i = 0; i < graph->outputs.count; i++) {
        fus_ref output = graph->outputs.items[i];
        of_node[output.index].is_number = fus_is(fus_at(graph, output)->dtype, FUS_INTEGER);
    }
    for (uint32_t i = graph->nodes.count; i-- > 1;) {
        const fus_node *node = &graph->nodes.items[i];
        if (node->op == FUS_OP_INPUT)
            merge(&of_input[node->input], of_node[i]);
        for (uint32_t slot = 0; is_live[i] && slot < node->arg_count; slot++)
            if (fus_is(fus_at(graph, node->args[slot])->dtype, FUS_INTEGER))
                merge(&of_node[node->args[slot].index],
                      usage_of_operand(graph, node, slot, of_node[i]));
    }
    return of_input;
}

static void choose_range(sample *self, usage use)
{
    fus_dtype dtype = self->tensor->dtype;
    int bits = 8 * (int)fus_dtype_size(dtype);
    bool is_free = !use.limit && !use.is_divisor;
    /* A narrow integer that is only converted is a quantised value. */
    self->is_mask = is_free && !use.is_number && bits >= 32;
    self->low = use.is_divisor ? 1 : is_free && fus_is(dtype, FUS_SIGNED) ? -SPAN : 0;
    int64_t high = use.limit ? fus_min(use.limit, INT64_MAX >> (64 - bits)) : SPAN;
    self->high = fus_max(high, self->low + 1);
}

/* Requirements */

/* Returns false if the range is down to one value. */
static bool halve_range(sample *self)
{
    if (self->is_size ? self->low == 0 : self->high - self->low == 1)
        return false;
    if (self->is_size)
        self->high = (self->low /= 2) + 1;
    else if (self->is_mask)
        *self = (sample){self->tensor, self->count, self->seed, .low = 1, .high = 2};
    else if (self->low < 0)
        self->low = 0;
    else
        self->high -= (self->high - self->low) / 2;
    draw(self);
    return true;
}

/* One that stays broken is left for the run to report. */
static void satisfy(fus_arena *arena, const fus_graph *graph, uint32_t requirement, sample *samples,
                    const void *const *addresses)
{
    fus_graph probe = *graph;
    probe.outputs.count = 0;
    probe.requirements.items += requirement;
    probe.requirements.count = 1;

    FUS_LIST(sample *) causes = {0};
    const bool *is_live = fus_live_nodes(&probe, arena);
    for (uint32_t i = 1; i < probe.nodes.count; i++) {
        const fus_node *node = &probe.nodes.items[i];
        if (is_live[i] && node->op == FUS_OP_INPUT && samples[node->input].tensor)
            FUS_PUSH(arena, causes, &samples[node->input]);
    }
    fus_error failure;
    bool can_change = causes.count > 0;
    while (can_change && fus_interpret(&probe, addresses, NULL, &failure) == FUS_INVALID) {
        can_change = false;
        for (uint32_t i = 0; i < causes.count; i++)
            can_change |= halve_range(causes.items[i]);
    }
}

/* The integers in `samples` have their first value, and those that decide shapes stay so. */
static void draw_integers(fus_arena *arena, const fus_graph *graph, const fus_tensor *inputs,
                          sample *samples, size_t count)
{
    for (uint32_t i = 0; i < graph->pinned_inputs.count; i++)
        samples[graph->pinned_inputs.items[i]].tensor = NULL;
    const usage *usages = find_usages(arena, graph, count);
    const void **addresses = FUS_NEW(arena, const void *, count);
    for (size_t i = 0; i < count; i++) {
        addresses[i] = inputs[i].data;
        if (samples[i].tensor && !samples[i].is_size) {
            choose_range(&samples[i], usages[i]);
            draw(&samples[i]);
        }
    }
    for (uint32_t i = 0; i < graph->requirements.count; i++)
        satisfy(arena, graph, i, samples, addresses);
}

static sample start_sample(fus_arena *arena, fus_tensor *tensor, fus_dtype dtype,
                           const fus_shape *shape, uint64_t seed)
{
    int64_t count = fus_elements(shape);
    *tensor = (fus_tensor){.data = fus_alloc(arena, (size_t)count, fus_dtype_size(dtype)),
                           .dtype = dtype,
                           .rank = shape->rank};
    memcpy(tensor->shape, shape->dims, sizeof tensor->shape);
    if (fus_is(dtype, FUS_CODED)) /* Any code, up to the one that may be NaN. */
        return (sample){tensor, count, seed, .high = fus_min(1 << fus_dtype_bits(dtype), 0x80)};
    return (sample){tensor, count, seed, .low = 1, .high = 2, .is_mask = dtype == FUS_BOOL};
}

static fus_status check_fit(const fus_model *model, const fus_tensor *inputs,
                            const fus_shape *shapes, fus_error *error)
{
    double bytes = 0;
    for (size_t i = 0; i < fus_model_input_count(model); i++) {
        const fus_port *port = fus_model_input(model, i);
        if (fus_is_sampled(port, &inputs[i]))
            bytes += (double)fus_elements(&shapes[i]) * (double)fus_dtype_size(port->dtype);
    }
    return fus_check_fit("the inputs", bytes, error);
}

/* Planning has failed, perhaps because a list of sizes cannot be all ones. */
static void blame_made_up_lists(fus_arena *arena, const fus_model *model, const sample *integers,
                                fus_error *error)
{
    fus_writer names = {.arena = arena};
    for (size_t i = 0; i < fus_model_input_count(model); i++)
        if (integers[i].tensor && integers[i].tensor->rank <= 1 && !integers[i].is_size)
            fus_write(&names, "%s'%s'", names.length ? ", " : "", fus_model_input(model, i)->name);
    if (names.length)
        fus_locate(error, "with ones for %s, which no --input gives", names.text);
}

fus_status fus_sample_inputs(fus_arena *arena, fus_context *context, const fus_sizes *sizes,
                             fus_tensor *inputs, fus_error *error)
{
    const fus_model *model = context->model;
    size_t count = fus_model_input_count(model);
    fus_shape *shapes = FUS_NEW(arena, fus_shape, count);
    FUS_TRY(fus_sample_shapes(arena, model, sizes, inputs, shapes, error));
    FUS_TRY(check_fit(model, inputs, shapes, error));

    sample *integers = FUS_NEW(arena, sample, model->program->inputs.count);
    bool has_integers = false;
    for (size_t i = 0; i < count; i++) {
        const fus_port *port = fus_model_input(model, i);
        if (!fus_is_sampled(port, &inputs[i]))
            continue;
        sample made = start_sample(arena, &inputs[i], port->dtype, &shapes[i], i);
        const fus_program *program = model->program;
        made.is_size = program->values.items[program->input_values.items[i].index].is_size &&
                       sizes->otherwise != FUS_UNKNOWN;
        if (made.is_size)
            made.high = (made.low = fus_min(sizes->otherwise, INT64_MAX - 1)) + 1;
        draw(&made);
        if (fus_is(port->dtype, FUS_INTEGER)) {
            integers[i] = made;
            has_integers = true;
        }
    }
    if (!has_integers || sizes->needs_only_shapes)
        return FUS_OK;
    fus_plan *plan = NULL;
    fus_status status = fus_context_plan(context, inputs, &plan, error);
    if (status == FUS_INVALID)
        blame_made_up_lists(arena, model, integers, error);
    if (status == FUS_OK)
        draw_integers(arena, &plan->graph, fus_with_seed(context, inputs), integers,
                      model->program->inputs.count);
    return status;
}
