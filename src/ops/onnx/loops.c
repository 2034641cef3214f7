/* Operators that run a body. It is lowered once, as a loop of the graph, if every trip is alike.
 * If not, because a carried value changes its shape, is a sequence, or decides a shape, then it is
 * lowered for each trip, and data that decides whether there is another takes a stage. */
#include "ir/loop.h"
#include "ops/shared/composite.h"
#include "program/body.h"
#include "reference/reference.h"

#include <inttypes.h>

typedef struct {
    fus_lowering *node;
    /* As in a Loop, the body first takes the trip's number and a condition, and first gives one. */
    bool is_counted;
    fus_refs carried;               /* Their first values, and in the end their last. */
    fus_refs sequences;             /* The first axis of each counts the trips. */
    fus_refs stacks;                /* In the end, likewise. */
    fus_ref limit, first_condition; /* Of a Loop. */
    int64_t trips_before;           /* Of the earlier sequences of a batch. */
} iteration;

typedef struct {
    fus_ref condition;
    const fus_ref *carried, *stacked;
} trip_results;

static fus_refs new_refs(fus_graph *graph, uint32_t count)
{
    return (fus_refs){FUS_NEW(graph->arena, fus_ref, count), count, count};
}

static fus_refs operands_from(fus_lowering *node, uint32_t first, uint32_t count)
{
    const fus_refs operands = new_refs(node->graph, count);
    for (uint32_t i = 0; i < count; i++)
        operands.items[i] = fus_operand(node, first + i);
    return operands;
}

static fus_ref truth(fus_graph *graph)
{
    return fus_int(graph, FUS_BOOL, true);
}

/* `values` has those that are carried, and then the slices. */
static trip_results take_trip(const iteration *it, fus_ref number, fus_refs values)
{
    fus_graph *graph = it->node->graph;
    fus_refs arguments = {0};
    for (uint32_t a = 0; it->is_counted && a < 2; a++) {
        const fus_shape declared =
            fus_shape_of(graph, fus_value_ref(it->node, it->node->call->body.arguments.items[a]));
        FUS_PUSH(graph->arena, arguments, fus_reshape(graph, a ? truth(graph) : number, &declared));
    }
    for (uint32_t v = 0; v < values.count; v++)
        FUS_PUSH(graph->arena, arguments, values.items[v]);
    const fus_ref *results = fus_lower_body(
        it->node, fus_with_int(graph, number, FUS_OP_ADD, it->trips_before), arguments.items);
    trip_results trip = {truth(graph), results + it->is_counted,
                         results + it->is_counted + it->carried.count};
    if (it->is_counted && fus_expect_tensor(graph, results[0], "the body's condition"))
        trip.condition = fus_reshape(graph, results[0], &(fus_shape){0});
    for (uint32_t s = 0; s < it->stacks.count; s++)
        fus_expect_tensor(graph, trip.stacked[s], "a scan output");
    return trip;
}

/* Whether the trip of this number is taken. */
static fus_ref goes_on(const iteration *it, fus_ref number, fus_ref condition)
{
    fus_graph *graph = it->node->graph;
    return it->limit.index ? fus_and(graph, condition, fus_less(graph, number, it->limit))
                           : condition;
}

/* Unrolled */

static bool has_trip(const iteration *it, int64_t trip, fus_ref condition)
{
    fus_graph *graph = it->node->graph;
    if (!it->is_counted)
        return trip < fus_fixed(graph, fus_extent_of(graph, it->sequences.items[0], 0));
    const int64_t *limit = it->limit.index ? fus_ask(it->node, it->limit) : &(int64_t){INT64_MAX};
    const bool *holds = limit && trip < *limit ? fus_ask(it->node, condition) : NULL;
    return holds && *holds;
}

static void unroll(iteration *it)
{
    fus_graph *graph = it->node->graph;
    const uint32_t outer = fus_begin_unrolling(it->node);
    fus_refs *parts = FUS_NEW(graph->arena, fus_refs, it->stacks.count);
    fus_ref condition = it->first_condition;
    for (int64_t t = 0; !fus_failed(graph) && has_trip(it, t, condition); t++) {
        fus_refs values = {0};
        for (uint32_t c = 0; c < it->carried.count; c++)
            FUS_PUSH(graph->arena, values, it->carried.items[c]);
        for (uint32_t s = 0; s < it->sequences.count; s++)
            FUS_PUSH(graph->arena, values, fus_entry(graph, it->sequences.items[s], 0, t));
        const trip_results trip = take_trip(it, fus_int(graph, FUS_I64, t), values);
        condition = trip.condition;
        it->carried.items = (fus_ref *)trip.carried;
        for (uint32_t s = 0; s < it->stacks.count; s++)
            FUS_PUSH(graph->arena, parts[s], trip.stacked[s]);
    }
    fus_end_unrolling(it->node, outer);
    for (uint32_t s = 0; s < it->stacks.count; s++)
        it->stacks.items[s] = parts[s].count ? fus_stack(graph, parts[s].items, parts[s].count, 0)
                                             : fus_filled(graph, FUS_F32, &(fus_shape){1, {0}}, 0);
}

/* Rolled */

typedef struct {
    bool is_built;
    bool always_goes_on; /* The body's condition is a constant, and true. */
    fus_ref count;       /* Of the trips that a Loop took. */
    fus_ref *carried;
} rolled;

static bool is_true(fus_graph *graph, fus_ref condition)
{
    const bool *value =
        fus_at(graph, condition)->is_constant ? fus_evaluate(graph, condition, NULL) : NULL;
    return value && *value;
}

/* Gives the iteration its stacks, unless `trips` is FUS_WHILE. */
static rolled roll(iteration *it, int64_t trips)
{
    fus_graph *graph = it->node->graph;
    for (uint32_t c = 0; c < it->carried.count; c++)
        if (!fus_is_tensor(graph, it->carried.items[c]))
            return (rolled){0};
    fus_loop_builder loop = fus_try_loop(it->node, trips);
    const fus_ref zero = fus_int(graph, FUS_I64, 0);
    if (trips == FUS_WHILE)
        fus_carry(&loop, goes_on(it, zero, it->first_condition));
    const fus_ref number =
        it->is_counted ? fus_carry(&loop, zero) : fus_trip_slice(&loop, fus_iota(graph, trips));
    fus_refs values = {0}, nexts = {0};
    for (uint32_t c = 0; c < it->carried.count; c++)
        FUS_PUSH(graph->arena, values, fus_carry(&loop, it->carried.items[c]));
    for (uint32_t s = 0; s < it->sequences.count; s++)
        FUS_PUSH(graph->arena, values, fus_trip_slice(&loop, it->sequences.items[s]));

    const trip_results trip = take_trip(it, number, values);
    const fus_ref next_number = fus_with_int(graph, number, FUS_OP_ADD, 1);
    if (trips == FUS_WHILE)
        FUS_PUSH(graph->arena, nexts, goes_on(it, next_number, trip.condition));
    if (it->is_counted)
        FUS_PUSH(graph->arena, nexts, next_number);
    bool is_steady = true;
    for (uint32_t c = 0; c < it->carried.count; c++) {
        is_steady &= fus_are_like_tensors(graph, values.items[c], trip.carried[c]);
        FUS_PUSH(graph->arena, nexts, trip.carried[c]);
    }
    if (!fus_keep_loop(it->node, &loop, is_steady, nexts.items))
        return (rolled){0};
    for (uint32_t s = 0; trips != FUS_WHILE && s < it->stacks.count; s++)
        it->stacks.items[s] = fus_stack_trips(&loop, trip.stacked[s]);
    return (rolled){true, is_true(graph, trip.condition),
                    it->is_counted ? nexts.items[trips == FUS_WHILE] : FUS_NO_REF,
                    nexts.items + nexts.count - it->carried.count};
}

static void iterate(iteration *it, int64_t trips)
{
    const rolled loop = trips == 1 ? (rolled){0} : roll(it, trips);
    if (loop.is_built)
        it->carried.items = loop.carried;
    else
        unroll(it);
}

/* Loop */

static bool has_scan_outputs(const iteration *it)
{
    bool has_any = false;
    for (uint32_t s = 0; s < it->stacks.count; s++)
        has_any |= it->node->call->outputs.items[it->carried.count + s].index != 0;
    return has_any;
}

/* Scan outputs need their length beforehand. If the body decides it, the loop runs twice: the first
 * time, only to count. */
static void run_loop(iteration *it)
{
    fus_graph *graph = it->node->graph;
    const uint32_t requirements = graph->requirements.count;
    const rolled loop = roll(it, FUS_WHILE);
    const bool has_count = loop.is_built && loop.always_goes_on && it->limit.index;
    if (!has_count && !(loop.is_built && graph->runs_loops)) {
        fus_withdraw_requirements(it->node, requirements);
        unroll(it);
        return;
    }
    const fus_ref zero = fus_int(graph, FUS_I64, 0);
    const fus_ref count = has_count ? fus_select(graph, it->first_condition,
                                                 fus_maximum(graph, it->limit, zero), zero)
                                    : loop.count;
    if (graph->runs_loops && !has_scan_outputs(it)) {
        it->carried.items = loop.carried;
        return;
    }
    if (has_count)
        fus_withdraw_requirements(it->node, requirements);
    const int64_t trips = fus_ask_size(it->node, count);
    if (fus_estimate(trips) > FUS_MAX_ELEMENTS)
        fus_reject(graph, FUS_NO_MEMORY, "the results of %" PRId64 " trips do not fit in memory",
                   trips);
    if (!fus_failed(graph))
        iterate(it, trips);
}

static fus_ref give_results(fus_lowering *node, fus_refs carried, fus_refs stacks)
{
    for (uint32_t slot = 1; slot < node->call->outputs.count; slot++)
        fus_set_result(node, slot,
                       slot < carried.count ? carried.items[slot]
                                            : stacks.items[slot - carried.count]);
    return carried.count ? carried.items[0] : stacks.items[0];
}

static fus_ref lower_loop(fus_graph *graph, fus_lowering *node)
{
    const uint32_t carried = node->call->body.arguments.count - 2;
    iteration it = {node, true, operands_from(node, 2, carried),
                    .stacks = new_refs(graph, node->call->outputs.count - carried)};
    it.limit = fus_has_operand(node, 0) ? fus_scalar_operand(node, 0) : FUS_NO_REF;
    it.first_condition = fus_has_operand(node, 1) ? fus_scalar_operand(node, 1) : truth(graph);
    const fus_ref starts = goes_on(&it, fus_int(graph, FUS_I64, 0), it.first_condition);
    if (fus_at(graph, starts)->is_constant && !is_true(graph, starts))
        iterate(&it, 0);
    else
        run_loop(&it);
    return give_results(node, it.carried, it.stacks);
}

/* Scan */

static uint32_t count_scanned(fus_lowering *node)
{
    return (uint32_t)fus_bounded_int(node, "num_scan_inputs", 1, 1,
                                     node->call->body.arguments.count);
}

static iteration read_scan(fus_lowering *node, uint32_t first_slot)
{
    const uint32_t scanned = count_scanned(node);
    const uint32_t carried = node->call->body.arguments.count - scanned;
    return (iteration){node, false, operands_from(node, first_slot, carried),
                       operands_from(node, first_slot + carried, scanned),
                       .stacks = new_refs(node->graph, node->call->outputs.count - carried)};
}

/* Turns each tensor from the model's axis and direction to the loop's, or back. */
static void turn(fus_lowering *node, fus_refs tensors, const char *axes_name,
                 const char *directions_name, bool is_back)
{
    fus_graph *graph = node->graph;
    const fus_ints axes = fus_known_ints(node, axes_name);
    const int64_t *is_reversed = fus_bounded_ints(node, directions_name, (int)tensors.count, 0, 1);
    fus_expect_count(node, axes_name, axes, (int)tensors.count);
    for (uint32_t i = 0; i < tensors.count && !fus_failed(graph); i++) {
        fus_ref x = tensors.items[i];
        const int axis = fus_axis(graph, axes.is_given ? axes.items[i] : 0, fus_rank_of(graph, x));
        if (is_reversed[i])
            x = fus_flip(graph, x, is_back ? 0 : axis);
        tensors.items[i] = fus_move_axis(graph, x, is_back ? 0 : axis, is_back ? axis : 0);
    }
}

/* The extent that all have on their first axis. */
static int64_t common_length(fus_graph *graph, fus_refs tensors, int64_t length)
{
    for (uint32_t i = 0; i < tensors.count; i++) {
        const fus_shape shape = fus_shape_of(graph, tensors.items[i]);
        if (shape.rank == 0 || !fus_matches(shape.dims[0], length))
            fus_reject(graph, FUS_INVALID,
                       "the inputs differ in length: found shape %s, expected %" PRId64
                       " on the axis that is scanned",
                       fus_shape_text(graph->arena, &shape), length);
    }
    return length;
}

static void scan(iteration *it, const char *directions)
{
    fus_graph *graph = it->node->graph;
    turn(it->node, it->sequences, "scan_input_axes", directions, false);
    const int64_t trips =
        common_length(graph, it->sequences, fus_extent_of(graph, it->sequences.items[0], 0));
    if (!fus_failed(graph))
        iterate(it, trips);
    turn(it->node, it->stacks, "scan_output_axes", "scan_output_directions", true);
}

static fus_ref lower_scan(fus_graph *graph, fus_lowering *node)
{
    (void)graph;
    iteration it = read_scan(node, 0);
    scan(&it, "scan_input_directions");
    return give_results(node, it.carried, it.stacks);
}

/* One sequence of a batch. Its results are padded with zeros to the length of all. */
static iteration scan_entry(fus_lowering *node, int64_t entry, int64_t length, int64_t longest)
{
    fus_graph *graph = node->graph;
    iteration it = read_scan(node, 1);
    it.trips_before = fus_times(entry, longest);
    for (fus_ref *x = it.carried.items; x != FUS_END(it.carried); x++)
        *x = fus_entry(graph, *x, 0, entry);
    for (fus_ref *x = it.sequences.items; x != FUS_END(it.sequences); x++)
        *x = fus_slice(graph, fus_entry(graph, *x, 0, entry), 0, 0, 1, length);
    scan(&it, "directions");
    const int64_t before[FUS_MAX_RANK] = {0}, after[FUS_MAX_RANK] = {fus_minus(longest, length)};
    for (fus_ref *x = it.stacks.items; x != FUS_END(it.stacks); x++)
        *x = fus_pad(graph, *x, before, after, fus_like(graph, *x, 0));
    return it;
}

/* In opset 8, every tensor has a batch axis in front. */
static fus_ref lower_batched_scan(fus_graph *graph, fus_lowering *node)
{
    const iteration all = read_scan(node, 1);
    const fus_shape first = fus_shape_of(graph, all.sequences.items[0]);
    const int64_t batch = fus_fixed(graph, first.dims[0]);
    if (first.rank < 2 || batch == 0)
        return fus_reject(graph, FUS_INVALID, "found shape %s, expected a batch of sequences",
                          fus_shape_text(graph->arena, &first));
    common_length(graph, all.carried, common_length(graph, all.sequences, batch));
    const fus_ints lengths = fus_known_ints(node, "sequence_lens");
    fus_expect_count(node, "sequence_lens", lengths, (int)fus_min(batch, INT32_MAX));
    const uint32_t count = node->call->outputs.count;
    fus_refs *entries = FUS_NEW(graph->arena, fus_refs, count), results = new_refs(graph, count);
    for (int64_t b = 0; b < batch && !fus_failed(graph); b++) {
        const int64_t length = lengths.is_given ? lengths.items[b] : first.dims[1];
        if (length < 0 || (lengths.is_given && length > FUS_MAX_ELEMENTS))
            return fus_reject(graph, FUS_INVALID, "sequence_lens: found %" PRId64, length);
        const iteration it = scan_entry(node, b, length, first.dims[1]);
        for (uint32_t r = 0; r < count; r++)
            FUS_PUSH(graph->arena, entries[r],
                     r < it.carried.count ? it.carried.items[r]
                                          : it.stacks.items[r - it.carried.count]);
    }
    for (uint32_t r = 0; r < count; r++)
        results.items[r] = fus_stack(graph, entries[r].items, entries[r].count, 0);
    return give_results(node, (fus_refs){0}, results);
}

/* SequenceMap */

static fus_ref lower_sequence_map(fus_graph *graph, fus_lowering *node)
{
    const fus_refs operands = operands_from(node, 0, node->call->inputs.count);
    const uint32_t length = fus_at(graph, operands.items[0])->arg_count;
    const uint32_t count = node->call->outputs.count;
    fus_refs *items = FUS_NEW(graph->arena, fus_refs, count), lists = new_refs(graph, count);
    const fus_refs arguments = new_refs(graph, operands.count);
    for (uint32_t i = 0; i < length && !fus_failed(graph); i++) {
        for (uint32_t a = 0; a < operands.count; a++) {
            const fus_node *list = fus_at(graph, operands.items[a]);
            if (list->op == FUS_OP_LIST && list->arg_count != length)
                return fus_reject(graph, FUS_INVALID,
                                  "found sequences of %" PRIu32 " and %" PRIu32 " tensors", length,
                                  list->arg_count);
            arguments.items[a] = list->op == FUS_OP_LIST ? list->args[i] : operands.items[a];
        }
        const fus_ref *results = fus_lower_body(node, fus_int(graph, FUS_I64, i), arguments.items);
        for (uint32_t r = 0; r < count && fus_expect_tensor(graph, results[r], "the body's result");
             r++)
            FUS_PUSH(graph->arena, items[r], results[r]);
    }
    for (uint32_t r = 0; r < count; r++) {
        const fus_value_id result = node->call->body.results.items[r];
        lists.items[r] = fus_list(graph, node->program->values.items[result.index].dtype, items[r]);
    }
    return give_results(node, (fus_refs){0}, lists);
}

/* Checks. The reader has given the body an argument for each operand that it takes. */

/* The body gives `own` results that are no outputs, and then the next of `carried` values. */
static void check_body(fus_lowering *node, uint32_t own, uint32_t carried)
{
    const fus_block *body = &node->call->body;
    const fus_value *values = node->program->values.items;
    const uint32_t outputs = node->call->outputs.count;
    if (!body->number)
        fus_reject(node->graph, FUS_INVALID, "it has no body");
    if (body->results.count != own + outputs || outputs < carried)
        fus_reject(node->graph, FUS_INVALID,
                   "found %" PRIu32 " outputs and %" PRIu32
                   " carried values, but the body has %" PRIu32 " outputs",
                   outputs, carried, body->results.count);
    for (uint32_t r = 0; r < body->results.count && !fus_failed(node->graph); r++) {
        const fus_value *result = &values[body->results.items[r].index];
        const fus_dtype expected =
            r < own + carried ? values[body->arguments.items[own + r].index].dtype : result->dtype;
        if (result->dtype != expected)
            fus_reject(node->graph, FUS_INVALID, "the body's output \"%s\": found %s, expected %s",
                       result->name, fus_dtype_name(result->dtype), fus_dtype_name(expected));
        if (!(FUS_MOVABLE >> result->dtype & 1))
            fus_reject(node->graph, FUS_UNSUPPORTED, "the body's output \"%s\" has dtype %s",
                       result->name, fus_dtype_name(result->dtype));
    }
}

static void check_loop(fus_lowering *node)
{
    check_body(node, 1, node->call->body.arguments.count - 2);
}

static void check_scan(fus_lowering *node)
{
    check_body(node, 0, node->call->body.arguments.count - count_scanned(node));
}

static void check_map(fus_lowering *node)
{
    check_body(node, 0, 0);
}

/* clang-format off */
#define MANY (FUS_MOVABLE | FUS_VARIADIC)

static const fus_slot_rule results[] = {{"outputs", MANY | FUS_OPTIONAL}, {0}};

const fus_operator fus_loops_operators[] = {
    {"Loop", 1, FUS_MOVABLE,
     FUS_SLOTS({"M", FUS_ONLY(I64) | FUS_OPTIONAL}, {"cond", FUS_ONLY(BOOL) | FUS_OPTIONAL},
               {"v_initial", MANY | FUS_OPTIONAL | FUS_ANY_VALUE}),
     results, .required = "body", .lower = lower_loop, .check = check_loop},
    {"Scan", 8, FUS_MOVABLE,
     FUS_SLOTS({"sequence_lens", FUS_ONLY(I64) | FUS_OPTIONAL}, {"states_and_inputs", MANY}),
     results, .required = "body num_scan_inputs", .attributes = "directions",
     .lower = lower_batched_scan, .check = check_scan},
    {"Scan", 9, FUS_MOVABLE, FUS_SLOTS({"states_and_inputs", MANY}), results,
     .required = "body num_scan_inputs",
     .attributes = "scan_input_axes scan_input_directions scan_output_axes scan_output_directions",
     .lower = lower_scan, .check = check_scan},
    {"SequenceMap", 17, FUS_MOVABLE,
     FUS_SLOTS({"input_sequence", FUS_T | FUS_SEQUENCE},
               {"additional_inputs", MANY | FUS_OPTIONAL | FUS_ANY_VALUE}),
     results, .required = "body", .lower = lower_sequence_map, .check = check_map},
    {0},
};
/* clang-format on */
